"""Runs a model at posterior draws: predictions, pointwise log-likelihoods, densities; and from its prior."""

import dataclasses
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pyro.distributions.util import broadcast_shape
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.model.missing import PartlyObserved, feasible, split_mask
from pipeline.inference.model.program import open_program
from pipeline.inference.model.sites import Kind, Site, kind_of, layers, pad_right, samples
from pipeline.inference.predictive.replay import Replay, replaying
from pipeline.inference.predictive.row_blocks import Table, outputs_by_row
from pipeline.inference.results import to_array
from pipeline.inference.settings import Data, Execution, Model
from pipeline.records.parameters import spread_rows
from pipeline.records.posterior import Array, Posterior, Prediction, Sites

SCORED = ("draws", "log_likelihood", "probabilities")
EVERYTHING = (*SCORED, "means")
ERROR_ROWS = 10_000
_DEFAULT = Execution()


@dataclass(frozen=True)
class Predictor:
    """A model's outputs at posterior draws. An output is named "<field of Prediction>/<site>"."""

    model: Model
    posterior: Posterior
    fields: Collection[str] = SCORED
    execution: Execution = _DEFAULT

    def predict(self, data: Data, seed: int) -> Prediction:
        with replaying(self.model, data, self.posterior, self.execution, seed) as replay:
            return as_prediction(replay.over_draws(self.outputs, seed), self.observed(replay))

    def outputs(self, trace: Any, *, random: bool = True) -> dict[str, Tensor]:
        outputs = {}
        for name, site in samples(trace).items():
            if kind_of(site) is Kind.OBSERVED or name in self.posterior.observed_sites:
                for field in self.fields:
                    with suppress(NotImplementedError):  # a user's distribution may only have a density
                        if random or field != "draws":
                            outputs[f"{field}/{name}"] = _OUTPUTS[field](site)
            elif kind_of(site) is Kind.DETERMINISTIC and "draws" in self.fields:
                outputs[f"draws/{name}"] = site["value"]
        return {key: value for key, value in outputs.items() if value is not None}

    def observed(self, replay: Replay) -> Sites:
        given = {name: site for name, site in replay.sites.items() if kind_of(site) is Kind.OBSERVED}
        return {name: to_array(_observed_values(site)) for name, site in given.items()}

    def fingerprint(self, data: Data) -> Sites:
        """All that follows from one draw without random numbers, with the shape of each latent site."""

        def extract(trace: Any) -> dict[str, Tensor]:
            outputs = dataclasses.replace(self, fields=EVERYTHING).outputs(trace, random=False)
            for name, site in samples(trace).items():
                if name in self.posterior.observed_sites and not site["is_observed"]:
                    outputs[f"spread/{name}"] = _density_at_a_fixed_point(site)
                elif kind_of(site) in (Kind.CONTINUOUS, Kind.DISCRETE):
                    outputs[f"shape/{name}"] = torch.tensor([0, *site["value"].shape])
            return outputs

        with replaying(self.model, data, self.posterior, self.execution) as replay:
            return {key: to_array(value) for key, value in replay.once(extract).items()}

    def on_fewer_rows(self, data: Data, positions: Array) -> Data:
        """The arguments with only these rows, if the model treats its rows apart; else with all of them."""
        table = Table(data)
        if len(positions) >= table.rows:
            return data
        with suppress(Exception):  # a model that cannot run on them has all its rows
            fewer = table.cut(positions)
            if outputs_by_row(self.fingerprint, Table(fewer), self.fingerprint(fewer)):
                return fewer
        return data


def site_of(output: str) -> str:
    return output.partition("/")[2]


def as_prediction(outputs: Sites, observed: Sites) -> Prediction:
    fields: dict[str, Sites] = {field: {} for field in EVERYTHING}
    for key, values in outputs.items():
        field, _, site = key.partition("/")
        fields[field][site] = values
    return Prediction(observed=observed, **fields)  # type: ignore[arg-type]


def predict(
    model: Model, data: Data, posterior: Posterior, *, seed: int = 0, execution: Execution = _DEFAULT
) -> Prediction:
    """Draws of the observed sites on these rows and, where `data` has their values, their log-likelihood.

    A site with values is drawn given the values of the sites before it, so a series looks one step ahead.
    """
    return Predictor(model, posterior, EVERYTHING, execution).predict(data, seed)


