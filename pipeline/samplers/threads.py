"""Run native loops on threads while the calling thread stays free for progress and Ctrl-C."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext

from pipeline.samplers import native
from pipeline.samplers.density import Density
from pipeline.samplers.lockstep import Lockstep

BRIEF = 2e7  # nanoseconds for which the calling thread may be deaf to Ctrl-C
_TICK_SECONDS = 0.1

HaveEnded = Callable[[float], bool]  # waits for the loops, for at most so many seconds


def run_loops(
    name: str,
    states: Sequence[ctypes.Structure],
    density: Density,
    stop: ctypes.c_uint64,
    *,
    threads: int,
    brief: bool = False,
    tick: Callable[[], None] = lambda: None,
    interrupted: Callable[[HaveEnded], None] = lambda have_ended: None,
) -> None:
    """Call an entry point on each state, and raise the density's error if a call to it failed.

    On Ctrl-C, `interrupted` is called while the loops still run.
    """
    loop, in_lockstep = native.load()[name], isinstance(density, Lockstep)

    def run(index: int) -> None:
        with density.seat(index) if isinstance(density, Lockstep) else nullcontext():
            loop(ctypes.addressof(states[index]), index)

    def have_ended(seconds: float) -> bool:
        return not wait(running, seconds).not_done

    stop.value = 0
    for state in states:
        state.target.status = 0
    if brief and len(states) == 1 and not in_lockstep:  # a callback on this thread could swallow Ctrl-C
        run(0)
    else:
        with ThreadPoolExecutor(threads, thread_name_prefix="pyrometer") as pool:
            running = []
            try:
                running += [pool.submit(run, index) for index in range(len(states))]
                while not have_ended(_TICK_SECONDS):
                    tick()
            except KeyboardInterrupt:
                if running:
                    interrupted(have_ended)
                raise
            finally:
                stop.value = 1
    for state in states:
        if state.target.status:
            density.raise_failure(state.target.status)
