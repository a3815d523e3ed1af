"""Work on wide arrays a few columns at a time, so that temporaries stay small and in the cache."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from pipeline.records.posterior import Array

BLOCK_VALUES = 250_000


def by_blocks(compute: Callable[..., Sequence[Array]], *arrays: Array) -> list[Array]:
    """Call `compute` on blocks of the arrays' last axis, moved to the front, and join its results."""
    columns = arrays[0].shape[-1]
    width = max(BLOCK_VALUES // math.prod(arrays[0].shape[:-1]), 1)
    results = [
        compute(*(np.array(np.moveaxis(a[..., at : at + width], -1, 0), float, order="C") for a in arrays))
        for at in range(0, columns, width)
    ]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def sorted_quantiles(ordered: Array, probabilities: Array | Sequence[float]) -> Array:
    """np.quantile along the last axis of an array that is already sorted there: [..., probability]."""
    position = np.asarray(probabilities) * (ordered.shape[-1] - 1)
    below, above = ordered[..., np.floor(position).astype(int)], ordered[..., np.ceil(position).astype(int)]
    return below + (position % 1) * (above - below)
