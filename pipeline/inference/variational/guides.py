"""Pyro's autoguides over the flat unconstrained vector, and hand-written guides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO, autoguide
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.densities import Densities
from pipeline.inference.devices import seed_torch
from pipeline.inference.engine import Engine, Mapped, map_rows
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.latents import flatten
from pipeline.inference.model.program import rejecting
from pipeline.inference.model.rows import Rows
from pipeline.inference.model.sites import samples
from pipeline.inference.results import in_chains, listed, site_mapper, to_array
from pipeline.inference.settings import SVI, Model
from pipeline.inference.variational import elbo
from pipeline.inference.variational.estimators import RowNoise
from pipeline.inference.variational.inverse_gamma import InverseGammaGuide
from pipeline.inference.variational.minibatch import Minibatches
from pipeline.records.posterior import Array, Sites

_DEFAULT_INIT_SCALE = 0.1
_NUMBERS_PER_CHUNK = 2**22


class Guide(ABC):
    """A guide and its model. `vector` holds their unconstrained parameters, in the order of `parameters`."""

    name: str
    parameters: dict[str, Tensor]
    notes: tuple[str, ...] = ()

    def __init__(self, bound: BoundModel, engine: Engine, batches: Minibatches) -> None:
        self.bound, self.engine, self.batches = bound, engine, batches

    @abstractmethod
    def elbo_and_gradient(self, vector: Tensor, particles: int = 1) -> list[Tensor]: ...

    @abstractmethod
    def draw(self, vectors: Sequence[Array], count: int, seed: int, names: tuple[str, ...]) -> Sites:
        """Draws of the named sites, [vector, draw, *site], from the same random numbers at each vector."""

    @abstractmethod
    def log_weights(self, vector: Array, count: int, seed: int) -> Array:
        """log p - log q on all rows, at draws of the guide."""

    def finish(self, vector: Array) -> None:
        self.assign(vector)

    def vector(self) -> Array:
        return to_array(flatten(self.parameters.values()))

    def assign(self, vector: Array) -> None:
        elbo.assign(self.parameters.values(), torch.as_tensor(vector))

    def constrained_parameters(self) -> Sites:
        store = pyro.get_param_store()
        return {name: to_array(store[name]) for name in self.parameters}


@dataclass(frozen=True)
class Frame:
    """The guide's own coordinates: point = origin + axes @ coordinates, with `axes` diagonal if a vector."""

    origin: Tensor
    axes: Tensor  # [size], or lower triangular [size, size]

    def point(self, coordinates: Tensor) -> Tensor:
        return self.origin + (coordinates * self.axes if self.axes.dim() == 1 else coordinates @ self.axes.T)

    def log_volume(self) -> Tensor:
        return (self.axes if self.axes.dim() == 1 else self.axes.diagonal()).log().sum()


