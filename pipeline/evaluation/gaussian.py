"""A Gaussian fitted to a log density from its gradients, whatever its scales and correlations.

By Stein's identity, E[gradient x noise] over a Gaussian's draws is the density's mean Hessian there.
That makes a Newton step on the ELBO, which is maximised over one fixed set of draws.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline.records.posterior import Array

# Points [n, size] to log densities [n] and gradients [n, size]; not finite at an impossible point.
Evaluate = Callable[[Array], tuple[Array, Array]]

FULL_RANK_LIMIT = 200  # coordinates; past it a full covariance costs more than NUTS
DRAWS_PER_COORDINATE = 4  # the fewest from which a full covariance is fitted
WIDEST_STEP = 4  # a direction's sd grows at most this many times in one step
SMALLEST_GAIN = 1e-3  # in the ELBO


@dataclass(frozen=True)
class Gaussian:
    mean: Array
    factor: Array  # the covariance is factor @ factor.T; a vector stands for a diagonal matrix

    @classmethod
    def of(cls, points: Array, weights: Array | None = None) -> "Gaussian":
        """With the points' moments: their correlations too, if there are enough points to estimate them."""
        weights = np.ones(len(points)) if weights is None else weights
        weights = weights / weights.sum()
        mean = weights @ points
        sd = np.maximum(np.sqrt(weights @ (points - mean) ** 2), 1e-14 * np.abs(mean) + 1e-100)
        size = len(mean)
        if size > FULL_RANK_LIMIT:
            return cls(mean, sd)
        correlation = np.eye(size)
        if 1 / (weights @ weights) > 2 * size:
            standard = (points - mean) / sd
            correlation = (standard.T * weights) @ standard + 1e-12 * np.eye(size)
        return cls(mean, sd[:, None] * np.linalg.cholesky(correlation))

    @property
    def dense(self) -> bool:
        return self.factor.ndim == 2

    @property
    def sd(self) -> Array:
        return np.linalg.norm(self.factor, axis=1) if self.dense else self.factor

    @property
    def conditional_sd(self) -> Array:
        """Of each coordinate given the others: what the best diagonal guide has."""
        return 1 / np.linalg.norm(np.linalg.inv(self.factor), axis=0) if self.dense else self.factor

    @property
    def triangular_factor(self) -> Array:
        """Cholesky's, without squaring the condition number."""
        if not self.dense:
            return self.factor
        lower = np.linalg.qr(self.factor.T).R.T
        return lower * np.sign(lower.diagonal())

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1] if self.dense else np.log(self.factor).sum())

    def place(self, noise: Array) -> Array:
        return self.mean + (noise @ self.factor.T if self.dense else noise * self.factor)

    def whiten(self, points: Array) -> Array:
        centred = points - self.mean
        return np.linalg.solve(self.factor, centred.T).T if self.dense else centred / self.factor

    def whiten_gradient(self, gradients: Array) -> Array:
        return gradients @ self.factor if self.dense else gradients * self.factor


def one_blas_thread() -> AbstractContextManager[object]:
    """On matrices this small, threads that wait for a busy core make everything ten times slower."""
    return threadpool_limits(1, "blas")


def fit_gaussian(
    evaluate: Evaluate, start: Gaussian, rng: np.random.Generator, *, draws: int, most_calls: int = 200
) -> tuple[Gaussian, float]:
    """The Gaussian that climbing from `start` reaches, and its ELBO, which is -inf if it has none."""
    count = max(draws, DRAWS_PER_COORDINATE * len(start.mean)) if start.dense else draws
    noise = _balanced_noise(rng, count, start)
    entropy = len(start.mean) * (1 + math.log(2 * math.pi)) / 2

    def measure(gaussian: Gaussian) -> tuple[float, Array]:
        values, gradients = evaluate(gaussian.place(noise))
        elbo = values.mean() + gaussian.log_volume + entropy
        slopes = gaussian.whiten_gradient(gradients)
        return (float(elbo) if np.isfinite(elbo + (slopes**2).sum()) else -math.inf), slopes

    with np.errstate(all="ignore"):
        current, reach = start, 1.0
        elbo, slopes = measure(current)
        for _ in range(most_calls):
            if elbo == -math.inf:
                trial = Gaussian(current.mean, current.factor / WIDEST_STEP)
            else:
                trial, promised = _newton_step(current, noise, slopes, reach)
                if promised < SMALLEST_GAIN or reach < 1e-9:
                    break
            trial_elbo, trial_slopes = measure(trial)
            if trial_elbo > elbo or elbo == -math.inf:
                current, elbo, slopes, reach = trial, trial_elbo, trial_slopes, min(2 * reach, 1)
            else:
                reach /= 4
    return (current if elbo > -math.inf else start), elbo


def _newton_step(current: Gaussian, noise: Array, slopes: Array, reach: float) -> tuple[Gaussian, float]:
    """A step of `reach` times the whole, and about what the whole would gain."""
    slope = slopes.mean(axis=0)
    if current.dense:
        hessian = noise.T @ slopes / len(noise)
        curvature, axes = np.linalg.eigh(-(hessian + hessian.T) / 2)
        slope = slope @ axes
    else:
        curvature = -(noise * slopes).mean(axis=0)
    stretch = np.maximum(curvature, WIDEST_STEP**-2) ** -0.5
    move = slope / np.maximum(np.abs(curvature), WIDEST_STEP**-2)
    promised = float(slope @ move / 2 + np.sum(np.log(stretch) ** 2))
    if not current.dense:
        return Gaussian(current.place(reach * move), current.factor * stretch**reach), promised
    # A symmetric stretch leaves each draw in its direction, so a short enough step always gains.
    factor = current.factor @ (axes * stretch**reach) @ axes.T
    return Gaussian(current.place(reach * axes @ move), factor), promised


def _balanced_noise(rng: np.random.Generator, draws: int, like: Gaussian) -> Array:
    """Standard normal draws with exactly the right first two moments: a Gaussian target is fitted exactly."""
    half = rng.standard_normal((draws // 2, len(like.mean)))
    if like.dense:
        half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    else:
        half /= np.sqrt((half**2).mean(axis=0))
    return np.concatenate([half, -half])
