"""The first page: all runs, and the selected ones side by side."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from dashboard import run_table, selection, status, widgets
from dashboard.catalogue import Listing, current_catalogue
from dashboard.fits import to_fits
from dashboard.watching import redraw_when_changed, states
from pipeline.errors import PyrometerError
from pipeline.plots import panels
from pipeline.plots.contrasts import mismatch
from pipeline.plots.fit import Fit, representative
from pipeline.tracking.reader import Run
from pipeline.tracking.store import describe

TABS = (
    "Overview",
    "Posteriors",
    "Intervals",
    "SVI against MCMC",
    "Predictions",
    "Optimisation",
    "Scores",
    "Settings",
)


def show() -> None:
    catalogue = current_catalogue()
    listing = catalogue.listing()
    if not listing.fits:
        text = f"There are no fits in {describe(catalogue.store.uri)} yet. Run one, and it appears here."
        widgets.nothing_yet(text, "python -m pipeline +experiment=linreg")
        redraw_when_changed(listing, lambda listing: bool(listing.fits))
        return

    runs, problems = selection.selected(catalogue, listing)
    listing = catalogue.listing()  # whole by now, if an old run was asked for
    run_table.show(listing, runs)
    _watch(listing, runs)
    # Always drawn, so that what follows keeps its place and is not built anew by the browser.
    with st.container():
        for problem in problems:
            widgets.note(problem, problem=True)
        if not runs:
            widgets.note("Tick two to eight runs in the table to compare them.")
            return
        fits = to_fits(catalogue.store, runs, selection.colours(runs))
        status.cards(runs, fits)
        finished = [fit for run, fit in zip(runs, fits, strict=True) if run.status == "finished"]
        if warning := mismatch(finished):
            widgets.note(warning)
        widgets.show_panels([panels.WITHHELD], finished)
        status.logged_elbo(runs, fits)
    if finished:
        _show_tab(widgets.open_tab("view", TABS), finished)


def _watch(shown: Listing, runs: Sequence[Run]) -> None:
    """New runs wait behind a button, since a table that moves under the pointer is worse than a stale one."""

    def outline(listing: Listing) -> object:
        growing = [len(listing.children(parent)) for parent in {run.parent for run in runs}]
        return listing.complete, growing, states(listing, runs)

    def count(listing: Listing) -> None:
        with st.container(horizontal=True, vertical_alignment="center", key="count"):
            older = "" if shown.complete else ", and older ones are loading"
            st.caption(f"{len(runs)} selected of {len(shown.fits):,} runs{older}", width="content")
            if listing is not shown:
                before = {(run.id, run.status) for run in shown.fits}
                news = sum((run.id, run.status) not in before for run in listing.fits)
                if news and st.button(
                    f"Show {news:,} new or changed", type="tertiary", icon=":material/refresh:"
                ):
                    st.rerun()

    redraw_when_changed(shown, outline, count)


def _show_tab(tab: str, fits: Sequence[Fit]) -> None:
    match tab:
        case "Overview":
            names = [] if _judged_on_predictions(fits) else representative(widgets.parameter_names(fits), 8)
            chosen = [
                panels.DIFFERENCES,
                panels.CONTOURS,
                panels.BANDS,
                panels.CLASS_CURVES,
                panels.DENSITIES,
                panels.ELBO,
            ]
            widgets.show_panels([*chosen, panels.CALIBRATION, panels.RELIABILITY], fits, names)
            widgets.show_scores(fits)
        case "Posteriors":
            if _judged_on_predictions(fits):
                widgets.note("A network's weights are not identified, so even right fits may differ here.")
            names = widgets.pick_parameters(fits, 12)
            otherwise = "These runs have no parameter in common."
            widgets.show_panels([panels.DENSITIES, panels.PAIRS], fits, names, otherwise=otherwise)
        case "Intervals":
            widgets.intervals(fits)
        case "SVI against MCMC":
            otherwise = "Select an SVI run, and an MCMC run of the same model and data."
            widgets.show_panels([panels.SVI_ERROR], fits, otherwise=otherwise)
        case "Predictions":
            widgets.show_panels(panels.PREDICTIONS, fits, otherwise="These models observe no data.")
        case "Optimisation":
            names = widgets.pick_parameters([fit for fit in fits if fit.method == "svi"], 6)
            widgets.show_panels(panels.OPTIMISATION, fits, names, otherwise="None of these runs is by SVI.")
        case "Scores":
            widgets.show_scores(fits)
            widgets.show_panels([panels.LOO, panels.COST], fits)
        case "Settings":
            widgets.show_panels([panels.DIFFERENCES, panels.SETTINGS], fits)


def _judged_on_predictions(fits: Sequence[Fit]) -> bool:
    with suppress(PyrometerError):
        return all(fit.report.judged_on == "predictions" for fit in fits)
    return False
