"""Contours of a two-parameter target, with the fits on top and a slider over the optimisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.plots.chart import INK, Chart, Figure, Style, faded
from pipeline.plots.fit import Fit
from pipeline.plots.optimisation import optimised
from pipeline.plots.posteriors import mark_divergences
from pipeline.plots.smoothing import thinned
from pipeline.records.pictures import Landscape
from pipeline.records.posterior import Array

SLIDER_STOPS = 40
_ANGLES = np.linspace(0, 2 * np.pi, 41)


def contours(fits: Sequence[Fit]) -> Figure | None:
    """A cell for each fit, since each may have a target of its own."""
    landscapes = {fit: fit.pictures.landscape for fit in fits if fit.pictures.landscape}
    if not landscapes:
        return None
    chart = Chart(len(landscapes), columns=2 if len(landscapes) in (2, 4) else 3, height=330)
    paths = optimised(list(landscapes))
    steps = np.unique(np.concatenate([[0], *(path.snapshot_steps for path in paths.values())]))
    # Dense at the start, where the guide moves.
    stops = steps[np.unique((np.linspace(0, 1, SLIDER_STOPS) ** 2 * (len(steps) - 1)).round().astype(int))]
    moving: dict[int, list[Array]] = {}  # by trace: its points at each stop, and last as reported

    for cell, (fit, landscape) in enumerate(landscapes.items()):
        # Fits of one target share one grid, and so their axes.
        twins = [other for f, other in landscapes.items() if (f.model, f.data) == (fit.model, fit.data)]
        landscape = twins[0]
        _draw_target(chart, cell, fit.name, landscape)
        names = landscape.x_name, landscape.y_name
        draws = np.stack([fit.draws(name).ravel() for name in names])
        if fit not in paths:
            x, y = draws[:, thinned(draws.shape[1], 800)]
            chart.points(x, y, fit.colour, fit.name, cell, size=4, opacity=0.6)
            mark_divergences(chart, cell, fit, *draws)
            continue
        path = paths[fit]
        means = np.stack([path.snapshot_mean[name] for name in names], axis=1)
        sds = np.stack([path.snapshot_sd[name] for name in names], axis=1)
        chart.line(
            means[:, 0], means[:, 1], faded(fit.colour, 0.7), fit.name, cell, width=1, showlegend=False
        )
        snapshots = np.searchsorted(path.snapshot_steps, stops, side="right") - 1
        rings = [_rings(means[index], np.diag(sds[index] ** 2)) for index in snapshots]
        rings.append(_rings(draws.mean(axis=1), np.cov(draws)))
        moving[len(chart.traces)] = rings
        # The marker keeps a guide visible while it is still a point.
        centre: Style = {"mode": "lines+markers", "marker": {"size": [7] + [0] * (rings[-1].shape[1] - 1)}}
        chart.line(rings[-1][0], rings[-1][1], fit.colour, fit.name, cell, width=2.5, **centre)

    if moving:
        chart.layout["sliders"] = [_slider([f"step {step:,}" for step in stops] + ["as reported"], moving)]
        chart.layout["height"] += 60
        chart.layout["margin"]["b"] += 60
    return chart.figure()


def _draw_target(chart: Chart, cell: int, heading: str, landscape: Landscape) -> None:
    xaxis, yaxis = ({"range": [grid[0], grid[-1]], "showgrid": False} for grid in (landscape.x, landscape.y))
    chart.axes(landscape.x_name, landscape.y_name, cell, heading=heading, xaxis=xaxis, yaxis=yaxis)
    # For a Gaussian this is the distance from the mean in sds, so these contours compare with the guide's.
    distance = np.minimum(np.sqrt(2 * (landscape.log_density.max() - landscape.log_density)), 6)
    chart.add(
        None,
        cell,
        type="contour",
        x=landscape.x,
        y=landscape.y,
        z=-distance,  # higher levels are painted over lower ones
        contours={"start": -2.5, "end": -0.5, "size": 0.5},
        colorscale=[[0, faded(INK, 0)], [0.1, faded(INK, 0)], [0.2, faded(INK, 0.1)], [1, faded(INK, 0.22)]],
        line={"width": 1, "color": faded(INK, 0.8)},
        showscale=False,
    )
    chart.line([None], [None], INK, "target", cell, width=1.3)


def _rings(mean: Array, covariance: Array) -> Array:
    """The centre, and the ellipses at 1 and 2 sds, as one broken line [axis, point]."""
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance))
    ring = directions * np.sqrt(np.maximum(variances, 0)) @ np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    gap = np.full((2, 1), np.nan)
    return mean[:, None] + np.hstack([np.zeros((2, 1)), gap, ring, gap, 2 * ring])


def _slider(labels: list[str], moving: dict[int, list[Array]]) -> dict[str, Any]:
    def change(stop: int) -> dict[str, Any]:
        return {
            axis: [rings[stop][row].tolist() for rings in moving.values()] for row, axis in enumerate("xy")
        }

    return {
        "active": len(labels) - 1,
        "steps": [
            {"label": label, "method": "restyle", "args": [change(stop), list(moving)]}
            for stop, label in enumerate(labels)
        ],
        "currentvalue": {"prefix": "Guide: ", "font": {"color": INK, "size": 13}},
        "font": {"color": "rgba(0,0,0,0)", "size": 1},
        "pad": {"t": 42},
        "ticklen": 0,
        "minorticklen": 0,
        "bgcolor": faded(INK, 0.6),
        "activebgcolor": INK,
        "bordercolor": faded(INK, 0.6),
    }
