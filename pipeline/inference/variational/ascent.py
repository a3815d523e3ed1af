"""Adam on a guide's ELBO, on either engine, with the record of its way."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pipeline.errors import ModelError
from pipeline.inference.acceleration import on_gpu, particles_density
from pipeline.inference.model.starts import explain_non_finite, is_finite
from pipeline.inference.probes import probe_density
from pipeline.inference.variational.guides import AutomaticGuide, Guide
from pipeline.inference.variational.pyro_adam import PyroAdam
from pipeline.records.posterior import Array
from pipeline.records.progress import Progress, Update
from pipeline.samplers.density import Density
from pipeline.samplers.keeper import State

_SNAPSHOTS = 50
_SKIPS_IN_A_ROW = 100
_PROGRESS_SECONDS = 0.1
_SEGMENT_COST = 5e7  # nanoseconds between chances to report
_TORCH_STEP_COST = 5e6
# Left unset, the particles of a step are as many as fit in this many nanoseconds, up to a limit.
_STEP_COST, _MOST_PARTICLES = 1e5, 32


class Ascent:
    """Runs Adam in segments, keeping the ELBO trace and snapshots of the guide."""

    def __init__(
        self, guide: Guide, *, particles: int | None, total: int | None, seed: int, progress: Progress
    ) -> None:
        """`total` is the number of steps, if it is known."""
        self._guide, self._total, self._progress = guide, total, progress
        start, self.size = guide.vector(), guide.bound.size
        self.values: list[Array] = []
        self.snapshots = {0: start}
        self._snapshot_every = max(1, (total or 0) // _SNAPSHOTS)
        self._reported, self._reported_at = 0, time.monotonic()
        self._checked: list[Callable[[Array], Any]] = []
        self.adam: Any
        if guide.engine.compiled:
            self._start_native(start, particles, seed)
        else:
            self.step_cost = _TORCH_STEP_COST
            self.adam = PyroAdam(guide, start, seed=seed, particles=particles or 1)

        # A resumed fit makes the same calls of `run`, and those that had been made get their old answers.
        self.steps_done = self._runs = 0
        self._averages: list[Array] = []
        self._checkpoints = guide.engine.checkpoints_of(self._probe)
        if state := self._checkpoints.load():
            self._restore(state)

    def _start_native(self, start: Array, particles: int | None, seed: int) -> None:
        from pipeline.samplers.adam import Adam

        engine, elbo = self._guide.engine, self._guide.elbo_and_gradient
        native = engine.compile(elbo, torch.tensor(start))
        self._checked.append(native.check)
        self.check(start)
        objective: Density = native
        particles = particles or int(np.clip(_STEP_COST / native.cost, 1, _MOST_PARTICLES))
        if batched := on_gpu(engine, native, elbo, start[None], particles):
            self._checked.append(batched.check)
            objective, particles = particles_density(batched, start), 1
        self.step_cost = particles * objective.cost + len(start)
        self.adam = Adam(objective, start, seed=seed, particles=particles, cores=engine.cores)

    def _probe(self) -> torch.Tensor:
        """The ELBO may see only a minibatch, and the density on all rows sees no guide."""
        elbo = self._guide.elbo_and_gradient(torch.tensor(self.snapshots[0]))[0]
        return elbo + probe_density(self._guide.bound).nan_to_num(0, 0, 0)

    def check(self, vector: Array) -> None:
        with self._guide.engine.compiling():
            for check in self._checked:
                check(vector[None])

    def run(self, steps: int, learning_rate: float) -> tuple[Array, Array]:
        """The average of the next `steps` iterates (with no steps, the current one), and the ELBO at each."""
        run, first = self._runs, self.steps_done
        self._runs, self.steps_done = run + 1, first + steps
        if run == len(self._averages):
            self._averages.append(np.zeros_like(self.snapshots[0]) if steps else self.adam.position)
        length = max(1, int(_SEGMENT_COST / self.step_cost))
        while (count := min(length, self.steps_done - self.adam.steps_done)) > 0:
            self._thin_snapshots(self.adam.steps_done + count)
            segment = self.adam.run(count, learning_rate, keep_every=self._snapshot_every)
            self._averages[run] = self._averages[run] + segment.mean * (count / steps)
            self.values.append(segment.values)
            self.snapshots.update(zip(segment.kept_steps.tolist(), segment.kept, strict=True))
            if segment.skipped == count:
                self._stop_if_stuck()
            self._checkpoints.offer(self._state)
            if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
                self._report()
        return self._averages[run], np.concatenate([[], *self.values])[first : first + steps]

    def end_at(self, vector: Array) -> None:
        self._checkpoints.flush()
        self.snapshots[self.steps_done] = vector
        self._total = self.steps_done
        self._report()

    def _state(self) -> State:
        """It shares the averages and snapshots, which never change in place."""
        return {
            **self.adam.state(),
            **{f"average {run}": average for run, average in enumerate(self._averages)},
            **{f"snapshot {step}": kept for step, kept in self.snapshots.items()},
            "values": np.concatenate(self.values),
            "every": np.array(self._snapshot_every),
        }

    def _restore(self, state: State) -> None:
        def numbered(kind: str) -> dict[int, Array]:
            return {int(key.split()[1]): array for key, array in state.items() if key.startswith(kind)}

        self.adam.restore(state)
        self._averages, self.snapshots = list(numbered("average").values()), numbered("snapshot")
        self.values, self._snapshot_every = [state["values"]], state["every"].item()

    def _thin_snapshots(self, steps: int) -> None:
        while self._total is None and steps > _SNAPSHOTS * self._snapshot_every:
            self._snapshot_every *= 2
            self.snapshots = {
                at: kept for at, kept in self.snapshots.items() if at % self._snapshot_every == 0
            }

    def _report(self) -> None:
        fresh = self.values[self._reported :]
        self._progress(Update("optimise", self.adam.steps_done, self._total, np.concatenate([[], *fresh])))
        self._reported, self._reported_at = len(self.values), time.monotonic()

    def _stop_if_stuck(self) -> None:
        recent = np.concatenate(self.values)[-_SKIPS_IN_A_ROW:]
        if len(recent) < min(_SKIPS_IN_A_ROW, self._total or _SKIPS_IN_A_ROW) or not np.isnan(recent).all():
            return
        guide, where = self._guide, f"for {len(recent)} steps of SVI in a row"
        if isinstance(guide, AutomaticGuide):
            guide.assign(self.adam.position)
            for point in torch.tensor(guide.points(_SKIPS_IN_A_ROW, 0)[0]):
                if not is_finite(guide.bound.value_and_gradient, point):
                    explain_non_finite(guide.bound, point, where)
        raise ModelError(f"The ELBO or its gradient was not finite {where}. Try a lower svi.learning_rate.")
