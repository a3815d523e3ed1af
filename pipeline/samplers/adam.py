"""Adam over a stochastic objective."""

import ctypes
import sys
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.samplers import native
from pipeline.samplers.density import Density
from pipeline.samplers.keeper import State
from pipeline.samplers.layout import Ascent, allocate, padded, target_of, view
from pipeline.samplers.threads import BRIEF, run_loops

_BLOCK_COST = 4_000  # nanoseconds of work that repay handing a block to another thread
_SHARED_RUN_COST = 1e6  # and that repay starting threads
_MAX_BLOCKS = 32
_MAX_SUM_DOUBLES = 1 << 23
_KEPT_VECTORS = ("position", "first_moment", "second_moment")
_KEPT_NUMBERS = ("steps_done", "first_decay", "second_decay")


@dataclass(frozen=True)
class Segment:
    values: NDArray[np.float64]  # [step], before each update; NaN where the step was skipped
    mean: NDArray[np.float64]  # of this segment's iterates, [size]
    kept: NDArray[np.float64]  # [n, size]
    kept_steps: NDArray[np.int64]  # [n], counted over all segments
    skipped: int


class Adam:
    """Maximises the mean of `particles` calls, each with a seed hashed from (seed, step, particle).

    A step is skipped if any particle's value or gradient is not finite.
    """

    def __init__(
        self, objective: Density, start: NDArray[np.float64], *, seed: int, particles: int, cores: int
    ) -> None:
        native.load()  # now, so that it is not timed as optimising
        size = objective.size
        self._objective = objective
        self._stop = ctypes.c_uint64()
        # The blocks fix the order of the sum, so their number must not depend on the cores.
        worthwhile = int(particles * objective.cost / (_BLOCK_COST + 2 * size))
        blocks = max(1, min(particles, worthwhile, _MAX_BLOCKS, _MAX_SUM_DOUBLES // (size + 1)))
        self._threads = max(1, min(cores, blocks // 2), min(objective.callers, blocks))
        self._state = state = Ascent(
            target=target_of(objective, self._stop),
            seed=int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]),
            particles=particles,
            blocks=blocks,
            stride=padded(size + 1, 8),
            yield_address=_yield_address(),
            first_decay=1.0,
            second_decay=1.0,
        )
        self._memory = allocate(
            (state, "position first_moment second_moment position_sum", size),
            (state, "sums", blocks * state.stride),
            (state, "results", self._threads * state.stride),
            (state, "failed_particles", blocks),
            (state, "released claimed finished", 1),
        )
        self.position = start

    @property
    def position(self) -> NDArray[np.float64]:
        return view(self._state.position, self._objective.size).copy()

    @position.setter
    def position(self, value: NDArray[np.float64]) -> None:
        view(self._state.position, self._objective.size)[:] = value

    @property
    def steps_done(self) -> int:
        return self._state.steps_done

    @property
    def failed_seed(self) -> int | None:
        """The seed of the last particle that was not finite."""
        return self._state.failed_seed or None

    def state(self) -> State:
        """A copy of all that the next steps depend on."""
        size = self._objective.size
        vectors = {name: view(getattr(self._state, name), size).copy() for name in _KEPT_VECTORS}
        return vectors | {name: np.array(getattr(self._state, name)) for name in _KEPT_NUMBERS}

    def restore(self, state: State) -> None:
        for name in _KEPT_VECTORS:
            view(getattr(self._state, name), self._objective.size)[:] = state[name]
        for name in _KEPT_NUMBERS:
            setattr(self._state, name, state[name].item())

    def run(self, steps: int, learning_rate: float, *, keep_every: int = 0) -> Segment:
        """Take more steps. The iterate is kept whenever the steps done are a multiple of `keep_every`."""
        state, size, done = self._state, self._objective.size, self.steps_done
        kept_steps = np.empty(0, np.int64)
        if keep_every:
            kept_steps = np.arange(padded(done + 1, keep_every), done + steps + 1, keep_every)
        values, kept = np.empty(steps), np.empty((len(kept_steps), size))
        cost = steps * (state.particles * self._objective.cost + size)
        state.steps, state.learning_rate, state.keep_every, state.skipped = (
            steps,
            learning_rate,
            keep_every,
            0,
        )
        state.values, state.kept = values.ctypes.data, kept.ctypes.data
        state.threads = self._threads if cost > _SHARED_RUN_COST else 1
        position_sum = view(state.position_sum, size)
        position_sum[:] = 0
        for counter in (state.released, state.claimed, state.finished):
            view(counter, 1)[0] = 0
        states = [state] * state.threads
        run_loops("ascend", states, self._objective, self._stop, threads=state.threads, brief=cost < BRIEF)
        return Segment(
            values, position_sum / steps if steps else self.position, kept, kept_steps, state.skipped
        )


def _yield_address() -> int | None:
    """The system call by which a waiting thread offers its core to others."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
    return ctypes.cast(ctypes.pythonapi.sched_yield, ctypes.c_void_p).value
