"""Allow-lists of the fields of each record. A field that is not named here keeps its default."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from pipeline.fits.recipe import Recipe, is_signed_by_user, sign_recipe
from pipeline.fits.redaction.analysis import Analysis
from pipeline.records.dataset import pack
from pipeline.records.encoding import Column, Encoding
from pipeline.records.parameters import axis_labels, parameter_names
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Optimisation, Posterior, Sites
from pipeline.records.report import PIT_BINS, Agreement, Calibration, PredictiveCheck, Report, Verdict

WITHHELD_TEXT = "(withheld, as it may quote the data)"
_EMPTY = np.empty(0)


def redact_posterior(posterior: Posterior, analysis: Analysis) -> Posterior:
    unchanged = _list_unchanged_sites(posterior, analysis)
    return _copy_fields(
        posterior,
        "method engine device observed_sites dims seconds observed_shapes sample_stats centred_sites coords",
        draws=analysis.draws,
        latent=tuple(site for site in posterior.latent if site in analysis.draws),
        optimisation=posterior.optimisation and _redact_optimisation(posterior.optimisation, unchanged),
        model_parameters=analysis.model_parameters,
        fallback_reason=posterior.fallback_reason and WITHHELD_TEXT,
    )


def redact_recipe(recipe: Recipe, analysis: Analysis) -> Recipe:
    """A fit that cannot predict gets no model either, as its source or settings may hold the data."""
    model_fields = dict.fromkeys(("module", "file", "source", "name"), "") | {"settings": pack({})}
    redacted = _copy_fields(
        recipe,
        "module file source name settings source_hash withheld seed engine code_fingerprints "
        "module_digests secret_settings",
        encoding=recipe.encoding and _redact_encoding(recipe.encoding),
        data=pack(analysis.data),
        fingerprint=analysis.fingerprint,
        redaction=analysis.redaction,
        **(model_fields if analysis.redaction.failure else {}),
    )
    return sign_recipe(redacted) if is_signed_by_user(recipe) else redacted


def redact_report(report: Report, posterior: Posterior, analysis: Analysis) -> Report:
    """`posterior` is the complete one."""
    unchanged, labels = _list_unchanged_sites(posterior, analysis), axis_labels(posterior)
    hidden_names = {
        name
        for site, draws in posterior.draws.items()
        if site not in unchanged
        for name in parameter_names(site, draws.shape[2:], labels)
    }
    withheld_sites = tuple(site for site in posterior.draws if site not in analysis.draws)
    summary_fields = "mean sd quantiles mcse_mean rhat ess_bulk ess_tail"
    class_fields = "sites count scores confusion bin_rows bin_expected bin_hits"
    return _copy_fields(
        report,
        "method engine metrics judged_on",
        verdict=_redact_verdict(report.verdict, withheld_sites),
        parameters=_drop_parameters(report.parameters, summary_fields, hidden_names),
        checks={rows: _redact_check(check) for rows, check in report.checks.items()},
        class_checks={rows: _copy_fields(check, class_fields) for rows, check in report.class_checks.items()},
        agreement=report.agreement and _redact_agreement(report.agreement, hidden_names),
        folds=tuple(_copy_fields(fold, "rows verdict scores") for fold in report.folds),
        rows_withheld=bool(posterior.observed_sites or withheld_sites or analysis.redaction.failure),
        withheld_sites=withheld_sites,
    )


def redact_pictures(pictures: Pictures, analysis: Analysis) -> Pictures:
    landscape, scatter = pictures.landscape, pictures.scatter
    return _copy_fields(
        pictures,
        "training_error",
        landscape=landscape
        if landscape and {landscape.x_name, landscape.y_name} <= analysis.draws.keys()
        else None,
        # Other panels take their labels from the scatter.
        scatter=scatter
        and _copy_fields(scatter, "target classes", features=(), x=np.empty((0, 0)), y=_EMPTY),
        truth=_select_sites(pictures.truth, analysis.draws),
    )


def redact_calibration(study: Calibration) -> Calibration:
    """Its arrays are of simulated data. Only the error of a failed fit can quote a feature."""
    reasons = [
        re.sub(r"(?s)(could not be fitted.*?:).*", rf"\1 {WITHHELD_TEXT}", r) for r in study.verdict.reasons
    ]
    return _copy_fields(
        study,
        "method engine metrics names ranks draws grid ecdf band_low band_high confidence passed levels "
        "parameter_coverage predictive_coverage",
        verdict=_copy_fields(study.verdict, "status advice", reasons=tuple(reasons)),
    )


def _copy_fields[Record](record: Record, allowed: str, /, **replaced: Any) -> Record:
    return type(record)(**{name: getattr(record, name) for name in allowed.split()} | replaced)


def _select_sites(sites: Sites, allowed: Collection[str]) -> Sites:
    return {site: values for site, values in sites.items() if site in allowed}


def _list_unchanged_sites(posterior: Posterior, analysis: Analysis) -> list[str]:
    """The uploaded sites, without those that were converted to other coordinates."""
    return [site for site, draws in analysis.draws.items() if draws is posterior.draws[site]]


def _redact_encoding(encoding: Encoding) -> Encoding:
    def redact_column(column: Column) -> Column:
        magnitude = column.magnitude and float(2 ** np.ceil(np.log2(column.magnitude)))  # it equals a cell
        return _copy_fields(column, "name kind levels version unit first_year", magnitude=magnitude)

    return _copy_fields(
        encoding,
        "target_type named aliases",
        features=tuple(map(redact_column, encoding.features)),
        target=redact_column(encoding.target),
        group=encoding.group and redact_column(encoding.group),
        style=_copy_fields(encoding.style, "decimal date_order first_year separator encoding missing"),
    )


def _redact_optimisation(optimisation: Optimisation, sites: Collection[str]) -> Optimisation:
    by_site = ("snapshot_mean", "snapshot_sd", "initial_draws")
    return _copy_fields(
        optimisation,
        "guide elbo_trace seconds converged skipped_steps snapshot_steps log_weights",
        parameters={},
        **{name: _select_sites(getattr(optimisation, name), sites) for name in by_site},
    )


def _redact_verdict(verdict: Verdict, withheld_sites: Collection[str]) -> Verdict:
    def redact_reason(reason: str) -> str:
        named = [site for site in withheld_sites if re.search(rf"(?<!\w){re.escape(site)}(?!\w)", reason)]
        return f"A finding about {named[0]} is withheld, as it may quote the data." if named else reason

    reasons = tuple(dict.fromkeys(map(redact_reason, verdict.reasons)))
    return _copy_fields(verdict, "status advice", reasons=reasons)


def _redact_check(check: PredictiveCheck) -> PredictiveCheck:
    """Of the PIT values only the histogram is kept, as sorted bin centers."""
    bins = np.minimum(np.floor(check.pit * PIT_BINS), PIT_BINS - 1)
    return _copy_fields(
        check,
        "sites count discrete scores levels coverage width",
        pit=np.sort((bins + 0.5) / PIT_BINS),
        **dict.fromkeys(("observed", "mean", "sd", "low", "high", "crps"), _EMPTY),
    )


def _redact_agreement(agreement: Agreement, hidden_names: set[str]) -> Agreement:
    return _drop_parameters(
        agreement,
        "shift shift_error sd_ratio sd_ratio_error by_quantiles",
        hidden_names,
        reference=agreement.reference,
        correlations=tuple(
            pair for pair in agreement.correlations if not hidden_names & {pair.first, pair.second}
        ),
    )


def _drop_parameters(record: Any, array_fields: str, hidden_names: set[str], **replaced: Any) -> Any:
    """`record.names` labels the first axis of each of its `array_fields`."""
    indices = np.array([index for index, name in enumerate(record.names) if name not in hidden_names], int)
    arrays = {name: getattr(record, name)[indices] for name in array_fields.split()}
    return type(record)(names=tuple(record.names[index] for index in indices), **arrays, **replaced)
