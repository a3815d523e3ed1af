"""Which runs are compared, and in which colours. The URL is the record of it."""

from collections.abc import Sequence

import streamlit as st

from dashboard.catalogue import MOST_COMPARED, Catalogue, Listing
from pipeline.plots.chart import COLOURS
from pipeline.tracking.reader import Run


def select(ids: Sequence[str]) -> None:
    st.query_params["runs"] = st.session_state["selected"] = ",".join(ids)


def follow_newest() -> None:
    st.query_params.pop("runs", None)
    st.session_state.pop("selected", None)


def selected(catalogue: Catalogue, listing: Listing) -> tuple[list[Run], list[str]]:
    """The runs, and notes on those that cannot be shown. An experiment's id stands for its fits."""
    asked = st.query_params.get("runs", st.session_state.get("selected"))
    if asked is None:
        newest = listing.newest_batch()
        parent = listing.runs.get(newest[0].parent or "") if newest else None
        # While the experiment runs, its id also takes in the fits that are still to come.
        select([parent.id] if parent and parent.status == "running" else [run.id for run in newest])
        return newest, []

    runs: dict[str, Run] = {}
    notes = []
    for run_id in filter(None, asked.split(",")):
        if (run := catalogue.find(run_id)) is None:
            notes.append(f"This store has no run {run_id}.")
        else:
            fits = [] if run.kind == "fit" or run in listing.fits else listing.children(run.id)
            runs |= {fit.id: fit for fit in fits or [run]}
    if len(runs) > MOST_COMPARED:
        notes.append(f"At most {MOST_COMPARED} runs are compared at once, so the others were left out.")
        select(list(runs)[:MOST_COMPARED])
    else:
        select([asked])
    return list(runs.values())[:MOST_COMPARED], notes


def colours(runs: Sequence[Run]) -> list[str]:
    """A run keeps its colour for as long as it stays selected."""
    before = st.session_state.get("colours", {})
    kept = {run.id: before[run.id] for run in runs if run.id in before}
    free = (colour for colour in COLOURS if colour not in kept.values())
    st.session_state["colours"] = {run.id: kept.get(run.id) or next(free) for run in runs}
    return list(st.session_state["colours"].values())


def colour_of(run: Run) -> str:
    return st.session_state.get("colours", {}).get(run.id, COLOURS[1])
