"""Everything that is known of one fit, in one record."""

import math
from collections.abc import Mapping

import numpy as np

from pipeline.evaluation.convergence import bfmi
from pipeline.evaluation.importance import smooth
from pipeline.evaluation.predictive import pool_scores
from pipeline.evaluation.scoring import Scored
from pipeline.records.posterior import Optimisation, Posterior, Sites
from pipeline.records.report import Report, Summary, Verdict


def make_report(
    posterior: Posterior,
    summary: Summary,
    verdict: Verdict,
    scored: Mapping[str, Scored],
    *,
    predicted: Summary | None = None,
) -> Report:
    """`predicted` is given for a fit that was judged on its predictions: R-hat and ESS are then theirs."""
    metrics = _scores(scored)
    if posterior.optimisation:
        metrics |= _guide_metrics(posterior.optimisation)
    else:
        metrics |= _chain_metrics(predicted or summary, posterior.sample_stats)
    loo = scored["train"].loo if "train" in scored else None
    if loo:
        metrics |= {"elpd_loo": loo.elpd, "elpd_loo_se": loo.se, "p_loo": loo.p_loo}
        metrics["loo_unreliable_rows"] = int((loo.pareto_k > loo.k_limit).sum())
    return Report(
        method=posterior.method,
        engine=posterior.engine,
        verdict=verdict,
        metrics={name: float(value) for name, value in metrics.items() if math.isfinite(value)},
        parameters=summary,
        judged_on="predictions" if predicted else "parameters",
        checks={rows: own.check for rows, own in scored.items() if own.check},
        class_checks={rows: own.class_check for rows, own in scored.items() if own.class_check},
        loo=loo,
    )


def _scores(scored: Mapping[str, Scored]) -> dict[str, float]:
    """The training rows flatter a model, so they are scored only if there are no others."""
    scores = {
        rows: pool_scores([check for check in (own.check, own.class_check) if check])
        for rows, own in scored.items()
    }
    shown = {rows: own for rows, own in scores.items() if own and rows != "train"} or scores
    return {
        name if rows == "test" else f"{rows}_{name.removeprefix('test_')}": score
        for rows, own in shown.items()
        for name, score in own.items()
    }


def _guide_metrics(optimisation: Optimisation) -> dict[str, float]:
    metrics: dict[str, float] = {"steps": len(optimisation.elbo_trace)}
    if (ratios := optimisation.log_weights).size:
        with np.errstate(invalid="ignore"):
            metrics |= {"elbo": ratios.mean(), "elbo_se": ratios.std() / math.sqrt(ratios.size)}
        metrics["pareto_k"] = smooth(ratios)[1]
    return metrics


def _chain_metrics(summary: Summary, stats: Sites) -> dict[str, float]:
    metrics = {}
    if (varies := summary.sd != 0).any():
        metrics["rhat_max"] = summary.rhat[varies].max()
        metrics["ess_bulk_min"] = summary.ess_bulk[varies].min()
        metrics["ess_tail_min"] = summary.ess_tail[varies].min()
    if "diverging" in stats:
        metrics["divergences"] = stats["diverging"].sum()
    if "acceptance_rate" in stats:
        metrics["acceptance_rate"] = stats["acceptance_rate"].mean()
    if "energy" in stats:
        metrics["bfmi_min"] = bfmi(stats["energy"]).min()
    return metrics
