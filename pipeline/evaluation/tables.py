"""Results as Rich tables. Names go in as Text, so that `weight[bold]` is never read as markup."""

import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from pipeline.evaluation.findings import RATIO_LIMITS, SHIFT_LIMIT
from pipeline.evaluation.predictive import SCORED_LEVELS, level_index
from pipeline.records.parameters import without_twins
from pipeline.records.report import Agreement, Calibration, ModelRank, Report

ROWS_SHOWN = 12
FORMATS = {
    "coverage_95": ".1%",
    "rmse": ".4g",
    "crps": ".4g",
    "accuracy": ".1%",
    "log_loss": ".3f",
    "brier": ".4f",
    "test_log_likelihood": ".3f",
    "elpd_loo": ",.1f",
    "elbo": ",.2f",
    "pareto_k": ".2f",
    "rhat_max": ".3f",
    "ess_bulk_min": ",.0f",
    "ess_tail_min": ",.0f",
    "divergences": ",.0f",
}


def comparison_text(reports: Mapping[str, Report], best: str | None) -> str:
    rows = [["verdict", *(r.verdict.status for r in reports.values())]]
    rows.append(["engine", *(r.engine for r in reports.values())])
    for name, style in FORMATS.items():
        cells = [format(r.metrics[name], style) if name in r.metrics else "" for r in reports.values()]
        rows += [[name, *cells]] if any(cells) else []
    parts: list[RenderableType] = [_table(["", *reports], rows)]
    for name, report in reports.items():
        parts.append(Text(f"\n{name}: {report.verdict}"))
        parts += ["", agreement_table(report.agreement, name)] if report.agreement else []
    parts.append(Text(f"\nUse {best}." if best else "\nNone of these fits can be trusted."))
    return as_text(Group(*parts))


def agreement_table(agreement: Agreement, name: str = "svi") -> RenderableType:
    """The parameters that differ most, in the model's order, and the correlations lost beyond noise."""
    with np.errstate(divide="ignore"):
        off = np.abs([agreement.shift / SHIFT_LIMIT, np.log(agreement.sd_ratio) / np.log(RATIO_LIMITS[1])])
    listed = np.flatnonzero(np.isin(agreement.names, without_twins(agreement.names)))
    shown = np.sort(listed[np.argsort(-off.max(axis=0)[listed])[:ROWS_SHOWN]])
    title = f"{name} against {agreement.reference}"
    if len(shown) < len(listed):
        title += f", worst {len(shown)} of {len(listed):,}"
    rows = [
        [
            agreement.names[index] + (" (by quantiles)" if agreement.by_quantiles[index] else ""),
            f"{agreement.shift[index]:+.2f} ± {agreement.shift_error[index]:.2f}",
            f"{agreement.sd_ratio[index]:.2f} ± {agreement.sd_ratio_error[index]:.2f}",
        ]
        for index in shown
    ]
    parts = [_table([title, "shift of mean (sd)", "ratio of sds"], rows)]
    if lost := [
        [f"{c.first} with {c.second}", f"{c.reference:+.2f}", f"{c.fitted:+.2f}", f"± {c.error:.2f}"]
        for c in agreement.correlations
        if abs(c.reference - c.fitted) > 3 * c.error
    ]:
        parts.append(_table(["correlation lost", agreement.reference, name, "error"], lost))
    return Group(*parts)


def calibration_table(calibration: Calibration) -> RenderableType:
    """How often each central interval holds the true value, with the failed quantities first."""
    columns = [level_index(level) for level in SCORED_LEVELS]
    rows = [
        [
            calibration.names[index],
            "uniform" if calibration.passed[index] else "not uniform",
            *(f"{share:.1%}" for share in calibration.parameter_coverage[index, columns]),
        ]
        for index in np.argsort(calibration.passed, kind="stable")[:ROWS_SHOWN]
    ]
    predictive = calibration.predictive_coverage[:, columns].T
    rows.append(["new observations", "", *(f"{shares.mean():.1%}" for shares in predictive)])
    rows.append(["  sd over data sets", "", *(f"{shares.std():.1%}" for shares in predictive)])
    title = f"{calibration.method}, {len(calibration.ranks):,} data sets"
    return _table([title, "ranks", *(f"in {level}%" for level in SCORED_LEVELS)], rows)


def ranking_table(ranks: Sequence[ModelRank]) -> RenderableType:
    rows = [
        [r.name, f"{r.elpd:,.1f}", f"{r.difference:,.1f} ± {r.difference_se:,.1f}", f"{r.unreliable_rows:,}"]
        for r in ranks
    ]
    return _table(["model", "elpd_loo", "difference", "unreliable rows"], rows)


def as_text(renderable: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=110, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
