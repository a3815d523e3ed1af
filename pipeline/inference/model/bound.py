"""A Pyro model with its data, as a log density over one unconstrained vector."""

from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Any

import torch
from pyro import poutine
from pyro.distributions.util import broadcast_shape
from pyro.infer import config_enumerate, infer_discrete
from pyro.infer.mcmc.util import TraceEinsumEvaluator
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.errors import ModelError
from pipeline.inference.model import discrete, latents
from pipeline.inference.model.discrete import Assignment
from pipeline.inference.model.program import Program, hidden, rejecting
from pipeline.inference.model.rows import Rows
from pipeline.inference.model.sites import Kind, Site, axis_names, batch_rank, collecting, kind_of, samples
from pipeline.inference.model.stacking import sum_log_densities

_SURVEY_TRIES = 20
_MOST_ROWS_REPORTED = 10_000


class BoundModel:
    def __init__(self, program: Program) -> None:
        self.program = program
        survey, trace = self._survey()
        self.sites = samples(trace)
        self._kinds = {name: kind_of(site) for name, site in self.sites.items()}
        self.shapes = {name: prior.centre.shape for name, prior in survey.ranges.items()}
        self.centre = latents.flatten(prior.centre for prior in survey.ranges.values())
        self.spread = latents.flatten(prior.spread for prior in survey.ranges.values())
        # The model runs at this point, whatever its density there.
        self.valid_point = latents.flatten(survey.chosen.values())
        self.size = len(self.centre)
        self.latent = self.named(Kind.CONTINUOUS, Kind.DISCRETE)
        self.observed = self.named(Kind.OBSERVED)
        self.too_long = tuple(filter(self._is_too_long, self.named(Kind.DETERMINISTIC)))
        values = self.named(Kind.CONTINUOUS, Kind.DISCRETE, Kind.DETERMINISTIC)
        self.reported = tuple(name for name in values if name not in self.too_long)
        self.dims = {name: axis_names(self.sites[name]) for name in values + self.observed}
        self._discrete = self.named(Kind.DISCRETE)
        self._batch_rank = max(
            (batch_rank(site) for name, site in self.sites.items() if self._kinds[name] is not Kind.PLATE),
            default=0,
        )
        for name in self.observed:
            _refuse_outer_broadcast(self.sites[name])
        self._assignments: list[Assignment] = [{}]  # one run, which enumerates any discrete sites at once
        if self._discrete and not self._broadcasts_over_discrete_sites():
            self._assignments = discrete.all_assignments({name: self.sites[name] for name in self._discrete})

    def named(self, *kinds: Kind) -> tuple[str, ...]:
        return tuple(name for name, kind in self._kinds.items() if kind in kinds)

    def log_density(self, point: Tensor, rows: Rows | None = None, *, jacobian: bool = True) -> Tensor:
        """The log joint density, with discrete sites summed out. Raises RejectedPoint where it has none."""
        terms = [self._log_joint(point, rows, jacobian, assignment) for assignment in self._assignments]
        return terms[0] if len(terms) == 1 else torch.stack(terms).logsumexp(0)

    def value_and_gradient(self, point: Tensor, rows: Rows | None = None) -> list[Tensor]:
        point = point.detach().requires_grad_()
        value = self.log_density(point, rows)
        gradient = torch.autograd.grad(value, point, allow_unused=True)[0] if value.requires_grad else None
        return [value.detach(), torch.zeros_like(point) if gradient is None else gradient]

    def trace(
        self, point: Tensor, rows: Rows | None = None, assignment: Assignment | None = None
    ) -> tuple[Any, latents.Unconstrained]:
        assignment = assignment or self._assignments[0]
        handler = latents.Unconstrained(latents.unflatten(point, self.shapes))
        with hidden(), poutine.trace() as tracer, ExitStack() as stack:
            if assignment:
                stack.enter_context(discrete.Assign(assignment))
            elif self._discrete:
                stack.enter_context(poutine.enum(first_available_dim=-1 - self._batch_rank))
                stack.enter_context(poutine.infer_config(config_fn=discrete.in_parallel))
            with handler:
                self.program.run(rows)
        return tracer.trace, handler

    def site_values(self, point: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """The named sites at a point. Discrete ones are drawn, given the others and the data."""
        if not self._assignments[0] or set(names) <= self.shapes.keys():
            return self._site_values(point, names, self._assignments[0])
        weights = torch.stack([self._log_joint(point, None, True, given) for given in self._assignments])
        chosen = torch.multinomial(weights.softmax(0), 1)
        options = [self._site_values(point, names, given) for given in self._assignments]
        return {name: torch.stack([values[name] for values in options])[chosen][0] for name in names}

    def _is_too_long(self, name: str) -> bool:
        """Whether a site has a value for each of so many rows that its draws would dwarf the data."""
        rows = {size for site in self.observed for size in self.sites[site]["value"].shape}
        return any(size in rows and size > _MOST_ROWS_REPORTED for size in self.sites[name]["value"].shape)

    def _log_joint(self, point: Tensor, rows: Rows | None, jacobian: bool, assignment: Assignment) -> Tensor:
        with rejecting(), self.program.numerics():
            trace, handler = self.trace(point, rows, assignment)
            if handler.unused and rows is None:
                raise latents.changing_sites_error(next(iter(handler.unused)))
            total = self._sum_sites(trace, bool(self._discrete) and not assignment)
            return torch.as_tensor(total + sum(handler.log_jacobians if jacobian else ()))

    def _sum_sites(self, trace: Any, enumerated: bool) -> Tensor | float:
        if enumerated:
            return TraceEinsumEvaluator(trace, True, self._batch_rank).log_prob(trace)
        return sum_log_densities(trace)

    def _site_values(
        self, point: Tensor, names: Collection[str], assignment: Assignment
    ) -> dict[str, Tensor]:
        def model() -> None:
            with discrete.Assign(assignment), latents.Unconstrained(latents.unflatten(point, self.shapes)):
                self.program.run()

        if self._discrete and not assignment and not set(names) <= self.shapes.keys():
            model = infer_discrete(config_enumerate(model), first_available_dim=-1 - self._batch_rank)
        with rejecting(), self.program.numerics(), hidden(), collecting(names) as seen:
            model()
        # A deterministic site may lie on one side of a branch.
        absent = {name: torch.full(self.sites[name]["value"].shape, torch.nan) for name in names}
        return absent | {name: site["value"] for name, site in seen.items()}

    def _broadcasts_over_discrete_sites(self) -> bool:
        """A model that sums or indexes from the left runs under enumeration, but to a wrong density."""
        # At zero, many mistakes vanish.
        nearby = self.valid_point + 0.1 * self.spread * torch.randn(self.size)
        probes = discrete.probes({name: self.sites[name] for name in self._discrete})
        for point in (nearby, self.valid_point):
            try:
                return all(self._enumeration_holds(point, assignment) for assignment in probes)
            except RejectedPoint:
                continue
            except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
                break
        return False

    def _enumeration_holds(self, point: Tensor, assignment: Assignment) -> bool:
        with rejecting(), self.program.numerics():
            trace, handler = self.trace(point)
            discrete.rule_out_others(trace, assignment)
            pinned = torch.as_tensor(self._sum_sites(trace, True) + sum(handler.log_jacobians))
        direct = self._log_joint(point, None, True, assignment)
        return not direct.isfinite() or torch.allclose(pinned, direct, rtol=1e-8)

    def _survey(self) -> tuple[latents.SurveyPriors, Any]:
        """One run at the priors' centres or, if the model is not valid there, nearby."""
        for attempt in range(_SURVEY_TRIES):
            survey = latents.SurveyPriors(jitter=min(attempt, 2))
            with suppress(RejectedPoint), rejecting():
                return survey, self.program.survey(survey)
        return survey, self.program.survey(survey)  # shows the model's own error


def _refuse_outer_broadcast(site: Site) -> None:
    value, fn = site["value"], site["fn"]
    shape = broadcast_shape(value.shape, fn.shape())
    if len(shape) == 2 and shape[0] == shape[1] == value.numel() > 1 and not fn.event_dim:
        raise ModelError(
            f"Site {site['name']!r} compares each of its {value.numel()} observations with every row: they "
            f"have the shape {list(value.shape)} and broadcast to {list(shape)}. "
            "Either the data or the distribution has a last axis of size 1 to squeeze."
        )
