"""The loops as machine code: built by Numba once, then loaded from disk.

Numba's own cache needs Numba imported and initialised, which takes longer than most fits. The loops use none
of its runtime, so their object code is kept instead, and llvmlite loads it in milliseconds.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

ENTRY_POINTS = ("advance_chain", "ascend", "evaluate_batch")  # each is void f(structure *, int64 thread)
_PACKAGE = Path(__file__).parent
_DIGEST_BYTES = 32
_loading = threading.Lock()


def load() -> dict[str, Callable[..., None]]:
    """The entry points by name. They release the GIL."""
    with _loading:
        return _loops()[1]


@functools.cache
def _loops() -> tuple[Any, dict[str, Callable[..., None]]]:
    from pipeline.machine import MachineCode

    path = _cache_file()
    code = _read(path)
    if code is None:
        print("Compiling the samplers, which takes about 15 seconds. Later runs reuse them.", file=sys.stderr)
        code = _compile()
        _write(path, code)
    machine_code = MachineCode(object_code=code)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    return machine_code, {name: signature(machine_code.get_address(name)) for name in ENTRY_POINTS}


def _compile() -> bytes:
    """In a process of its own, because Numba's settings are global.

    Left to itself, Numba optimises each function again in every caller, which takes five times as long.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join([str(_PACKAGE.parents[1]), *sys.path])}
    command = [sys.executable, "-P", "-m", "pipeline.samplers.loops.build"]
    result = subprocess.run(command, env=environment, capture_output=True)
    if result.returncode:
        raise RuntimeError(f"The samplers did not compile:\n{result.stderr.decode(errors='replace')}")
    return result.stdout


def _cache_file() -> Path:
    import llvmlite

    from pipeline import machine

    key = hashlib.sha256(repr((llvmlite.__version__, machine.processor())).encode())
    sources = Path(machine.__file__), Path(__file__), _PACKAGE / "layout.py"
    for source in (*sources, *sorted(_PACKAGE.glob("loops/*.py"))):
        key.update(source.read_bytes())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return folder / "pyrometer" / f"samplers-1-{key.hexdigest()[:24]}.bin"


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None  # damaged code would crash the process


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # with a read-only home, every process compiles
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
