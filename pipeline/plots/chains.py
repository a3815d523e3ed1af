"""The chains of one MCMC fit."""

from collections.abc import Sequence

import numpy as np

from pipeline.plots.chart import COLOURS, INK, NO_TICKS, Chart, Figure
from pipeline.plots.fit import Fit
from pipeline.plots.posteriors import mark_divergences, mark_truth
from pipeline.plots.smoothing import density, thinned
from pipeline.records.posterior import Array

RANK_BINS = 20


def _chain(index: int) -> tuple[str, str]:
    """A chain's colour and name. The first two colours are left to the fits that usually have them."""
    return COLOURS[(index + 2) % len(COLOURS)], f"chain {index}"


def worst_mixed(fit: Fit, most: int) -> list[str]:
    """The parameters to look at first: those with the highest R-hat, in their own order."""
    summary = fit.report.parameters
    rows = np.array(list(fit.rows.values()), int)
    worst = rows[np.argsort(-np.nan_to_num(summary.rhat[rows]), kind="stable")[:most]]
    return [summary.names[row] for row in sorted(worst)]


def traces(fit: Fit, parameters: Sequence[str]) -> Figure | None:
    """Each chain beside its density."""
    if not parameters:
        return None
    chart = Chart(2 * len(parameters), columns=2, height=110, gap=0.12)
    for position, name in enumerate(parameters):
        draws = fit.draws(name)
        left, right = 2 * position, 2 * position + 1
        chart.axes("draw", "value", left, heading=name)
        chart.axes(name, "density", right, yaxis=NO_TICKS)
        some = thinned(draws.shape[1], 500)
        for index, values in enumerate(draws):
            chart.line(some, values[some], *_chain(index), left, width=1, opacity=0.75)
            chart.line(*density(values), *_chain(index), right, width=1.5)
        mark_divergences(chart, left, fit, np.indices(draws.shape)[1], draws)
        low, high = np.quantile(draws, [0.025, 0.975])
        chart.shade("x", low, high, right)
        mark_truth(chart, "y", [fit], name, left)
        mark_truth(chart, "x", [fit], name, right)
    return chart.figure()


def rank_counts(draws: Array) -> Array:
    """Each chain's histogram of its draws' ranks among all chains, [chain, bin]; ties fall at random."""
    order = np.lexsort((np.random.default_rng(0).random(draws.size), draws.ravel()))
    bins = np.argsort(order).reshape(draws.shape) * RANK_BINS // draws.size
    return np.array([np.bincount(chain, minlength=RANK_BINS) for chain in bins])


def ranks(fit: Fit, parameters: Sequence[str]) -> Figure | None:
    if not parameters or (chains := len(fit.draws(parameters[0]))) < 2:
        return None
    chart = Chart(len(parameters), columns=3, height=30 * chains + 20)
    middles = (np.arange(RANK_BINS) + 0.5) / RANK_BINS
    for cell, name in enumerate(parameters):
        counts = rank_counts(fit.draws(name))
        heights = 0.9 * counts / counts.max()
        rows = {"tickvals": [index + 0.4 for index in range(chains)], "ticktext": list(range(chains))}
        chart.axes("rank among all draws", "chain", cell, heading=name, yaxis=rows | {"showgrid": False})
        for index in range(chains):
            colour, label = _chain(index)
            bars = {"type": "bar", "base": index, "marker": {"color": colour, "line": {"width": 0}}}
            tip = {"customdata": counts[index], "hovertemplate": "%{customdata} draws"}
            chart.add(label, cell, x=middles, y=heights[index], **bars, **tip)
        even = [y for index in range(chains) for y in (*[index + heights.mean()] * 2, None)]
        chart.line([0, 1, None] * chains, even, INK, "well mixed", cell, width=1, dash="dash")
    chart.layout |= {"barmode": "overlay", "bargap": 0.1}
    return chart.figure()


def energy(fit: Fit) -> Figure | None:
    stats = fit.posterior.sample_stats
    if "energy" not in stats:
        return None
    energies = stats["energy"]
    chart = Chart(2, columns=2, height=220)
    chart.axes("energy, less its mean", "density", 0, yaxis=NO_TICKS)
    chart.area(*density(energies - energies.mean()), INK, "energy", 0)
    chart.area(*density(np.diff(energies)), fit.colour, "change of energy in a step", 0)
    doublings, counts = np.unique(np.frexp(stats.get("n_steps", ()))[1], return_counts=True)
    steps = [f"{2 ** (k - 1)} to {2**k - 1}" if k > 1 else str(k) for k in doublings.tolist()]
    chart.axes("leapfrog steps in a draw", "draws", 1, xaxis={"type": "category"})
    bars = {"type": "bar", "marker": {"color": fit.colour}, "hoverinfo": "x+y"}
    chart.add(None, 1, x=steps, y=counts, **bars)
    return chart.figure()
