"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many sets of ratios at once.

The numbers equal those of arviz-stats, which the tests hold them to. It smooths one set at a time.
"""

import math

import numpy as np

from pipeline.records.posterior import Array

FEWEST_DRAWS = 25  # a tail of five


def k_limit(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(draws), 0.7)


def smooth(log_ratios: Array, relative_ess: float = 1.0) -> tuple[Array, float]:
    """Normalised, smoothed log weights of 1-d log importance ratios, and the Pareto k of their tail.

    A NaN ratio is an impossible point. k is NaN where it cannot be estimated.
    """
    log_ratios = np.where(np.isnan(log_ratios), -np.inf, log_ratios)
    order, log_weights = np.argsort(log_ratios), np.empty(len(log_ratios))
    (log_weights[order],), (k,) = smooth_sorted(log_ratios[order][None], relative_ess)
    return log_weights, float(k)


def smooth_sorted(log_ratios: Array, relative_ess: float) -> tuple[Array, Array]:
    """`smooth` for each row of [set, draw], whose rows are in rising order."""
    draws = log_ratios.shape[1]
    k = np.full(len(log_ratios), np.nan)
    with np.errstate(all="ignore"):
        log_weights = log_ratios - log_ratios[:, -1:]
        if draws >= FEWEST_DRAWS:
            length = int(3 * math.sqrt(draws / relative_ess) if draws * relative_ess > 225 else draws / 5)
            tail, cutoff = log_weights[:, -length:], np.exp(log_weights[:, -length - 1, None])
            k, scale = _fit_generalised_pareto(np.exp(tail) - cutoff)
            log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
            quantiles = cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * log_survival)
            k[~np.isfinite(k)] = np.inf
            k[~(tail[:, 0] < 0)] = np.nan  # the whole tail is one value, or a ratio is infinite
            even = log_weights[:, draws // 2] > -1e-6  # equal up to rounding, so there is no tail to fit
            fitted = np.isfinite(k) & ~even
            tail[fitted] = np.minimum(np.log(quantiles[fitted]), 0)
            k[even] = 0.0
        return log_weights - (log_mean_exp(log_weights) + math.log(draws))[:, None], k


def _fit_generalised_pareto(excess: Array) -> tuple[Array, Array]:
    """Shape and scale for each sorted row, by Zhang and Stephens' (2009) posterior mean of -shape / scale."""
    count = excess.shape[1]
    points = 30 + int(math.sqrt(count))
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + offsets / (3 * excess[:, int(count / 4 + 0.5) - 1, None])
    shapes = np.stack([np.log1p(-ratio[:, None] * excess).mean(axis=1) for ratio in grid.T], axis=1)
    log_likelihood = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    ratio = (grid * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-ratio[:, None] * excess).mean(axis=1)
    return (count * shape + 10 * 0.5) / (count + 10), -shape / ratio  # with a weak prior at 0.5


def log_mean_exp(values: Array, axis: int = -1) -> Array:
    peak = np.nan_to_num(values.max(axis=axis, keepdims=True), neginf=0, posinf=0)
    return np.log(np.exp(values - peak).mean(axis=axis)) + peak.squeeze(axis)


def effective_draws(log_weights: Array) -> Array:
    """Kish's effective sample size along the last axis."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1)
