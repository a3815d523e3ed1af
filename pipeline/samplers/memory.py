"""A chain's arrays, and its state as plain numbers from which another process can go on."""

from collections.abc import Iterator
from ctypes import Structure, c_double, c_int64

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers.keeper import State
from pipeline.samplers.layout import Chain, Doubles, allocate, padded, view

Arrays = list[tuple[Structure, str, int]]
_WINDOW_DOUBLES = 1 << 22  # bounds each array of warm-up draws at 32 MB, until it is down to its fewest rows
_FEWEST_WINDOW_ROWS = 48
_MAX_RANK = 512
# These size the chain's memory, so no file may set them.
_FIXED = frozenset({"capacity", "max_rank", "max_depth", "warmup", "draws"})


def allocate_chain(chain: Chain) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The memory that the chain needs for good, and that which it needs in warm-up only."""
    estimator, width = chain.estimator, chain.target.width
    rows = max(_WINDOW_DOUBLES // max(width, 1), _FEWEST_WINDOW_ROWS)
    estimator.capacity = min(rows, chain.warmup // 2 + 4) if chain.adapts else 0
    estimator.max_rank = min(width, padded(estimator.capacity * 2 // 3), _MAX_RANK)
    return allocate(*_lasting_arrays(chain)), allocate(*_warmup_arrays(chain))


def chain_state(chain: Chain, prefix: str) -> State:
    """Of a chain between two transitions. The arrays are its own memory, not copies."""
    numbers = {f"{prefix} {key}": np.array(getattr(owner, name)) for key, owner, name in _numbers(chain)}
    return numbers | {f"{prefix} {index}": array for index, array in enumerate(_contents(chain))}


def restore_chain(chain: Chain, prefix: str, state: State) -> None:
    for key, owner, name in _numbers(chain):
        setattr(owner, name, state[f"{prefix} {key}"].item())
    for index, array in enumerate(_contents(chain)):
        array[:] = state[f"{prefix} {index}"]


def _numbers(chain: Chain) -> Iterator[tuple[str, Structure, str]]:
    for owner in (chain, chain.metric, chain.step, chain.estimator):
        for name, kind, *_ in owner._fields_:
            if kind in (c_int64, c_double) and name not in _FIXED:
                yield f"{type(owner).__name__}.{name}", owner, name


def _contents(chain: Chain) -> Iterator[NDArray[np.float64]]:
    """By field, as the loops swap pointers. Each starts one early: a gradient has its value there."""
    warming_up = chain.transitions < chain.warmup
    for owner, names, count in _lasting_arrays(chain) + (_warmup_arrays(chain) if warming_up else []):
        for name in names.split():
            yield view(Doubles(getattr(owner, name).value - 8), count + 1)


def _warmup_arrays(chain: Chain) -> Arrays:
    estimator, width = chain.estimator, chain.target.width
    capacity, rank = estimator.capacity, estimator.max_rank
    return [
        (estimator, "positions gradients x g", capacity * width),
        (estimator, "basis next_basis", rank * width),
        (estimator, "x_along g_along", capacity * rank),
        (estimator, "x_factor g_factor axes", rank * rank),
        (estimator, "x_held g_held variance", rank),
        (estimator, "x_moment g_moment diagonal", width),
    ]


def _lasting_arrays(chain: Chain) -> Arrays:
    width, rank = chain.target.width, chain.estimator.max_rank
    points = chain.current, chain.candidate, chain.left, chain.right
    return [
        (chain, "random", 1),
        *((point, "position gradient momentum force", width) for point in points),
        (chain, "momentum_sum junction", width),
        (chain.metric, "scale spare", width),
        (chain.metric, "stretch weights", rank),
        (chain, "subtrees", 3 * width * chain.max_depth),
        (chain.metric, "directions", rank * width),
        (chain.metric, "matrix", min(width, 2 * rank + 8) * width),
    ]
