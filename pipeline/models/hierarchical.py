"""Partial pooling over groups, for x [row, feature], y [row] and group codes [row]."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pipeline.models.parts import (
    PerFeature,
    per_feature,
    sample_noise,
    sample_partly_centred,
    sample_weight,
)


def hierarchical(
    x: Tensor,
    y: Tensor | None = None,
    *,
    group: Tensor,
    groups: int,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 0.0,
    y_sd: float = 1.0,
    group_rows: Tensor | None = None,
    group_x_mean: Tensor | None = None,
    group_x_sd: Tensor | None = None,
    slopes: bool = True,
    prior_scale: float = 2.5,
) -> None:
    """y ~ Normal(x @ group_weight[group] + group_bias[group], noise).

    A group's weights are Normal(weight, weight_spread), or just `weight` without `slopes`. Its line passes
    x_mean at a height that is normal about the population's, with the sd `bias_spread`.

    The `group_` arguments describe the training rows, also when predicting. They choose the coordinates
    in which the groups are sampled, and do not change the posterior.
    """
    features, spread_prior = x.shape[1], dist.HalfNormal(x.new_ones(()))
    x_mean = per_feature(x, x_mean)
    rows = _with_new_groups(group_rows, x.new_zeros(groups))
    middle = _with_new_groups(group_x_mean, x_mean.expand(groups, features))

    weight = sample_weight(x, x_sd, prior_scale, y_sd)
    centre = pyro.sample("scaled_bias", dist.Normal(x.new_zeros(()), prior_scale))
    pyro.deterministic("bias", y_mean + y_sd * centre - weight @ x_mean)
    noise = sample_noise(x, y_sd)
    bias_spread = pyro.sample("scaled_bias_spread", spread_prior)
    pyro.deterministic("bias_spread", y_sd * bias_spread)

    # The data fix a group's height in the middle of its own rows, whatever its slopes, so that is sampled.
    unit, offset = y_sd / x_sd, (middle - x_mean) / x_sd
    if slopes and features:
        variation = rows[:, None] * (_with_new_groups(group_x_sd, x.new_zeros(groups, features)) / x_sd) ** 2
        with pyro.plate("feature"):  # Pyro lets only one plate of a name have a size
            spread = pyro.sample("scaled_weight_spread", spread_prior.expand([features]))
            pyro.deterministic("weight_spread", spread * unit, event_dim=0)
            with pyro.plate("group"):
                scaled = sample_partly_centred(
                    "scaled_group_weight", weight / unit, spread, noise / y_sd, variation
                )
        # The slope on a feature that hardly varies in a group shows only through the group's height, which
        # makes a funnel. So the height is drawn with such slopes summed out, and they are then moved to
        # their normal distribution given it.
        lever = offset * (variation < 1)
        lift = ((scaled - weight / unit) * lever).sum(1)
        expected = centre + (scaled * offset).sum(1) - lift
        sd = (bias_spread**2 + ((spread * lever) ** 2).sum(1)).sqrt()
        height = _sample_height(expected, sd, noise / y_sd, rows)
        pull = (height - expected) / sd**2 - lift / (sd * (sd + bias_spread))
        with pyro.plate("feature"), pyro.plate("group"):
            moved = scaled + spread**2 * lever * pull[:, None]
            group_weight = pyro.deterministic("group_weight", moved * unit, event_dim=0)
    else:
        group_weight = weight.expand(groups, features)
        height = _sample_height(centre + offset @ (weight / unit), bias_spread, noise / y_sd, rows)
    with pyro.plate("group"):
        group_bias = y_mean + y_sd * height - (group_weight * middle).sum(1)
        pyro.deterministic("group_bias", group_bias, event_dim=0)

    mean = group_bias[group] + ((x * group_weight[group]).sum(1) if slopes else x @ weight)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)


# With few groups, how well the population's line is known depends on their spread.
hierarchical.defaults = {"nuts": {"target_accept": 0.95}}  # type: ignore[attr-defined]


def _sample_height(expected: Tensor, sd: Tensor, noise: Tensor, rows: Tensor) -> Tensor:
    with pyro.plate("group", len(rows)):
        return sample_partly_centred("scaled_group_bias", expected, sd, noise, rows)


def _with_new_groups(known: Tensor | None, unknown: Tensor) -> Tensor:
    return unknown if known is None else torch.cat([known, unknown[len(known) :]])
