"""The log density of a model with two scalar latent sites, on a grid around its fit."""

import numpy as np

from pipeline.fits.pictures.subjects import Fitted, NotDrawn
from pipeline.inference.predictive.prediction import log_joint
from pipeline.inference.predictive.row_blocks import Table
from pipeline.plots.smoothing import padded
from pipeline.records.pictures import (
    Landscape,
)
from pipeline.records.posterior import Array

CONTOUR_DEPTH = 3.2  # the grid reaches this far below the highest log density: 2.5 sds of a Gaussian
CONTOUR_ROWS = 100_000  # each of the grid's 6,000 points takes a pass over all the rows


def make_landscape(fitted: Fitted) -> Landscape | None:
    draws = {site: fitted.posterior.draws[site] for site in fitted.posterior.latent}
    if len(draws) != 2 or any(v.ndim != 2 or v.dtype.kind != "f" for v in draws.values()):
        return None
    if Table(fitted.data).rows > CONTOUR_ROWS:
        raise NotDrawn(f"the data have more than {CONTOUR_ROWS:,} rows")
    y_name, x_name = draws

    centre = {site: float(np.median(values)) for site, values in draws.items()}
    covered = {site: np.quantile(values, [0.05, 0.95]).tolist() for site, values in draws.items()}
    # A poor fit covers only part of the target, so two coarse looks far around it first find the rest.
    ranges = {site: padded(low, high, 3.0) for site, (low, high) in covered.items()}
    for points in (21, 31, 71):
        x, y = (_dense_around(centre[site], *ranges[site], points) for site in (x_name, y_name))
        across, up = np.meshgrid(x, y)
        grid = fitted.at({x_name: across.reshape(1, -1), y_name: up.reshape(1, -1)}, points**2)
        values = log_joint(fitted.model, fitted.data, grid, execution=fitted.execution).reshape(
            points, points
        )
        if not np.isfinite(values).any():
            raise NotDrawn("the model has no finite density around the fit")
        values = np.where(np.isfinite(values), values, -np.inf)
        high = values >= values.max() - CONTOUR_DEPTH
        for site, places, other_axis in ((x_name, x, 0), (y_name, y, 1)):
            centre[site] = places[values.max(axis=other_axis).argmax()]
            reached = np.convolve(high.any(axis=other_axis), [1, 1, 1], "same") > 0  # and one step beyond
            ends = [*places[reached], *covered[site]]
            ranges[site] = padded(min(ends), max(ends), 0.3 if points == 21 else 0.06)
    return Landscape(x_name=x_name, y_name=y_name, x=x, y=y, log_density=values)


def _dense_around(centre: float, low: float, high: float, points: int) -> Array:
    """A grid that is finest at the highest density, where a funnel has its neck."""
    unit = (high - low) / 30
    first, last = np.arcsinh([(low - centre) / unit, (high - centre) / unit])
    return centre + unit * np.sinh(np.linspace(first, last, points))
