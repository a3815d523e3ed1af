"""Which rows train and which test: at random, by group or by time, once or for each of several folds."""

from itertools import pairwise

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.records.posterior import Array

Split = tuple[Array, Array]  # masks of the training and the test rows


def random_splits(strata: Array, fraction: float, folds: int | None, seed: int) -> list[Split]:
    """Each stratum, such as a class, gives the test rows the same share of its own."""
    rank = np.empty(len(strata), int)
    rank[np.lexsort([np.random.default_rng(seed).permutation(len(strata)), strata])] = np.arange(len(strata))
    if folds:
        _require_enough(len(strata), folds, "rows")
        return [_against_the_rest(rank % folds == fold) for fold in range(folds)]
    return [_against_the_rest(np.floor((rank + 1) * fraction + 0.5) > np.floor(rank * fraction + 0.5))]


def group_splits(group: Array, fraction: float, folds: int | None, seed: int) -> list[Split]:
    """No group has rows on both sides. `group` holds codes from 0."""
    sizes = np.bincount(group)
    _require_enough(len(sizes), folds or 2, "groups")
    order = np.random.default_rng(seed).permutation(len(sizes))
    if not folds:
        taken = np.argmin(np.abs(np.cumsum(sizes[order])[:-1] - fraction * len(group))) + 1
        return [_against_the_rest(np.isin(group, order[:taken]))]
    fold_of, filled = np.empty(len(sizes), int), np.zeros(folds, int)
    for code in order[np.argsort(-sizes[order], kind="stable")]:  # the largest first, for folds of even size
        fold_of[code] = filled.argmin()
        filled[fold_of[code]] += sizes[code]
    return [_against_the_rest(fold_of[group] == fold) for fold in range(folds)]


def time_splits(time: Array, fraction: float, folds: int | None) -> list[Split]:
    """Every test row is later than every training row, so the earliest of `folds + 1` spans only trains."""
    times, counts = np.unique(time, return_counts=True)
    shares = np.arange(1, folds + 1) / (folds + 1) if folds else np.array([1 - fraction])
    _require_enough(len(times), len(shares) + 1, "different times")
    earlier, cuts = np.cumsum(counts) / len(time), [-1]
    for position, share in enumerate(shares):
        room = slice(cuts[-1] + 1, len(times) - len(shares) + position)  # leaves each later span a time
        cuts.append(room.start + int(np.argmin(np.abs(earlier[room] - share))))
    ends = times[[*cuts[1:], -1]]
    return [(time <= start, (time > start) & (time <= end)) for start, end in pairwise(ends)]


def _against_the_rest(test: Array) -> Split:
    return ~test, test


def _require_enough(count: int, parts: int, things: str) -> None:
    if count < parts:
        raise PyrometerError(f"This split needs at least {parts} {things}, and the table has {count}.")
