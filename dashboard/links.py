"""Links between the pages, which so need not import each other."""

from collections.abc import Sequence

import streamlit as st

from pipeline.tracking.reader import Run


def register(pages: Sequence[st.Page]) -> None:
    st.session_state["pages"] = {page.url_path: page for page in pages}


def to_run(run: Run) -> None:
    _link("run", "Diagnostics", run=run.id)


def to_comparison(runs: Sequence[Run], label: str) -> None:
    _link("", label, runs=",".join(run.id for run in runs))


def _link(path: str, label: str, **query: str) -> None:
    page = st.session_state["pages"][path]
    st.page_link(
        page, label=label, query_params=query, icon=":material/arrow_forward:", icon_position="right"
    )
