"""Posterior draws by adaptive importance sampling, to hold a guide against.

Weighting the guide's own draws cannot reveal what they never reach, so it understates how much too
narrow a guide is. The proposal here is a Student-t, which starts from the density's curvature around
the guide and then follows the weighted moments.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.evaluation.gaussian import Evaluate, Gaussian, fit_gaussian
from pipeline.evaluation.importance import effective_draws, smooth
from pipeline.records.posterior import Array

ADAPTATIONS = 3
RESAMPLED = 20_000
LogDensity = Callable[[Array], Array]


@dataclass(frozen=True)
class Reweighted:
    points: Array  # [draw, size], of equal weight; copies of one point are neighbours
    effective_draws: float
    pareto_k: float


def reweight(
    evaluate: Evaluate, log_density: LogDensity, guide_points: Array, rng: np.random.Generator, *, draws: int
) -> Reweighted:
    """Evaluates the density about three times `draws` times."""
    proposal = Gaussian.of(guide_points)
    proposal, _ = fit_gaussian(evaluate, proposal, rng, draws=max(draws // 40, 32), most_calls=30)
    for _ in range(ADAPTATIONS):
        points, log_weights, _ = _weighted_draws(log_density, proposal, rng, draws // 3)
        # Moments from few effective draws would add more noise than they remove.
        if effective_draws(log_weights) >= max(len(proposal.mean) ** 2, 50):
            proposal = Gaussian.of(points, np.exp(log_weights))
    points, log_weights, k = _weighted_draws(log_density, proposal, rng, draws)
    if np.isnan(log_weights).any():
        return Reweighted(points[:0], 0.0, k)
    count = min(draws, RESAMPLED)
    chosen = np.searchsorted(np.exp(log_weights).cumsum(), (np.arange(count) + rng.uniform()) / count)
    return Reweighted(points[np.minimum(chosen, draws - 1)], float(effective_draws(log_weights)), k)


def _weighted_draws(
    log_density: LogDensity, proposal: Gaussian, rng: np.random.Generator, draws: int
) -> tuple[Array, Array, float]:
    size = len(proposal.mean)
    freedom = max(4, size / 10)  # in many dimensions, heavier tails would waste nearly all the draws
    noise = rng.standard_normal((draws, size)) / np.sqrt(rng.chisquare(freedom, (draws, 1)) / freedom)
    log_proposal = -(freedom + size) / 2 * np.log1p((noise**2).sum(axis=1) / freedom)
    points = proposal.place(noise)
    values = log_density(points)
    return points, *smooth(np.where(np.isfinite(values), values, -np.inf) - log_proposal)
