"""One native function at many points or seeds."""

import ctypes
import itertools

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers.density import Density
from pipeline.samplers.layout import Batch, target_of
from pipeline.samplers.threads import BRIEF, run_loops

_THREAD_COST = 5e5  # nanoseconds of work that repay starting a thread


def evaluate_many(
    density: Density, points: NDArray[np.float64], seeds: NDArray[np.uint64], result_size: int, *, cores: int
) -> NDArray[np.float64]:
    """The `result_size` doubles that each call writes, [n, result_size].

    `seeds` is [n], and `points` is [n, size] or one point for all, [size].
    """
    points, seeds = np.ascontiguousarray(points, np.float64), np.ascontiguousarray(seeds, np.uint64)
    count = len(seeds)
    if points.shape not in ((density.size,), (count, density.size)):
        raise ValueError(f"points must be [{density.size}] or [{count}, {density.size}], not {points.shape}")
    point_stride = density.size if points.ndim == 2 else 0
    results = np.empty((count, result_size))
    cost = count * (density.cost + result_size)
    threads = max(1, min(max(cores, density.callers), count, int(cost / _THREAD_COST)))
    stop = ctypes.c_uint64()
    batches = [
        Batch(
            target=target_of(density, stop),
            points=points.ctypes.data + first * point_stride * points.itemsize,
            results=results.ctypes.data + first * result_size * results.itemsize,
            seeds=seeds.ctypes.data + first * seeds.itemsize,
            count=end - first,
            point_stride=point_stride,
            result_size=result_size,
        )
        for first, end in itertools.pairwise(count * part // threads for part in range(threads + 1))
    ]
    run_loops("evaluate_batch", batches, density, stop, threads=threads, brief=cost < BRIEF)
    return results
