"""Data copied into the order in which the loops read them."""

import gc
import math
import weakref
from typing import Any

import numpy as np

_CACHE_LINE = 64
_LARGE = 1 << 20  # values; no second copy is made of so many
_COMPARED_AT_ONCE = 1 << 18
_WORTH_COLLECTING = 1 << 25  # bytes; a full collection takes a quarter of a second
_in_use: weakref.WeakValueDictionary[object, np.ndarray] = weakref.WeakValueDictionary()


def row_major_copy(data: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Large data that are already so are used where they lie."""
    if data.size >= _LARGE and data.dtype == dtype and data.flags.c_contiguous:
        return data
    copy = _aligned_zeros(data.shape, dtype)
    copy[...] = data
    return copy


def tiled(data: np.ndarray, width: int, dtype: Any) -> np.ndarray:
    """[block, other axes..., lane]. Functions that are alive together share the tiles of equal large data."""
    if width == 1:
        return row_major_copy(data, dtype)
    key = (data.shape, width, dtype, data[0].tobytes()) if data.size >= _LARGE else None
    if (known := _in_use.get(key)) is not None and all(map(_same_bits, *_in_blocks(known, data))):
        return known
    tiles = _aligned_zeros((-(-len(data) // width), *data.shape[1:], width), dtype)
    for target, source in zip(*_in_blocks(tiles, data), strict=True):
        target[...] = source
    if key is not None:
        _in_use[key] = tiles
    return tiles


def free_unused_tiles() -> None:
    """Compiled functions lie in reference cycles, and the collector does not know how much they hold."""
    if sum(tiles.nbytes for tiles in _in_use.values()) >= _WORTH_COLLECTING:
        gc.collect()


def _in_blocks(tiles: np.ndarray, data: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Matching parts of the tiles and of the data."""
    width = tiles.shape[-1]
    rows, full = np.moveaxis(tiles, -1, 1), len(data) // width
    whole, parts = (
        data[: full * width].reshape(full, width, *data.shape[1:]),
        1 + data.size // _COMPARED_AT_ONCE,
    )
    return (
        [*np.array_split(rows[:full], parts), rows[full:, : len(data) % width]],
        [*np.array_split(whole, parts), data[None, full * width :][: len(tiles) - full]],
    )


def _same_bits(tiles: np.ndarray, data: np.ndarray) -> bool:
    bits = f"u{tiles.itemsize}"
    return np.array_equal(tiles.view(bits), data.astype(tiles.dtype, copy=False).view(bits))


def _aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)
