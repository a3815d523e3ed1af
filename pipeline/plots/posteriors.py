"""The posteriors of several fits, laid over each other."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.plots.chart import ALARM, INK, NO_TICKS, Chart, Figure, Style, error_bars, named_rows, plain
from pipeline.plots.fit import Fit, representative
from pipeline.plots.smoothing import bulk, density, padded, thinned
from pipeline.records.parameters import without_twins
from pipeline.records.posterior import Array
from pipeline.records.report import QUANTILES, Agreement

PAIRED_PARAMETERS = 4
PAIRED_DRAWS = 4000  # in one figure, over its fits and cells
_TRUTH = "true value"
_INTERVAL_TIP = "%{text}: %{customdata[2]:.4g}<br>95%: %{customdata[0]:.4g} to %{customdata[4]:.4g}"


def true_values(fits: Sequence[Fit], parameter: str) -> list[float]:
    """One value, unless the fits' data were made from different ones."""
    values = set()
    for fit in fits:
        with suppress(PyrometerError):  # the panels that draw these records report the damage
            if parameter in fit.places:
                site, _ = fit.places[parameter]
                truth = fit.pictures.truth
                if site in truth and truth[site].shape == fit.posterior.draws[site].shape[2:]:
                    values.add(float(fit.element(truth, parameter, leading=0)))
    return sorted(values)


def mark_truth(chart: Chart, axis: str, fits: Sequence[Fit], parameter: str, cell: int) -> None:
    for value in true_values(fits, parameter):
        chart.rule(axis, value, cell, name=_TRUTH)


def overlay(chart: Chart, cell: int, samples: dict[Fit, Array]) -> None:
    """Each fit's density, and under the axis its median and central 95% interval."""
    curves = {fit: density(values) for fit, values in samples.items()}
    peak = max(height.max(initial=0) for _, height in curves.values())
    for position, (fit, (x, height)) in enumerate(curves.items()):
        chart.area(x, height, fit.colour, fit.name, cell)
        low, median, high = np.quantile(samples[fit], [0.025, 0.5, 0.975])
        chart.points(
            [median],
            [-(position + 1) * 0.07 * peak],
            fit.colour,
            fit.name,
            cell,
            size=7,
            error_x=error_bars(fit.colour, [high - median], [median - low], thickness=2.5),
            hovertemplate=f"median {median:.4g}<br>95%: {low:.4g} to {high:.4g}",
        )


def densities(fits: Sequence[Fit], parameters: Sequence[str]) -> Figure | None:
    parameters = [name for name in parameters if any(name in fit.places for fit in fits)]
    if not parameters:
        return None
    columns = 4 if len(parameters) in (4, 7, 8) or len(parameters) > 9 else 3
    chart = Chart(len(parameters), columns=columns, height=130 + 6 * len(fits))
    for cell, parameter in enumerate(parameters):
        chart.axes(parameter, "density", cell, yaxis=NO_TICKS)
        overlay(chart, cell, {fit: fit.draws(parameter) for fit in fits if parameter in fit.places})
    for cell, parameter in enumerate(parameters):
        mark_truth(chart, "x", fits, parameter, cell)
    return chart.figure()


def forest(fits: Sequence[Fit], parameters: Sequence[str]) -> Figure | None:
    parameters = [name for name in parameters if any(name in fit.rows for fit in fits)]
    if not parameters:
        return None
    wanted = [QUANTILES.index(level) for level in (0.025, 0.25, 0.5, 0.75, 0.975)]
    values = np.full((len(fits), len(parameters), len(wanted)), np.nan)
    for fit, table in zip(fits, values, strict=True):
        for name, line in zip(parameters, table, strict=True):
            if name in fit.rows:
                line[:] = fit.report.parameters.quantiles[fit.rows[name], wanted]

    groups = _groups_of_one_scale(values)
    heights = [len(group) * (14 + 9 * len(fits)) + 10 for group in groups]
    chart = Chart.stacked(heights)
    for cell, group in enumerate(groups):
        names = [parameters[index] for index in group]
        chart.axes("value", "", cell, yaxis=named_rows(names))
        for (fit, rows), table in zip(dodged(fits, len(names)), values[:, group], strict=True):
            low, first, median, third, high = table.T
            inner = error_bars(fit.colour, third - median, median - first, thickness=4.5)
            outer = error_bars(fit.colour, high - median, median - low)
            tip: Style = {
                "text": list(map(plain, names)),
                "customdata": table,
                "hovertemplate": _INTERVAL_TIP,
            }
            chart.points(median, rows, fit.colour, fit.name, cell, error_x=inner, hoverinfo="skip")
            chart.points(median, rows, fit.colour, fit.name, cell, error_x=outer, **tip)
        if truths := [(value, row) for row, name in enumerate(names) for value in true_values(fits, name)]:
            x, y = zip(*truths, strict=True)
            chart.points(x, y, INK, _TRUTH, cell, shape="x-thin-open", size=10, hoverinfo="x+name")
    return chart.figure()


