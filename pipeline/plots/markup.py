"""HTML that the report and the dashboard share. Every piece of text is escaped here."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files

import pandas as pd

from pipeline.plots.tables import number
from pipeline.records.report import Calibration

# A sign beside each word, so that colour alone never carries a verdict.
SIGNS = {"trust": "✓", "caution": "!", "reject": "✕", "running": "…"}
SHOWN_REASONS = 2
_HEADLINE_SCORES = {
    "test_log_likelihood": "test log-lik. {:,.3f}",
    "accuracy": "accuracy {:.1%}",
    "elbo": "ELBO {:,.2f}",
    "ess_bulk_min": "ESS {:,.0f}",
    "seconds_run": "{:,.2f} s",
}


def asset(name: str) -> str:
    return (files("pipeline.plots") / "assets" / name).read_text(encoding="utf-8")


def card(
    name: str,
    colour: str,
    status: str,
    *,
    facts: Sequence[str] = (),
    metrics: Mapping[str, float] | None = None,
    reasons: Sequence[str] = (),
    advice: Sequence[str] = (),
    in_full: bool = True,
) -> str:
    """One fit's verdict, or how its run stands, with the reasons."""
    metrics = metrics or {}
    scores = [
        text.format(metrics[key]).replace(" ", "\N{NO-BREAK SPACE}")
        for key, text in _HEADLINE_SCORES.items()
        if key in metrics
    ]
    others = () if in_full else reasons[SHOWN_REASONS:]
    shown = _list(reasons[: len(reasons) - len(others)])
    if others:
        shown += f"<details><summary>{len(others)} more</summary>{_list(others)}</details>"
    if advice:
        shown += "<p>Try " + " or ".join(f"<code>{escape(override)}</code>" for override in advice) + "</p>"
    return (
        f'<div class="pm-card" style="--colour: {escape(colour)}">'
        f'<div class="pm-head"><span class="pm-name">{escape(name)}</span>'
        f'<span class="pm-status pm-{escape(status)}">{SIGNS.get(status, "■")} {escape(status)}</span></div>'
        f'<p class="pm-facts">{escape(" · ".join(filter(None, [*facts, *scores])))}</p>{shown}</div>'
    )


def study_card(name: str, colour: str, study: Calibration) -> str:
    facts = [f"{study.engine} engine", f"{len(study.ranks):,} data sets"]
    verdict = study.verdict
    return card(name, colour, verdict.status, facts=facts, reasons=verdict.reasons, advice=verdict.advice)


def _list(items: Sequence[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>" if items else ""


def heading(title: str, caption: str = "") -> str:
    return f'<div class="pm-heading"><h3>{escape(title)}</h3><p>{escape(caption)}</p></div>'


def note(text: str, *, problem: bool = False) -> str:
    return f'<p class="pm-note{" pm-problem" if problem else ""}">{escape(text)}</p>'


def table(frame: pd.DataFrame) -> str:
    kinds = ["pm-number" if pd.api.types.is_numeric_dtype(dtype) else "" for dtype in frame.dtypes]

    def row(tag: str, cells: Sequence[object]) -> str:
        pairs = zip(kinds, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} class="{k}">{escape(number(c))}</{tag}>' for k, c in pairs) + "</tr>"

    body = "".join(row("td", cells) for cells in frame.itertuples(index=False, name=None))
    head = row("th", list(frame.columns))
    return f'<div class="pm-table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'
