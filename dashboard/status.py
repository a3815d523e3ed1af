"""How a run stands: its verdict, its progress, or why it stopped."""

from collections.abc import Sequence
from contextlib import suppress

import streamlit as st

from dashboard import links, widgets
from dashboard.catalogue import current_catalogue
from dashboard.fits import started
from pipeline.errors import PyrometerError
from pipeline.plots import markup, panels
from pipeline.plots.fit import Fit
from pipeline.plots.optimisation import ElboTrace, elbo_traces
from pipeline.tracking.reader import Run

LIVE_SECONDS = 1.5
_PHASES = {
    "compile": "Compiling",
    "warmup": "Warming up",
    "sample": "Sampling",
    "optimise": "Optimising",
    "evaluate": "Evaluating",
    "folds": "Cross-validating",
    "calibrate": "Fitting simulated data",
}


def outcome(run: Run) -> str:
    """One word. A process that died without closing its run was killed, by a signal or for memory."""
    if run.status == "finished":
        return run.tags.get("verdict", "finished")
    return "killed" if run.status == "dead" else run.status


def card(run: Run, fit: Fit, *, in_full: bool = False) -> None:
    status, reasons = outcome(run), [run.reason] if run.reason else []
    advice: Sequence[str] = ()
    problem = None
    if run.status == "finished":
        try:
            verdict = fit.report.verdict
            status, reasons, advice = verdict.status, list(verdict.reasons), verdict.advice
        except PyrometerError as error:
            problem = str(error)
    if fallback := run.tags.get("fallback_reason"):
        reasons.append(f"It ran on Pyro's engine: {fallback}")
    facts = [run.experiment, started(run)[5:-3], run.tags.get("engine", "")]
    st.html(
        markup.card(
            fit.name,
            fit.colour,
            status,
            facts=facts,
            metrics=fit.metrics,
            reasons=reasons,
            advice=advice,
            in_full=in_full,
        )
    )
    if problem:
        widgets.note(problem, problem=True)
    if run.status == "running":
        _progress(run)


def _fresh(run: Run) -> Run:
    with suppress(PyrometerError):  # the page's watcher says that the store cannot be read
        return current_catalogue().listing().runs.get(run.id, run)
    return run


@st.fragment(run_every=LIVE_SECONDS)
def _progress(run: Run) -> None:
    run = _fresh(run)
    phase = _PHASES.get(run.tags.get("phase", ""), "Starting")
    done, total = run.metrics.get("progress_done", 0), run.metrics.get("progress_total", 0)
    count = f"{done:,.0f} of {total:,.0f}" if total else f"{done:,.0f}"
    st.progress(min(done / total, 1.0) if total else 0.0, f"{phase}: {count}" if done else phase)


def logged_elbo(runs: Sequence[Run], fits: Sequence[Fit]) -> None:
    """The traces of the SVI runs that have no result, as far as MLflow has them, redrawn as they grow."""
    pairs = [(r, f) for r, f in zip(runs, fits, strict=True) if r.status != "finished" and f.method == "svi"]

    def draw() -> None:
        traces, problems = [], []
        for run, fit in pairs:
            try:
                history = current_catalogue().store.history(run, "elbo_trace")
                traces.append(ElboTrace(fit.name, fit.colour, history.steps, history.seconds, history.values))
            except PyrometerError as error:
                problems.append(f"{fit.name}: {error}")
        figure = elbo_traces(traces)
        widgets.show(panels.Drawn("ELBO so far", panels.ELBO.caption, [figure] if figure else [], problems))

    if pairs:
        st.fragment(draw, run_every=LIVE_SECONDS if any(r.status == "running" for r, _ in pairs) else None)()


def cards(runs: Sequence[Run], fits: Sequence[Fit]) -> None:
    grid = st.grid(3 if len(runs) in (5, 6) else min(len(runs), 4), min_column_width=270, border=True)
    for run, fit in zip(runs, fits, strict=True):
        with grid.container(gap="xsmall"):
            card(run, fit)
            if not current_catalogue().listing().in_study(run):
                links.to_run(run)
