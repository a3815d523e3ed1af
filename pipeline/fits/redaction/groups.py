"""Per-group summaries, which equal the cells of a small group, and the hierarchical model without them."""

import dataclasses

import numpy as np

from pipeline.records.dataset import Arguments
from pipeline.records.posterior import Posterior

GROUP_SUMMARIES = ("group_rows", "group_x_mean", "group_x_sd")
MIN_GROUP_ROWS = 3  # the mean and sd of two values determine both


def summaries_disclose_cells(data: Arguments) -> bool:
    """Whether a group is too small, or has a constant feature. `data` holds all of a data set's arguments."""
    if not data.keys() >= set(GROUP_SUMMARIES):
        return True
    row_counts, means, sds = (np.asarray(data[name]) for name in GROUP_SUMMARIES)
    return bool(means.size and ((row_counts < MIN_GROUP_ROWS).any() or (sds <= 1e-9 * np.abs(means)).any()))


def convert_to_non_centered(posterior: Posterior, data: Arguments) -> Posterior:
    """The same posterior of `models.hierarchical`, in the coordinates that it has with no GROUP_SUMMARIES."""
    draws = dict(posterior.draws)
    weight = draws["weight"][:, :, None]
    group_weight = draws.get("group_weight", weight)
    if "group_weight" in draws:
        draws["scaled_group_weight"] = (group_weight - weight) / draws["weight_spread"][:, :, None]
    offset = draws["group_bias"] - draws["bias"][..., None] + (group_weight - weight) @ data["x_mean"]
    draws["scaled_group_bias"] = offset / draws["bias_spread"][..., None]
    return dataclasses.replace(posterior, draws=draws)
