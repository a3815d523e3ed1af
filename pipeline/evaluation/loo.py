"""Leave-one-out cross-validation, and models ranked by it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.evaluation.blocks import by_blocks
from pipeline.evaluation.importance import k_limit, log_mean_exp, smooth_sorted
from pipeline.records.posterior import Array
from pipeline.records.report import Loo, ModelRank

# On large data one row barely moves the posterior, so smoothing is kept for about this many rows of a
# site, and for all those whose weights are uneven enough for it to change anything.
ALWAYS_SMOOTHED_ROWS = 2000
EVEN_SHARE = 0.9


@dataclass(frozen=True)
class LeftOut:
    """Some rows, [row]."""

    fitted: Array  # the log predictive density, given all the rows
    pointwise: Array  # given the others
    pareto_k: Array


def leave_out(log_likelihood: Array, positions: Array, total: int, relative_ess: float) -> LeftOut:
    """elpd[i] = log sum_s w[s, i] p(y[i] | draw s), with w the smoothed weights 1 / p(y[i] | draw s).

    Of a log-likelihood [draw, row], for the rows at these positions among a site's `total`.
    """
    always = positions % -(-total // ALWAYS_SMOOTHED_ROWS) == 0
    with np.errstate(all="ignore"):
        return LeftOut(*by_blocks(partial(_leave_out, relative_ess=relative_ess), log_likelihood, always))


def pool_left_out(parts: Sequence[LeftOut], observed: Sequence[Array], draws: int) -> Loo | None:
    if sum(len(part.pointwise) for part in parts) < 2:
        return None
    pointwise = np.concatenate([part.pointwise for part in parts])
    # Of the values alone, in single precision: two models may name or store the same data differently.
    values = np.concatenate(observed, dtype=np.float32)
    with np.errstate(all="ignore"):
        return Loo(
            elpd=float(pointwise.sum()),
            se=_standard_error_of_sum(pointwise),
            p_loo=float(sum((part.fitted - part.pointwise).sum() for part in parts)),
            pointwise=pointwise,
            pareto_k=np.concatenate([part.pareto_k for part in parts]),
            k_limit=k_limit(draws),
            data_hash=hashlib.sha256(values.tobytes()).hexdigest()[:16],
        )


def rank_models(loos: Mapping[str, Loo | None]) -> tuple[ModelRank, ...]:
    """The best first. A difference's standard error comes from its rows, which the models share."""
    present = {name: loo for name, loo in loos.items() if loo is not None and np.isfinite(loo.elpd)}
    if missing := [name for name in loos if name not in present]:
        raise PyrometerError(f"No leave-one-out estimate exists for {', '.join(missing)}.")
    ranked = sorted(present.items(), key=lambda item: -item[1].elpd)
    ranks = []
    for name, loo in ranked:
        best_name, best = ranked[0]
        if (loo.data_hash, len(loo.pointwise)) != (best.data_hash, len(best.pointwise)):
            raise PyrometerError(
                f"{name} and {best_name} were fitted to different observations. "
                "They need the same target, split and missing values."
            )
        ranks.append(
            ModelRank(
                name=name,
                elpd=loo.elpd,
                difference=loo.elpd - best.elpd,
                difference_se=_standard_error_of_sum(loo.pointwise - best.pointwise),
                unreliable_rows=int((loo.pareto_k > loo.k_limit).sum()),
            )
        )
    return tuple(ranks)


def _leave_out(log_likelihood: Array, always: Array, relative_ess: float) -> list[Array]:
    draws = log_likelihood.shape[1]
    peak = np.nan_to_num(log_likelihood.max(axis=1), neginf=0, posinf=0)
    likelihood = np.exp(log_likelihood - peak[:, None])
    fitted = np.log(likelihood.mean(axis=1)) + peak
    weights = np.reciprocal(likelihood, out=likelihood)  # if one overflows, the row is uneven
    total = weights.sum(axis=1)
    pointwise, pareto_k = peak - np.log(total / draws), np.full(len(peak), np.nan)
    even = total**2 > EVEN_SHARE * draws * np.einsum("ij,ij->i", weights, weights)
    if (rows := (always > 0) | ~even | ~np.isfinite(total**2)).any():
        ratios = np.sort(np.nan_to_num(-log_likelihood[rows], nan=-np.inf, posinf=np.inf, neginf=-np.inf))
        log_weights, k = smooth_sorted(ratios, relative_ess)
        pointwise[rows] = log_mean_exp(log_weights - ratios) + np.log(draws)
        pareto_k[rows] = np.where(np.isnan(k), np.inf, k)
    return [fitted, pointwise, pareto_k]


def _standard_error_of_sum(pointwise: Array) -> float:
    return float(np.sqrt(len(pointwise) * pointwise.var()))
