"""What the command line shows. Users' names go in as Text, so that none is read as markup."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from pipeline.errors import PyrometerError
from pipeline.evaluation.tables import FORMATS, agreement_table, calibration_table
from pipeline.failures import raise_if_stopped
from pipeline.jobs.job import Job
from pipeline.records.parameters import without_twins
from pipeline.records.posterior import Posterior
from pipeline.records.progress import Progress, Update
from pipeline.records.report import Calibration, Report, Verdict

COLOURS = {"trust": "bold green", "caution": "bold yellow", "reject": "bold red"}
PHASES = {
    "compile": "compiling",
    "warmup": "warming up",
    "sample": "sampling",
    "optimise": "optimising",
    "folds": "fitting the folds",
    "evaluate": "scoring",
    "calibrate": "fitting data sets",
}
METRICS = {**FORMATS, "acceptance_rate": ".1%", "gap_coverage_95": ".1%", "gap_rmse": ".4g"}
PARAMETERS_SHOWN = 20


@contextmanager
def working(activity: str) -> Iterator[None]:
    with progress_bar("") as bar:
        bar(Update(activity))
        yield


@contextmanager
def progress_bar(name: str) -> Iterator[Progress]:
    """On stderr, and only in a terminal. It leaves nothing behind."""
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}"),
        bars.TimeElapsedColumn(),
    )
    shown = console.is_terminal
    with bars.Progress(
        *columns, console=console, transient=True, disable=not shown, refresh_per_second=5
    ) as bar:
        task = bar.add_task(name, total=None, count="")

        def show(update: Update) -> None:
            raise_if_stopped()  # every stage reports here, several times a second
            count = f"{update.done:,}" if update.done else ""
            count += f" of {update.total:,}" if update.total else ""
            bar.tasks[task].total, bar.tasks[task].finished_time = update.total, None  # None: it pulses
            description = f"{name} {PHASES.get(update.phase, update.phase)}".strip()
            bar.update(task, description=description, completed=update.done, count=count)

        yield show


def show_heading(job: Job, notes: Sequence[str]) -> None:
    console = Console(soft_wrap=True)
    if job.origin.sweep:
        console.print(Text(f"\n{job.name}: {job.origin.label}", "bold"))
    for note in notes:
        console.print(Text(note))


def show_ending(job: Job, results: RenderableType, failure: PyrometerError | None) -> None:
    console = Console()
    console.print(results)
    console.print(Text(f"\nReport: {job.out / 'report.html'}\nFiles:  {job.out}"), soft_wrap=True)
    if failure:
        raise failure
    uri = job.config["tracking"]["uri"]
    store = f"MLFLOW_TRACKING_URI={_quote_for_shell(uri)} " if uri else ""
    console.print(Text(f"Runs:   {store}pyrometer dashboard"), soft_wrap=True)


def _quote_for_shell(setting: str) -> str:
    """Quote a stored setting, with `${oc.env:NAME}` as the shell's `"$NAME"`."""
    parts = re.split(r"\$\{oc\.env:(\w+)\}", setting)
    return "".join(
        f'"${part}"' if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part
    )


def fits_ending(
    posteriors: Mapping[str, Posterior], reports: Mapping[str, Report], best: str | None
) -> RenderableType:
    parts: list[RenderableType] = []
    for name, report in reports.items():
        parts += ["", agreement_table(report.agreement, name)] if report.agreement else []
    parts += ["", _side_by_side(posteriors, reports)]
    for name, report in reports.items():
        reason = posteriors[name].fallback_reason
        notes = [*posteriors[name].notes, *([f"Not compiled: {reason}"] if reason else [])]
        parts.append(_explained(name, report.verdict, notes))
    parts.append(Text(f"\nUse {best}." if best else "\nNone of these fits can be trusted.", "bold"))
    return Group(*parts)


def studies_ending(studies: Mapping[str, Calibration]) -> RenderableType:
    tables = [part for study in studies.values() for part in ("", calibration_table(study))]
    return Group(*tables, "", *(_explained(name, study.verdict, ()) for name, study in studies.items()))


def _side_by_side(posteriors: Mapping[str, Posterior], reports: Mapping[str, Report]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(overflow="fold")
    for name in reports:
        table.add_column(name, justify="right", overflow="fold")
    table.add_row("verdict", *(Text(r.verdict.status, COLOURS[r.verdict.status]) for r in reports.values()))
    table.add_row("engine", *(report.engine for report in reports.values()))
    if any(posterior.device != "cpu" for posterior in posteriors.values()):
        table.add_row("device", *(posterior.device for posterior in posteriors.values()))
    for phase, label in (("compile", "seconds to compile"), ("run", "seconds to fit")):
        table.add_row(label, *(f"{posterior.seconds[phase]:.2f}" for posterior in posteriors.values()))
    for metric, style in METRICS.items():
        cells = [_score(report, metric, style) for report in reports.values()]
        if any(cells):
            table.add_row(metric, *cells)
    if any(report.folds for report in reports.values()):
        counts = (f"{r.metrics['folds_trusted']:.0f} of {len(r.folds)}" for r in reports.values())
        table.add_row("folds trusted (± is their sd)", *counts)
        table.add_row("rows tested", *(f"{r.metrics['test_rows']:,.0f}" for r in reports.values()))
    table.add_row()

    first = next(iter(reports.values()))
    names = without_twins(first.parameters.names)
    if names and first.judged_on == "parameters":
        for name in _foremost(names):
            table.add_row(Text(name), *(_estimate(report, name) for report in reports.values()))
        if len(names) > PARAMETERS_SHOWN:
            table.add_row(f"{len(names) - PARAMETERS_SHOWN:,} more in parameters.csv")
        table.add_row()
    return table


def _foremost(names: Sequence[str]) -> list[str]:
    """In the model's order, but a long array does not crowd out a scalar such as the noise."""
    chosen = set(sorted(names, key=lambda name: "[" in name)[:PARAMETERS_SHOWN])
    return [name for name in names if name in chosen]


def _score(report: Report, metric: str, style: str) -> str:
    values = [report.metrics.get(name) for name in (metric, f"{metric}_sd")]
    return " ± ".join(format(value, style) for value in values if value is not None)


def _estimate(report: Report, name: str) -> str:
    """Mean ± sd, to the sd's second digit."""
    summary = report.parameters
    if name not in summary.names:
        return ""
    index = summary.names.index(name)
    mean, sd = summary.mean[index], summary.sd[index]
    if not 1e-6 < sd < 1e9:
        return f"{mean:.4g} ± {sd:.2g}"
    places = max(1 - math.floor(math.log10(sd)), 0)
    return f"{mean:,.{places}f} ± {sd:,.{places}f}"


def _explained(name: str, verdict: Verdict, notes: Sequence[str]) -> Group:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for line in (*verdict.reasons, *notes):
        grid.add_row(" -", Text(line))
    for override in verdict.advice:
        grid.add_row("", Text(f"Try: {override}", "bold"))
    return Group(Text(f"{name}: {verdict.status}", COLOURS[verdict.status]), grid)
