"""The synthetic workloads' posterior moments, found without any Markov chain."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import expit, softmax

from pipeline.records.posterior import Array

Moments = dict[str, float]


def linreg(x: Array, y: Array) -> dict[str, Moments]:
    design = np.column_stack([x, np.ones(len(y))])
    grid = ((design, noise, [noise]) for noise in np.linspace(0.5, 2, 150))
    return _integrate([*_indexed("weight", x.shape[1]), "bias", "noise"], grid, y, np.ones(design.shape[1]))


def varying_intercepts(group: Array, x: Array, y: Array, groups: int) -> dict[str, Moments]:
    membership = np.eye(groups)[group]
    grid = (
        (np.column_stack([np.ones(len(y)), x, spread * membership]), noise, [spread, noise])
        for spread, noise in itertools.product(np.linspace(0.1, 0.7, 21), np.linspace(0.65, 0.85, 15))
    )
    names = ["mean", "slope", *_indexed("offset", groups), "spread", "noise"]
    return _integrate(names, grid, y, np.array([5, 5, *np.ones(groups)]))


def logistic_mode(x: Array, y: Array) -> tuple[Array, Array]:
    """The mode and the precision there, by Newton's method."""
    mode = np.zeros(x.shape[1])
    for _ in range(20):
        fitted = expit(x @ mode)
        precision = x.T * (fitted * (1 - fitted)) @ x + np.eye(len(mode))
        mode = mode + np.linalg.solve(precision, x.T @ (y - fitted) - mode)
    return mode, precision


def logistic(x: Array, y: Array, samples: int = 20_000) -> dict[str, Moments]:
    """Importance sampling from a slightly widened Laplace approximation."""
    mode, precision = logistic_mode(x, y)
    standard = np.random.default_rng(0).normal(size=(samples, len(mode)))
    weights = mode + 1.1 * standard @ np.linalg.cholesky(np.linalg.inv(precision)).T
    log_likelihood = -np.logaddexp(0, weights @ (x.T * (1 - 2 * y))).sum(axis=1)
    shares = softmax(log_likelihood + 0.5 * (standard**2 - weights**2).sum(axis=1))
    return _moments(_indexed("weight", len(mode)), shares @ weights, shares @ weights**2)


def _integrate(
    names: Sequence[str], grid: Iterable[tuple[Array, float, list[float]]], y: Array, prior_sd: Array
) -> dict[str, Moments]:
    """y ~ Normal(design @ coefficients, noise), over an even grid of scales with HalfNormal(1) priors.

    At each (design, noise, scales) the coefficients are normal, and integrate out exactly.
    """
    log_weights, means, squares = [], [], []
    for design, noise, scales in grid:
        precision = design.T @ design / noise**2 + np.diag(prior_sd**-2.0)
        covariance = np.linalg.inv(precision)
        mean = covariance @ (design.T @ y) / noise**2
        misfit = y @ y / noise**2 - mean @ precision @ mean + np.sum(np.square(scales))
        log_weights.append(-0.5 * (misfit + np.linalg.slogdet(precision)[1]) - len(y) * np.log(noise))
        means.append([*mean, *scales])
        squares.append([*(mean**2 + np.diag(covariance)), *np.square(scales)])
    shares = softmax(log_weights)
    return _moments(names, shares @ np.array(means), shares @ np.array(squares))


def _moments(names: Sequence[str], means: Array, squares: Array) -> dict[str, Moments]:
    sds = np.sqrt(squares - means**2)
    return {name: {"mean": mean, "sd": sd} for name, mean, sd in zip(names, means, sds, strict=True)}


def _indexed(site: str, count: int) -> list[str]:
    return [f"{site}[{i + 1}]" for i in range(count)]