def _groups_of_one_scale(values: Array) -> list[list[int]]:
    """Parameters that can share an axis with no interval shrinking to a dot; `values` is as in `forest`."""
    low, high = np.fmin.reduce(values[..., 0]), np.fmax.reduce(values[..., -1])
    widths = np.where(high > low, high - low, np.inf)
    groups: list[list[int]] = []
    for index in range(len(low)):
        for group in groups:
            joined = [*group, index]
            if not high[joined].max() - low[joined].min() > 80 * widths[joined].min():
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def pairs(fits: Sequence[Fit], parameters: Sequence[str]) -> Figure | None:
    """Each pair among a few of the parameters, with every divergence marked."""
    held = representative([n for n in parameters if any(n in fit.places for fit in fits)], PAIRED_PARAMETERS)
    cells = [(x, y) for x, y in combinations(held, 2) if any(x in f.places and y in f.places for f in fits)]
    if not cells:
        return None
    chart = Chart(len(cells), columns=3, height=230 if len(cells) > 1 else 400, gap=0.22)
    most = min(PAIRED_DRAWS // (len(cells) * len(fits)) + 100, 1000)
    for cell, (across, up) in enumerate(cells):
        drawn = {
            fit: np.stack([fit.draws(across).ravel(), fit.draws(up).ravel()])
            for fit in fits
            if across in fit.places and up in fit.places
        }
        pooled = np.hstack(list(drawn.values()))
        xaxis, yaxis = ({"range": padded(*bulk(values), 0.08)} for values in pooled)
        chart.axes(across, up, cell, xaxis=xaxis, yaxis=yaxis)
        for fit, values in drawn.items():
            x, y = values[:, thinned(values.shape[1], most)]
            chart.points(x, y, fit.colour, fit.name, cell, size=5, opacity=0.5)
        for fit, values in drawn.items():
            mark_divergences(chart, cell, fit, *values)
    return chart.figure()


def mark_divergences(chart: Chart, cell: int, fit: Fit, x: Array, y: Array) -> None:
    """`x` and `y` hold a value for each draw."""
    diverging = np.flatnonzero(fit.posterior.sample_stats.get("diverging", ()))
    if diverging.size:
        shown = diverging[thinned(len(diverging), 300)]
        name = f"{len(diverging):,} divergent in {fit.name}"
        chart.points(x.ravel()[shown], y.ravel()[shown], ALARM, name, cell, size=7, shape="x")


def agreement(agreements: dict[Fit, Agreement], most: int = 20) -> Figure:
    """SVI's error in each parameter's mean and sd; with many parameters, the worst of them."""
    worst: dict[str, float] = {}
    for found in agreements.values():
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.fmax(np.abs(found.shift) / 0.25, np.abs(np.log(found.sd_ratio)) / np.log(1.25))
        for name, error in zip(found.names, np.nan_to_num(errors), strict=True):
            worst[name] = max(worst.get(name, 0.0), error)
    names = without_twins(worst)
    if len(names) > most:
        names = sorted(names, key=lambda name: -worst[name])[:most]

    chart = Chart(2, columns=2, height=len(names) * (16 + 8 * len(agreements)) + 40, gap=0.06)
    chart.axes("shift of the mean, in MCMC's sds", "parameter", 0, yaxis=named_rows(names))
    chart.axes("SVI's sd over MCMC's", "", 1, yaxis=named_rows(names) | {"showticklabels": False})
    for fit, rows in dodged(list(agreements), len(names)):
        found = agreements[fit]
        index = {name: position for position, name in enumerate(found.names)}
        held = [name in index for name in names]
        picks = [index[name] for name in names if name in index]
        for cell, (value, error) in enumerate(
            [(found.shift, found.shift_error), (found.sd_ratio, found.sd_ratio_error)]
        ):
            bars = error_bars(fit.colour, 2 * error[picks])
            label = f"{fit.name} against {found.reference}"
            chart.points(value[picks], rows[held], fit.colour, label, cell, error_x=bars, hoverinfo="x+name")
    for cell, (low, exact, high) in enumerate([(-0.25, 0, 0.25), (0.8, 1, 1.25)]):
        chart.shade("x", low, high, cell)
        chart.rule("x", exact, cell)
    return chart.figure()


def dodged(fits: Sequence[Fit], rows: int) -> Iterator[tuple[Fit, Array]]:
    """Each fit's heights in a figure with a row for each parameter."""
    for position, fit in enumerate(fits):
        yield fit, np.arange(rows) + (position - (len(fits) - 1) / 2) * 0.8 / (len(fits) + 0.5)
