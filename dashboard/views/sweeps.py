"""A metric against the setting that a sweep varied."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st

from dashboard import links, run_table, widgets
from dashboard.catalogue import MOST_COMPARED, current_catalogue
from dashboard.fits import scores, started
from dashboard.status import outcome
from dashboard.watching import redraw_when_changed
from pipeline.plots import studies
from pipeline.plots.panels import Drawn
from pipeline.plots.tables import metric_name, ordered_metrics
from pipeline.tracking.reader import Run

SEEDS = ("seed", "data.seed")


def show() -> None:
    listing = current_catalogue().listing(complete=True)
    sweeps = group_by_sweep(listing.fits)
    if not sweeps:
        command = "python -m pipeline -m +experiment=linreg svi.steps=200,600,2000 seed=0,1,2"
        widgets.nothing_yet("There are no sweeps yet.", command)
    else:
        _show_sweep(sweeps)
    redraw_when_changed(
        listing, lambda new: sum(len(run.sweeps) for run in new.fits if run.status != "running")
    )


def group_by_sweep(fits: Sequence[Run]) -> dict[str, list[Run]]:
    """Return each sweep's fits, oldest first. `fits` and the sweeps are ordered newest first."""
    sweeps: dict[str, list[Run]] = {}
    for run in fits:
        for sweep in run.sweeps:
            sweeps.setdefault(sweep, []).insert(0, run.view_in_sweep(sweep))
    return sweeps


def _swept(runs: Sequence[Run]) -> list[str]:
    """Seeds come last, as they are for the spread rather than for the axis."""
    return sorted(dict.fromkeys(key for run in runs for key in run.sweep_overrides), key=SEEDS.__contains__)


def _show_sweep(sweeps: dict[str, list[Run]]) -> None:
    labels = {
        sweep: " · ".join([runs[0].experiment, ", ".join(_swept(runs)), started(runs[0]), sweep[:8]])
        for sweep, runs in sweeps.items()
    }
    wide, middle, right = st.columns([2, 1, 1])
    with wide:
        runs = sweeps[widgets.pick_by_url("Sweep", "sweep", labels)]
    finished = [run for run in runs if run.status == "finished"]
    if others := [outcome(run) for run in runs if run.status != "finished"]:
        counts = ", ".join(f"{others.count(word)} {word}" for word in dict.fromkeys(others))
        widgets.note(f"Left out of the figure: {counts}.")

    if finished and (keys := _swept(runs)):
        setting = middle.selectbox("Setting", keys, key="setting", bind="query-params")
        names = ordered_metrics({name for run in finished for name in scores(run)})
        titles = {metric_name(name): name for name in names}
        title = right.selectbox("Metric", titles, key="metric", bind="query-params")
        jobs = sweep_jobs(finished, setting, titles[title])
        caption = (
            "Small points are single fits. Large ones are their mean, with one sd over the seeds either side."
        )
        summary = studies.sweep_summary(jobs).rename(columns={"series": "fit", "setting": setting})
        widgets.show(Drawn("Sweep", caption, [studies.sweep(jobs, setting, title), summary]))
        links.to_comparison(_first_seed(finished, setting)[:MOST_COMPARED], "Compare one seed's posteriors")
    table = run_table.frame(runs).drop(columns=["experiment", "method", "model", "overrides"])
    for position, key in enumerate(_swept(runs)):
        values = [run.sweep_overrides.get(key, "") for run in runs]
        table.insert(position, f"{key} (swept)" if key in table else key, values)
    widgets.show(Drawn("Fits", "", [table.replace("", None).dropna(axis="columns", how="all")]))


def sweep_jobs(runs: Sequence[Run], setting: str, metric: str) -> pd.DataFrame:
    """Fits that differ in their seeds alone belong to one series."""
    rows = []
    for run in runs:
        if metric in run.metrics:
            swept = run.sweep_overrides
            others = [f"{key}={value}" for key, value in swept.items() if key not in (setting, *SEEDS)]
            rows.append((" ".join([run.name, *others]), swept.get(setting, ""), run.metrics[metric]))
    return pd.DataFrame(rows, columns=["series", "setting", "value"])


def _first_seed(runs: Sequence[Run], setting: str) -> list[Run]:
    """The fits with the first one's seeds, unless the seed is what is plotted."""
    seeds = [[run.sweep_overrides.get(key) for key in SEEDS if key != setting] for run in runs]
    return [run for run, own in zip(runs, seeds, strict=True) if own == seeds[0]]
