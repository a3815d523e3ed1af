"""Predicted probabilities against observed classes."""

from collections.abc import Sequence

import numpy as np

from pipeline.evaluation.predictive import pool_scores
from pipeline.records.posterior import Array
from pipeline.records.report import ClassCheck

BINS = 10


def check_classes(site: str, probabilities: Array, observed: Array, log_density: Array) -> ClassCheck:
    """Of probabilities [row, class] and codes [row], with the log probability of each code.

    The Brier score is (p - y)^2 for two classes, and the sum of that over the classes for more.
    """
    rows, classes = probabilities.shape
    codes, chosen = observed.astype(int), probabilities.argmax(axis=1)
    squares = ((probabilities - (codes[:, None] == np.arange(classes))) ** 2).sum(axis=1)
    claimed = np.ones(rows, int) if classes == 2 else chosen
    confidence = probabilities[np.arange(rows), claimed]
    bins = np.minimum(np.nan_to_num(confidence) * BINS, BINS - 1).astype(int)
    scores = {
        "accuracy": np.where(np.isnan(squares), np.nan, chosen == codes).mean(),
        "log_loss": -log_density.mean(),
        "brier": squares.mean() / (2 if classes == 2 else 1),
        "test_log_likelihood": log_density.mean(),
    }
    return ClassCheck(
        sites=(site,),
        count=rows,
        scores={name: float(score) for name, score in scores.items()},
        confusion=np.bincount(codes * classes + chosen, minlength=classes**2).reshape(classes, classes),
        bin_rows=np.bincount(bins, minlength=BINS),
        bin_expected=np.bincount(bins, confidence, BINS),
        bin_hits=np.bincount(bins, codes == claimed, BINS),
    )


def pool_class_checks(checks: Sequence[ClassCheck]) -> ClassCheck:
    """The check of all their rows together: of blocks, sites or folds."""
    classes = max(len(check.confusion) for check in checks)
    return ClassCheck(
        sites=tuple(dict.fromkeys(site for check in checks for site in check.sites)),
        count=sum(check.count for check in checks),
        scores=pool_scores(checks),
        confusion=np.sum([np.pad(c.confusion, (0, classes - len(c.confusion))) for c in checks], axis=0),
        bin_rows=np.sum([check.bin_rows for check in checks], axis=0),
        bin_expected=np.sum([check.bin_expected for check in checks], axis=0),
        bin_hits=np.sum([check.bin_hits for check in checks], axis=0),
    )
