"""Fit a Pyro model at compiled speed, and learn which posterior to trust."""

import importlib
from typing import TYPE_CHECKING, Any

from pipeline.errors import ModelError, PyrometerError

if TYPE_CHECKING:
    from pipeline.fits.fitting import Comparison, compare, compare_models, fit
    from pipeline.fits.result import Fit
    from pipeline.fits.simulation import calibrate
    from pipeline.fits.stored import load
    from pipeline.inference.settings import HMC, NUTS, SVI

__all__ = [
    "HMC",
    "NUTS",
    "SVI",
    "Comparison",
    "Fit",
    "ModelError",
    "PyrometerError",
    "calibrate",
    "compare",
    "compare_models",
    "fit",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import on first use: the command line and the dashboard also start by importing this package."""
    if name not in __all__:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    module = {
        "calibrate": "pipeline.fits.simulation",
        "load": "pipeline.fits.stored",
        "HMC": "pipeline.inference.settings",
    }
    return getattr(importlib.import_module(module.get(name, "pipeline.fits.fitting")), name)


def __dir__() -> list[str]:
    return __all__
