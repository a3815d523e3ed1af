"""The frame around every page."""

import streamlit as st

from dashboard import links
from dashboard.views import calibration, compare, live, one_run, sweeps
from dashboard.widgets import note
from pipeline.errors import PyrometerError
from pipeline.plots.markup import asset

_STYLE = """
[data-testid="stMainBlockContainer"] { padding: 4.4rem 2rem 3rem; max-width: 1700px; }
[data-testid="stTabs"] [role="tabpanel"] { padding: 0; }
[data-testid="stStatusWidget"] { display: none; }
"""


def show() -> None:
    st.set_page_config(page_title="Pyrometer", page_icon="🌡️", layout="wide")
    st.html(f"<style>{_STYLE}{asset('shared.css')}</style>")
    pages = [
        st.Page(compare.show, title="Runs", icon=":material/table_rows:", default=True),
        st.Page(one_run.show, title="One run", icon=":material/show_chart:", url_path="run"),
        st.Page(sweeps.show, title="Sweeps", icon=":material/tune:", url_path="sweeps"),
        st.Page(calibration.show, title="Calibration", icon=":material/straighten:", url_path="calibration"),
        st.Page(live.show, title="Live", icon=":material/sensors:", url_path="live"),
    ]
    links.register(pages)
    try:
        st.navigation(pages, position="top").run()
    except PyrometerError as error:
        note(str(error), problem=True)
