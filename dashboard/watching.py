"""Redraws a page when the store has changed in a way that the page shows."""

from collections.abc import Callable, Sequence

import streamlit as st

from dashboard.catalogue import Listing, current_catalogue
from dashboard.widgets import note
from pipeline.errors import PyrometerError
from pipeline.tracking.reader import Run

WATCH_SECONDS = 2


def states(listing: Listing, runs: Sequence[Run]) -> list[object]:
    """What must stay the same for these runs' panels to be current."""
    ids = [run_id for run in runs for run_id in (run.id, run.parent)]
    return [listing.runs[run_id].status for run_id in ids if run_id in listing.runs]


def redraw_when_changed(
    shown: Listing, outline: Callable[[Listing], object], meanwhile: Callable[[Listing], None] | None = None
) -> None:
    """`meanwhile` may draw something small about changes that do not call for a new page."""

    @st.fragment(run_every=WATCH_SECONDS)
    def watch() -> None:
        catalogue = current_catalogue()
        try:
            listing = catalogue.listing()
        except PyrometerError as error:
            note(str(error), problem=True)
            return
        catalogue.reload_in_background()
        if outline(listing) != outline(shown):
            st.rerun()
        if meanwhile:
            meanwhile(listing)

    watch()
