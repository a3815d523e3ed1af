"""Records on disk: written whole or not at all, with a format version, and no pickle.

A record is a dataclass of arrays, plain values, tuples, dicts and other records. Its file is a NumPy
archive of the arrays, with everything else as JSON under the name "header".
"""

import dataclasses
import json
import os
import types
import typing
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.records.filesystem import write_atomically
from pipeline.records.format import FORMAT, report_damage, require_format
from pipeline.records.posterior import Array
from pipeline.records.publication import complete_publication


def save_record(record: Any, path: str | Path) -> None:
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        write_archive(record, file)


def load_record[Record](kind: type[Record], path: str | Path) -> Record:
    with readable(path), open(path, "rb") as file:
        return read_archive(kind, file, path)


def write_archive(record: Any, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "kind": type(record).__name__, "record": _pack(record, arrays)}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read_archive[Record](kind: type[Record], file: IO[bytes], path: str | Path) -> Record:
    """`path` is for the errors."""
    with np.load(file, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        require_format(header["format"], path)
        if header["kind"] != kind.__name__:
            raise PyrometerError(f"{path} holds a {header['kind']}, not a {kind.__name__}.")
        return _unpack(kind, header["record"], archive)


def read_header(path: Path) -> dict[str, Any]:
    """Return a record file's format, kind and JSON fields, without reading its arrays."""
    with readable(path), zipfile.ZipFile(path) as archive, archive.open("header.npy") as header:
        return json.loads(np.load(header, allow_pickle=False).tobytes())


@contextmanager
def readable(path: str | Path) -> Iterator[None]:
    """Finish an interrupted publication of `path`, and turn a missing or damaged file into an error."""
    complete_publications(Path(path).parent)
    if not Path(path).is_file():
        raise PyrometerError(f"There is no file {path}.")
    with report_damage(path):
        yield


def complete_publications(directory: Path) -> None:
    """Finish an interrupted publication in a run's or a fit's `directory`, or in the run above it."""
    for candidate in (directory, Path(os.path.realpath(directory)).parent):
        complete_publication(candidate)


def _pack(value: Any, arrays: dict[str, Array], hint: Any = None) -> Any:
    """A record as JSON values. Its arrays move into `arrays`, and their keys take their place."""
    hint = _without_none(hint)
    if value is None:
        return None
    if dataclasses.is_dataclass(value):
        hints = typing.get_type_hints(type(value))
        return {
            f.name: _pack(getattr(value, f.name), arrays, hints[f.name]) for f in dataclasses.fields(value)
        }
    if _is_array(hint):
        key = f"array_{len(arrays)}"
        arrays[key] = np.asarray(value)
        return key
    if isinstance(value, Mapping):
        return {key: _pack(item, arrays, _item_hint(hint)) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_pack(item, arrays, _item_hint(hint)) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpack(hint: Any, value: Any, arrays: Mapping[str, Array]) -> Any:
    hint = _without_none(hint)
    if value is None:
        return None
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        return hint(**{key: _unpack(hints[key], item, arrays) for key, item in value.items()})
    if _is_array(hint):
        return arrays[value]
    if isinstance(value, dict):
        return {key: _unpack(_item_hint(hint), item, arrays) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(_unpack(_item_hint(hint), item, arrays) for item in value)
    return value


def _is_array(hint: Any) -> bool:
    return bool(hint == Array)


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return next(option for option in typing.get_args(hint) if option is not type(None))
    return hint


def _item_hint(hint: Any) -> Any:
    """T of dict[str, T] or tuple[T, ...]."""
    arguments = [argument for argument in typing.get_args(hint) if argument is not Ellipsis]
    return arguments[-1] if arguments else None
