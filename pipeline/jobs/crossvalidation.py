"""Fits each fold of a data set, and scores the model on all the rows that its fit had not seen."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.evaluation.classes import pool_class_checks
from pipeline.evaluation.predictive import pool_checks, pool_scores
from pipeline.fits.result import Fit
from pipeline.jobs.problem import Problem
from pipeline.records.progress import Progress, Update
from pipeline.records.report import Fold, Report


def cross_validate(whole: Fit, problem: Problem, fit: Callable[[Problem], Fit]) -> None:
    """The folds' pooled scores, each with its sd over the folds, become the test scores of `whole`."""
    reports = [fit(fold).report for fold in problem.folds() if fold.dataset.held_out]
    numbers = [report.checks["test"] for report in reports if "test" in report.checks]
    classes = [report.class_checks["test"] for report in reports if "test" in report.class_checks]
    folds = tuple(fold for fold in map(_fold, reports) if fold.rows)
    if len(folds) < 2:
        raise PyrometerError("Fewer than two folds have test rows that can be scored. Lower data.folds.")
    pooled = pool_scores([*numbers, *classes])
    metrics: dict[str, Any] = {
        **{name: value for name, value in whole.report.metrics.items() if not name.startswith("train_")},
        **pooled,
        **{f"{name}_sd": np.std([fold.scores[name] for fold in folds], ddof=1) for name in pooled},
        "folds": len(folds),
        "folds_trusted": sum(fold.verdict == "trust" for fold in folds),
        "test_rows": sum(fold.rows for fold in folds),
    }
    whole.report = dataclasses.replace(
        whole.report,
        metrics={name: float(value) for name, value in metrics.items() if np.isfinite(value)},
        checks=whole.report.checks | ({"test": pool_checks(numbers)} if numbers else {}),
        class_checks=whole.report.class_checks | ({"test": pool_class_checks(classes)} if classes else {}),
        folds=folds,
    )


def only_phases(progress: Progress) -> Progress:
    """The folds' steps must not join the ELBO trace of the fit to all rows."""
    return lambda update: progress(Update("folds"))


def _fold(report: Report) -> Fold:
    checks = [check for check in (report.checks.get("test"), report.class_checks.get("test")) if check]
    return Fold(rows=sum(c.count for c in checks), verdict=report.verdict.status, scores=pool_scores(checks))
