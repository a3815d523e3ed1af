"""The table of all runs, in which the user picks those to compare."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
import streamlit as st

from dashboard import selection, widgets
from dashboard.catalogue import MOST_COMPARED, Listing
from dashboard.fits import started
from dashboard.status import outcome
from pipeline.plots.markup import SIGNS
from pipeline.tracking.reader import Run

_SCORES = {
    "seconds_run": "seconds",
    "test_log_likelihood": "test log-lik.",
    "accuracy": "accuracy",
    "brier": "Brier",
    "rmse": "RMSE",
    "coverage_95": "95% cover.",
    "elbo": "ELBO",
    "pareto_k": "Pareto k",
    "rhat_max": "R-hat",
    "ess_bulk_min": "ESS",
    "divergences": "divergences",
}
_FILTERS = ("experiment", "verdict", "method", "engine")
_ROW_HEIGHT = 30
_frames: WeakKeyDictionary[Listing, pd.DataFrame] = WeakKeyDictionary()


def frame(runs: Sequence[Run]) -> pd.DataFrame:
    """Indexed by the runs' ids."""
    rows = [
        {
            "started": started(run),
            "experiment": run.experiment,
            "fit": run.name if run.kind == "fit" else "",
            "verdict": outcome(run),
            "engine": run.tags.get("engine", ""),
            **{title: run.metrics.get(key) for key, title in _SCORES.items()},
            "method": run.tags.get("method", ""),
            "model": run.tags.get("model", ""),
            "overrides": " ".join(run.overrides),
            "reason": run.reason or "",
            "id": run.id,
        }
        for run in runs
    ]
    return pd.DataFrame(rows, index=[run.id for run in runs]).astype(dict.fromkeys(_SCORES.values(), float))


def show(listing: Listing, chosen: Sequence[Run]) -> None:
    if listing not in _frames:
        _frames[listing] = frame(listing.fits)
    everything = _frames[listing]
    ids = [run.id for run in chosen]

    bar = st.container(horizontal=True, vertical_alignment="center")
    with bar:
        matches = _filtered(everything)
        tall = st.toggle("Tall", help="Show more rows at once")
        st.button("Newest", on_click=selection.follow_newest, help="Compare the fits of the newest command")
        st.button("Clear", on_click=selection.select, args=([],), help="Select no runs")
    # The selected runs stay in view whatever the filters say, so that they can be unticked.
    table = everything[matches | everything.index.isin(ids)].dropna(axis="columns", how="all")
    with bar:
        widgets.download(everything[matches], "runs.csv", "csv_runs")

    key = f"runs_{hash(tuple(table.index))}"
    rows = [row for row, run_id in enumerate(table.index) if run_id in ids]
    ticks: Any = {"selection": {"rows": rows}}
    # Only when the table lags behind the URL: the browser answers this with another rerun.
    if key in st.session_state and sorted(st.session_state[key]["selection"]["rows"]) != rows:
        st.session_state[key] = ticks
    signed = {word: f"{SIGNS.get(word, '■')} {word}" for word in everything["verdict"].unique()}
    # Streamlit sizes a column by its first rows alone.
    texts = ("experiment", "fit", "overrides", "reason")
    longest = {name: max([len(name), *map(len, everything[name].unique())]) for name in texts}
    widths = {name: st.column_config.Column(width=min(7 * n + 16, 340)) for name, n in longest.items()}
    st.dataframe(
        table.assign(verdict=table["verdict"].map(signed)).drop(columns="method"),
        key=key,
        on_select=partial(_on_select, key, list(table.index), ids),
        selection_default=ticks,
        hide_index=True,
        placeholder="",
        row_height=_ROW_HEIGHT,
        height=_ROW_HEIGHT * min(max(len(table), 1), 18 if tall else 6) + 36,
        column_config=widgets.number_formats(table) | widths,
    )


def _filtered(table: pd.DataFrame) -> pd.Series:
    matches = pd.Series(True, index=table.index)
    for column in _FILTERS:
        wanted = st.multiselect(
            column.capitalize(),
            sorted(filter(None, table[column].unique())),
            key=column,
            bind="query-params",
            placeholder=column.capitalize(),
            label_visibility="collapsed",
            select_all=False,
            wrap=False,
        )
        if wanted:
            matches &= table[column].isin(wanted)
    words = st.text_input(
        "Search",
        key="search",
        bind="query-params",
        placeholder="Search, as seed=3",
        label_visibility="collapsed",
    )
    texts = table.select_dtypes(exclude="number")
    for word in words.split():
        matches &= texts.apply(
            lambda column, word=word: column.str.contains(word, case=False, regex=False)
        ).any(axis="columns")
    return matches


def _on_select(key: str, shown: list[str], before: list[str]) -> None:
    """`shown` is the table as the user saw it: the store may have gained runs since."""
    ticked = [shown[row] for row in st.session_state[key]["selection"]["rows"]]
    kept = [run_id for run_id in before if run_id in ticked]
    if set(ticked) != set(before):
        added = [run_id for run_id in ticked if run_id not in kept]
        selection.select((kept + added)[: MOST_COMPARED + 1])  # one too many, so that the page says why
