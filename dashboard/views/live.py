"""What is running now, and how the latest runs ended."""

from collections.abc import Sequence

import streamlit as st

from dashboard import status, widgets
from dashboard.catalogue import MOST_COMPARED, STOPPED, Listing, current_catalogue
from dashboard.fits import to_fits
from dashboard.watching import redraw_when_changed
from pipeline.plots import markup
from pipeline.plots.chart import INK
from pipeline.tracking.reader import Run, Store

RECENT = 6


def show() -> None:
    catalogue = current_catalogue()
    listing = catalogue.listing()
    running = _running(listing)
    st.html(markup.heading("Running now"))
    if running:
        shown = running[:MOST_COMPARED]
        fits = to_fits(catalogue.store, shown)
        status.cards(shown, fits)
        status.logged_elbo(shown, fits)
    else:
        widgets.note("Nothing is running. A fit appears here by itself when it starts.")
    if len(running) > MOST_COMPARED:
        widgets.note(f"These are the first {MOST_COMPARED} of {len(running)} running fits.")
    _recent(catalogue.store, "Failed or killed", [run for run in listing.fits if run.status in STOPPED])
    _recent(catalogue.store, "Finished lately", [run for run in listing.fits if run.status == "finished"])
    redraw_when_changed(listing, lambda new: (len(new.runs), [run.id for run in _running(new)]))


def _running(listing: Listing) -> list[Run]:
    return [run for run in reversed(listing.runs.values()) if run.status == "running" and run.parent]


def _recent(store: Store, title: str, runs: Sequence[Run]) -> None:
    if not runs:
        return
    st.html(markup.heading(title, f"The latest {RECENT} of {len(runs):,}." if len(runs) > RECENT else ""))
    status.cards(runs[:RECENT], [fit for run in runs[:RECENT] for fit in to_fits(store, [run], [INK])])
