"""A JSON file of a model's keyword arguments."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.data.files import read_text
from pipeline.errors import PyrometerError
from pipeline.records.dataset import Arguments, Dataset


def read_arguments(*, path: str | None = None, test_path: str | None = None) -> Dataset:
    """With no path, the model is called with no arguments."""
    return Dataset(
        train=_read(Path(path).expanduser()) if path else {},
        held_out={"test": _read(Path(test_path).expanduser())} if test_path else {},
    )


def _read(path: Path) -> Arguments:
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet"):
        raise PyrometerError(f"{path} is a table, not JSON. Add data=table and data.target=<column>.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> Arguments:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise PyrometerError(f"{path} gives {key!r} {count} times.")
        return dict(pairs)

    try:
        arguments = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise PyrometerError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    if not isinstance(arguments, dict):
        raise PyrometerError(f'{path} must hold one object of keyword arguments, such as {{"y": [1, 2]}}.')
    return {name: _convert(value, f"{path}: {name!r}") for name, value in arguments.items()}


def _convert(value: Any, label: str) -> Any:
    """A regular list of numbers becomes an array, with NaN for null. Whole numbers stay whole, as indices."""
    if isinstance(value, dict):
        return {key: _convert(item, label) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = np.array(value, dtype=object)
    kinds = set(map(type, items.flat))
    if kinds <= {bool, int, float}:
        return np.array(value)
    if kinds <= {int, float, type(None)}:
        return items.astype(float)
    if str in kinds and kinds & {int, float}:
        text = next(item for item in items.flat if isinstance(item, str))
        raise PyrometerError(f"{label} has the text {text!r} among numbers. Write a missing one as null.")
    return [_convert(item, label) for item in value]
