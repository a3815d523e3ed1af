"""Puts panels, notes and tables on the page.

Streamlit reads most strings as Markdown, so text from a run reaches the page only through
`pipeline.plots.markup`, a data frame, a list of options or `st.code`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import streamlit as st

from pipeline.errors import PyrometerError
from pipeline.plots import markup, panels
from pipeline.plots.chains import worst_mixed
from pipeline.plots.chart import CONFIG, Figure, portable
from pipeline.plots.fit import Fit, representative, shared_parameters
from pipeline.plots.panels import Drawn, Panel
from pipeline.plots.tables import to_csv
from pipeline.records.parameters import without_twins

PLAIN_TABLE_ROWS = 40  # a longer table scrolls, sorts and searches
INTERVALS_A_PAGE = 30
MOST_PICKED = 24


class _Finished(go.Figure):
    """Streamlit validates a dict, which takes longer than drawing it, but trusts a Figure."""

    def __init__(self, figure: Figure) -> None:
        super().__init__(layout={"template": {}})
        self._finished = portable(figure)
        self._finished["layout"]["template"] = {"layout": {}}  # the browser fills in the theme's fonts

    def to_dict(self) -> Figure:
        return self._finished


def chart(figure: Figure, key: str) -> None:
    height = figure["layout"]["height"]
    st.plotly_chart(_Finished(figure), height=height, config=CONFIG, key=key)


def note(text: str, *, problem: bool = False) -> None:
    st.html(markup.note(text, problem=problem))


def download(table: pd.DataFrame, file_name: str, key: str) -> None:
    st.download_button(
        "CSV",
        partial(to_csv, table),
        file_name,
        "text/csv",
        key=key,
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def nothing_yet(text: str, command: str) -> None:
    note(text)
    st.code(command, language=None)


def number_formats(table: pd.DataFrame) -> dict[str, Any]:
    columns = table.select_dtypes("number").columns
    whole = {name for name in columns if "ESS" in name or name == "divergences"}
    return {
        name: st.column_config.NumberColumn(format="%.0f" if name in whole else "%.4g") for name in columns
    }


def show(drawn: Drawn) -> bool:
    """False if the panel had nothing to show."""
    if not (drawn.contents or drawn.problems):
        return False
    name = drawn.file_name.removesuffix(".csv")
    with st.container(border=True, key=f"panel_{name}"):
        top = st.container(horizontal=True, wrap=False)
        top.html(markup.heading(drawn.title, drawn.caption))
        for problem in drawn.problems:
            note(problem, problem=True)
        for index, item in enumerate(drawn.contents):
            if isinstance(item, pd.DataFrame):
                with top:
                    download(item, drawn.file_name, f"csv_{name}_{index}")
                if len(item) <= PLAIN_TABLE_ROWS:
                    st.html(markup.table(item))
                else:
                    st.dataframe(item, hide_index=True, column_config=number_formats(item), placeholder="")
            elif isinstance(item, dict):
                chart(item, f"chart_{name}_{index}")
            else:
                note(str(item))
    return True


def show_panels(
    chosen: Sequence[Panel], fits: Sequence[Fit], parameters: Sequence[str] = (), *, otherwise: str = ""
) -> None:
    shown = [show(panel.draw(fits, parameters)) for panel in chosen]
    if otherwise and not any(shown):
        note(otherwise)


def show_scores(fits: Sequence[Fit]) -> None:
    with st.grid(2, min_column_width=280 + 110 * len(fits)):
        show_panels([panels.SCORES, panels.DIAGNOSTICS], fits)
    show_panels([panels.FOLDS], fits)


def parameter_names(fits: Sequence[Fit]) -> list[str]:
    """Those that the fits share, from whichever of a fit's two records can be read."""
    names = []
    for fit in fits:
        for index in ("rows", "places"):
            with suppress(PyrometerError):  # the panels that need the record report it
                names.append(without_twins(getattr(fit, index)))
                break
    return shared_parameters(names)


def pick_parameters(fits: Sequence[Fit], most: int, *, worst_first: bool = False) -> list[str]:
    """`worst_first` is for the chains of one fit."""
    names = parameter_names(fits)
    default, which = representative(names, most), f"{most} of {len(names):,} parameters"
    if len(names) <= most:
        which = f"all {len(names)} parameters"
    elif worst_first:
        with suppress(PyrometerError):
            default, which = worst_mixed(fits[0], most), f"the {which} with the highest R-hat"
    if len(names) <= 2:
        return names
    picked = st.multiselect(
        "Parameters",
        names,
        key="parameter",
        bind="query-params",
        max_selections=MOST_PICKED,
        select_all=False,
        filter_mode="contains",
        placeholder=f"Showing {which}. Type to choose.",
        label_visibility="collapsed",
    )
    return picked or default


def intervals(fits: Sequence[Fit]) -> None:
    """The forest plot, a page at a time, and the table of all parameters."""
    names = parameter_names(fits)
    if len(names) > INTERVALS_A_PAGE:
        with st.container(horizontal=True, vertical_alignment="center"):
            hint = f"Filter {len(names):,} parameters by name"
            text = st.text_input("Name contains", placeholder=hint, label_visibility="collapsed")
            names = [name for name in names if text.lower() in name.lower()]
            page = st.pagination(max(math.ceil(len(names) / INTERVALS_A_PAGE), 1))
        names = names[(page - 1) * INTERVALS_A_PAGE : page * INTERVALS_A_PAGE]
    show_panels([panels.FOREST], fits, names, otherwise="No shared parameter matches.")
    show_panels([panels.SUMMARY], fits)


def open_tab(key: str, labels: Sequence[str]) -> str:
    """Tabs that live in the URL. The caller draws the open one alone, below them."""
    tabs = st.tabs(labels, key=key, bind="query-params")
    return next((label for label, tab in zip(labels, tabs, strict=True) if tab.open), labels[0])


def pick_by_url(name: str, key: str, options: dict[str, str]) -> str:
    """One of `options`, which maps ids to labels. The URL holds the id, which outlasts a label."""

    def remember() -> None:
        st.query_params[key] = st.session_state[f"picked_{key}"]

    asked = st.query_params.get(key)
    if asked is not None and asked not in options:
        note(f"This store has no {name.lower()} {asked}. Showing the newest instead.", problem=True)
    picked = asked if asked is not None and asked in options else next(iter(options))
    st.query_params[key] = st.session_state[f"picked_{key}"] = picked
    st.selectbox(
        name,
        options,
        format_func=options.__getitem__,
        key=f"picked_{key}",
        on_change=remember,
        filter_mode="contains",
    )
    return picked