def expected_values(
    model: Model, data: Data, posterior: Posterior, *, most: int, execution: Execution = _DEFAULT
) -> Sites:
    """The noise-free mean of each observed site that has one, [chain, draw, *site], on its first rows.

    For a Categorical these are the classes' probabilities, along a last axis. `most` counts values.
    """

    def extract(trace: Any) -> dict[str, Tensor]:
        means = _expected(trace, posterior)
        return {
            name: mean[: max(most // mean[0].numel(), 1)] if mean.numel() > most else mean
            for name, mean in means.items()
        }

    data = Predictor(model, posterior, execution=execution).on_fewer_rows(data, np.arange(most))
    with replaying(model, data, posterior, execution) as replay:
        return replay.over_draws(extract, 0)


def training_error(
    model: Model, data: Data, posterior: Posterior, *, execution: Execution = _DEFAULT
) -> Array | None:
    """The mean squared error at the guide's mean, at each of SVI's snapshots. For classes: Brier's."""
    path = posterior.optimisation
    if path is None or not path.snapshot_mean or set(posterior.latent) != set(path.snapshot_mean):
        return None

    def extract(trace: Any) -> dict[str, Tensor]:
        errors = []
        for name, mean in _expected(trace, posterior).items():
            partly, value = split_mask(trace.nodes[name]), trace.nodes[name]["value"]
            if isinstance(partly.base, torch.distributions.Categorical):
                error = (((value[..., None] == torch.arange(mean.shape[-1])).double() - mean) ** 2).sum(-1)
            else:
                error = (value - mean) ** 2
            errors.append(torch.where(pad_right(partly.present, partly.base.event_dim), error, math.nan))
        if not errors:
            return {}
        pooled = torch.cat([error.reshape(-1) for error in errors])
        return {"error": pooled.nan_to_num(0.0, math.inf).sum() / (~pooled.isnan()).sum()}

    rows = spread_rows(Table(data).rows, ERROR_ROWS)
    data = Predictor(model, posterior, execution=execution).on_fewer_rows(data, rows)
    at_means = {name: means[None] for name, means in path.snapshot_mean.items()}
    with replaying(model, data, dataclasses.replace(posterior, draws=at_means), execution) as replay:
        results = replay.over_draws(extract, 0)
    return results["error"][0] if results else None


def log_joint(model: Model, data: Data, posterior: Posterior, *, execution: Execution = _DEFAULT) -> Array:
    """The log density at the draws of the latent sites, [chain, draw]; NaN outside their support."""
    with replaying(model, data, posterior, execution) as replay:
        return replay.over_draws(lambda trace: {"value": torch.as_tensor(trace.log_prob_sum())}, 0)["value"]


def simulate(model: Model, data: Data, *, seed: int) -> Sites:
    """One draw of every site from the prior, with the observed sites drawn afresh."""
    with open_program(model, data, seed=seed) as program, torch.no_grad():
        trace = program.survey(_Redraw())
        reported = (Kind.CONTINUOUS, Kind.DISCRETE, Kind.OBSERVED, Kind.DETERMINISTIC)
        return {
            name: to_array(site["value"])
            for name, site in samples(trace).items()
            if kind_of(site) in reported
        }


class _Redraw(Messenger):
    def _pyro_sample(self, site: Site) -> None:
        kind = kind_of(site)
        if kind not in (Kind.OBSERVED, Kind.CONTINUOUS, Kind.DISCRETE):
            return
        fn = site["fn"]
        if kind is Kind.OBSERVED:
            value = torch.as_tensor(site["value"])
            fn = fn.expand(broadcast_shape(fn.batch_shape, value.shape[: value.dim() - fn.event_dim]))
        try:
            site["value"] = fn.sample()
        except NotImplementedError:
            raise ModelError(
                f"The model cannot simulate data: site {site['name']!r} has a distribution with no sampler, "
                "such as an improper prior."
            ) from None


def _elementwise(site: Site) -> Any:
    """The site's distribution with a term for each element, also where `.to_event` sums them."""
    *_, fn = layers(site["fn"].base if isinstance(site["fn"], PartlyObserved) else site["fn"])
    return fn


def _batch_shape(site: Site) -> tuple[int, ...]:
    shape = broadcast_shape(site["fn"].shape(), torch.as_tensor(site["value"]).shape)
    return tuple(shape[: len(shape) - _elementwise(site).event_dim])


def _replicate(site: Site) -> Tensor:
    return _elementwise(site).expand(_batch_shape(site)).sample() if site["is_observed"] else site["value"]


def _log_likelihood(site: Site) -> Tensor | None:
    if isinstance(partly := site["fn"], PartlyObserved):
        return torch.where(partly.present, partly.pointwise(site["value"]), math.nan)
    if not site["is_observed"]:
        return None
    return _elementwise(site).log_prob(site["value"]).expand(_batch_shape(site))


def _probabilities(site: Site) -> Tensor | None:
    fn = _elementwise(site)
    if isinstance(fn, torch.distributions.Bernoulli):
        return torch.stack([1 - fn.probs, fn.probs], -1).expand(*_batch_shape(site), 2)
    if isinstance(fn, torch.distributions.Categorical | torch.distributions.OneHotCategorical):
        return fn.probs.expand(*_batch_shape(site), -1)
    return None


def _mean(site: Site) -> Tensor | None:
    fn = _elementwise(site)
    if isinstance(fn, torch.distributions.Categorical):  # its codes are no quantities
        return None
    return fn.mean.expand(_batch_shape(site) + fn.event_shape)


_OUTPUTS = {
    "draws": _replicate,
    "log_likelihood": _log_likelihood,
    "probabilities": _probabilities,
    "means": _mean,
}


def _observed_values(site: Site) -> Tensor:
    fn = _elementwise(site)
    value = torch.as_tensor(site["value"]).double().expand(_batch_shape(site) + fn.event_shape)
    if isinstance(site["fn"], PartlyObserved):
        return torch.where(pad_right(site["fn"].present, fn.event_dim), value, math.nan)
    return value


def _density_at_a_fixed_point(site: Site) -> Tensor:
    """Without observations, this stands in for the log-likelihood: it depends on more than the mean."""
    point = feasible(_elementwise(site), site["value"])
    return _elementwise(site).log_prob(point).expand(_batch_shape(site))


def _expected(trace: Any, posterior: Posterior) -> dict[str, Tensor]:
    expected = {}
    for name in posterior.observed_sites:
        if name in trace:
            with suppress(NotImplementedError):
                mean = _mean(trace.nodes[name])
                expected[name] = _probabilities(trace.nodes[name]) if mean is None else mean
    return expected  # type: ignore[return-value]
