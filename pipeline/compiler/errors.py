"""How compiling, or a compiled function, can fail."""

from collections.abc import Iterator
from contextlib import contextmanager


class Uncompilable(Exception):
    """The function is valid, but native code cannot stand in for it. The message says why."""


class RejectedPoint(Exception):
    """Raised by a function at a point outside its domain. Compiled, it gives NaNs there."""


@contextmanager
def own_faults(subject: object) -> Iterator[None]:
    """A fault of the compiler's is a reason to fall back, not to fail the fit."""
    try:
        yield
    except Uncompilable:
        raise
    except Exception as error:
        raise Uncompilable(f"the compiler failed on {subject}: {error!r}") from error
