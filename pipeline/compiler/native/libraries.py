"""Calls into the C functions that Python, NumPy and SciPy export."""

import ctypes
import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from pipeline.compiler.native.ir import Function

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_blas_scopes: list[ExitStack] = []


@contextmanager
def compiling_for_one_thread() -> Iterator[None]:
    """Code compiled within this runs BLAS on its caller's thread: the chains already fill the cores.

    The limit is set only once BLAS is needed, as finding the libraries takes as long as a small fit.
    """
    with ExitStack() as scope:
        _blas_scopes.append(scope)
        scope.callback(_blas_scopes.pop)
        yield


def call_scipy(code: Function, module: str, name: str, args: Sequence[Any], returns: str = "void") -> Any:
    """Of a function that Cython exports for several types, the one for doubles."""
    if f"scipy.{name}" not in code.module.symbols:
        exported = importlib.import_module(f"scipy.{module}").__pyx_capi__
        capsule = exported.get(name) or next(
            capsule
            for capsule in (exported.get(f"__pyx_fuse_{variant}{name}") for variant in range(2))
            if _capsule_name(capsule).startswith(b"double (double")
        )
        code.module.symbols[f"scipy.{name}"] = _capsule_pointer(capsule, _capsule_name(capsule))
        if module.startswith("linalg") and _blas_scopes:
            _blas_scopes[-1].enter_context(threadpool_limits(1, "blas"))
    return code.call(f"scipy.{name}", args, returns)


def call_numpy_random(code: Function, name: str, args: Sequence[Any], returns: str = "void") -> Any:
    library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
    return _call(code, library, name, args, returns)


def call_python(code: Function, name: str, args: Sequence[Any], returns: str = "void") -> Any:
    """Only for functions that need no GIL."""
    return _call(code, ctypes.pythonapi, name, args, returns)


def _call(code: Function, library: ctypes.CDLL, name: str, args: Sequence[Any], returns: str) -> Any:
    code.module.symbols[f"c.{name}"] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
    return code.call(f"c.{name}", args, returns)
