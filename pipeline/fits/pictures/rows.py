"""Pictures of the observed rows and of their predictions, for which the model need not run again."""

import numpy as np

from pipeline.fits.pictures.subjects import DRAWS, INTERVAL, Columns
from pipeline.plots.smoothing import thinned
from pipeline.records.dataset import Dataset
from pipeline.records.pictures import (
    GroupMeans,
    Predictive,
    Scatter,
)
from pipeline.records.posterior import Prediction

SCATTER_ROWS = 500
SCATTER_FEATURES = 12
SHOWN_ROWS = 8
SHOWN_GROUPS = 30
REPLICATES = 30
REPLICATED_ROWS = 2000


def make_scatter(dataset: Dataset, columns: Columns) -> Scatter:
    y = dataset.train[columns.target].ravel()
    rows = thinned(len(y), SCATTER_ROWS)
    blocks = {name: dataset.train[name][rows].reshape(len(rows), -1) for name in columns.inputs}
    names = dataset.features or tuple(
        name if block.shape[1] == 1 else f"{name}[{column}]"
        for name, block in blocks.items()
        for column in range(block.shape[1])
    )
    return Scatter(
        features=names[:SCATTER_FEATURES],
        target=dataset.target or columns.target,
        x=np.hstack(list(blocks.values()), dtype=float)[:, :SCATTER_FEATURES],
        y=y[rows].astype(float),
        classes=columns.classes,
    )


def make_group_means(dataset: Dataset, prediction: Prediction, columns: Columns) -> GroupMeans | None:
    if not columns.grouped or len(columns.classes) > 2 or columns.site not in prediction.draws:
        return None
    group = dataset.held_out.get("test", dataset.train)["group"]
    group = group[prediction.rows.get(columns.site, slice(None))]
    observed = prediction.observed[columns.site].ravel()
    draws = prediction.draws[columns.site].reshape(-1, len(observed))
    codes = np.unique(group[np.isfinite(observed)])
    members = {
        code: (group == code) & np.isfinite(observed) for code in codes[thinned(len(codes), SHOWN_GROUPS)]
    }
    members = dict(sorted(members.items(), key=lambda item: observed[item[1]].mean()))
    known = dataset.groups or tuple(map(str, range(dataset.train["group"].max() + 1)))
    return GroupMeans(
        labels=tuple(
            known[code] if code < len(known) else f"new {code - len(known) + 1}" for code in members
        ),
        rows=np.array([rows.sum() for rows in members.values()]),
        observed=np.array([observed[rows].mean() for rows in members.values()]),
        quantiles=np.quantile([draws[:, rows].mean(axis=1) for rows in members.values()], INTERVAL, axis=1),
    )


def make_predictive(prediction: Prediction) -> Predictive | None:
    sites = [
        site for site in prediction.observed if site in prediction.draws.keys() - prediction.classes.keys()
    ]
    if not sites:
        return None
    site = max(sites, key=lambda name: prediction.observed[name].size)
    observed = prediction.observed[site].ravel().astype(float)
    known = np.flatnonzero(np.isfinite(observed))
    if not known.size:
        return None
    draws = prediction.draws[site].reshape(-1, observed.size)
    rows, shown = known[thinned(len(known), REPLICATED_ROWS)], known[thinned(len(known), SHOWN_ROWS)]
    inner = int(np.prod(prediction.observed[site].shape[1:]))
    positions = (
        prediction.rows[site][shown // inner] * inner + shown % inner if site in prediction.rows else shown
    )
    return Predictive(
        site=site,
        observed=observed[rows],
        replicates=draws[thinned(len(draws), REPLICATES)][:, rows].astype(float),
        shown_rows=tuple(positions.tolist()),
        shown_observed=observed[shown],
        shown_draws=draws[:, shown][thinned(len(draws), 4 * DRAWS)].astype(float),
    )
