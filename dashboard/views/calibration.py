"""Calibration studies: a method on many data sets that the model itself simulated."""

from itertools import cycle

import streamlit as st

from dashboard import status, widgets
from dashboard.catalogue import current_catalogue
from dashboard.fits import label, read, to_fits
from dashboard.watching import redraw_when_changed
from pipeline.errors import PyrometerError
from pipeline.plots import markup, panels
from pipeline.plots.chart import COLOURS
from pipeline.tracking.reader import Run, Store


def show() -> None:
    catalogue = current_catalogue()
    listing = catalogue.listing(complete=True)
    studies = {run.id: label(run) for run in listing.runs.values() if run.kind == "calibration"}
    if studies:
        study = listing.runs[widgets.pick_by_url("Study", "study", studies)]
        _show_study(catalogue.store, study, listing.children(study.id) or [study])
    else:
        widgets.nothing_yet(
            "There are no calibration studies yet.", "python -m pipeline +experiment=calibration"
        )
    redraw_when_changed(
        listing,
        lambda new: [
            run.status for run in new.runs.values() if run.kind == "calibration" or new.in_study(run)
        ],
    )


def _show_study(store: Store, study: Run, runs: list[Run]) -> None:
    found = {}
    fits = to_fits(store, runs)
    colours = cycle(COLOURS)  # the figures colour only the methods that they draw
    grid = st.grid(len(runs), min_column_width=270, border=True)
    for run, fit in zip(runs, fits, strict=True):
        with grid.container():
            if run.status != "finished":
                status.card(run, fit)
                continue
            try:
                found[fit.name] = read(store, run, "calibration.npz")
                st.html(markup.study_card(fit.name, next(colours), found[fit.name]))
            except PyrometerError as error:
                widgets.note(f"{fit.name}: {error}", problem=True)
    st.code(study.tags.get("command", ""), language=None, wrap_lines=True)
    if found:
        for drawn in panels.study_panels(found):
            widgets.show(drawn)
