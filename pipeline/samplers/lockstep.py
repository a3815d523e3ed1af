"""A Density over a Python function of many points, such as one that runs on a GPU."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers.layout import Doubles, view

# Points [caller, size] and seeds [caller] to values and gradients [caller, 1 + size].
Batched = Callable[[NDArray[np.float64], NDArray[np.uint64]], NDArray[np.float64]]
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, Doubles, Doubles, ctypes.c_uint64)


class Lockstep:
    """Each loop has a row of the batch, and waits until every other running loop has a point too.

    Chains share gradients' batches, not transitions, so none waits for another's longer trajectory.
    """

    context = 0

    def __init__(self, function: Batched, starts: NDArray[np.float64], cost: float) -> None:
        """`starts` has a valid point for each caller, which fills its row until it calls."""
        self._function, self.cost = function, cost
        self.callers, self.size = starts.shape
        self._points, self._seeds = starts.copy(), np.zeros(self.callers, np.uint64)
        self._waiting: dict[int, NDArray[np.float64]] = {}  # where each row's result goes
        self._running = 0
        self._failure: BaseException | None = None
        self._changed, self._thread = threading.Condition(), threading.local()
        self._callback = _SIGNATURE(self._evaluate)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    @contextmanager
    def seat(self, row: int) -> Iterator[None]:
        """Held by a thread for as long as its loop runs."""
        self._thread.row = row
        with self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def raise_failure(self, status: int) -> NoReturn:
        assert self._failure is not None
        raise self._failure

    def _evaluate(self, context: Any, point: Doubles, result: Doubles, seed: int) -> int:
        row = self._thread.row
        with self._changed:
            self._points[row], self._seeds[row] = view(point, self.size), seed
            self._waiting[row] = view(result, 1 + self.size)
            self._changed.wait_for(lambda: row not in self._waiting or len(self._waiting) == self._running)
            if row in self._waiting:
                self._serve()
        return self._failure is not None

    def _serve(self) -> None:
        try:
            results = self._function(self._points, self._seeds)
            for row, out in self._waiting.items():
                out[:] = results[row]
        except BaseException as error:  # it cannot unwind through the native loop
            self._failure = error
        self._waiting.clear()
        self._changed.notify_all()
