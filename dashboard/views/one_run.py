"""One run: its diagnostics, its configuration, and the command that reproduces it."""

import pandas as pd
import streamlit as st

from dashboard import links, selection, status, widgets
from dashboard.catalogue import MOST_COMPARED, current_catalogue
from dashboard.fits import label, to_fits
from dashboard.watching import redraw_when_changed, states
from pipeline.errors import PyrometerError
from pipeline.plots import panels
from pipeline.plots.fit import Fit
from pipeline.tracking.reader import Run, Store


def show() -> None:
    catalogue = current_catalogue()
    listing = catalogue.listing(complete=True)
    if not listing.fits:
        widgets.nothing_yet("There are no fits yet.", "python -m pipeline +experiment=linreg")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        run = listing.runs[widgets.pick_by_url("Run", "run", {run.id: label(run) for run in listing.fits})]
        if len(siblings := listing.children(run.parent)) > 1:
            links.to_comparison(siblings[-MOST_COMPARED:], "Compare with the other fits of its command")
    (fit,) = to_fits(catalogue.store, [run], [selection.colour_of(run)])
    with st.container(border=True):
        status.card(run, fit, in_full=True)
        if command := run.tags.get("command"):
            st.code(command, language=None, wrap_lines=True)
        redraw_when_changed(listing, lambda listing: states(listing, [run]))

    if run.status != "finished":
        status.logged_elbo([run], [fit])
        _configuration(catalogue.store, run, fit)
        return
    widgets.show_panels([panels.WITHHELD], [fit])
    match widgets.open_tab("part", ["Diagnostics", "Posterior", "Intervals", "Predictions", "Configuration"]):
        case "Diagnostics":
            chosen = [panels.TRACES, panels.RANKS, panels.ENERGY, *panels.OPTIMISATION, panels.SVI_ERROR]
            names = widgets.pick_parameters([fit], 6, worst_first=fit.method != "svi")
            widgets.show_panels(chosen, [fit], names)
            widgets.show_scores([fit])
        case "Posterior":
            names = widgets.pick_parameters([fit], 12)
            widgets.show_panels([panels.CONTOURS, panels.DENSITIES, panels.PAIRS], [fit], names)
        case "Intervals":
            widgets.intervals([fit])
        case "Predictions":
            widgets.show_panels(
                [*panels.PREDICTIONS, panels.LOO], [fit], otherwise="This model observes no data."
            )
        case "Configuration":
            _configuration(catalogue.store, run, fit)


def _configuration(store: Store, run: Run, fit: Fit) -> None:
    left, right = st.columns(2)
    with left:
        widgets.show_panels([panels.SETTINGS], [fit])
    with right:
        tags = pd.DataFrame([("run id", run.id), *sorted(run.tags.items())], columns=["tag", "value"])
        widgets.show(panels.Drawn("Provenance", "", [tags]))
    with st.expander("config.yaml"):
        try:
            st.code(store.artifact(run, "config.yaml").read_text("utf-8", "replace"), language="yaml")
        except (PyrometerError, OSError) as error:
            widgets.note(str(error), problem=True)
