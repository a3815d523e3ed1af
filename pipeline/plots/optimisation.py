"""SVI over its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.plots.chart import LOG, Chart, Figure, Style, faded
from pipeline.plots.fit import Fit
from pipeline.plots.posteriors import mark_truth
from pipeline.plots.smoothing import block_means, thinned
from pipeline.records.parameters import TWIN_PREFIX, spoken
from pipeline.records.posterior import Array, Optimisation


@dataclass(frozen=True)
class ElboTrace:
    name: str
    colour: str
    steps: Array
    seconds: Array
    values: Array


def optimised(fits: Sequence[Fit]) -> dict[Fit, Optimisation]:
    return {fit: fit.posterior.optimisation for fit in fits if fit.posterior.optimisation}


def elbo(fits: Sequence[Fit]) -> Figure | None:
    traces = []
    for fit, path in optimised(fits).items():
        steps = np.arange(1, len(path.elbo_trace) + 1)
        traces.append(
            ElboTrace(fit.name, fit.colour, steps, steps * path.seconds / len(steps), path.elbo_trace)
        )
    return elbo_traces(traces)


def elbo_traces(traces: Sequence[ElboTrace]) -> Figure | None:
    """By step and by time, on an axis that is linear near the best ELBO and logarithmic far below it."""
    traces = [trace for trace in traces if np.isfinite(trace.values).any()]
    if not traces:
        return None
    ends = [np.array_split(trace.values[np.isfinite(trace.values)][::-1], 5)[0] for trace in traces]
    best = max(ends, key=np.median)
    top = float(np.median(best))
    unit = float(max(2 * np.ptp(np.quantile(best, [0.25, 0.75])), 0.01))

    chart = Chart(2, columns=2, height=250)
    heights = []
    for trace in traces:
        kept = np.isfinite(trace.values)
        values = trace.values[kept]
        some = thinned(len(values), 600)
        for cell, along in enumerate((trace.steps[kept], trace.seconds[kept])):
            raw = np.arcsinh((values[some] - top) / unit)
            faint: Style = {"width": 1, "showlegend": False, "hoverinfo": "skip"}
            chart.line(along[some], raw, faded(trace.colour, 0.25), trace.name, cell, **faint)
            x, means = block_means(along, values)
            tip: Style = {"customdata": means, "hovertemplate": "%{x:,.4~g}: ELBO %{customdata:,.2f}"}
            chart.line(x, np.arcsinh((means - top) / unit), trace.colour, trace.name, cell, **tip)
            heights += [raw.min(), raw.max()]
    ticks = _ticks(min(heights), max(heights), top, unit)
    chart.axes("step", "ELBO", 0, yaxis=ticks)
    chart.axes("seconds in the optimiser", "ELBO", 1, yaxis=ticks)
    return chart.figure()


def _ticks(low: float, high: float, top: float, unit: float) -> dict[str, Any]:
    """Round ELBO values, spread about evenly over the heights from `low` to `high`."""
    spacing = (high - low) / 6 or 1.0
    heights = np.arange(np.ceil(low / spacing), np.floor(high / spacing) + 1) * spacing
    digits = -np.floor(np.log10(unit * np.cosh(heights) * min(spacing, 2) / 2))
    values = np.unique([round(top + unit * np.sinh(h), int(d)) for h, d in zip(heights, digits, strict=True)])
    return {
        "tickvals": np.arcsinh((values - top) / unit).tolist(),
        "ticktext": [f"{value + 0:,.10g}" if abs(value) < 1e8 else f"{value:.4g}" for value in values],
    }


def guide_path(fits: Sequence[Fit], parameters: Sequence[str]) -> Figure | None:
    paths = optimised(fits)

    def holders(name: str) -> list[Fit]:
        return [
            f for f, path in paths.items() if name in f.places and f.places[name][0] in path.snapshot_mean
        ]

    # The guide is over a parameter's scaled twin, if it has one.
    parameters = [own for name in parameters for own in (name, TWIN_PREFIX + name) if holders(own)]
    if not parameters:
        return None
    chart = Chart(2 * len(parameters), columns=4, height=130, gap=0.3)
    for position, name in enumerate(parameters):
        left, right = 2 * position, 2 * position + 1
        chart.axes("step", "mean", left, heading=spoken(name, holders(name)[0].places))
        chart.axes("step", "sd", right, yaxis={"rangemode": "tozero"})
        for fit in holders(name):
            path = paths[fit]
            for cell, sites in ((left, path.snapshot_mean), (right, path.snapshot_sd)):
                chart.line(
                    path.snapshot_steps, fit.element(sites, name, leading=1), fit.colour, fit.name, cell
                )
        mark_truth(chart, "y", holders(name), name, left)
    return chart.figure()


def training_error(fits: Sequence[Fit]) -> Figure | None:
    chart = Chart(height=220)
    chart.axes("step", "mean squared error", yaxis=LOG)
    for fit, path in optimised(fits).items():
        if fit.pictures.training_error is not None:
            chart.line(path.snapshot_steps, fit.pictures.training_error, fit.colour, fit.name)
    return chart.figure() if chart.traces else None
