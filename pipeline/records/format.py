"""The format version of stored files, and the errors for files that cannot be read."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import PyrometerError

FORMAT = 2


def require_format(version: object, path: str | Path) -> None:
    if version not in range(1, FORMAT + 1):
        raise PyrometerError(
            f"{path} has format {version}, and this version of Pyrometer reads 1 to {FORMAT}."
        )


@contextmanager
def report_damage(path: str | Path) -> Iterator[None]:
    """Turn an error in reading `path` into a PyrometerError that names it."""
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise PyrometerError(f"{path} is damaged, or was not written by Pyrometer ({error}).") from error
