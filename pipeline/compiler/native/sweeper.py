"""Runs the sweeps that compiled code asks for on all cores, those of several callers in one pass.

Large data come from memory more slowly than a core can use them. Chains that ask at about the same time
therefore share a pass: each chunk of rows is fetched once, and used by all of them.
"""

import ctypes
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue

_THREAD_COST = 2.5e5  # nanoseconds of work that repay waking one more thread
_PATIENCE = 0.25  # of the last pass's time: how long to wait for its callers to come back
_SWEEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))


class Request(ctypes.Structure):
    """On the stack of its caller, who waits for `lock`."""

    _fields_ = (
        ("sweep", ctypes.c_void_p),
        ("frame", ctypes.c_void_p),
        ("lock", ctypes.c_void_p),
        ("cost", ctypes.c_double),
    )


class Sweeper:
    """`native` takes a Request's address. It is a queue's own `put`, so no signal can interrupt it."""

    def __init__(self, cores: int) -> None:
        requests: SimpleQueue[int] = SimpleQueue()
        self.native = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(requests.put)
        threading.Thread(target=_serve, args=(requests, cores), name="pyrometer-sweeps", daemon=True).start()
        weakref.finalize(self, requests.put, 0)


def _serve(requests: SimpleQueue[int], cores: int) -> None:
    callers, seconds = 1, 0.0
    with ThreadPoolExecutor(cores, thread_name_prefix="pyrometer-sweep") as helpers:
        while first := requests.get():
            posted, deadline = [first], time.monotonic() + _PATIENCE * seconds
            with suppress(Empty):
                while len(posted) < callers or not requests.empty():
                    posted.append(requests.get(timeout=max(deadline - time.monotonic(), 0)))
            batch, began = [Request.from_address(address) for address in posted], time.monotonic()
            for sweep in {request.sweep for request in batch}:
                _run([request for request in batch if request.sweep == sweep], helpers, cores)
            callers, seconds = len(batch) + requests.qsize(), time.monotonic() - began
            for request in batch:
                _release(request.lock)


def _run(batch: list[Request], helpers: ThreadPoolExecutor, cores: int) -> None:
    sweep, next_chunk = _SWEEP(batch[0].sweep), ctypes.c_int64()
    frames = (ctypes.c_void_p * len(batch))(*(request.frame for request in batch))
    arguments = frames, len(batch), ctypes.byref(next_chunk)  # alive while any helper holds them
    started = []
    with suppress(RuntimeError):  # no more threads, or Python is ending: this one can do it all
        for _ in range(min(cores, int(len(batch) * batch[0].cost / _THREAD_COST)) - 1):
            started.append(helpers.submit(sweep, *arguments))
    sweep(*arguments)
    for helper in started:
        if not helper.cancel():
            helper.result()
