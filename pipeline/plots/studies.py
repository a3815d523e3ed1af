"""Studies of many fits: sweeps, and calibration over simulated data sets."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd

from pipeline.plots.chart import COLOURS, INK, LOG, NO_TICKS, Chart, Figure, error_bars, plain
from pipeline.plots.smoothing import finite
from pipeline.records.report import Calibration

SHOWN_QUANTITIES = 12
_PERCENT = {"tickformat": ".0%"}


def sweep_summary(jobs: pd.DataFrame) -> pd.DataFrame:
    """`jobs` has a row for each fit: its `series`, its `setting` as text, and its `value` of a metric."""
    summary = jobs.groupby(["series", "setting"], sort=False)["value"]
    return summary.agg(fits="count", mean="mean", sd="std", lowest="min", highest="max").reset_index()


def sweep(jobs: pd.DataFrame, setting: str, metric: str) -> Figure:
    """Each fit as a faint point, and their mean with one sd either side."""
    labels = list(jobs["setting"].unique())
    places = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(float)
    numeric = bool(np.isfinite(places).all())
    if not numeric:
        places = np.arange(len(labels), dtype=float)
    xaxis = {"tickvals": places.tolist(), "ticktext": [plain(label, 24) for label in labels]}
    logarithmic = numeric and places.min() > 0 and places.max() >= 20 * places.min()
    chart = Chart(height=340)
    chart.axes(setting, metric, xaxis=(xaxis if len(labels) <= 20 else {}) | (LOG if logarithmic else {}))

    place = dict(zip(labels, places, strict=True))
    summaries = list(sweep_summary(jobs).groupby("series", sort=False))
    for index, ((series, summary), colour) in enumerate(zip(summaries, cycle(COLOURS))):
        nudge = 0.0 if numeric else (index - (len(summaries) - 1) / 2) * 0.4 / len(summaries)
        own = jobs[jobs["series"] == series]
        x = own["setting"].map(place).to_numpy(float) + nudge
        chart.points(x, own["value"].to_numpy(float), colour, series, size=6, opacity=0.4, showlegend=False)
        summary = summary.assign(x=summary["setting"].map(place) + nudge).sort_values("x")
        chart.points(
            summary["x"].to_numpy(float),
            summary["mean"].to_numpy(float),
            colour,
            series,
            size=11,
            error_y=error_bars(colour, summary["sd"].fillna(0).to_numpy(float), thickness=2),
            mode="lines+markers" if numeric else "markers",
            line={"color": colour},
        )
    return chart.figure()


def rank_ecdfs(studies: Mapping[str, Calibration]) -> Figure:
    """Each quantity's ranks against the uniform law; with many quantities, those that failed first."""
    failed = [name for s in studies.values() for name, ok in zip(s.names, s.passed, strict=True) if not ok]
    names = list(dict.fromkeys(name for study in studies.values() for name in study.names))
    if len(names) > SHOWN_QUANTITIES:
        names = list(dict.fromkeys([*failed, names[-1], *names]))[:SHOWN_QUANTITIES]
    chart = Chart(len(names), columns=4, height=140, gap=0.24)
    for cell, name in enumerate(names):
        heading = f"{name}: failed" if name in failed else name
        chart.axes("rank of the true value", "ECDF less uniform", cell, heading=heading)
        bands = set()
        for (label, study), colour in zip(studies.items(), cycle(COLOURS)):
            if name not in study.names:
                continue
            if (size := (*study.ranks.shape, study.draws)) not in bands:
                bands.add(size)
                low, high = study.band_low - study.grid, study.band_high - study.grid
                chart.band(study.grid, low, high, INK, f"{study.confidence:.0%} simultaneous band", cell)
            chart.line(study.grid, study.ecdf[study.names.index(name)] - study.grid, colour, label, cell)
    return chart.figure()


def coverage(studies: Mapping[str, Calibration]) -> Figure:
    predicted = {name: study for name, study in studies.items() if finite(study.predictive_coverage).size}
    chart = Chart(2 if predicted else 1, columns=2, height=260)
    chart.axes("level of the central interval", "true values inside it", 0, xaxis=_PERCENT, yaxis=_PERCENT)
    chart.line([0, 1], [0, 1], INK, "calibrated", width=1.5, dash="dash")
    for (label, study), colour in zip(studies.items(), cycle(COLOURS)):
        shares = study.parameter_coverage
        chart.band(
            study.levels,
            np.nanmin(shares, axis=0),
            np.nanmax(shares, axis=0),
            colour,
            label,
            showlegend=False,
        )
        chart.line(study.levels, np.nanmean(shares, axis=0), colour, label, mode="lines+markers")
        if label in predicted:
            level = np.abs(study.levels - 0.95).argmin()
            title = f"a data set's coverage by the {study.levels[level]:.0%} predictive interval"
            chart.axes(title, "share of data sets", 1, xaxis=_PERCENT, yaxis=NO_TICKS)
            # Bins centred on whole percentages, where the coverage of a hundred rows falls.
            percent = np.round(100 * finite(study.predictive_coverage[:, level])).astype(int)
            counts = np.bincount(percent - percent.min())
            edges = (percent.min() + np.arange(len(counts) + 1) - 0.5) / 100
            chart.area(edges.repeat(2), np.pad(counts.repeat(2), 1) / len(percent), colour, label, 1)
            chart.rule("x", study.levels[level], 1)
    return chart.figure()


def quantities(studies: Mapping[str, Calibration]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {
                "quantity": study.names,
                "method": label,
                "ranks": np.where(study.passed, "passed", "failed"),
                **{
                    f"inside the {level:.0%} interval": study.parameter_coverage[:, index]
                    for index, level in enumerate(study.levels)
                    if round(level, 3) in (0.5, 0.8, 0.9, 0.95)
                },
            }
        )
        for label, study in studies.items()
    ).reset_index(drop=True)
