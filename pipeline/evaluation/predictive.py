"""Predictive draws against observed values."""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

from pipeline.evaluation.blocks import by_blocks, sorted_quantiles
from pipeline.records.parameters import spread_rows
from pipeline.records.posterior import Array
from pipeline.records.report import ClassCheck, PredictiveCheck

LEVELS = np.append(np.arange(5, 100, 5), 99) / 100
SCORED_LEVELS = (50, 80, 90, 95)
KEPT_ROWS = 10_000
_BY_ROW = ("observed", "mean", "sd", "low", "high", "pit", "crps")


def check_numbers(
    site: str, draws: Array, observed: Array, log_density: Array, rng: np.random.Generator
) -> PredictiveCheck:
    """Of draws [draw, row], with each observation's log predictive density. `rng` breaks the PIT's ties."""
    with np.errstate(all="ignore"):
        mean, sd, crps, low, high, pit_low, pit_high = by_blocks(_score_rows, draws, observed)
        coverage = share_inside(pit_low, pit_high).mean(axis=0)
        width = (high - low).mean(axis=0)
        scores = {f"coverage_{level}": coverage[level_index(level)] for level in SCORED_LEVELS}
        scores["width_95"] = width[level_index(95)]
        scores["rmse"] = np.sqrt(np.mean((observed - mean) ** 2))
        scores["crps"] = crps.mean()
        scores["test_log_likelihood"] = log_density.mean()
    return PredictiveCheck(
        sites=(site,),
        count=len(observed),
        discrete=bool(np.array_equal(draws[:10], draws[:10].round())),
        scores={name: float(score) for name, score in scores.items()},
        levels=LEVELS,
        coverage=coverage,
        width=width,
        observed=observed,
        mean=mean,
        sd=sd,
        low=low[:, level_index(95)].copy(),
        high=high[:, level_index(95)].copy(),
        pit=rng.uniform(pit_low, pit_high),
        crps=crps,
    )


def pool_checks(checks: Sequence[PredictiveCheck]) -> PredictiveCheck:
    """The check of all their rows together: of blocks, sites or folds."""
    counts = [check.count for check in checks]
    kept = spread_rows(sum(len(check.observed) for check in checks), KEPT_ROWS)
    return PredictiveCheck(
        sites=tuple(dict.fromkeys(site for check in checks for site in check.sites)),
        count=sum(counts),
        discrete=any(check.discrete for check in checks),
        scores=pool_scores(checks),
        levels=LEVELS,
        coverage=np.average([check.coverage for check in checks], axis=0, weights=counts),
        width=np.average([check.width for check in checks], axis=0, weights=counts),
        **{name: np.concatenate([getattr(check, name) for check in checks])[kept] for name in _BY_ROW},
    )


def pool_scores(checks: Sequence[PredictiveCheck | ClassCheck]) -> dict[str, float]:
    """Each score over the rows of all the checks that have it."""
    pooled = {}
    for name in dict.fromkeys(name for check in checks for name in check.scores):
        scores, counts = np.array([(c.scores[name], c.count) for c in checks if name in c.scores]).T
        power = 2 if name == "rmse" else 1
        with np.errstate(all="ignore"):
            pooled[name] = float(np.average(scores**power, weights=counts) ** (1 / power))
    return pooled


def level_index(percent: int) -> int:
    return int(np.argmin(np.abs(LEVELS - percent / 100)))


def pit_range(draws: Array, values: Array) -> tuple[Array, Array]:
    """The range of the predictive CDF at each value, for draws [..., draw] and values [...].

    A point drawn evenly from it is exactly uniform when the value is one more such draw, however few
    the draws and however many the ties.
    """
    values = values[..., None]
    slots = draws.shape[-1] + 1
    return (draws < values).sum(axis=-1) / slots, ((draws <= values).sum(axis=-1) + 1) / slots


def share_inside(pit_low: Array, pit_high: Array) -> Array:
    """How much of each PIT range lies in each central interval: [..., level]."""
    low, high = pit_low[..., None], pit_high[..., None]
    overlap = np.minimum(high, (1 + LEVELS) / 2) - np.maximum(low, (1 - LEVELS) / 2)
    return np.maximum(overlap, 0) / (high - low)


def binomial_interval(trials: int, probabilities: Array, alpha: float) -> tuple[Array, Array]:
    """The alpha / 2 and 1 - alpha / 2 quantiles of the count, for each probability."""

    def quantile(level: float) -> Array:
        low, high = np.zeros(len(probabilities), int), np.full(len(probabilities), trials)
        while (low < high).any():
            middle = (low + high) // 2
            reached = bdtr(middle, trials, probabilities) >= level
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        return low

    return quantile(alpha / 2), quantile(1 - alpha / 2)


def _score_rows(draws: Array, observed: Array) -> list[Array]:
    ordered = np.sort(draws)
    count = ordered.shape[1]
    errors = ordered - observed[:, None]
    bias = errors.mean(axis=1)
    centred = errors - bias[:, None]
    # CRPS = E|X - y| - E|X - X'| / 2, and sorting turns the second term into a weighted sum.
    weights = (2 * np.arange(count) + 1 - count) / (count * (count - 1))
    return [
        observed + bias,
        np.sqrt(np.einsum("ij,ij->i", centred, centred) / (count - 1)),
        np.abs(errors).mean(axis=1) - np.einsum("ij,j->i", errors, weights),
        sorted_quantiles(ordered, (1 - LEVELS) / 2),
        sorted_quantiles(ordered, (1 + LEVELS) / 2),
        *pit_range(ordered, observed),
    ]
