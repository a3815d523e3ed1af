"""A torch function as native code, which threads can call without the GIL."""

import ctypes
import gc
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline.compiler.callbacks import TorchCallback
from pipeline.compiler.errors import RejectedPoint, Uncompilable, own_faults
from pipeline.compiler.graph.algebra import simplify
from pipeline.compiler.native import jit
from pipeline.compiler.native.emit import ENTRY, OUT_OF_MEMORY, emit
from pipeline.compiler.native.memory import NEXT_CONTEXT, OWN_FUNCTION, SWEEPER
from pipeline.compiler.native.sweeper import Sweeper
from pipeline.compiler.record import Recording, TorchFunction, flat, record
from pipeline.compiler.seeded import Seeded

MOST_PATHS = 32
_CALLERS_IN_A_SWEEP = 8
_MOSTLY = 0.8
_FAILED = 1
_TOLERANCE = 1e-6
_SIGNATURE = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64
)
_IN_PYTHON = threading.RLock()  # the function may use global state, as Pyro's handlers do


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is many small objects, and each full collection that they set off walks all of torch's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Path:
    """One recording as machine code, with the data that it reads."""

    @own_faults("the recorded graph")
    def __init__(self, recording: Recording, otherwise: int, cores: int) -> None:
        roots = [recording.result, recording.on_path, recording.in_domain]
        simplify(roots)
        self.is_random = recording.is_random
        program = emit(*roots)
        self.is_mostly_swept = program.swept_cost > _MOSTLY * program.cost
        if program.swept_cost:
            program.slots[SWEEPER] = Sweeper(cores)
        self._code, self._slots = jit.load(program.module), program.slots
        self.cost, self.address = program.cost, self._code.get_address(ENTRY)
        self.context = np.array([_address(slot) for slot in program.slots], np.uint64)
        self.dead_end = np.array([otherwise], np.uint64)  # a context whose function is Python's
        self.context[[OWN_FUNCTION, NEXT_CONTEXT]] = self.address, self.dead_end.ctypes.data


def _address(slot: Any) -> int:
    if isinstance(slot, TorchCallback | Sweeper):
        return jit.address_of(slot.native)
    return 0 if slot is None else slot.ctypes.data


class CompiledFunction:
    """int32 f(context, point, result, seed) for a function from a float64 vector to tensors.

    The result is the tensors end to end. Where the function raises RejectedPoint, it is NaN. Where Python
    would take another branch than it did in the recording, that branch is recorded and compiled then.
    """

    @_collector_paused()
    def __init__(self, function: TorchFunction, example: Tensor, *, cores: int = 1) -> None:
        self._function, self._cores = function, cores
        self._failure: BaseException | None = None
        self._on_new_path = _SIGNATURE(self._take_new_path)
        self._checks = 0
        recording = self._first_recording(example)
        self.size, self.result_size = len(example), len(recording.expected)
        self._paths = [_Path(recording, jit.address_of(self._on_new_path), cores)]
        self.address, self.context = self._paths[0].address, self._paths[0].context.ctypes.data
        self.cost = self._paths[0].cost
        self.callers = _CALLERS_IN_A_SWEEP if self._paths[0].is_mostly_swept else 1
        self._native = _SIGNATURE(self.address)
        self._compare(example.detach().numpy(), self._checks, recording.expected.numpy())

    def _first_recording(self, example: Tensor) -> Recording:
        """A function that draws random numbers may be rejected under some seeds only."""
        for self._checks in range(20):
            try:
                return record(self._function, example, self._checks)
            except RejectedPoint as rejection:
                reason = str(rejection)
        raise Uncompilable(f"it is not valid at its starting point: {reason}")

    def __call__(self, point: NDArray[np.float64], seed: int = 0) -> NDArray[np.float64]:
        point, result = np.ascontiguousarray(point, np.float64), np.empty(self.result_size)
        if point.shape != (self.size,):
            raise ValueError(f"the point must have {self.size} values, not the shape {point.shape}")
        if status := self._native(self.context, point.ctypes.data, result.ctypes.data, seed):
            self.raise_failure(status)
        return result

    def eager(self, point: NDArray[np.float64], seed: int = 0) -> NDArray[np.float64]:
        """What torch itself gives, with the same random numbers."""
        try:
            with Seeded(seed) if any(path.is_random for path in self._paths) else nullcontext():
                return flat(self._function(torch.tensor(point, dtype=torch.float64))).numpy()
        except RejectedPoint:
            return np.full(self.result_size, np.nan)

    def check(self, points: Iterable[NDArray[np.float64]]) -> None:
        """Raises Uncompilable if the native code and torch disagree at any of the points."""
        for point in points:
            self._checks += 1
            self(point, self._checks)  # may find a path that draws random numbers
            self._compare(point, self._checks, self.eager(point, self._checks))

    def raise_failure(self, status: int) -> NoReturn:
        if status == OUT_OF_MEMORY or self._failure is None:
            raise MemoryError("The compiled model could not allocate its arrays.")
        raise self._failure

    def _compare(self, point: NDArray[np.float64], seed: int, expected: NDArray[np.float64]) -> None:
        actual = self(point, seed)
        finite = np.isfinite(expected)
        if actual.shape == expected.shape and (np.isfinite(actual) == finite).all():
            error, size = np.abs(actual[finite] - expected[finite]), np.abs(expected[finite])
            allowed = _TOLERANCE * (size + 1e-3) + 1e-12 * size.max(initial=0)
            if (error <= allowed).all():
                return
            # Terms that cancel, or a matrix near singular, make torch's own last digits arbitrary too.
            nudged = self.eager(point * (1 + 1e-13 * np.cos(np.arange(len(point)))), seed)
            repeats = np.array_equal(self.eager(point, seed), expected, equal_nan=True)
            if repeats and (error <= allowed + 100 * np.abs(nudged[finite] - expected[finite])).all():
                return
        raise Uncompilable(
            "compiled code and torch disagree; it may depend on state or random numbers outside torch"
        )

    def _take_new_path(self, dead_end: int, point: int, result: int, seed: int) -> int:
        """Called, from any thread, when the guards of every known path have failed."""
        try:
            with _IN_PYTHON:
                if self._failure is not None:
                    return _FAILED
                is_new = dead_end == self._paths[-1].dead_end.ctypes.data  # else another thread added one
                if is_new and not self._add_path(_array_at(point, self.size), seed):
                    _array_at(result, self.result_size)[:] = np.nan
                    return 0
            return self._native(self.context, point, result, seed)
        except BaseException as error:
            self._failure = error
            return _FAILED

    @_collector_paused()
    def _add_path(self, point: NDArray[np.float64], seed: int) -> bool:
        """False where the function rejects the point."""
        if not np.isfinite(point).all():
            return False
        try:
            with torch.enable_grad():
                recording = record(self._function, torch.tensor(point), seed)
        except RejectedPoint:
            return False
        if len(self._paths) == MOST_PATHS:
            raise Uncompilable(f"its Python control flow on latent values takes more than {MOST_PATHS} paths")
        if len(recording.expected) != self.result_size:
            raise Uncompilable("the shape of its result depends on a latent value")
        self._paths.append(_Path(recording, jit.address_of(self._on_new_path), self._cores))
        self._paths[-2].context[NEXT_CONTEXT] = self._paths[-1].context.ctypes.data
        return True


def _array_at(address: int, size: int) -> NDArray[np.float64]:
    return np.ctypeslib.as_array((ctypes.c_double * size).from_address(address))
