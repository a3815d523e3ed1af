"""report.html: the verdicts and the main figures, in one file that needs no network."""

import base64
import dataclasses
import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import cycle
from pathlib import Path

import pandas as pd

from pipeline.plots import markup, panels
from pipeline.plots.chains import worst_mixed
from pipeline.plots.chart import COLOURS, CONFIG, Content, Figure, portable
from pipeline.plots.fit import Fit, representative, shared_parameters
from pipeline.plots.panels import Drawn
from pipeline.plots.tables import to_csv
from pipeline.records.filesystem import write_atomically
from pipeline.records.format import FORMAT
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Posterior
from pipeline.records.report import Calibration, Report

TABLE_ROWS = 60  # the CSV has them all
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"


def write_report(
    path: Path,
    title: str,
    records: Mapping[str, tuple[Posterior, Report, Pictures]],
    *,
    settings: Mapping[str, Mapping[str, str]] | None = None,
    command: str = "",
    notes: Sequence[str] = (),
) -> None:
    """`records` and `settings` are by the name of each fit, all of one model and one data set.

    `notes` say how the data were read.
    """
    fits = [
        held_fit(name, colour, *records[name], (settings or {}).get(name, {}))
        for name, colour in zip(records, cycle(COLOURS))
    ]
    names = shared_parameters([list(fit.rows) for fit in fits])
    few, some, many = (representative(names, most) for most in (6, 12, 30))

    def drawn(parameters: Sequence[str], *chosen: panels.Panel) -> list[Drawn]:
        return [panel.draw(fits, parameters) for panel in chosen]

    chains = [
        dataclasses.replace(panel.draw([fit], worst_mixed(fit, 6)), title=f"{panel.title}: {fit.name}")
        for fit in fits
        for panel in (panels.TRACES, panels.RANKS, panels.ENERGY)
    ]
    sections = {
        "Data": [Drawn("How the data were read", "", list(notes)), *drawn([], panels.WITHHELD)],
        "Posterior": [
            *drawn(some, panels.CONTOURS, panels.DENSITIES),
            *drawn(many if len(names) > len(some) else [], panels.FOREST),
            *drawn(few, panels.SVI_ERROR, panels.PAIRS),
        ],
        "Predictions": drawn([], *panels.PREDICTIONS),
        "Computation": [*drawn(few, *panels.OPTIMISATION), *chains],
        "Tables": drawn(
            [], panels.SCORES, panels.FOLDS, panels.DIAGNOSTICS, panels.LOO, panels.SUMMARY, panels.SETTINGS
        ),
    }
    if any(fit.report.judged_on == "predictions" for fit in fits):
        sections = {name: sections[name] for name in ("Data", "Predictions")} | sections
    cards = [
        markup.card(
            fit.name,
            fit.colour,
            fit.report.verdict.status,
            facts=[f"{fit.report.engine} engine"],
            metrics=fit.metrics,
            reasons=fit.report.verdict.reasons,
            advice=fit.report.verdict.advice,
        )
        for fit in fits
    ]
    trusted = [fit.name for fit in fits if fit.report.verdict.status == "trust"]
    answer = f"Trusted: {', '.join(trusted)}." if trusted else "None of these fits has earned trust."
    _write_page(path, title, answer, command, cards, sections)


def write_study_report(
    path: Path, title: str, studies: Mapping[str, Calibration], *, command: str = ""
) -> None:
    cards = [markup.study_card(name, colour, studies[name]) for name, colour in zip(studies, cycle(COLOURS))]
    passed = [name for name, study in studies.items() if study.verdict.status == "trust"]
    answer = f"Calibrated: {', '.join(passed)}." if passed else "None of these methods passed."
    _write_page(path, title, answer, command, cards, {"Calibration": panels.study_panels(studies)})


def held_fit(
    name: str,
    colour: str,
    posterior: Posterior,
    report: Report,
    pictures: Pictures,
    settings: Mapping[str, str],
) -> Fit:
    """A fit whose records are in memory."""
    return Fit(
        name=name,
        colour=colour,
        method=posterior.method,
        read_posterior=lambda: posterior,
        read_report=lambda: report,
        read_pictures=lambda: pictures,
        settings=settings,
        metrics=report.metrics | {f"seconds_{part}": value for part, value in posterior.seconds.items()},
    )


def _write_page(
    path: Path, title: str, answer: str, command: str, cards: list[str], sections: dict[str, list[Drawn]]
) -> None:
    figures: list[Figure] = []
    links, body = [], []
    for section, drawn in sections.items():
        if shown := [panel for panel in drawn if panel.contents or panel.problems]:
            links.append(f'<a href="#{section}">{section}</a>')
            body += [f'<h2 id="{section}">{section}</h2>', *(_panel(panel, figures) for panel in shown)]
    # With no "<" in it, no name in the data can end the script element.
    data = json.dumps({"figures": portable(figures), "config": CONFIG}).replace("<", "\\u003c")
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="pyrometer-format" content="{FORMAT}">
<title>{escape(title)} · Pyrometer</title>
<style>{markup.asset("report.css")}{markup.asset("shared.css")}</style></head><body>
<header><h1>{escape(title)}</h1><p>{escape(answer)}</p>{f"<pre>{escape(command)}</pre>" if command else ""}
<nav>{"".join(links)}</nav></header><div class="cards">{"".join(cards)}</div>{"".join(body)}
<script type="application/json" id="figures">{data}</script><script>"""
    library = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    ending = f"</script><script>{markup.asset('report.js')}</script></body></html>\n"
    with write_atomically(path) as temporary:
        temporary.write_bytes(page.encode(errors="replace") + library + ending.encode())


def _panel(panel: Drawn, figures: list[Figure]) -> str:
    def content(item: Content) -> str:
        if isinstance(item, pd.DataFrame):
            address = f"data:text/csv;base64,{base64.b64encode(to_csv(item)).decode()}"
            label = f"Download all {len(item):,} rows as CSV" if len(item) > TABLE_ROWS else "Download as CSV"
            link = f'<a download="{escape(panel.file_name)}" href="{address}">{label}</a>'
            return markup.table(item.head(TABLE_ROWS)) + link
        if isinstance(item, dict):
            figures.append(item)
            return f'<div class="figure" style="height: {item["layout"]["height"]}px"></div>'
        return markup.note(str(item))

    problems = [markup.note(problem, problem=True) for problem in panel.problems]
    parts = [markup.heading(panel.title, panel.caption), *problems, *map(content, panel.contents)]
    return f"<section>{''.join(parts)}</section>"
