"""NUTS and HMC on either engine."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.evaluation.convergence import lacks_only_draws
from pipeline.inference.acceleration import chains_density, check_at_draws, on_gpu
from pipeline.inference.checkpoints import Checkpoints
from pipeline.inference.engine import Engine
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.starts import (
    Evaluate,
    explain_non_finite,
    find_start,
    is_finite,
    require_repeatable,
)
from pipeline.inference.results import in_chains, listed, make_posterior, site_mapper, to_array
from pipeline.inference.sampling.centring import centred_sites, non_centred
from pipeline.inference.sampling.pyro_mcmc import PyroSampler
from pipeline.inference.settings import HMC, NUTS
from pipeline.records.parameters import flatten
from pipeline.records.posterior import Array, Posterior, Sites
from pipeline.records.progress import Progress, Update

if TYPE_CHECKING:
    from pipeline.samplers.density import Density
    from pipeline.samplers.mcmc import Sampler

_DEFAULT_DRAWS = 1000
_MOST_DRAWS = 8000  # a chain, when running on
_MOST_NUMBERS = 50_000_000
_DRAWS_CHECKED = 16  # on a GPU


def sample(bound: BoundModel, method: NUTS | HMC, engine: Engine, seed: int, progress: Progress) -> Posterior:
    if not bound.size:
        raise ModelError("The model has no continuous latent site, so there is nothing to sample.")
    progress(Update("compile"))
    notes = []
    if fixed := bound.program.parameters:
        notes.append(f"MCMC holds the model's parameters fixed at their initial values: {listed(fixed)}.")
    with engine.compiling():
        sampled, centred = bound, centred_sites(bound)
        if method.non_centred and centred:
            sampled = non_centred(bound, centred)
            notes.append(f"Sampled in non-centred form: {listed(centred)}.")
        sampler = (
            NativeSampler(sampled, method, engine, seed)
            if engine.compiled
            else PyroSampler(sampled, _starts(sampled, method), method, seed)
        )
    to_sites = site_mapper(sampled, engine, to_array(sampled.valid_point), bound.reported)
    checkpoints = engine.checkpoints_of(lambda: sampled.log_density(find_start(sampled, 2.0)))

    def draw(more: int, total: int) -> tuple[Sites, Sites]:
        def report(done: int) -> None:
            phase = "warmup" if done < method.chains * method.warmup else "sample"
            progress(Update(phase, done, method.chains * (method.warmup + total)))

        checkpoints.stage = total
        positions, stats = sampler.sample(more, report, checkpoints)
        report(method.chains * (method.warmup + total))
        return in_chains(to_sites(positions.reshape(-1, sampled.size), seed + total), method.chains), stats

    count = method.draws or _DEFAULT_DRAWS
    sites, stats = draw(count, count)
    while method.draws is None and count < _MOST_DRAWS and _should_run_on(sites, stats):
        more_sites, more_stats = draw(count, 2 * count)
        sites, stats, count = _joined(sites, more_sites), _joined(stats, more_stats), 2 * count
    if isinstance(method, NUTS):  # ArviZ's diagnose reads this, not tree_depth
        stats["reached_max_treedepth"] = stats["tree_depth"] >= method.max_depth
    if method.draws is None and count > _DEFAULT_DRAWS:
        notes.append(f"The chains ran on to {count:,} draws each, as {_DEFAULT_DRAWS:,} were too few.")
    if isinstance(sampler, NativeSampler) and sampler.restarted:
        notes.append(
            f"{len(sampler.restarted)} of {method.chains} chains ended in a local mode of negligible mass, "
            "and were run again."
        )
    return make_posterior(bound, engine, method.name, sites, notes, sample_stats=stats, centred_sites=centred)


def _should_run_on(sites: Sites, stats: Sites) -> bool:
    if stats["diverging"].any() or 2 * sum(values.size for values in sites.values()) > _MOST_NUMBERS:
        return False
    return lacks_only_draws(flatten(sites)[1])


def _joined(first: Sites, second: Sites) -> Sites:
    return {name: np.concatenate([values, second[name]], axis=1) for name, values in first.items()}


class NativeSampler:
    """The native loop over the compiled density, which is checked against Pyro before and after."""

    def __init__(self, bound: BoundModel, method: NUTS | HMC, engine: Engine, seed: int) -> None:
        self._engine = engine
        self.restarted: tuple[int, ...] = ()
        self._density = engine.compile(bound.value_and_gradient, _starts(bound, method, chains=1)[0])
        starts = _starts(
            bound, method, evaluate=lambda point: [torch.from_numpy(self._density(point.numpy()))]
        )
        self._density.check(starts[:1].numpy())
        require_repeatable(*(self._density(starts[0].numpy(), seed)[0] for seed in (0, 1)))
        points = starts.numpy()
        self._batched = on_gpu(engine, self._density, bound.value_and_gradient, points, method.chains)
        density: Density = chains_density(self._batched, points) if self._batched else self._density
        self._sampler = native_loop(density, points, method, seed=seed, cores=engine.cores)

    def sample(self, draws: int, progress: Callable[[int], None], keeper: Checkpoints) -> tuple[Array, Sites]:
        chains = self._sampler.sample(draws, progress, keeper)
        self.restarted = chains.restarted
        with self._engine.compiling():
            self._density.check(np.stack([chains.positions[0, draws // 2], chains.positions[-1, -1]]))
            if self._batched:
                points = chains.positions.reshape(-1, self._density.size)
                check_at_draws(self._batched, points[:: max(len(points) // _DRAWS_CHECKED, 1)])
        return chains.positions, chains.stats


def native_loop(density: "Density", starts: Array, method: NUTS | HMC, *, seed: int, cores: int) -> "Sampler":
    from pipeline.samplers.mcmc import Sampler

    path: dict[str, Any] = (
        {"max_depth": method.max_depth}
        if isinstance(method, NUTS)
        else {"leapfrog_steps": method.leapfrog_steps, "step_size": method.step_size}
    )
    shared: dict[str, Any] = {
        "warmup": method.warmup,
        "target_accept": method.target_accept,
        "metric": method.metric,
    }
    return Sampler(density, starts, seed=seed, cores=cores, **shared | path)


def _starts(
    bound: BoundModel, method: NUTS | HMC, *, chains: int | None = None, evaluate: Evaluate | None = None
) -> Tensor:
    chains = chains or method.chains
    if method.init == "prior":
        return torch.stack([find_start(bound, 2.0, evaluate) for _ in range(chains)])
    zeros = torch.zeros_like(bound.centre)
    if not is_finite(bound.value_and_gradient, zeros):
        explain_non_finite(bound, zeros, f"at zero, where {method.name}.init=zeros starts")
    return zeros.repeat(chains, 1)
