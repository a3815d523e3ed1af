"""A search for modes that a fit never reached, which no statistic of its own draws can show."""

import math
from functools import cache, partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri, expit

from pipeline.evaluation.gaussian import Evaluate, Gaussian, fit_gaussian
from pipeline.records.posterior import Array

PEAKS_WEIGHED = 3
CLIMB_CALLS = 300
WEIGHING_DRAWS = 64
SMALLEST_SHARE = 0.002
VARIANCE_ADDED = 0.2  # a mode matters if it would add this share to a coordinate's variance


def find_missed_mode(
    evaluate: Evaluate, points: Array, starts: Array, rng: np.random.Generator, *, most_calls: int
) -> tuple[Array, float] | None:
    """Climb from each start. Returns the centre and share of mass of a mode that no point lies in.

    `most_calls` limits the fit of each Gaussian that weighs a mode.
    """
    fitted = Gaussian.of(points)
    size = len(fitted.mean)
    with np.errstate(all="ignore"):
        own, own_height = _climb(evaluate, fitted, points[0])
        peaks = sorted((_climb(evaluate, fitted, start) for start in starts), key=lambda peak: -peak[1])

    weigh = partial(fit_gaussian, evaluate, rng=rng, draws=WEIGHING_DRAWS, most_calls=most_calls)
    own_mass = cache(lambda: weigh(fitted)[1])
    seen = [own]
    for peak, height in peaks:
        known = (np.abs(peak - np.array(seen)) < 2 * fitted.sd).all(axis=1).any()
        if known or not height > own_height - 10 - size or len(seen) > PEAKS_WEIGHED:
            continue
        seen.append(peak)
        # A peak may be a spike with no mass, as in a funnel's neck, from which a Gaussian slides away.
        other, log_mass = weigh(Gaussian(peak, fitted.factor / 10))
        reached = np.mean((other.whiten(points) ** 2).sum(axis=1) < chdtri(size, 1e-4))
        if log_mass == -math.inf or reached > 0:
            continue
        share = float(expit(log_mass - own_mass()))
        distance = np.abs((other.mean - fitted.mean) / fitted.sd).max()
        if distance > 2 and share > SMALLEST_SHARE and share * distance**2 > VARIANCE_ADDED:
            return other.mean, share
    return None


def _climb(evaluate: Evaluate, fitted: Gaussian, start: Array) -> tuple[Array, float]:
    """L-BFGS, in coordinates in which the fit is round."""

    def descent(position: Array) -> tuple[float, Array]:
        (value,), (gradient,) = evaluate(fitted.place(position[None]))
        if not np.isfinite(value + gradient.sum()):
            return math.inf, np.zeros_like(position)
        return -value, -fitted.whiten_gradient(gradient)

    options = {"maxfun": CLIMB_CALLS, "gtol": 0.01, "ftol": 0}
    result = minimize(descent, fitted.whiten(start[None])[0], jac=True, method="L-BFGS-B", options=options)
    return fitted.place(result.x), -float(np.nan_to_num(result.fun, nan=math.inf, posinf=math.inf))
