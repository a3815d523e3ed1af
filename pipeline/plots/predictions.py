"""The data, and what the fits predict of them."""

from collections.abc import Sequence

import numpy as np

from pipeline.plots.chart import INK, NO_TICKS, Chart, Figure, Style, error_bars, faded, named_rows, plain
from pipeline.plots.fit import Fit
from pipeline.plots.posteriors import dodged, overlay
from pipeline.plots.smoothing import density, finite, padded, thinned
from pipeline.records.pictures import Functions, Scatter
from pipeline.records.posterior import Array
from pipeline.records.report import PIT_BINS, PredictiveCheck

_PERCENT = {"tickformat": ".0%"}


def data(fits: Sequence[Fit]) -> Figure | None:
    """The target against each feature, for each data set among the fits."""
    sets = {fit.data: (fit, fit.pictures.scatter) for fit in fits if fit.pictures.scatter}
    cells = [(fit, rows, column) for fit, rows in sets.values() for column in range(len(rows.features))]
    if not cells:
        return None
    chart = Chart(len(cells), columns=4, height=170 if len(cells) > 1 else 260, gap=0.24)
    for cell, (fit, rows, column) in enumerate(cells):
        heading = f"data of {fit.name}" if len(sets) > 1 and column == 0 else None
        chart.axes(rows.features[column], rows.target, cell, heading=heading, yaxis=_class_axis(rows))
        _draw_rows(chart, cell, rows, column)
    return chart.figure()


def _draw_rows(chart: Chart, cell: int, rows: Scatter, column: int = 0) -> None:
    size = 6 if len(rows.y) <= 100 else 4
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(rows.y)) if rows.classes else 0
    chart.points(rows.x[:, column], rows.y + jitter, INK, "training rows", cell, size=size, opacity=0.85)


def _class_axis(rows: Scatter) -> Style:
    labels = [plain(label, 8) for label in rows.classes]
    return {"tickvals": list(range(len(labels))), "ticktext": labels} if labels else {}


def _curves(fits: Sequence[Fit]) -> list[tuple[Fit, Functions, Scatter]]:
    return [
        (f, f.pictures.functions, f.pictures.scatter)
        for f in fits
        if f.pictures.functions and f.pictures.scatter
    ]


def _side_by_side(cells: int, height: int = 230) -> Chart:
    return Chart(
        cells, columns=2 if cells in (2, 4) else 3, height=height, gap=0.14 if cells in (2, 4) else 0.2
    )


def bands(fits: Sequence[Fit]) -> Figure | None:
    curves = _curves(fits)
    if not curves:
        return None
    chart = _side_by_side(len(curves), 290)
    for cell, (fit, functions, rows) in enumerate(curves):
        across = padded(rows.x.min(), rows.x.max(), 0.25)
        # One range for all cells on the same data, so that their widths compare at a glance.
        inside = [
            edge[(other.grid >= rows.x.min()) & (other.grid <= rows.x.max())]
            for twin, other, _ in curves
            if twin.data == fit.data
            for edge in (other.lower[-1], other.upper[-1])
        ]
        heights = finite(np.concatenate([rows.y, *inside]))
        yaxis = {"range": padded(heights.min(), heights.max(), 0.15)}
        heading = f"{fit.name}, for a new group" if functions.of_new_group else fit.name
        chart.axes(rows.features[0], rows.target, cell, heading=heading, xaxis={"range": across}, yaxis=yaxis)
        for low, high in zip(functions.lower, functions.upper, strict=True):
            chart.band(functions.grid, low, high, fit.colour, fit.name, cell, showlegend=False)
        chart.line(functions.grid, functions.median, fit.colour, fit.name, cell)
        _draw_rows(chart, cell, rows)
    return chart.figure()


def sampled_functions(fits: Sequence[Fit]) -> Figure | None:
    cells = [
        (fit, functions.grid, lines, rows, when)
        for fit, functions, rows in _curves(fits)
        for when, lines in (("before training", functions.before), ("fitted", functions.after))
        if len(lines)
    ]
    if not cells:
        return None
    chart = _side_by_side(len(cells))
    for cell, (fit, grid, lines, rows, when) in enumerate(cells):
        chart.axes(rows.features[0], rows.target, cell, heading=f"{fit.name}, {when}")
        x, y = _joined([(grid, line) for line in lines])
        chart.line(x, y, fit.colour, fit.name, cell, width=1.2, opacity=0.8)
        _draw_rows(chart, cell, rows)
    return chart.figure()


def _joined(lines: Sequence[tuple[Array, Array]]) -> Array:
    """Many lines as one with breaks, which draws much faster."""
    return np.hstack([np.column_stack([np.stack(line), [np.nan, np.nan]]) for line in lines])


def _checks(fits: Sequence[Fit]) -> list[tuple[Fit, str, PredictiveCheck]]:
    return [(fit, *fit.check) for fit in fits if fit.check]


