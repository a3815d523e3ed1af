"""Random arguments with the type, shape and approximate range of real ones, on which a model can run."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.records.posterior import Array

MIN_ROW_COUNT = 53
RANGE_STEPS = 4  # a range is rounded inwards to a power of two of at most this fraction of its width


def choose_row_counts(
    lengths: Iterable[int], columns: Iterable[Any], taken: Collection[int]
) -> dict[int, int]:
    """Map each length to a new one, outside `taken`, with room for every code of the index `columns`."""
    minimum = max([MIN_ROW_COUNT, *map(count_codes, columns)])
    return dict(zip(sorted(lengths), (n for n in itertools.count(minimum) if n not in taken), strict=False))


def count_codes(values: Any) -> int:
    """The number of levels if `values` holds every integer from 0 or 1 to its maximum, else 0."""
    array = to_numeric_array(values)
    if array is None or array.ndim != 1:
        return 0
    levels = np.unique(array[np.isfinite(array)]).astype(float)
    is_index = len(levels) and levels[0] in (0, 1) and (np.diff(levels) == 1).all()
    return len(levels) if is_index else 0


def to_numeric_array(value: Any) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        return None
    return array if array.dtype.kind in "biuf" else None


def make_placeholder(
    value: Any, lengths: Sequence[Mapping[int, int]] = (), *, seed: int = 0, fill: int | None = None
) -> Any:
    """`lengths[axis]` maps the length of that axis to a new one. `fill` replaces the random numbers."""

    def resize(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(lengths[axis].get(n, n) if axis < len(lengths) else n for axis, n in enumerate(shape))

    if (array := to_numeric_array(value)) is not None:
        shape, random = resize(array.shape), np.random.default_rng(seed)
        numbers = _draw_array(array, shape, random) if fill is None else np.full(shape, fill)
        numbers = numbers.astype(array.dtype)
        return numbers if isinstance(value, np.ndarray) else numbers.tolist()
    if isinstance(value, np.ndarray):  # text or dates
        return np.zeros(resize(value.shape), value.dtype)
    if isinstance(value, dict):
        return {key: make_placeholder(item, lengths, seed=seed, fill=fill) for key, item in value.items()}
    if isinstance(value, list):
        items = itertools.islice(itertools.cycle(value), *resize((len(value),)))
        return [make_placeholder(item, seed=seed + index, fill=fill) for index, item in enumerate(items)]
    return "" if isinstance(value, str) else None


def _draw_array(array: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    if not array.size:
        return np.zeros(shape)
    if array.ndim == 2 and shape[0] == shape[1] and np.array_equal(array, array.T):
        return np.eye(shape[0])  # a covariance must stay positive definite
    if array.ndim < 2 or shape[0] == len(array) or shape[1:] != array.shape[1:]:
        numbers = _draw_column(array.ravel(), int(np.prod(shape)), random).reshape(shape)
    else:
        columns = [_draw_column(column, shape[0], random) for column in array.reshape(len(array), -1).T]
        numbers = np.stack(columns, axis=1).reshape(shape)
    if array.ndim and array.min() >= 0 and np.allclose(array.sum(axis=-1), 1):  # simplices, or one-hot rows
        if np.isin(array, (0, 1)).all():
            return np.eye(shape[-1])[random.integers(shape[-1], size=shape[:-1])]
        return random.dirichlet(np.ones(shape[-1]), shape[:-1])
    return numbers


def _draw_column(column: Array, count: int, random: np.random.Generator) -> Array:
    values = column[np.isfinite(column)].astype(float)
    if code_count := count_codes(values):
        numbers = random.permutation(count) % code_count + values.min()
    elif not values.size or not values.any():
        numbers = np.zeros(count)
    elif values.min() == values.max():
        numbers = np.full(count, np.sign(values[0]) * _round_down_to_power_of_two(abs(values[0])))
    else:
        step = _round_down_to_power_of_two(np.ptp(values) / RANGE_STEPS)
        numbers = random.uniform(np.ceil(values.min() / step), np.floor(values.max() / step), count) * step
        numbers = numbers.round() if (values % 1 == 0).all() else numbers
    return np.sort(numbers) if (np.diff(values) > 0).all() else numbers  # times must stay in order


def _round_down_to_power_of_two(value: float) -> float:
    return float(2 ** np.floor(np.log2(value)))
