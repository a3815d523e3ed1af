"""What the checks find, and the verdict that follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.records.parameters import spoken, without_twins
from pipeline.records.posterior import Array
from pipeline.records.report import STATUSES, Agreement, Verdict

# A fit is right when every mean is this close to the truth, in true sds, and every sd this close in ratio.
SHIFT_LIMIT = 0.25
RATIO_LIMITS = (0.8, 1.25)
MARGIN = 2  # Monte Carlo errors by which a figure must clear a limit, on either side, to settle the matter
LOST_CORRELATION = 0.3
NAMED = 3
USE_NUTS = "'methods=[nuts]'"


@dataclass(frozen=True)
class Finding:
    status: str
    reason: str
    advice: Sequence[str] = ()


def conclude(findings: Iterable[Finding]) -> Verdict:
    """The gravest finding decides. What was passed is only worth saying if everything was."""
    ordered = sorted(findings, key=lambda finding: -STATUSES.index(finding.status))
    shown = [finding for finding in ordered if finding.status != "trust"] or ordered
    return Verdict(
        status=ordered[0].status,
        reasons=tuple(finding.reason for finding in shown),
        advice=tuple(dict.fromkeys(override for finding in shown for override in finding.advice)),
    )


def name_worst(names: Sequence[str], badness: Array, failed: Array) -> str:
    """The worst parameter, and how many others failed. A twin is named only if it is worse than the rest."""
    shown = np.isin(names, without_twins(names))
    worst = int(np.argmax(np.where(shown, badness, badness - 1e-6 * np.abs(badness))))
    others = int((failed & (shown == shown[worst])).sum()) - 1
    return spoken(names[worst], names) + (f" (and {others:,} more)" if others > 0 else "")


def check_agreement(agreement: Agreement, advice: Sequence[str]) -> list[Finding]:
    """Whether the fit is right, if the agreement's reference is the truth."""
    best, worst = _excess(agreement, -MARGIN), _excess(agreement, MARGIN)
    if (worst <= 1).all():
        ratios = agreement.sd_ratio if len(agreement.names) else np.ones(1)
        shift = np.abs(agreement.shift).max(initial=0)
        reason = (
            f"Against {agreement.reference}, every mean is within {shift:.2f} sd "
            f"and every sd within {ratios.min():.2f} to {ratios.max():.2f} times."
        )
        return [Finding("trust", reason)]

    wrong = (best > 1).any()
    excess = best.max(axis=0) if wrong else np.nan_to_num(worst, nan=np.inf).max(axis=0)
    indices = [index for index in np.argsort(-excess) if excess[index] > 1]
    shown = set(without_twins(agreement.names))
    among = [index for index in indices if agreement.names[index] in shown]
    indices, total = (among, len(shown)) if among else (indices, len(excess))
    reasons = [
        _describe(agreement, index, int((best if wrong else worst)[:, index].argmax()), sure=bool(wrong))
        for index in indices[:NAMED]
    ]
    if len(indices) > NAMED:
        reasons.append(f"{len(indices):,} of {total:,} {'are' if wrong else 'may be'} off in such ways.")
    for lost in agreement.correlations[:1]:
        if abs(lost.reference - lost.fitted) > LOST_CORRELATION + MARGIN * lost.error:
            reasons.append(
                f"The correlation of {lost.first} and {lost.second} is {lost.reference:.2f}, "
                f"but {lost.fitted:.2f} in this fit."
            )
    return [Finding("reject" if wrong else "caution", reason, advice) for reason in reasons]


def _excess(agreement: Agreement, errors: float) -> Array:
    """[shifted, narrow or wide; parameter]: the error as a multiple of its limit, made worse by `errors`."""
    low, high = RATIO_LIMITS
    ratio, slack = agreement.sd_ratio, errors * agreement.sd_ratio_error
    with np.errstate(all="ignore"):
        return np.stack(
            [
                (np.abs(agreement.shift) + errors * agreement.shift_error) / SHIFT_LIMIT,
                np.log(np.maximum(ratio - slack, 0)) / np.log(low),
                np.log(np.maximum(ratio + slack, 0)) / np.log(high),
            ]
        )


def _describe(agreement: Agreement, index: int, kind: int, *, sure: bool) -> str:
    subject = f"The fit {'is' if sure else 'may be'}"
    name, reference = spoken(agreement.names[index], agreement.names), agreement.reference
    centre, spread = ("median", "90% range") if agreement.by_quantiles[index] else ("mean", "sd")
    if kind == 0:
        shift, error = agreement.shift[index], agreement.shift_error[index]
        return (
            f"{subject} too {'high' if shift > 0 else 'low'} in {name}: its {centre} is "
            f"{abs(shift):.2f} ± {error:.2f} sd from that of {reference}."
        )
    return (
        f"{subject} too {'narrow' if kind == 1 else 'wide'} in {name}: its {spread} is "
        f"{agreement.sd_ratio[index]:.2f} ± {agreement.sd_ratio_error[index]:.2f} times that of {reference}."
    )
