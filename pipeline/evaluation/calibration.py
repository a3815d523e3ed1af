"""Simulation-based calibration (Talts et al. 2018), with the simultaneous bands of Säilynoja et al. 2022.

If the method is right, a true value's rank among its posterior draws is uniform over the data sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc, gammaln

from pipeline.evaluation.predictive import (
    LEVELS,
    SCORED_LEVELS,
    binomial_interval,
    level_index,
    pit_range,
    share_inside,
)
from pipeline.records.posterior import Array
from pipeline.records.report import Calibration, Verdict

CONFIDENCE = 0.99
RANK_DRAWS = 99  # thinned this far, a chain's draws are close to independent
LIKELIHOOD = "log_likelihood"  # its rank shows up a method that ignores some of the data


@dataclass(frozen=True)
class Trial:
    """What one simulated data set leaves behind."""

    names: tuple[str, ...]
    engine: str
    ranks: Array  # [quantity]
    draws: int
    parameter_coverage: Array  # [quantity, level]
    predictive_coverage: Array  # [level]


def score_trial(
    names: tuple[str, ...], quantities: Array, observations: Array, engine: str, rng: np.random.Generator
) -> Trial:
    """The arrays are [value, 1 + draw]: first at the true parameters, then at the posterior's draws."""
    truth, draws = quantities[:, 0], quantities[:, 1:]
    count = min(RANK_DRAWS, draws.shape[1])
    thinned = draws[:, np.linspace(0, draws.shape[1] - 1, count).astype(int)]
    return Trial(
        names=names,
        engine=engine,
        ranks=(rng.uniform(*pit_range(thinned, truth)) * (count + 1)).astype(int),
        draws=count,
        parameter_coverage=share_inside(*pit_range(draws, truth)),
        predictive_coverage=share_inside(*pit_range(observations[:, 1:], observations[:, 0])).mean(axis=0),
    )


def assess(trials: Sequence[Trial], *, method: str, failures: Sequence[str] = ()) -> Calibration:
    """`failures` holds the error of each data set that could not be fitted."""
    names, draws, datasets = trials[0].names, trials[0].draws, len(trials)
    ranks = np.stack([trial.ranks for trial in trials])
    grid = np.arange(1, draws + 1) / (draws + 1)
    counts = np.stack([np.bincount(column, minlength=draws + 1).cumsum()[:-1] for column in ranks.T])
    low, high = simultaneous_band(datasets, grid, (1 - CONFIDENCE) / len(names))
    passed = np.all((low <= counts) & (counts <= high), axis=1)
    tails = 2 * np.minimum(bdtr(counts, datasets, grid), bdtrc(counts - 1, datasets, grid)).min(axis=1)
    p_value = min(len(names) * _chance_of_leaving(datasets, grid, min(tails.min() * (1 + 1e-6), 1)), 1)

    parameter = np.mean([trial.parameter_coverage for trial in trials], axis=0)
    predictive = np.stack([trial.predictive_coverage for trial in trials])
    metrics = {"datasets": datasets, "failed_fits": len(failures), "sbc_p_value": p_value}
    for level in SCORED_LEVELS:
        metrics[f"coverage_{level}"] = predictive[:, level_index(level)].mean()
        metrics[f"coverage_{level}_sd"] = predictive[:, level_index(level)].std()
        metrics[f"parameter_coverage_{level}"] = parameter[:-1, level_index(level)].mean()

    failed = [index for index in np.argsort(tails) if not passed[index]]
    reasons = [
        f"The ranks of {names[index]} are not uniform: {_fault(ranks[:, index] / draws)}, and its "
        f"90% interval holds the true value in {parameter[index, level_index(90)]:.0%} of data sets."
        for index in failed[:3]
    ]
    if len(failed) > 3:
        reasons.append(f"{len(failed)} of the {len(names)} quantities fail.")
    if not failed:
        reasons.append(f"The ranks of all {len(names)} quantities are uniform over {datasets:,} data sets.")
    if failures:
        reasons.append(f"{len(failures)} data sets could not be fitted, and are left out: {failures[0]}")
    if datasets < 100 and not failed:
        reasons.append("Fewer than 100 data sets show only gross faults.")
    status = "reject" if failed else "caution" if failures or datasets < 100 else "trust"
    advice = (
        ("svi.guide=full_rank", "'methods=[nuts]'") if method == "svi" else (f"{method}.target_accept=0.95",)
    )
    return Calibration(
        method=method,
        engine="pyro" if any(trial.engine == "pyro" for trial in trials) else trials[0].engine,
        verdict=Verdict(status=status, reasons=tuple(reasons), advice=advice if failed else ()),
        metrics={name: float(value) for name, value in metrics.items()},
        names=names,
        ranks=ranks,
        draws=draws,
        grid=grid,
        ecdf=counts / datasets,
        band_low=low / datasets,
        band_high=high / datasets,
        confidence=CONFIDENCE,
        passed=passed,
        levels=LEVELS,
        parameter_coverage=parameter,
        predictive_coverage=predictive,
    )


def simultaneous_band(datasets: int, grid: Array, alpha: float) -> tuple[Array, Array]:
    """The narrowest binomial intervals that uniform ranks' counts leave, anywhere, with chance `alpha`."""
    safe, unsafe = alpha / len(grid), alpha
    for _ in range(12):
        middle = np.sqrt(safe * unsafe)
        if _chance_of_leaving(datasets, grid, middle) <= alpha:
            safe = middle
        else:
            unsafe = middle
    return binomial_interval(datasets, grid, safe)


def _chance_of_leaving(datasets: int, grid: Array, pointwise_alpha: float) -> float:
    """Exactly: the counts in the grid's cells are independent Poisson counts, given their total."""

    def poisson(count: Array | int, rate: float) -> Array:
        return np.exp(count * np.log(rate) - rate - gammaln(count + 1))

    cell = np.trim_zeros(poisson(np.arange(datasets + 1), datasets / (len(grid) + 1)), "b")
    inside = np.eye(1, datasets + 1)[0]  # by the count so far
    for low, high in zip(*binomial_interval(datasets, grid, pointwise_alpha), strict=True):
        inside = np.convolve(inside, cell)[: datasets + 1]
        inside[:low] = inside[high + 1 :] = 0
    return max(float(1 - np.convolve(inside, cell)[datasets] / poisson(datasets, datasets)), 0.0)


def _fault(ranks: Array) -> str:
    """Whichever departs further from the uniform law, in its own standard errors: the mean or the spread."""
    bias = (ranks.mean() - 1 / 2) / np.sqrt(1 / 12)
    spread = (np.mean((ranks - 1 / 2) ** 2) - 1 / 12) / np.sqrt(1 / 180)
    if abs(bias) > abs(spread):
        return f"its posterior lies too {'low' if bias > 0 else 'high'}"
    return f"its posterior is too {'narrow' if spread > 0 else 'wide'}"
