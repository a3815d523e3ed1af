"""Fits measured against each other: SVI against MCMC, leave-one-out, and accuracy against time."""

import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from pipeline.errors import PyrometerError
from pipeline.plots import posteriors
from pipeline.plots.chart import LOG, Chart, Content, Figure, error_bars, named_rows
from pipeline.plots.fit import Fit
from pipeline.plots.smoothing import padded, thinned
from pipeline.plots.tables import METRIC_NAMES
from pipeline.records.parameters import axis_labels
from pipeline.records.posterior import Posterior
from pipeline.records.report import STATUSES, Agreement

_measured: dict[tuple[int, int, str], Agreement] = {}


def mismatch(fits: Sequence[Fit]) -> str | None:
    """What the reader must know if the fits do not all aim at one posterior."""
    differ = [what for what in ("model", "data") if len({getattr(fit, what) for fit in fits}) > 1]
    if not differ:
        return None
    note = (
        f"These runs differ in their {' and '.join(differ)}, so they are compared on what they share: "
        "parameters of the same name, which need not mean the same thing."
    )
    return note + (" Scores and ELBOs on different data cannot be ranked." if "data" in differ else "")


def _reference(fit: Fit, fits: Sequence[Fit]) -> Fit | None:
    """The best judged MCMC fit of the same posterior; among equals, one from the same command."""
    chains = [f for f in fits if f.method != "svi" and (f.model, f.data) == (fit.model, fit.data)]
    return min(
        chains, key=lambda f: (STATUSES.index(f.report.verdict.status), f.batch != fit.batch), default=None
    )


def _measure(posterior: Posterior, reference: Posterior, name: str) -> Agreement:
    """Remembered while both posteriors live, as it takes seconds on thousands of parameters."""
    from pipeline.evaluation.agreement import measure_agreement

    key = id(posterior), id(reference), name
    if key not in _measured:
        _measured[key] = measure_agreement(posterior.draws, reference.draws, name, axis_labels(posterior))
        for owner in (posterior, reference):
            weakref.finalize(owner, _measured.pop, key, None)
    return _measured[key]


def _agreements(fits: Sequence[Fit]) -> tuple[dict[Fit, Agreement], list[str]]:
    found, notes = {}, []
    for fit in fits:
        if fit.method != "svi":
            continue
        reference, stored = _reference(fit, fits), fit.report.agreement
        on_predictions = fit.report.judged_on == "predictions"
        if stored and (reference is None or reference.batch == fit.batch or on_predictions):
            found[fit] = stored
        elif on_predictions:
            notes.append(f"The weights of {fit.name} are not identified: compare its predictions instead.")
        elif reference is None:
            notes.append(f"No MCMC fit here has the model and the data of {fit.name}.")
        else:
            found[fit] = _measure(fit.posterior, reference.posterior, reference.name)
            if reference.report.verdict.status != "trust":
                notes.append(f"{reference.name} is not trusted itself, so a difference may be its own error.")
    return found, list(dict.fromkeys(notes))


def svi_error(fits: Sequence[Fit]) -> list[Content]:
    found, notes = _agreements(fits)
    lost = pd.DataFrame(
        [
            (fit.name, pair.first, pair.second, pair.reference, pair.fitted, pair.error)
            for fit, agreement in found.items()
            for pair in agreement.correlations
        ],
        columns=["fit", "parameter", "with", "correlation by MCMC", "by SVI", "Monte Carlo error"],
    )
    return [*notes, posteriors.agreement(found) if found else None, lost if len(lost) else None]


def leave_one_out(fits: Sequence[Fit]) -> list[Content]:
    """Fits of the same observations are ranked together."""
    from pipeline.evaluation.loo import rank_models

    loos = {fit: fit.report.loo for fit in fits if fit.report.loo and np.isfinite(fit.report.loo.elpd)}
    if not loos:
        return []
    groups = list(dict.fromkeys(loo.data_hash for loo in loos.values()))
    ranks = [
        rank
        for group in groups
        for rank in rank_models({fit.name: loo for fit, loo in loos.items() if loo.data_hash == group})
    ]
    colours = {fit.name: fit.colour for fit in loos}
    last = int(len(ranks) > 1)  # one fit has no difference to show
    chart = Chart(last + 1, columns=2, height=max(170, 30 * len(ranks)))
    if last:
        names = named_rows([rank.name for rank in ranks])
        chart.axes("elpd less the best, with 2 standard errors", "fit", 0, yaxis=names)
        for row, rank in enumerate(ranks):
            bars = error_bars(colours[rank.name], [2 * rank.difference_se])
            chart.points([rank.difference], [row], colours[rank.name], rank.name, 0, size=10, error_x=bars)
        chart.rule("x", 0, 0)
    chart.axes("training row", "Pareto k", last)
    for fit, loo in loos.items():
        worst = np.argsort(-np.nan_to_num(loo.pareto_k))[:100]
        rows = np.union1d(thinned(len(loo.pareto_k), 400), worst)
        chart.points(rows, loo.pareto_k[rows], fit.colour, fit.name, last, size=5, opacity=0.7)
    chart.rule("y", min(loo.k_limit for loo in loos.values()), last)
    table = pd.DataFrame(
        [(r.name, r.elpd, r.difference, r.difference_se, r.unreliable_rows) for r in ranks],
        columns=["fit", "elpd", "less the best", "standard error of that", "unreliable rows"],
    )
    note = "The fits saw different observations; each is set against the best on its own."
    return [note if len(groups) > 1 else None, chart.figure(), table]


def accuracy_against_time(fits: Sequence[Fit]) -> Figure | None:
    measures = {
        METRIC_NAMES[key]: {fit: fit.metrics[key] for fit in fits if key in fit.metrics}
        for key in ("test_log_likelihood", "crps", "brier")
    }
    with suppress(PyrometerError):  # the scores stand without the files; the SVI panel reports the damage
        measures["worst sd's error against MCMC, %"] = {
            fit: 100 * float(np.nanmax(np.abs(agreement.sd_ratio - 1), initial=0))
            for fit, agreement in _agreements(fits)[0].items()
        }
    measures = {title: values for title, values in measures.items() if values}
    if not measures:
        return None
    chart = Chart(len(measures), columns=3, height=220, gap=0.24)
    for cell, (title, values) in enumerate(measures.items()):
        # A tenth of a nat or of the value stays in view, so that noise does not look like a gap.
        low, high = min(values.values()), max(values.values())
        room = 0.05 if title == METRIC_NAMES["test_log_likelihood"] else 0.05 * high
        yaxis = {"range": padded(0 if title.endswith("%") else low - room, high + room)}
        chart.axes("seconds to fit", title, cell, xaxis=LOG | ({"matches": "x"} if cell else {}), yaxis=yaxis)
        for fit, value in values.items():
            chart.points([fit.metrics.get("seconds_run")], [value], fit.colour, fit.name, cell, size=12)
    return chart.figure()