def calibration(fits: Sequence[Fit]) -> Figure | None:
    """Coverage against the interval's level, the intervals' width, and the PIT histogram."""
    from pipeline.evaluation.predictive import binomial_interval

    checks = _checks(fits)
    if not checks:
        return None
    rows = " or ".join(sorted({rows for _, rows, _ in checks}))
    chart = Chart(3, columns=3, height=240, gap=0.22)
    chart.axes("level of the central interval", f"{rows} rows inside it", 0, xaxis=_PERCENT, yaxis=_PERCENT)
    chart.axes("level of the central interval", "its mean width", 1, xaxis=_PERCENT)
    chart.axes("predictive CDF at the observed value", "density", 2, yaxis={"rangemode": "tozero"})
    fewest = min((check for _, _, check in checks), key=lambda check: check.count)
    for fit, _, check in checks:
        marked: Style = {"mode": "lines+markers", "marker": {"size": 4}}
        chart.line(check.levels, check.coverage, fit.colour, fit.name, 0, **marked)
        chart.line(check.levels, check.width, fit.colour, fit.name, 1, **marked)
        heights, edges = np.histogram(finite(check.pit), PIT_BINS, (0, 1), density=True)
        chart.line(edges.repeat(2)[1:-1], heights.repeat(2), fit.colour, fit.name, 2)
    low, high = binomial_interval(fewest.count, fewest.levels, 0.05)
    chart.band(fewest.levels, low / fewest.count, high / fewest.count, INK, "95% band of a calibrated model")
    chart.line([0, 1], [0, 1], INK, None, width=1, dash="dash")
    noise = 1.96 * np.sqrt((PIT_BINS - 1) / len(fewest.pit))
    chart.shade("y", max(1 - noise, 0), 1 + noise, 2)
    return chart.figure()


def row_densities(fits: Sequence[Fit]) -> Figure | None:
    """The predictive densities of a few rows, for the fits that share the first one's rows."""
    held = {fit: fit.pictures.predictive for fit in fits if fit.pictures.predictive}
    if not held:
        return None
    first = next(iter(held.values()))
    held = {fit: own for fit, own in held.items() if np.array_equal(own.shown_observed, first.shown_observed)}
    chart = Chart(len(first.shown_rows), columns=4, height=120 + 6 * len(held))
    for cell, row in enumerate(first.shown_rows):
        chart.axes(f"{_observed_name(next(iter(held)), first.site)}[{row}]", "density", cell, yaxis=NO_TICKS)
        overlay(chart, cell, {fit: own.shown_draws[:, cell] for fit, own in held.items()})
        chart.rule("x", first.shown_observed[cell], cell, name="observed")
    return chart.figure()


def _observed_name(fit: Fit, site: str) -> str:
    return fit.pictures.scatter.target if fit.pictures.scatter else site


def replicates(fits: Sequence[Fit]) -> Figure | None:
    held = {fit: fit.pictures.predictive for fit in fits if fit.pictures.predictive}
    if not held:
        return None
    chart = _side_by_side(len(held), 200)
    for cell, (fit, own) in enumerate(held.items()):
        chart.axes(_observed_name(fit, own.site), "density", cell, heading=fit.name, yaxis=NO_TICKS)
        x, y = _joined([density(values) for values in own.replicates])
        chart.line(x, y, faded(fit.colour, 0.45), fit.name, cell, width=1, hoverinfo="skip")
        chart.line(*density(own.observed), INK, "observed", cell, width=3.5)
    return chart.figure()


def group_means(fits: Sequence[Fit]) -> Figure | None:
    """For the fits that share the first one's rows."""
    held = {fit: fit.pictures.group_means for fit in fits if fit.pictures.group_means}
    if not held:
        return None
    first = next(iter(held.values()))
    held = {fit: own for fit, own in held.items() if np.array_equal(own.observed, first.observed)}
    names = [f"{label} ({rows:,})" for label, rows in zip(first.labels, first.rows, strict=True)]
    chart = Chart(height=len(names) * (12 + 6 * len(held)) + 20)
    chart.axes("mean of the target", "group (rows)", yaxis=named_rows(names))
    for fit, heights in dodged(list(held), len(names)):
        low, median, high = held[fit].quantiles
        chart.points(
            median, heights, fit.colour, fit.name, error_x=error_bars(fit.colour, high - median, median - low)
        )
    chart.points(first.observed, np.arange(len(names)), INK, "observed", shape="x-thin-open", size=10)
    return chart.figure()


def residuals(fits: Sequence[Fit]) -> Figure | None:
    """A row of cells for each fit."""
    from scipy.special import ndtri

    checks = _checks([fit for fit in fits if not fit.report.rows_withheld])
    if not checks:
        return None
    chart = Chart(3 * len(checks), columns=3, height=190, gap=0.22)
    for position, (fit, rows, check) in enumerate(checks):
        left, middle, right = range(3 * position, 3 * position + 3)
        some = thinned(len(check.observed), 300)
        observed, mean = check.observed[some], check.mean[some]
        chart.axes("observed", "predicted, with 95% interval", left, heading=f"{fit.name}, {rows} rows")
        bars = error_bars(
            faded(fit.colour, 0.25), check.high[some] - mean, mean - check.low[some], thickness=1
        )
        chart.points(observed, mean, fit.colour, fit.name, left, size=4, error_y=bars)
        ends = [observed.min(), observed.max()]
        chart.line(ends, ends, INK, None, left, width=1.5, dash="dash")

        # A count's spread grows with its mean, and only its quantile residuals are normal.
        name, errors = (
            ("quantile residual", ndtri(check.pit)) if check.discrete else ("residual", check.residuals)
        )
        chart.axes("predicted", name, middle)
        chart.points(mean, errors[some], fit.colour, fit.name, middle, size=4, opacity=0.7)
        chart.rule("y", 0, middle)

        chart.axes(name, "density", right, yaxis=NO_TICKS)
        errors = finite(errors)
        if errors.size and (sd := errors.std()) > 0:
            heights, edges = np.histogram(errors, min(int(np.sqrt(errors.size)) + 1, 40), density=True)
            chart.area(edges.repeat(2), np.pad(heights.repeat(2), 1), fit.colour, fit.name, right)
            z = np.linspace(-3.5, 3.5, 100)
            normal = np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi))
            chart.line(errors.mean() + sd * z, normal, INK, "fitted normal", right)
    return chart.figure()
