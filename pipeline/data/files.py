"""Opens users' files, with errors that name them."""

import difflib
from pathlib import Path

from pipeline.errors import PyrometerError


def require_file(path: Path) -> None:
    if path.is_dir():
        raise PyrometerError(f"{path} is a directory, not a file.")
    if not path.exists():
        beside = [entry.name for entry in path.parent.glob("*")]
        nearest = difflib.get_close_matches(path.name, beside, n=1, cutoff=0.8)
        hint = f" Did you mean {path.with_name(nearest[0])}?" if nearest else ""
        raise PyrometerError(f"There is no file {path}.{hint}")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    require_file(path)
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise PyrometerError(f"{encoding!r} is not a text encoding, such as utf-8 or cp1252.") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PyrometerError(
            f"{path}, line {line}: not {encoding.upper()} text. Save the file in that encoding, or "
            "for a table set data.encoding or --encoding to its own, such as cp1252 or utf-16."
        ) from error
