"""When SVI lowers its learning rate, and when it stops.

At a fixed rate the iterates end up jittering about a point that is off by an amount that shrinks with
the rate. So: run until the ELBO is level, average, halve the rate and double the steps averaged, and
stop when two such averages give the same guide (after Welandawe et al. 2024).
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pipeline.records.posterior import Array

FIRST_WINDOW = 100
TOLERANCE = 0.05  # in sds, and in the logarithm of an sd
LAST_TOLERANCE = 0.1  # not worth stopping for, but near enough once the steps are spent
LEVEL_GAIN, LEVEL_GAIN_PER_LATENT = 0.01, 1e-4  # gains in the ELBO that are too small to wait for


class Optimiser(Protocol):
    @property
    def steps_done(self) -> int: ...

    @property
    def size(self) -> int:
        """The number of latent values."""

    def run(self, steps: int, learning_rate: float) -> tuple[Array, Array]:
        """The average of the next `steps` iterates, and the ELBO at each."""


def settle(
    optimiser: Optimiser,
    change: Callable[[Array, Array], float],
    *,
    learning_rate: float,
    lower_rate: bool,
    limit: int,
    stop_early: bool,
) -> tuple[Array, bool]:
    """The last average, and whether it has converged. `change` is the distance between two guides."""
    window, earlier = min(FIRST_WINDOW, max(limit // 16, 1)), None
    while True:
        remaining = limit - optimiser.steps_done
        if remaining < 6 * window:
            _, before = optimiser.run(remaining // 2, learning_rate)
            average, after = optimiser.run(remaining - remaining // 2, learning_rate)
            level = not is_rising(before, after, optimiser.size)
        else:
            # A fit that is still climbing keeps half of its steps for the lower rates.
            average, level = _run_until_level(optimiser, window, learning_rate, remaining // 2)
        moved = change(earlier, average) if level and earlier is not None else np.inf
        if optimiser.steps_done >= limit:
            return average, moved < LAST_TOLERANCE
        if stop_early and moved < TOLERANCE:
            return average, True
        window, earlier = 2 * window, average
        learning_rate /= 2 if lower_rate else 1


def is_rising(before: Array, after: Array, size: int) -> bool:
    """Whether the later ELBO values beat the earlier ones by more than noise. With too few, it may be."""
    before, after = before[np.isfinite(before)], after[np.isfinite(after)]
    if min(len(before), len(after)) < 10:
        return True
    # From successive differences, so that a steep climb does not pass for noise.
    noise = np.sqrt(sum(np.mean(np.diff(part) ** 2) / (2 * len(part)) for part in (before, after)))
    return bool(after.mean() - before.mean() > 3 * noise + max(LEVEL_GAIN, size * LEVEL_GAIN_PER_LATENT))


def _run_until_level(
    optimiser: Optimiser, window: int, learning_rate: float, most: int
) -> tuple[Array, bool]:
    end = optimiser.steps_done + most
    earlier, before = optimiser.run(window, learning_rate)
    while True:
        average, after = optimiser.run(window, learning_rate)
        if not is_rising(before, after, optimiser.size):
            return np.average([earlier, average], axis=0, weights=[len(before), len(after)]), True
        window += window // 4  # longer windows see a slower climb
        if optimiser.steps_done + window > end:
            return average, False
        earlier, before = average, after
