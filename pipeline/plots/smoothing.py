"""Many numbers to the few that a curve needs."""

import numpy as np

from pipeline.records.posterior import Array

_POINTS = 200
_MOST_COUNTS = 60


def thinned(length: int, most: int) -> Array:
    """At most `most` evenly spread positions, with the first and the last."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def finite(values: Array) -> Array:
    values = np.asarray(values, dtype=float).ravel()
    return values[np.isfinite(values)]


def bulk(values: Array) -> tuple[float, float]:
    """The range that holds nearly all values, without the far end of a heavy tail."""
    values = finite(values)
    if not values.size:
        return 0.0, 1.0
    low, first, third, high = np.quantile(values, [0.0005, 0.25, 0.75, 0.9995])
    if third > first:
        low, high = max(low, first - 5 * (third - first)), min(high, third + 5 * (third - first))
    return float(low), float(high)


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    margin = (high - low) * share or max(abs(low) * share, 0.5)
    return low - margin, high + margin


def density(values: Array) -> tuple[Array, Array]:
    """A Gaussian kernel estimate; for whole numbers or a constant, each value's share.

    The kernels are reflected at 0 and 1 if the values keep within them, as a scale or a probability does.
    """
    values = finite(values)
    if not values.size:
        return values, values
    low, high = bulk(values)
    if low == high:
        return np.full(3, low), np.array([0.0, 1.0, 0.0])
    if high - low <= _MOST_COUNTS and np.array_equal(values, values.round()):
        edges = np.arange(np.floor(low), np.ceil(high) + 2) - 0.5
        shares = np.histogram(values, edges)[0] / len(values)
        return edges.repeat(2), np.concatenate([[0], shares.repeat(2), [0]])

    quartiles = np.ptp(np.quantile(values, [0.25, 0.75]))
    bandwidth = 1.06 * (min(values.std(), quartiles / 1.34) or values.std()) * len(values) ** -0.2  # Scott's
    least = 0 if values.min() >= 0 else -np.inf
    most = 1 if least == 0 and values.max() <= 1 else np.inf
    low, high = max(low - 2 * bandwidth, least), min(high + 2 * bandwidth, most)
    step = (high - low) / _POINTS
    counts, edges = np.histogram((values - low) / step, _POINTS, (0, _POINTS))
    width = np.clip(bandwidth / step, 0.5, _POINTS / 4)  # in bins
    reach = int(np.ceil(4 * width))
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    smooth = np.convolve(np.pad(counts, reach, mode="symmetric"), kernel / kernel.sum(), mode="valid")
    return low + (edges[:-1] + 0.5) * step, smooth / (len(values) * step)


def block_means(x: Array, y: Array, blocks: int = 70) -> tuple[Array, Array]:
    """Means over consecutive blocks, which are short at the start, where a trace moves fastest."""
    starts = np.unique((np.linspace(0, 1, blocks, endpoint=False) ** 1.5 * len(x)).astype(int))
    sizes = np.diff(starts, append=len(x))
    return np.add.reduceat(x, starts) / sizes, np.add.reduceat(y, starts) / sizes
