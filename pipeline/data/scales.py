"""What a model may know of the training rows as a whole. The same values go with the rows it predicts."""

import numpy as np

from pipeline.records.dataset import Arguments
from pipeline.records.posterior import Array

SUMMARIES = ("x_mean", "x_sd", "y_mean", "y_sd", "train_rows", "group_rows", "group_x_mean", "group_x_sd")


def summaries(rows: Arguments) -> Arguments:
    """Of training rows: `x`, `y`, and perhaps `group` and `groups`. What never varies has an sd of 1."""
    x, y = rows["x"], rows["y"]
    return {
        "x_mean": x.mean(axis=0),
        "x_sd": np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0),
        "y_mean": float(y.mean()),
        "y_sd": float(y.std()) or 1.0,
        "train_rows": float(len(x)),
        **(group_summaries(x, rows["group"], rows["groups"]) if "group" in rows else {}),
    }


def group_summaries(x: Array, group: Array, groups: int) -> Arguments:
    """Each group's number of rows [group], and the mean and sd of its features [group, feature]."""
    rows = np.bincount(group, minlength=groups).astype(float)

    def average(values: Array) -> Array:
        return np.bincount(group, values, groups) / np.maximum(rows, 1)

    means = [average(column) for column in x.T]
    variances = [average((column - mean[group]) ** 2) for column, mean in zip(x.T, means, strict=True)]
    return {
        "group_rows": rows,
        "group_x_mean": np.reshape(means, (-1, groups)).T.copy(),
        "group_x_sd": np.sqrt(np.reshape(variances, (-1, groups)).T.copy()),
    }
