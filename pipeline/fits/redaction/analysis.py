"""Finds what of a fit is independent of its rows, by running the model on placeholder arguments."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.data.scales import SUMMARIES
from pipeline.errors import ModelError, PyrometerError
from pipeline.fits.recipe import EAGER, Recipe, Redaction, compute_log_densities, hash_argument
from pipeline.fits.redaction import groups, placeholders
from pipeline.fits.result import Fit
from pipeline.fits.roles import Roles, find_roles, shape_of
from pipeline.inference.predictive.row_blocks import Table
from pipeline.records.dataset import Arguments
from pipeline.records.parameters import thin
from pipeline.records.posterior import Array, Posterior, Prediction, Sites

FILLS = (None, 0, 1)  # of a placeholder: random numbers, then the constants that most supports contain
MAX_AXES = 8


class RedactionError(PyrometerError):
    """Why a redacted fit cannot predict. The message is uploaded, so it quotes no value."""


@dataclass(frozen=True, kw_only=True)
class Analysis:
    draws: Sites  # of the sites that may be uploaded
    redaction: Redaction
    model_parameters: Sites = field(default_factory=dict)
    data: Arguments = field(default_factory=dict)  # constants and placeholders
    fingerprint: Array | None = None


def analyze_fit(fit: Fit, recipe: Recipe, training: Arguments) -> Analysis:
    """`training` holds all training arguments of the data set, whether or not the model takes them."""
    try:
        return _analyze_on_placeholders(fit, recipe, training)
    except RedactionError as error:
        reason = str(error)
    except Exception as error:  # a user's model may raise anything; the result is to withhold more
        reason = f"its model could not be run when the fit was logged ({type(error).__name__})"
    return Analysis(draws=_select_small_latents(fit.posterior, training), redaction=Redaction(failure=reason))


def _analyze_on_placeholders(fit: Fit, recipe: Recipe, training: Arguments) -> Analysis:
    posterior, roles = fit.posterior, find_roles(fit, {})
    data = {name: training[name] for name in fit.data}
    public = {name for name in SUMMARIES if fit.encoding or Table(data).rows not in shape_of(data.get(name))}
    if groups.summaries_disclose_cells(training):
        public -= set(groups.GROUP_SUMMARIES)
        if (recipe.module, recipe.name) == ("pipeline.models.hierarchical", "hierarchical") and fit.encoding:
            posterior = groups.convert_to_non_centered(posterior, data)
            data = {name: value for name, value in data.items() if name not in groups.GROUP_SUMMARIES}
    row_arguments = (*roles.per_row, *roles.targets)
    private = [
        name
        for name, value in data.items()
        if (isinstance(value, dict) or shape_of(value)) and name not in (*row_arguments, *public)
    ]
    _require_no_rows_in_parameters(posterior, [data[name] for name in (*row_arguments, *private)])
    lengths = {len(data[name]) for name in row_arguments}
    sizes = {size for value in (*data.values(), *posterior.draws.values()) for size in shape_of(value)}
    sizes |= {value for value in data.values() if type(value) is int}
    row_counts = placeholders.choose_row_counts(lengths, [data[name] for name in row_arguments], sizes)

    # The rows lie along the first axis of the per-row arguments, or else along any axis of any argument.
    for any_axis, fill in itertools.product((False, True), FILLS):
        arguments = _replace_arguments(data, roles, private, row_counts, fill, any_axis=any_axis)
        with suppress(ValueError, RuntimeError, ModelError):  # a value outside a support, or a wrong shape
            if np.isfinite(compute_log_densities(fit.runnable_model(), arguments, posterior)).all():
                break
    else:
        raise RedactionError("its model has no finite density on placeholder rows")

    local_latents = _find_local_latents(fit, posterior, arguments)
    if any(placeholders.count_codes(data[name]) in lengths for name in roles.per_row) and any(
        lengths & set(posterior.draws[site].shape[2:]) for site in set(posterior.latent) - local_latents
    ):
        raise RedactionError("an index gives each training row a latent value of its own")
    latents = tuple(site for site in posterior.latent if site not in local_latents)
    posterior = dataclasses.replace(posterior, latent=latents)
    deterministic = _find_reproduced_sites(fit, posterior, arguments)
    required = [
        name
        for name in private
        if any_axis or _affects_predictions(fit, posterior, arguments, name, data[name])
    ]
    if not roles.per_row:  # new rows may bring no length, and then get that of the training rows
        arguments = _replace_arguments(data, roles, private, {}, fill, any_axis=False)
    identifying = roles.per_row or roles.counts or roles.targets
    return Analysis(
        draws={site: draws for site, draws in posterior.draws.items() if site in (*latents, *deterministic)},
        model_parameters=posterior.model_parameters,
        data=arguments,
        fingerprint=compute_log_densities(fit.runnable_model(), arguments, posterior),
        redaction=Redaction(
            required_arguments=tuple(required),
            prior_arguments=tuple(name for name in private if name not in required),
            local_latents=tuple(sorted(local_latents)),
            row_hashes={name: hash_argument(data[name]) for name in identifying if local_latents},
        ),
    )


def _replace_arguments(
    data: Arguments,
    roles: Roles,
    private: Collection[str],
    row_counts: Mapping[int, int],
    target_fill: int | None,
    *,
    any_axis: bool,
) -> Arguments:
    arguments = dict(data)
    for seed, (name, value) in enumerate(data.items()):
        if name in roles.counts:
            arguments[name] = row_counts.get(value, value)
        elif name in (*roles.per_row, *roles.targets, *private):
            lengths = [row_counts] * (MAX_AXES if any_axis else name not in private)
            fill = target_fill if name in roles.targets else None
            arguments[name] = placeholders.make_placeholder(value, lengths, seed=seed, fill=fill)
    return arguments


def _find_local_latents(fit: Fit, posterior: Posterior, arguments: Arguments) -> set[str]:
    """The latent sites whose shape follows the rows. Predictions for new rows draw them from the prior."""
    from pipeline.inference.model.sites import Kind, kind_of
    from pipeline.inference.predictive.replay import replaying

    with replaying(fit.runnable_model(), arguments, _thin_posterior(posterior), EAGER) as replay:
        kinds = (Kind.CONTINUOUS, Kind.DISCRETE)
        latents = {name for name, site in replay.sites.items() if kind_of(site) in kinds}
        if replay.resized or latents != set(posterior.latent):
            raise RedactionError("its latent sites depend on the training rows")
        return set(replay.changed)


def _find_reproduced_sites(fit: Fit, posterior: Posterior, arguments: Arguments) -> list[str]:
    """The deterministic sites that have the same values on `arguments` as on the training rows."""
    from pipeline.inference.predictive.prediction import predict

    thinned = _thin_posterior(posterior)
    prediction = predict(fit.runnable_model(), arguments, thinned, execution=EAGER)
    training = fit.training or Prediction(draws={}, observed={}, log_likelihood={})
    for site, observed in training.observed.items():
        replaced = prediction.observed.get(site, np.empty(0))
        has_same_shape = replaced.shape == posterior.observed_shapes.get(site)
        # An observed zero is a constraint, not data.
        if has_same_shape and observed.any() and _are_close(replaced[training.rows.get(site, ...)], observed):
            raise RedactionError(f"the observations of the site {site!r} are not in an array argument")
    return [
        site
        for site, draws in thinned.draws.items()
        if site in prediction.draws and _are_close(prediction.draws[site], draws)
    ]


def _affects_predictions(fit: Fit, posterior: Posterior, arguments: Arguments, name: str, value: Any) -> bool:
    """Whether the argument `name` changes the likelihood at fixed latent values, and not only a prior."""
    from pipeline.inference.predictive.prediction import Predictor

    predictor = Predictor(fit.runnable_model(), _thin_posterior(posterior), execution=EAGER)
    expected = predictor.fingerprint({**arguments, name: value})
    for candidate in (
        arguments[name],
        *(placeholders.make_placeholder(value, fill=fill) for fill in FILLS[1:]),
    ):
        with suppress(ValueError, RuntimeError):  # a constant outside the argument's support
            outputs = predictor.fingerprint({**arguments, name: candidate})
            if not all(np.array_equal(outputs.get(key), expected[key], equal_nan=True) for key in expected):  # type: ignore[arg-type]
                return True
    return False


def _require_no_rows_in_parameters(posterior: Posterior, arguments: list[Any]) -> None:
    """A `pyro.param` may be initialized with rows, as inducing points are, and MCMC leaves it so."""
    arrays = [array for array in map(placeholders.to_numeric_array, arguments) if array is not None]
    for name, values in posterior.model_parameters.items():
        if (
            values.size
            and np.ptp(values)
            and (values % 1).any()
            and any(np.isin(values, a).all() for a in arrays)
        ):
            raise RedactionError(f"its parameter {name!r} holds training values")


def _select_small_latents(posterior: Posterior, training: Arguments) -> Sites:
    """Without a run of the model: the latent sites that have too few values to hold one for each row."""
    shapes = posterior.observed_shapes.values()
    row_count = max([len(shapes), *(shape[0] for shape in shapes if shape)]) or Table(training).rows
    max_size = max((row_count - 1) // 2, 1)
    sizes = {site: posterior.draws[site][0, 0].size for site in posterior.latent}
    site_counts = Counter(sizes.values())  # a loop over the rows makes many sites of one size
    return {
        site: posterior.draws[site] for site, size in sizes.items() if size * site_counts[size] <= max_size
    }


def _thin_posterior(posterior: Posterior) -> Posterior:
    return dataclasses.replace(posterior, draws=thin(posterior.draws, 2))


def _are_close(values: Array, expected: Array) -> bool:
    tolerance = 1e-9 * np.nanmax(np.abs(expected, dtype=float), initial=0)
    return values.shape == expected.shape and np.allclose(values, expected, 1e-7, tolerance, equal_nan=True)
