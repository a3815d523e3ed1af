"""Holds a fit's draws against the model's own density, after the fit and whatever method made them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.evaluation.gaussian import DRAWS_PER_COORDINATE, FULL_RANK_LIMIT, one_blas_thread
from pipeline.evaluation.modes import CLIMB_CALLS, WEIGHING_DRAWS, find_missed_mode
from pipeline.evaluation.reweighting import reweight
from pipeline.inference.densities import Densities
from pipeline.inference.engine import Engine, Mapped
from pipeline.inference.model import latents
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import hidden, open_program, rejecting
from pipeline.inference.model.sites import Site
from pipeline.inference.results import in_chains, site_mapper, to_array
from pipeline.inference.settings import Execution, Model
from pipeline.records.parameters import flatten
from pipeline.records.posterior import Array, Posterior
from pipeline.records.report import Audit, MissedMode

_SECONDS = 2.0  # of counted cost, for each part
_NUMBERS_HELD = 10_000_000
_START_REACHES = (1, 3, 10, 30)  # in prior spreads, which are at most 1
_SLOW_CLIMB_STARTS = 4


def audit(
    model: Model, data: Mapping[str, Any], posterior: Posterior, *, seed: int, execution: Execution
) -> Audit:
    rng = np.random.default_rng([seed, 1])
    with open_program(model, data, seed=seed) as program, one_blas_thread():
        bound = BoundModel(program)
        program.set_parameters(posterior.model_parameters)
        engine = Engine(execution, compiled=posterior.engine == "compiled")
        points = _unconstrained(bound, engine, posterior)
        if len(points) < 4:
            return Audit()
        densities = Densities(bound, engine)
        densities.check(points[-1:])

        count = (
            densities.affordable(_SECONDS / CLIMB_CALLS, 4, 24) if densities.compiled else _SLOW_CLIMB_STARTS
        )
        fewest = DRAWS_PER_COORDINATE * min(bound.size, FULL_RANK_LIMIT)
        calls = densities.affordable(_SECONDS / max(WEIGHING_DRAWS, fewest), 30, 200)
        found = find_missed_mode(densities, points, _starts(bound, points, count, rng), rng, most_calls=calls)
        if found is None and posterior.optimisation is None:
            return Audit()
        to_sites = site_mapper(bound, engine, points[0], bound.reported)
        if found is not None:
            return Audit(
                missed_mode=MissedMode(centre=in_chains(to_sites(found[0][None]), 1), share=found[1])
            )
        width = sum(values[0, 0].size for values in posterior.draws.values())
        draws = densities.affordable(_SECONDS / 2, 1500, int(np.clip(_NUMBERS_HELD // width, 1500, 40_000)))
        corrected = reweight(densities, densities.values, points, rng, draws=draws)
        if not len(corrected.points):
            return Audit()
        return Audit(
            reweighted=in_chains(to_sites(corrected.points, seed), 1),
            effective_draws=corrected.effective_draws,
            pareto_k=corrected.pareto_k,
        )


def _starts(bound: BoundModel, points: Array, count: int, rng: np.random.Generator) -> Array:
    """The fit's mirror image about the prior's centre, then opposite pairs ever further from that centre."""
    centre, spread = to_array(bound.centre), to_array(bound.spread)
    reaches = np.resize(_START_REACHES, (count // 2, 1))
    offsets = reaches * spread * rng.standard_normal((count // 2, bound.size))
    return centre + np.concatenate([[centre - points.mean(axis=0)], offsets, -offsets])


def _unconstrained(bound: BoundModel, engine: Engine, posterior: Posterior) -> Array:
    """The draws as points [draw, size], without any that rounding has put on the edge of a support."""
    if not bound.size:
        return np.empty((0, 0))
    sites = {name: posterior.draws[name] for name in bound.latent}
    shapes = {name: values.shape[2:] for name, values in sites.items()}
    values = flatten(sites)[1]
    values = values.reshape(-1, values.shape[2])

    def invert(point: Tensor) -> dict[str, Tensor]:
        handler = _Invert(latents.unflatten(point, shapes), bound.shapes)
        with rejecting(), hidden(), handler:
            bound.program.run()
        return {"point": latents.flatten(handler.free[name] for name in bound.shapes)}

    points = Mapped(engine, invert, values[0])(values)["point"]
    return points[np.isfinite(points).all(axis=1)]


class _Invert(Messenger):
    """Sets the latent sites, and notes the unconstrained value of each continuous one."""

    def __init__(self, values: dict[str, Tensor], continuous: Mapping[str, Any]) -> None:
        super().__init__()
        self.values, self.continuous = values, continuous
        self.free: dict[str, Tensor] = {}

    def _pyro_sample(self, site: Site) -> None:
        name = site["name"]
        if name in self.continuous:
            site["value"] = self.values[name].clone()
            self.free[name] = latents.transform_of(site).inv(self.values[name])
        elif name in self.values:  # discrete, and of the type that its distribution draws
            site["value"] = self.values[name].to(site["fn"].enumerate_support(False).dtype)
