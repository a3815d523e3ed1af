"""The memory that Python shares with the native loops. Python fills it in, and the loops read it by name."""

import ctypes
from ctypes import Structure, c_double, c_int64, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers.density import Density

LANES = 4  # vectors are padded with zeros to a multiple of this many doubles, their "width"
METRICS = ("auto", "diagonal", "low_rank", "dense")
AUTO, DIAGONAL, LOW_RANK, DENSE = range(4)
STATISTICS = ("lp", "energy", "diverging", "acceptance_rate", "step_size", "n_steps", "tree_depth")


class Doubles(c_void_p):
    """A double *."""


class Words(c_void_p):
    """A uint64 *."""


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Target(Structure):
    """A Density, and the flag that ends every loop over it."""

    _fields_ = (
        *_fields(c_int64, "address context size width"),
        ("cost", c_double),
        ("stop", Words),
        ("status", c_int64),  # of the call that failed
    )


class Point(Structure):
    # The density writes its value to gradient[-1]. `force` is the gradient in the metric's coordinates.
    _fields_ = _fields(Doubles, "position gradient momentum force")


class Metric(Structure):
    """position = scale * (B @ whitened), where B = I + sum of stretch[k] * outer(directions[k])."""

    _fields_ = (
        *_fields(Doubles, "scale directions stretch weights spare"),
        ("matrix", Doubles),  # B itself, when `is_dense`
        *_fields(c_int64, "rank is_dense"),
    )


class StepSize(Structure):
    _fields_ = (
        *_fields(c_double, "value target_accept least_rejection log_sum"),
        *_fields(c_int64, "age averaged"),
    )


class Estimator(Structure):
    """The latest warm-up draws, and room to fit a metric to them."""

    _fields_ = (
        *_fields(c_int64, "kind capacity recorded max_rank last_span"),
        ("age", c_int64),  # transitions that count towards the window, which holds the later half of them
        *_fields(Doubles, "positions gradients"),  # rings, [capacity, width]
        *_fields(Doubles, "x g"),  # the window, centred and scaled, [capacity, width]
        *_fields(Doubles, "basis next_basis"),  # [max_rank, width]
        *_fields(Doubles, "x_along g_along"),  # the window in the basis, [capacity, max_rank]
        *_fields(Doubles, "x_factor g_factor axes"),  # [max_rank, max_rank]
        *_fields(Doubles, "x_held g_held variance"),  # along each axis, [max_rank]
        *_fields(Doubles, "x_moment g_moment diagonal"),  # [width]
    )


class Chain(Structure):
    _fields_ = (
        ("target", Target),
        *_fields(Point, "current candidate left right"),
        ("metric", Metric),
        ("step", StepSize),
        ("estimator", Estimator),
        *_fields(Doubles, "momentum_sum junction subtrees"),
        ("random", Words),
        *_fields(c_int64, "warmup adapts max_depth path_length"),  # a path length of 0 means NUTS
        *_fields(c_int64, "transitions leapfrogs next_update may_climb"),
        *_fields(
            c_double, "energy energy_error acceptance_rate"
        ),  # with the next three, of the last transition
        *_fields(c_int64, "diverging n_steps tree_depth"),
        *_fields(c_int64, "draws drawn"),
        ("pause", Words),  # ends the loop between two transitions, from where it can go on
        *_fields(Doubles, "positions statistics"),  # [draw, size] and [statistic, draw]
        ("padding", c_int64 * 16),  # keeps two chains off one cache line
    )


class Ascent(Structure):
    """Adam's state. The particles of a step are cut into blocks, which any thread may claim."""

    _fields_ = (
        ("target", Target),
        *_fields(c_uint64, "seed failed_seed"),
        *_fields(c_int64, "particles blocks stride threads yield_address"),
        *_fields(c_int64, "steps steps_done skipped keep_every"),
        *_fields(c_double, "learning_rate first_decay second_decay"),
        *_fields(Doubles, "position first_moment second_moment position_sum values kept"),
        *_fields(Doubles, "sums results"),  # [block, stride] and [thread, stride]
        *_fields(Words, "failed_particles released claimed finished"),
    )


class Batch(Structure):
    _fields_ = (
        ("target", Target),
        *_fields(Doubles, "points results"),
        ("seeds", Words),
        *_fields(c_int64, "count point_stride result_size"),
    )


def padded(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


def target_of(density: Density, stop: ctypes.c_uint64) -> Target:
    size = density.size
    return Target(
        density.address, density.context or 0, size, padded(size), density.cost, ctypes.addressof(stop)
    )


def allocate(*requests: tuple[Structure, str, int]) -> NDArray[np.float64]:
    """Point the named fields of each structure at so many zeros. The caller keeps the returned memory alive.

    Each field starts a cache line, and has a spare line before it.
    """
    line = 8
    fields = [
        (owner, name, padded(count, line) + line)
        for owner, names, count in requests
        for name in names.split()
    ]
    memory = np.zeros(sum(count for _, _, count in fields) + line)
    address = padded(memory.ctypes.data, 8 * line) + 8 * line
    for owner, name, count in fields:
        setattr(owner, name, address)
        address += 8 * count
    return memory


def view(pointer: Doubles, count: int) -> NDArray[np.float64]:
    return np.asarray((c_double * count).from_address(pointer.value or 0))
