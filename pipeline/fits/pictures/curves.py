"""A model with one input, run on a grid of its values."""

import dataclasses
from contextlib import suppress

import numpy as np

from pipeline.fits.pictures.subjects import DRAWS, INTERVAL, Columns, Fitted, NotDrawn
from pipeline.inference.predictive.prediction import predict
from pipeline.inference.predictive.row_blocks import Table
from pipeline.plots.smoothing import padded, thinned
from pipeline.records.parameters import sample_shape
from pipeline.records.pictures import (
    ClassCurves,
    Functions,
)
from pipeline.records.posterior import Array

FUNCTIONS = 10
GRID_POINTS = 241
LEVELS = (0.5, 0.95)


def make_curves(fitted: Fitted, columns: Columns) -> Functions | ClassCurves | None:
    x = fitted.data[columns.inputs[0]]
    if len(columns.inputs) > 1 or x.size != len(x) or x.dtype.kind != "f" or not np.ptp(x) > 0:
        return None
    dims = fitted.posterior.dims
    if any(
        dim in dims.get(columns.site, ()) for site in fitted.posterior.latent for dim in dims.get(site, ())
    ):
        return None  # each row has a latent of its own, of which a new row's would be a guess
    y = fitted.data[columns.target]
    # Far beyond the data, unless a count would explode there. The model may take the input's logarithm.
    whole = np.array_equal(y, np.round(y), equal_nan=True) if y.dtype.kind == "f" else True
    with suppress(Exception):
        return _curves_on(padded(x.min(), x.max(), 0.25 if whole else 1.5), fitted, columns)
    return _curves_on((x.min(), x.max()), fitted, columns)


def _curves_on(ends: tuple[float, float], fitted: Fitted, columns: Columns) -> Functions | ClassCurves:
    posterior, grid = fitted.posterior, np.linspace(*ends, GRID_POINTS)
    x, y = fitted.data[columns.inputs[0]], fitted.data[columns.target]
    data = dict(Table(fitted.data).cut(np.zeros(len(grid), int)))
    data[columns.inputs[0]] = grid.reshape(-1, *x.shape[1:])
    # Any valid value will do, and unlike None it suits a model that was not written to predict.
    data[columns.target] = np.full((len(grid), *y.shape[1:]), np.nanmin(y))
    if columns.grouped:
        new = fitted.data.get("groups", int(fitted.data["group"].max()) + 1)
        data |= {"group": np.full(len(grid), new)} | ({"groups": new + 1} if "groups" in data else {})

    # The first guide's draws go through the same compiled code, ahead of the posterior's.
    parts = [fitted.at(posterior.optimisation.initial_draws, FUNCTIONS)] if posterior.optimisation else []
    before = sample_shape(parts[0].draws)[1] if parts else 0
    parts.append(fitted.at(posterior.draws, DRAWS))
    draws = {site: np.concatenate([part.draws[site] for part in parts], axis=1) for site in posterior.latent}
    predicted = predict(
        fitted.model, data, dataclasses.replace(posterior, draws=draws), execution=fitted.execution
    )
    if columns.classes:
        probabilities = predicted.probabilities[columns.site][0, before:]
        probabilities = _finite(probabilities.reshape(len(probabilities), len(grid), -1))
        return ClassCurves(grid=grid, quantiles=np.quantile(probabilities, INTERVAL, axis=0))
    noisy = _finite(predicted.draws[columns.site].reshape(-1, len(grid))[before:].astype(float))
    if np.array_equal(noisy, noisy.round()):  # the quantiles of counts would flicker between two values
        noisy = np.maximum(noisy + np.random.default_rng(0).uniform(-0.5, 0.5, noisy.shape), noisy.min())
    means = predicted.means.get(columns.site, noisy[:0]).reshape(-1, len(grid))
    tails = (1 - np.array(LEVELS)) / 2
    return Functions(
        grid=grid,
        before=means[:before].copy(),
        after=means[before:][thinned(len(means[before:]), FUNCTIONS)],
        median=np.median(noisy, axis=0),
        levels=LEVELS,
        lower=np.quantile(noisy, tails, axis=0),
        upper=np.quantile(noisy, 1 - tails, axis=0),
        of_new_group=columns.grouped,
    )


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise NotDrawn("some predictions between the data's ends are not finite")
    return values
