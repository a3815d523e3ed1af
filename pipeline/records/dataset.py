"""The data of one experiment, and its file."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.fingerprint import compute_fingerprint
from pipeline.records.encoding import Encoding
from pipeline.records.files import load_record, save_record
from pipeline.records.posterior import Sites

# A model's keyword arguments: NumPy arrays, and anything that JSON holds.
Arguments = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Regression data are `x` [row, feature] and `y` [row], in their own units."""

    train: Arguments
    held_out: dict[str, Arguments] = field(default_factory=dict)  # "test", and any rows scored apart
    truth: Sites = field(default_factory=dict)  # the values that made synthetic data, by site
    features: tuple[str, ...] = ()  # the names of x's columns
    target: str | None = None  # the name of y
    groups: tuple[str, ...] = ()  # the label of each code in the training rows' `group`
    classes: tuple[str, ...] = ()  # the label of each code in y, if it is a class
    notes: tuple[str, ...] = ()  # what the user should know about how the data were read
    encoding: Encoding | None = None  # of a table, to read new rows alike
    # For cross-validation, each makes one split of these rows. They are not stored.
    folds: tuple[Callable[[], "Dataset"], ...] = ()

    @property
    def coords(self) -> dict[str, tuple[str, ...]]:
        """Labels along a model's named axes."""
        labels = {"feature": self.features, "group": self.groups, "class": self.classes}
        return {axis: names for axis, names in labels.items() if names}

    @cached_property
    def data_hash(self) -> str:
        """`digest()`, computed once, as it reads every value."""
        return self.digest()

    @cached_property
    def fingerprint(self) -> str | None:
        """Of the values and their names: all that a fit's results take from the data."""
        return compute_fingerprint(self.data_hash, json.dumps([self.target, self.coords]))

    def digest(self) -> str:
        """A hash of the training and held-out values. Names, notes and the truth are no part of it."""
        digest = hashlib.sha256()

        def absorb(array: np.ndarray) -> str:
            digest.update(np.ascontiguousarray(array).data)
            return f"{array.dtype}{array.shape}"

        outline = json.dumps([self.train, self.held_out], sort_keys=True, default=absorb)
        digest.update(outline.encode())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Packed:
    """Arguments may be of any type, so they are stored as a JSON outline that points at its arrays."""

    outline: str
    arrays: Sites


@dataclass(frozen=True)
class StoredDataset:
    values: Packed
    encoding: Encoding | None


def pack(values: Arguments) -> Packed:
    """Raises TypeError for what is neither JSON nor an array of numbers."""
    arrays: Sites = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if array.dtype.hasobject:
            raise TypeError(f"a {type(value).__name__} cannot be stored")
        arrays[key := str(len(arrays))] = array
        return {"__array__": key}

    return Packed(json.dumps(values, default=set_aside), arrays)


def unpack(packed: Packed) -> Arguments:
    return json.loads(
        packed.outline,
        object_hook=lambda entry: packed.arrays[entry["__array__"]] if "__array__" in entry else entry,
    )


def write_dataset(dataset: Dataset, path: Path) -> None:
    names = [item.name for item in fields(dataset) if item.name not in ("encoding", "folds")]
    values = {name: getattr(dataset, name) for name in names}
    save_record(StoredDataset(pack(values), dataset.encoding), path)


def read_dataset(path: Path) -> Dataset:
    stored = load_record(StoredDataset, path)
    values: Arguments = {
        key: tuple(item) if isinstance(item, list) else item for key, item in unpack(stored.values).items()
    }
    return Dataset(**values, encoding=stored.encoding)
