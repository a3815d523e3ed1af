"""The dashboard's server, which `pyrometer dashboard` starts with `streamlit run`."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import streamlit as st

from pipeline.errors import PyrometerError


def _show() -> None:
    from dashboard.navigation import show

    show()


def _warm_up() -> None:
    """Import the pages and read the newest runs while the browser is still starting."""
    import dashboard.navigation  # noqa: F401
    from dashboard.catalogue import current_catalogue
    from dashboard.fits import to_fits

    with suppress(PyrometerError):  # the page will meet the same error, and say so
        catalogue = current_catalogue()
        for fit in to_fits(catalogue.store, catalogue.listing().newest_batch()):
            fit.read_posterior()


@asynccontextmanager
async def _lifespan(app: st.App) -> AsyncIterator[None]:
    threading.Thread(target=_warm_up, daemon=True).start()
    yield


app = st.App(_show, lifespan=_lifespan)