class AutomaticGuide(Guide):
    """One of Pyro's autoguides, on a model with a single site.

    Pyro's guides fix each site's transform at a first run, and draw their own minibatches. Leaving both to
    the bound model keeps dependent bounds and the model's own subsample right.
    """

    def __init__(
        self, densities: Densities, batches: Minibatches, method: SVI, start: Tensor, frame: Frame
    ) -> None:
        """`start` is in the frame's coordinates."""
        bound, self._densities = densities.bound, densities
        super().__init__(bound, densities.engine, batches)
        self.name, self.frame = str(method.guide), frame
        self.guide = self._make_guide(method, start)
        self._row_noise = None
        if method.estimator != "plain":
            self._row_noise = RowNoise(bound, method.estimator, frame.point(start), batches.draw())
            self.notes = (f"The {method.estimator} estimator applies to {listed(self._row_noise.sites)}.",)
        self._reported = self.guide
        self._mappers: dict[tuple[str, ...], Mapped] = {}
        with bound.program.numerics():
            self.guide(False)
        self.parameters = bound.program.claim_parameters()

    def _model(self, likelihood: bool = True, *, all_rows: bool = False) -> None:
        flat = dist.Normal(torch.zeros(self.bound.size), 1.0).to_event(1).mask(False)
        coordinates = pyro.sample("latent", flat)
        if likelihood:
            rows = None if all_rows else self.batches.draw()
            density = self._density(rows)
            value = density(coordinates) if coordinates.dim() == 1 else map_rows(density, coordinates)
            pyro.factor("log_joint", value + (0.0 if self.name == "delta" else self.frame.log_volume()))

    def _density(self, rows: Rows | None) -> Callable[[Tensor], Tensor]:
        """At a draw of the guide, in its coordinates."""
        point, row_noise = self.frame.point, self._row_noise
        if row_noise is None:
            # MAP is the mode of the model as written, as in Pyro, so it takes no Jacobian.
            return lambda at: self.bound.log_density(point(at), rows, jacobian=self.name != "delta")
        mean, sd = point(self.guide.locs.latent), self.frame.axes * self.guide.scales.latent
        return lambda at: row_noise.log_density(point(at), mean, sd, rows)

    def elbo_and_gradient(self, vector: Tensor, particles: int = 1) -> list[Tensor]:
        loss = Trace_ELBO(particles, max_plate_nesting=0, vectorize_particles=particles > 1)
        return elbo.elbo_and_gradient(loss, self._model, self.guide, list(self.parameters.values()), vector)

    def finish(self, vector: Array) -> None:
        self.assign(vector)
        if self.bound.program.parameters:
            self._mappers.clear()  # they hold the model's parameters as constants
        if self.name == "laplace":
            try:
                self._reported = self.guide.laplace_approximation(all_rows=True)
            except torch.linalg.LinAlgError:
                raise ModelError(
                    "The Laplace approximation needs a strict mode, and the optimiser did not end at one. "
                    "Try svi.guide=full_rank."
                ) from None

    def points(self, count: int, seed: int) -> tuple[Array, Array]:
        """Unconstrained draws of the guide as it stands, [draw, size], and their log densities."""
        with torch.no_grad(), self.bound.program.numerics(), poutine.trace() as tracer:
            seed_torch(seed, self.engine.device)
            with pyro.plate("draws", count, dim=-1):
                coordinates = self._reported()["latent"]
            log_q = sum(site["fn"].log_prob(site["value"]) for site in samples(tracer.trace).values())
        return to_array(self.frame.point(coordinates)), to_array(log_q - self.frame.log_volume())

    def draw(self, vectors: Sequence[Array], count: int, seed: int, names: tuple[str, ...]) -> Sites:
        points = []
        for vector in vectors:
            self.assign(vector)
            points.append(self.points(count, seed)[0])
        if names not in self._mappers:
            self._mappers[names] = site_mapper(
                self.bound, self.engine, to_array(self.bound.valid_point), names
            )
        return in_chains(self._mappers[names](np.concatenate(points), seed), len(vectors))

    def log_weights(self, vector: Array, count: int, seed: int) -> Array:
        if self.name == "delta":
            return np.empty(0)
        self.assign(vector)
        if self.bound.program.parameters:  # compiled with their starting values as constants
            self._densities = Densities(self.bound, self.engine)
        chunk, weights = max(1, _NUMBERS_PER_CHUNK // max(self.bound.size, 1)), []
        for start in range(0, count, chunk):
            points, log_q = self.points(min(chunk, count - start), seed + start)
            if start == 0:
                self._densities.check(points[:1])
            weights.append(np.nan_to_num(self._densities.values(points), nan=-np.inf, neginf=-np.inf) - log_q)
        return np.concatenate(weights)

    def _make_guide(self, method: SVI, start: Tensor) -> Any:
        model, init_scale = self._model, float(method.init_scale or _DEFAULT_INIT_SCALE)
        init = {"init_loc_fn": lambda site: start.clone()}
        scaled = {**init, "init_scale": init_scale}
        if method.guide == "flow":
            if len(start) < 2:
                raise ModelError(
                    "svi.guide=flow needs at least two latent values. Use svi.guide=auto_normal."
                )
            return autoguide.AutoIAFNormal(model, hidden_dim=[max(16, 2 * len(start))], num_transforms=2)
        return {
            "auto_normal": lambda: autoguide.AutoNormal(model, **scaled),
            "full_rank": lambda: autoguide.AutoMultivariateNormal(model, **scaled),
            "low_rank": lambda: autoguide.AutoLowRankMultivariateNormal(model, rank=method.rank, **scaled),
            "delta": lambda: autoguide.AutoDelta(model, **init),
            "laplace": lambda: autoguide.AutoLaplaceApproximation(model, **init),
            "inverse_gamma": lambda: InverseGammaGuide(self.bound, self.frame.axes, start, init_scale),
        }[str(method.guide)]()


class WrittenGuide(Guide):
    """A user's guide, which takes the model's arguments."""

    def __init__(self, bound: BoundModel, engine: Engine, batches: Minibatches, guide: Model) -> None:
        super().__init__(bound, engine, batches)
        self.name, self.guide = getattr(guide, "__name__", type(guide).__name__), guide
        with poutine.trace() as tracer, bound.program.numerics(widen=True):
            bound.program.run(function=guide)
        if absent := [name for name in bound.latent if name not in tracer.trace]:
            raise ModelError(f"The guide does not sample the model's latent site {absent[0]!r}.")
        self.parameters = bound.program.claim_parameters()
        self._mappers: dict[tuple[str, ...] | None, Mapped] = {}

    def elbo_and_gradient(self, vector: Tensor, particles: int = 1) -> list[Tensor]:
        program, rows = self.bound.program, self.batches.draw()
        with program.numerics():
            return elbo.elbo_and_gradient(
                Trace_ELBO(particles),
                lambda: program.run(rows),
                lambda: program.run(rows, self.guide),
                list(self.parameters.values()),
                vector,
            )

    def draw(self, vectors: Sequence[Array], count: int, seed: int, names: tuple[str, ...]) -> Sites:
        runs = [self._run(vector, count, seed, names) for vector in vectors if names]
        return {name: np.stack([run[name] for run in runs]) for name in names}

    def log_weights(self, vector: Array, count: int, seed: int) -> Array:
        return np.nan_to_num(self._run(vector, count, seed, None)["weight"], nan=-np.inf, neginf=-np.inf)

    def _run(self, vector: Array, count: int, seed: int, names: tuple[str, ...] | None) -> Sites:
        def one_draw(at: Tensor) -> dict[str, Any]:
            elbo.assign(self.parameters.values(), at)
            run = self.bound.program.run
            with rejecting(), self.bound.program.numerics():
                guide = poutine.trace(run).get_trace(function=self.guide)
                if names is not None and all(name in guide for name in names):
                    return {name: guide.nodes[name]["value"] for name in names}
                model = poutine.trace(poutine.replay(run, guide)).get_trace()
                if names is None:
                    return {"weight": model.log_prob_sum() - guide.log_prob_sum()}
                return {name: model.nodes[name]["value"] for name in names}

        if names not in self._mappers:
            self._mappers[names] = Mapped(self.engine, one_draw, vector)
        return self._mappers[names](np.broadcast_to(vector, (count, len(vector))), seed)
