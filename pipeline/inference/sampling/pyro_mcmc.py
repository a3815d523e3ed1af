"""Pyro's own NUTS and HMC, over the same density as the compiled samplers."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.infer
import torch
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.inference.checkpoints import Checkpoints
from pipeline.inference.devices import seed_step
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.starts import require_repeatable
from pipeline.inference.settings import HMC, NUTS
from pipeline.records.posterior import Array, Sites
from pipeline.samplers.keeper import State

_STATS = ("lp", "energy", "diverging", "acceptance_rate", "step_size", "n_steps")
_PROGRESS_SECONDS = 0.1


class PyroSampler:
    """Runs the chains in turn in this process, so that the model need not be picklable."""

    def __init__(self, bound: BoundModel, starts: Tensor, method: NUTS | HMC, seed: int) -> None:
        require_repeatable(*(bound.log_density(starts[0]).item() for _ in range(2)))
        self._chains = [_Chain(bound, start, method) for start in starts]
        self._seed, self._device, self._size = seed, starts.device, bound.size
        self._rounds, self._next_draw = 0, method.warmup  # a round is one transition of each chain

    def sample(self, draws: int, progress: Callable[[int], None], keeper: Checkpoints) -> tuple[Array, Sites]:
        """Positions [chain, draw, size] and statistics; a second call continues the chains."""
        first, self._next_draw = self._next_draw, self._next_draw + draws
        table, reported = np.zeros((len(self._chains), draws, len(_STATS) + self._size)), time.monotonic()

        def state() -> State:
            kept = {"rounds": np.array(self._rounds), "table": table[:, : max(self._rounds - first, 0)]}
            for i, chain in enumerate(self._chains):
                kept |= chain.state(f"chain {i}")
            return kept

        if saved := keeper.load():
            self._rounds, table[:, : saved["table"].shape[1]] = saved["rounds"].item(), saved["table"]
            for i, chain in enumerate(self._chains):
                chain.restore(f"chain {i}", saved)
        while self._rounds < self._next_draw:
            seed_step(self._seed, self._rounds, self._device)
            transitions = [chain.advance() for chain in self._chains]
            if self._rounds >= first:
                table[:, self._rounds - first] = transitions
            self._rounds += 1
            keeper.offer(state)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                progress(self._rounds * len(self._chains))
                reported = time.monotonic()
        keeper.flush()
        stats = {name: table[..., column] for column, name in enumerate(_STATS)}
        stats |= {"diverging": stats["diverging"] > 0, "n_steps": stats["n_steps"].astype(np.int64)}
        if isinstance(self._chains[0].kernel, pyro.infer.NUTS):
            stats["tree_depth"] = np.ceil(np.log2(stats["n_steps"] + 1)).astype(np.int64)
        return table[..., len(_STATS) :], stats


class _Chain:
    """Pyro's kernel, with the statistics that it computes but does not keep."""

    def __init__(self, bound: BoundModel, start: Tensor, method: NUTS | HMC) -> None:
        self._bound, self._warmup = bound, method.warmup
        self._evaluations = 0
        self.kernel = _make_kernel(self._potential, method, bound.size)
        self._point = self.kernel.initial_params = {"point": start}
        self.kernel.setup(method.warmup)
        self._draw_momentum, self.kernel._sample_r = self.kernel._sample_r, self._note_energy

    def advance(self) -> list[float]:
        kernel = self.kernel
        self._evaluations = 0
        divergences, accepted = len(kernel._divergences), self._total_acceptance()
        self._point = kernel.sample(self._point)
        return [
            -float(kernel._potential_energy_last),
            self._energy,
            len(kernel._divergences) - divergences,
            min(max(self._total_acceptance() - accepted, 0.0), 1.0),
            kernel.step_size,
            self._evaluations,
            *self._point["point"].tolist(),
        ]

    def state(self, prefix: str) -> State:
        state = {}
        for i, holder in enumerate(self._holders()):
            for key, value in holder.items():
                if isinstance(value, Tensor):  # np.array keeps a transpose's strides, and so its rounding
                    state[f"{prefix} {i} tensor {key}"] = np.array(value.detach().cpu().numpy())
                elif isinstance(value, int | float):
                    state[f"{prefix} {i} number {key}"] = np.array(value)
        return state

    def restore(self, prefix: str, state: State) -> None:
        for i, holder in enumerate(self._holders()):
            for key in list(holder):
                if (array := state.get(f"{prefix} {i} tensor {key}")) is not None:
                    holder[key] = torch.tensor(array, device=self._bound.program.device)
                elif (array := state.get(f"{prefix} {i} number {key}")) is not None:
                    holder[key] = array.item()

    def _holders(self) -> list[Any]:
        """Every dict in which the kernel keeps a number or a tensor that changes."""
        kernel, adapter = self.kernel, self.kernel._adapter
        mass, averaging = adapter.mass_matrix_adapter, vars(adapter).get("_step_size_adapt_scheme")
        objects = [kernel, adapter, *mass._adapt_scheme.values(), *([averaging] if averaging else [])]
        matrices = mass._inverse_mass_matrix, mass._mass_matrix_sqrt, mass._mass_matrix_sqrt_inverse
        return [*map(vars, objects), kernel._z_last, kernel._z_grads_last, *matrices]

    def _total_acceptance(self) -> float:
        return self.kernel._mean_accept_prob * max(self.kernel._t - self._warmup, 0)

    def _note_energy(self, name: str) -> Any:
        momentum, unscaled = self._draw_momentum(name)
        self._energy = float(self.kernel._kinetic_energy(unscaled) + self.kernel._potential_energy_last)
        return momentum, unscaled

    def _potential(self, values: dict[str, Tensor]) -> Tensor:
        self._evaluations += 1
        anchor = 0 * values["point"].sum()  # Pyro differentiates the result, even where it is constant
        try:
            potential = anchor - self._bound.log_density(values["point"])
        except RejectedPoint:
            return anchor + math.inf
        return torch.where(potential.isfinite(), potential, math.inf)


def _make_kernel(potential: Callable[..., Tensor], method: NUTS | HMC, size: int) -> Any:
    dense = method.metric == "dense" or (method.metric != "diagonal" and size <= method.warmup / 20)
    shared: dict[str, Any] = {
        "potential_fn": potential,
        "target_accept_prob": method.target_accept,
        "full_mass": dense,
    }
    if isinstance(method, NUTS):
        return pyro.infer.NUTS(max_tree_depth=method.max_depth, **shared)

    steps = method.leapfrog_steps

    class FixedPathHMC(pyro.infer.HMC):
        num_steps = steps  # Pyro's own keeps the path's length, not its number of steps

    adapt = method.step_size is None
    return FixedPathHMC(
        step_size=method.step_size or 1.0, adapt_step_size=adapt, adapt_mass_matrix=adapt, **shared
    )
