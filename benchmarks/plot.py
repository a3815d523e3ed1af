"""The picture in docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks.results import OURS, Results, entries, full_runs
from benchmarks.tools import TOOLS

_LOOKS = {
    "pyrometer": ("#d55e00", "o"),
    "nutpie": ("#0072b2", "s"),
    "numpyro": ("#009e73", "^"),
    "pyro": ("#777777", "D"),
}
_PANELS = {
    "rate": "Smallest bulk ESS per second (higher is better)",
    "first_call": "Seconds to the first draws (lower is better)",
}


def write_plot(results: Results, path: Path) -> None:
    rows = {workload: row for workload, row in entries(results, "nuts").items() if workload != "bnn"}
    figure = Figure(figsize=(10, 1.4 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for axes, (quantity, label) in zip(panels, _PANELS.items(), strict=True):
        shown = rows if quantity == "rate" else full_runs(rows)
        for tool, (colour, marker) in _LOOKS.items():
            values = [getattr(row.get(tool), quantity, None) or float("nan") for row in shown.values()]
            size = 55 if tool == OURS else 30
            axes.scatter(values, range(len(rows)), size, colour, marker=marker, label=TOOLS[tool], zorder=2)
        axes.set(xscale="log", xlabel=label)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.grid(color="#e5e5e5")
        axes.spines[["top", "right"]].set_visible(False)
    panels[1].xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panels[0].set(yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
