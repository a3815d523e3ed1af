"""Runs a model with its latent sites set to posterior draws, on the training rows or on others."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.errors import ModelError
from pipeline.inference.engine import Engine, Mapped
from pipeline.inference.model.latents import unflatten
from pipeline.inference.model.program import Program, hidden, open_program, rejecting
from pipeline.inference.model.sites import Site, layers, pad_right, samples
from pipeline.inference.results import in_chains
from pipeline.inference.settings import Data, Execution, Model
from pipeline.records.parameters import sample_shape
from pipeline.records.posterior import Array, Posterior, Sites

Extract = Callable[[Any], dict[str, Tensor]]  # what to keep of a run's trace
_EXAMPLE_TRIES = 50
_PRIOR_DRAWS = 1000  # of a model with no site to fit


class Replay:
    """A latent site whose shape follows the rows is drawn from its prior for another number of them.

    One that has grown along another axis, as with new groups, keeps its fitted values and draws the rest.
    """

    def __init__(self, program: Program, posterior: Posterior, execution: Execution) -> None:
        self._program, self._execution = program, execution
        self.chains, draws = replayed_shape(posterior)
        latent = {name: posterior.draws[name] for name in posterior.latent}
        self._shapes = {name: values.shape[2:] for name, values in latent.items()}
        self._integers = {name for name, values in latent.items() if values.dtype.kind == "i"}
        columns = [values.reshape(self.chains * draws, -1) for values in latent.values()]
        self.points = np.concatenate([np.empty((self.chains * draws, 0)), *columns], axis=1)

        self.resized: Collection[str] = ()
        self._example, trace = self._survey()
        self.sites = samples(trace)
        self.changed = [
            name
            for name, shape in self._shapes.items()
            if name in self.sites and self.sites[name]["value"].shape != shape
        ]
        self.resized = [name for name in self.changed if self._keeps_fitted_values(name, posterior)]
        if self.resized:
            self._example, _ = self._survey()
        program.set_parameters(posterior.model_parameters)

    def once(self, extract: Extract) -> dict[str, Tensor]:
        """In torch, at one of the draws, and with the same random numbers each time."""
        torch.default_generator.manual_seed(0)
        with torch.no_grad():
            return self._at(torch.tensor(self._example, device=self._program.device), extract)

    def mapped(self, extract: Extract) -> Mapped:
        engine = Engine(self._execution, compiled=self._execution.engine != "pyro")
        return Mapped(engine, lambda point: self._at(point, extract), self._example)

    def over_draws(self, extract: Extract, seed: int) -> Sites:
        return in_chains(self.mapped(extract)(self.points, seed), self.chains)

    def _at(self, point: Tensor, extract: Extract) -> dict[str, Tensor]:
        with rejecting(), self._program.numerics():
            with hidden(), poutine.trace() as tracer, self._set_latents(point):
                self._program.run()
            return extract(tracer.trace)

    def _set_latents(self, point: Tensor) -> Messenger:
        return _SetLatents(unflatten(point, self._shapes), self._integers, self.resized)

    def _survey(self) -> tuple[Array, Any]:
        """A draw at which the model is valid, and its trace there."""
        for index in np.random.default_rng(0).integers(len(self.points), size=_EXAMPLE_TRIES):
            handler = self._set_latents(torch.tensor(self.points[index], device=self._program.device))
            with suppress(RejectedPoint), rejecting():
                return self.points[index], self._program.survey(handler)
        return self.points[index], self._program.survey(handler)  # shows the model's own error

    def _keeps_fitted_values(self, name: str, posterior: Posterior) -> bool:
        """Of a site whose shape has changed. False if it belongs to the rows."""
        site, fitted = self.sites[name], self._shapes[name]
        shape = site["value"].shape
        if len(shape) != len(fitted):  # a squeeze, on one row
            return False
        observed = [
            sizes
            for other, before in posterior.observed_shapes.items()
            if other in self.sites
            for sizes in zip(before, self.sites[other]["value"].shape, strict=False)
        ]
        plates = {frame.name for frame in site["cond_indep_stack"]}
        *_, base = layers(site["fn"])
        codes, numbers = _counts(self._program.arguments)
        for axis, (old, new) in enumerate(zip(fitted, shape, strict=True)):
            if old == new:
                continue
            dim = posterior.dims[name][axis]
            # New groups may come with just as many more rows.
            in_step = new not in codes and any(new - old == after - before for before, after in observed)
            if dim != "group" and ((old, new) in observed or (in_step and dim not in plates)):
                return False
            counted = dim != "feature" if dim in plates else new in codes | numbers
            if not counted or axis >= len(shape) - base.event_dim:
                raise ModelError(
                    f"Site {name!r} was fitted with the shape {list(fitted)}, and has {list(shape)} on these "
                    "data. They need the training data's columns, and only a site whose elements are "
                    "independent given the rest can take new groups."
                )
        return True


@contextmanager
def replaying(
    model: Model, data: Data, posterior: Posterior, execution: Execution, seed: int = 0
) -> Iterator[Replay]:
    with open_program(model, data, seed=seed) as program:
        yield Replay(program, posterior, execution)


def replayed_shape(posterior: Posterior) -> tuple[int, int]:
    """The numbers of chains and of draws in each."""
    return sample_shape(posterior.draws) if posterior.draws else (1, _PRIOR_DRAWS)


class _SetLatents(Messenger):
    def __init__(self, values: dict[str, Tensor], integers: set[str], resized: Collection[str]) -> None:
        super().__init__()
        self.values, self.integers, self.resized = values, integers, resized

    def _pyro_sample(self, site: Site) -> None:
        name = site["name"]
        if name not in self.values or site["is_observed"]:
            return
        value = self.values[name].long() if name in self.integers else self.values[name].clone()
        if name in self.resized:
            site["value"] = _overlaid(value, site["fn"].sample())
        elif value.shape == site["fn"].shape():
            site["value"] = value


def _overlaid(fitted: Tensor, fresh: Tensor) -> Tensor:
    """`fresh`, with the fitted value at each index that has one."""
    known = torch.tensor(True)
    for axis, (old, new) in enumerate(zip(fitted.shape, fresh.shape, strict=True)):
        positions = torch.arange(new)
        fitted = fitted.index_select(axis, positions.clamp(max=old - 1))
        known = known & pad_right(positions < old, fresh.dim() - axis - 1)
    return torch.where(known, fitted.to(fresh.dtype), fresh)


def _counts(arguments: Data) -> tuple[set[int], set[int]]:
    """What a model may take for its number of groups: the highest code plus one, or a whole number."""
    codes = [v for v in arguments.values() if isinstance(v, Tensor) and v.dtype == torch.int64 and v.numel()]
    return {int(v.max()) + 1 for v in codes}, {v for v in arguments.values() if type(v) is int}
