"""What each of a fit's training arguments is to new rows, found by running the model on the training rows."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.data.scales import SUMMARIES
from pipeline.errors import PyrometerError
from pipeline.fits.importing import parameters_of
from pipeline.fits.recipe import EAGER
from pipeline.inference.predictive.row_blocks import Table
from pipeline.records.dataset import Arguments
from pipeline.records.parameters import thin
from pipeline.records.posterior import Posterior, Sites

if TYPE_CHECKING:
    from pipeline.fits.result import Fit

PROBED_ROWS = 200


@dataclasses.dataclass(frozen=True)
class Roles:
    """Any other argument carries over from training."""

    targets: tuple[str, ...]  # what is predicted
    per_row: tuple[str, ...]  # what new rows must bring
    counts: tuple[str, ...] = ()  # of the rows, such as `N`


def find_roles(fit: Fit, given: Mapping[str, Any]) -> Roles:
    if lacking := [key for key in fit.withheld if key not in given]:
        raise PyrometerError(f"The new rows lack {', '.join(lacking)}, which the fit could not save.")
    if encoding := fit.encoding:
        own = [key for key in ("x", "y", "group", *encoding.named, *encoding.aliases) if key in fit.data]
        targets = tuple(key for key in own if key in encoding.target_arguments)
        return Roles(targets, tuple(key for key in own if key not in targets))
    data = {**fit.data, **{key: given[key] for key in fit.withheld}}
    targets = _observed_arguments(fit, data)
    lengths = {len(data[key]) for key in targets} or {Table(data).rows}
    others = {key: value for key, value in data.items() if key not in (*targets, *SUMMARIES)}
    per_row = tuple(key for key, value in others.items() if {*shape_of(value)[:1]} & lengths)
    alike = tuple(key for key, value in others.items() if type(value) is int and value in lengths)
    # A size or a prior's scale may equal the number of rows by chance, so take as few as will do.
    fewer = min(*lengths, PROBED_ROWS) - 1
    for size in range(len(alike) + 1):
        for counts in combinations(alike, size):
            roles = Roles(targets, per_row, counts)
            if not alike or _likelihood_of_first(fit, data, roles, fewer) is not None:
                return roles
    return Roles(targets, per_row)


def completed(fit: Fit, given: Arguments, roles: Roles) -> Arguments:
    """With what the training rows had in common, such as their scales, and with the targets left open."""
    known, takes_any = parameters_of(fit.runnable_model())
    if not takes_any and (unknown := [key for key in given if key not in known]):
        fitted = ", ".join(fit.data) or "no arguments"
        raise PyrometerError(f"The model takes no {unknown[0]!r}. It was fitted to {fitted}.")
    if lacking := [key for key in roles.per_row if key not in given]:
        raise PyrometerError(f"The new rows lack {', '.join(lacking)}, which the model was fitted with.")
    for key in fit.data.keys() & roles.per_row:
        shape, trained = shape_of(given[key]), shape_of(fit.data[key])
        if (len(shape), shape[1:]) != (len(trained), trained[1:]):
            wanted = ", ".join(["rows", *map(str, trained[1:])])
            raise PyrometerError(
                f"{key} has the shape {list(shape)}, and must have [{wanted}], as in the fit."
            )
    rows = Table({key: given[key] for key in (*roles.per_row, *roles.targets) if key in given}).rows
    arguments = {key: value for key, value in fit.data.items() if key not in roles.targets}
    arguments |= dict.fromkeys(roles.counts if rows else (), rows) | given
    if "group" in given and "groups" in arguments:
        arguments["groups"] = max(arguments["groups"], int(np.max(np.asarray(given["group"]))) + 1)
    for key in set(roles.targets) - given.keys():
        if key in known and known[key].default is not None:  # the model may look at its shape
            trained = shape_of(fit.data[key])
            arguments[key] = np.full((rows, *trained[1:]) if rows else trained, np.nan)
    return arguments


def rows_interact(fit: Fit, roles: Roles) -> bool:
    """Whether the first training rows are predicted otherwise once later ones follow, as by no lag."""
    rows = Table({key: fit.data[key] for key in fit.data.keys() & roles.targets}).rows
    has_withheld_latents = getattr(fit, "local_latents", ())
    if has_withheld_latents or any(rows in fit.draws[site].shape[2:] for site in fit.posterior.latent):
        return False  # a latent value for each row would be drawn afresh
    many = min(rows, PROBED_ROWS)
    short, long = (_likelihood_of_first(fit, dict(fit.data), roles, count) for count in (many // 2, many))
    if not (short and long):
        return False
    pairs = [(values, long[key][: len(values)]) for key, values in short.items() if values.ndim]
    return any(a.shape == b.shape and not np.allclose(a, b, equal_nan=True) for a, b in pairs)


def shape_of(value: Any) -> tuple[int, ...]:
    try:
        return tuple(np.shape(value))
    except ValueError:  # a ragged list
        return (len(value),)


def _likelihood_of_first(fit: Fit, data: Arguments, roles: Roles, rows: int) -> Sites | None:
    """Of each of the first rows, alone and at one draw; None if the model cannot run on them."""
    from pipeline.inference.predictive.prediction import Predictor

    predictor = Predictor(fit.runnable_model(), _one_draw(fit), execution=EAGER)
    with suppress(Exception):
        first = {key: data[key][:rows] for key in (*roles.per_row, *roles.targets)}
        outputs = predictor.fingerprint(data | first | dict.fromkeys(roles.counts, rows))
        return {key: values for key, values in outputs.items() if key.startswith("log_likelihood/")}
    return None


def _observed_arguments(fit: Fit, data: Arguments) -> tuple[str, ...]:
    """Found by their values, as neither they nor their sites need be called y."""
    from pipeline.inference.predictive.prediction import predict

    model = fit.runnable_model()
    sites = [np.ravel(v) for v in predict(model, data, _one_draw(fit), execution=EAGER).observed.values()]
    arrays: Sites = {}
    for key, value in data.items():
        with suppress(ValueError, TypeError):  # not numbers, or a ragged list
            arrays |= {key: np.ravel(np.asarray(value, float))} if shape_of(value) else {}

    def is_observed(values: np.ndarray) -> bool:
        return any(
            len(site) == len(values) and ((site == values) | np.isnan(site)).all()
            for site in (*sites, np.concatenate(sites))
        )

    known, _ = parameters_of(model)
    found = [key for key in arrays if is_observed(arrays[key])]
    optional = [key for key in arrays if key in known and known[key].default is None]
    # A feature may equal the target, and a model may observe a function of its argument.
    return tuple([key for key in found if key in optional] or found or optional * (len(optional) == 1))


def _one_draw(fit: Fit) -> Posterior:
    return dataclasses.replace(fit.posterior, draws=thin(fit.draws, 1))
