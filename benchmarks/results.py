"""The benchmark's results: their summary, and their tables in Markdown."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.measure import Record
from benchmarks.tools import TOOLS

OURS = "pyrometer"
Results = dict[str, Any]  # format, machine, versions; then nuts and svi, each {workload: {tool: [record]}}


@dataclass(frozen=True)
class Entry:
    """One tool on one workload, at its best setting. Without a right answer it has only a `failure`."""

    rate: float | None = None
    variant: str = ""
    first_call: float | None = None
    compile: float | None = None
    wrong_runs: int = 0
    failure: str = ""


def summarise(records: Sequence[Record]) -> Entry:
    """The median over seeds, in which a wrong answer counts as a rate of 0."""
    runs = [record for record in records if "rate" in record]
    if not runs:
        return Entry(failure=records[0]["failure"])
    rates: dict[str, list[float]] = {}
    for run in runs:
        rates.setdefault(run["variant"], []).append(0.0 if run["mistakes"] else run["rate"])
    best = max(rates, key=lambda variant: statistics.median(rates[variant]))
    if statistics.median(rates[best]) == 0:
        return Entry(failure="wrong")
    firsts = [run for run in runs if "first_call" in run]
    return Entry(
        rate=statistics.median(rates[best]),
        variant=best,
        first_call=min(run["first_call"] for run in firsts),
        compile=firsts[0]["compile"],
        wrong_runs=rates[best].count(0.0),
    )


def entries(results: Results, method: str) -> dict[str, dict[str, Entry]]:
    return {
        workload: {tool: summarise(tools[tool]) for tool in TOOLS if tool in tools}
        for workload, tools in results[method].items()
        if workload != "long_loop"
    }


def full_runs(rows: dict[str, dict[str, Entry]]) -> dict[str, dict[str, Entry]]:
    """Without Pyro, whose short run says nothing of the time to 4,000 draws."""
    return {name: {tool: row[tool] for tool in row if tool != "pyro"} for name, row in rows.items()}


def advantage(row: dict[str, Entry], figure: str) -> float | None:
    """How many times better ours is than the best peer's `figure`."""
    values = {tool: value for tool, entry in row.items() if (value := getattr(entry, figure))}
    ours = values.pop(OURS, None)
    if not (ours and values):
        return None
    return ours / max(values.values()) if figure == "rate" else min(values.values()) / ours


def markdown(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [f"Measured on {results['machine']}, with {versions}."]
    if nuts := entries(results, "nuts"):
        parts += ["### NUTS: smallest bulk ESS per second", _table(nuts, "rate", has_ess=True)]
        parts += [
            "### Seconds from the call to the draws, in a fresh process",
            _table(full_runs(nuts), "first_call"),
        ]
    if loop := results["nuts"].get("long_loop", {}).get(OURS):
        entry = summarise(loop)
        outcome = entry.failure or f"{_number(entry.compile or 0)} s"
        parts.append(f"Compiling a 400-step Python loop (GARCH): {outcome}.")
    if svi := entries(results, "svi"):
        parts += ["### SVI: steps per second", _table(svi, "rate")]
    return "\n\n".join(parts) + "\n"


def _table(rows: dict[str, dict[str, Entry]], figure: str, *, has_ess: bool = False) -> str:
    tools = [tool for tool in TOOLS if any(tool in row for row in rows.values())]
    lines = [
        ["model", *(TOOLS[tool] for tool in tools), "against the best peer"],
        ["---", *["---:"] * (len(tools) + 1)],
    ]
    ratios = []
    for workload, row in rows.items():
        ratio = advantage(row, figure)
        counts_leapfrogs = has_ess and workload == "bnn"
        if ratio and not counts_leapfrogs:
            ratios.append(ratio)
        label = f"{workload} (leapfrogs per second)" if counts_leapfrogs else workload
        cells = [_cell(tool, row[tool], figure) if tool in row else "" for tool in tools]
        lines.append([label, *cells, _times(ratio)])
    if len(ratios) > 2:
        lines.append(["geometric mean", *[""] * len(tools), _times(statistics.geometric_mean(ratios))])
    return "\n".join(_line(cells) for cells in lines)


def _cell(tool: str, entry: Entry, figure: str) -> str:
    if entry.failure:
        return entry.failure
    notes = []
    if figure == "first_call" and tool == OURS:
        notes.append(f"{_number(entry.compile or 0)} compiling")
    if figure == "rate" and entry.variant in ("dense", "low rank"):
        notes.append(entry.variant)
    if figure == "rate" and entry.wrong_runs:
        notes.append(f"{entry.wrong_runs} wrong")
    return _number(getattr(entry, figure)) + (f" ({', '.join(notes)})" if notes else "")


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _times(ratio: float | None) -> str:
    return f"**{ratio:.1f}x**" if ratio else ""


def _number(value: float) -> str:
    """Three significant figures, or two below 10."""
    decimals = (1 if value < 10 else 2) - math.floor(math.log10(value or 1))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"
