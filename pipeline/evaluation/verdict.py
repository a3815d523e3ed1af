"""Whether to trust a fit. `trust` must imply right, so a check that could not be made is no pass."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.evaluation.findings import Finding, check_agreement, conclude, name_worst
from pipeline.evaluation.markov import check_chains
from pipeline.evaluation.variational import POINT_GUIDE, better_guides, check_convergence, check_guide
from pipeline.records.parameters import flatten, without_twins
from pipeline.records.posterior import Posterior
from pipeline.records.report import Agreement, Audit, MissedMode, Report, Summary, Verdict

ON_PREDICTIONS = "A network's weights are not identified, so this verdict is on its predictions alone."


def judge(
    posterior: Posterior, summary: Summary, settings: Mapping[str, Any], audit: Audit | None
) -> Verdict:
    """`settings` are the method's, and only shape the advice."""
    if not summary.names:
        return conclude(
            [Finding("caution", "The model has no latent site: its parameters are point estimates.")]
        )
    findings = list(_check_finite(summary))
    if findings:
        return conclude(findings)
    if audit and audit.missed_mode:
        findings.append(_missed(audit.missed_mode, posterior, summary))
    if posterior.optimisation is None:
        return conclude([*findings, *check_chains(posterior, summary, settings)])
    if findings:  # a guide's other checks only look near it
        return conclude(findings)
    return conclude([*findings, *check_guide(posterior, posterior.optimisation, settings, audit)])


def judge_predictions(posterior: Posterior, predicted: Summary, settings: Mapping[str, Any]) -> Verdict:
    """For a model whose parameters have many equivalent modes; `predicted` is of its noise-free means."""
    if posterior.optimisation is None:
        return _on_predictions(judge(posterior, predicted, settings, None))
    if not posterior.optimisation.log_weights.size:
        return conclude([POINT_GUIDE])
    unchecked = Finding(
        "caution",
        "A guide tends to understate the uncertainty of predictions; only a trusted MCMC fit can confirm it.",
        ["'methods=[svi,nuts]'"],
    )
    convergence = check_convergence(posterior.optimisation, settings)
    return _on_predictions(conclude([*_check_finite(predicted), unchecked, convergence]))


def overrule(posterior: Posterior, report: Report, agreement: Agreement) -> Report:
    """An SVI fit's report, with the verdict that a trusted MCMC fit gives it."""
    verdict = conclude(check_agreement(agreement, better_guides(posterior, agreement)))
    if report.judged_on == "predictions":
        verdict = _on_predictions(verdict)
    return dataclasses.replace(report, verdict=verdict, agreement=agreement)


def _on_predictions(verdict: Verdict) -> Verdict:
    return dataclasses.replace(verdict, reasons=(*verdict.reasons, ON_PREDICTIONS))


def _check_finite(summary: Summary) -> Iterator[Finding]:
    if (broken := ~np.isfinite(summary.mean + summary.sd)).any():
        name = name_worst(summary.names, broken.astype(float), broken)
        yield Finding("reject", f"Some draws of {name} are NaN or infinite.")


def _missed(mode: MissedMode, posterior: Posterior, summary: Summary) -> Finding:
    centre = flatten({site: mode.centre[site] for site in posterior.draws})[1].ravel()
    distance = np.abs(centre - summary.mean) / np.where(summary.sd > 0, summary.sd, np.inf)
    index = int(np.argmax(np.nan_to_num(distance) * np.isin(summary.names, without_twins(summary.names))))
    reason = (
        f"The fit misses a mode that holds about {mode.share:.1%} of the posterior: there "
        f"{summary.names[index]} is near {centre[index]:.3g}, against {summary.mean[index]:.3g} in the fit. "
        "If the modes mean the same, break the symmetry with an ordering or a tighter prior."
    )
    return Finding("reject", reason)
