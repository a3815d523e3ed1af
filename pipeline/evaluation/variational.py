"""Checks of an SVI fit, with no MCMC fit beside it. Each is written so that a NaN fails it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.evaluation.agreement import measure_agreement
from pipeline.evaluation.convergence import needed_ess
from pipeline.evaluation.findings import LOST_CORRELATION, USE_NUTS, Finding, check_agreement
from pipeline.evaluation.gaussian import FULL_RANK_LIMIT
from pipeline.evaluation.importance import k_limit, smooth
from pipeline.records.parameters import axis_labels
from pipeline.records.posterior import Optimisation, Posterior
from pipeline.records.report import Agreement, Audit

LEAST_EFFECTIVE_DRAWS = 100  # with fewer, reweighted draws cannot even show that a guide is wrong
POINT_GUIDE = Finding(
    "reject",
    "This guide is a single point, so it says nothing of the posterior's uncertainty.",
    ["svi.guide=auto_normal", USE_NUTS],
)


def check_guide(
    posterior: Posterior, optimisation: Optimisation, settings: Mapping[str, Any], audit: Audit | None
) -> Iterator[Finding]:
    if not optimisation.log_weights.size:
        yield POINT_GUIDE
        return
    yield check_convergence(optimisation, settings)
    advice = better_guides(posterior)

    confirmed = False
    if audit and audit.effective_draws >= LEAST_EFFECTIVE_DRAWS:
        labels = axis_labels(posterior)
        agreement = measure_agreement(posterior.draws, audit.reweighted, "importance sampling", labels)
        advice = better_guides(posterior, agreement)
        yield from check_agreement(agreement, advice)
        confirmed = audit.effective_draws >= needed_ess(1) and audit.pareto_k < 0.7
    if not confirmed:
        effective = f": it kept {audit.effective_draws:,.0f} effective draws" if audit else ""
        tail = f", with a Pareto k of {audit.pareto_k:.2f}" if audit and math.isfinite(audit.pareto_k) else ""
        yield Finding(
            "caution", f"Importance sampling could not confirm the moments{effective}{tail}.", advice
        )

    draws = optimisation.log_weights.size
    k, limit = smooth(optimisation.log_weights)[1], k_limit(draws)
    if k < limit:
        yield Finding("trust", f"The guide's Pareto k is {k:.2f} on {draws:,} draws, under {limit:.2f}.")
    else:
        reason = f"The guide's Pareto k is {k:.2f}, not under {limit:.2f}: it misses part of the posterior."
        yield Finding("caution" if k < 1 or confirmed else "reject", reason, advice)


def check_convergence(optimisation: Optimisation, settings: Mapping[str, Any]) -> Finding:
    steps = len(optimisation.elbo_trace)
    if optimisation.converged:
        return Finding("trust", f"The optimiser converged in {steps:,} steps.")
    fixed = [f"svi.{key}=null" for key in ("steps", "learning_rate") if settings.get(key) is not None]
    advice = " ".join(fixed) or USE_NUTS
    return Finding("caution", f"The optimiser had not converged after {steps:,} steps.", [advice])


def better_guides(posterior: Posterior, agreement: Agreement | None = None) -> list[str]:
    if agreement and all(
        abs(lost.reference - lost.fitted) < LOST_CORRELATION for lost in agreement.correlations
    ):
        return [USE_NUTS]
    size = sum(posterior.draws[site][0, 0].size for site in posterior.latent)
    guide = posterior.optimisation.guide if posterior.optimisation else None
    if guide in ("auto_normal", "low_rank", "laplace") and 1 < size <= FULL_RANK_LIMIT:
        return ["svi.guide=full_rank", USE_NUTS]
    return [USE_NUTS]
