"""Bayesian neural networks for x [row, feature] and y [row]."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pipeline.errors import PyrometerError
from pipeline.inference.settings import require_choice
from pipeline.models.parts import PerFeature, centred_product, per_feature, sample_noise

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "rbf": lambda value: torch.exp(-0.5 * value**2) / math.sqrt(2 * math.pi),  # the standard normal density
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sin": torch.sin,
}


def fixed_scale_network(
    x: Tensor,
    y: Tensor | None = None,
    *,
    hidden: Sequence[int] = (10, 10),
    activation: str = "rbf",
    prior_variance: float = 50.0,
    noise_variance: float = 0.005,
) -> None:
    """y ~ Normal(network(x), noise), with a fixed noise and one fixed normal prior on all weights."""
    prior = dist.Normal(x.new_zeros(()), math.sqrt(prior_variance))
    activate = _activation(activation)
    values = x
    for layer, (inputs, outputs) in enumerate(pairwise([x.shape[1], *_widths(hidden), 1])):
        weight = pyro.sample(f"weight_{layer}", prior.expand([inputs, outputs]).to_event(2))
        bias = pyro.sample(f"bias_{layer}", prior.expand([outputs]).to_event(1))
        values = (activate(values) if layer else values) @ weight + bias
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(values.squeeze(-1), math.sqrt(noise_variance)), obs=y)


def network(
    x: Tensor,
    y: Tensor | None = None,
    *,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    y_mean: float = 0.0,
    y_sd: float = 1.0,
    hidden: Sequence[int] = (50,),
    activation: str = "tanh",
    varying_noise: bool = False,
) -> None:
    """y ~ Normal(network(x), noise) on standardised columns, learning the noise and each layer's prior scale.

    With `varying_noise`, a second output is the logarithm of a factor on each row's noise.
    """
    units = _hidden_units(x, x_mean, x_sd, hidden, activation)
    mean = y_mean + y_sd * _layer(len(hidden), units, 1).squeeze(-1)
    noise = sample_noise(x, y_sd, 0.5)
    if varying_noise:
        noise = noise * (_layer("noise", units, 1).squeeze(-1) / 2).exp()
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(mean, noise), obs=y)


def classifier(
    x: Tensor,
    y: Tensor | None = None,
    *,
    classes: int,
    x_mean: PerFeature = 0.0,
    x_sd: PerFeature = 1.0,
    hidden: Sequence[int] = (50,),
    activation: str = "tanh",
) -> None:
    """The classes' probabilities are softmax(network(x)), learning each layer's prior scale."""
    units = _hidden_units(x, x_mean, x_sd, hidden, activation)
    logits = _layer(len(hidden), units, classes)
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Categorical(logits=logits), obs=y)


# A network's weights are not identified, so its verdict is about its predictions.
fixed_scale_network.judge = network.judge = classifier.judge = "predictions"  # type: ignore[attr-defined]
classifier.target = "class"  # type: ignore[attr-defined]
network.defaults = classifier.defaults = {  # type: ignore[attr-defined]
    # A network's trajectories fill any depth, and its predictions settle long before its weights.
    "nuts": {"warmup": 300, "draws": 300, "max_depth": 7, "target_accept": 0.9, "metric": "diagonal"},
    # A guide that starts wide, or at zero, switches most units off before they learn anything.
    "svi": {
        "steps": 20000,
        "learning_rate": 0.003,
        "batch_size": 128,
        "init_loc": "normal",
        "init_scale": 0.01,
        "draws": 1000,
    },
}


def _hidden_units(
    x: Tensor, x_mean: PerFeature, x_sd: PerFeature, hidden: Sequence[int], activation: str
) -> Tensor:
    """The last hidden layer's values, [row, unit]."""
    activate = _activation(activation)
    first, *later = _widths(hidden)
    weight, bias = _sample_layer(0, x, first)
    units = activate(centred_product(x, x_mean, weight / per_feature(x, x_sd)[:, None]) + bias)
    for name, width in enumerate(later, 1):
        units = activate(_layer(name, units, width))
    return units


def _layer(name: int | str, inputs: Tensor, width: int) -> Tensor:
    weight, bias = _sample_layer(name, inputs, width)
    return inputs @ weight + bias


def _sample_layer(name: int | str, inputs: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The weights are `scale * weight / sqrt(inputs)`, which keeps the prior on functions at any width."""
    standard, count = dist.Normal(inputs.new_zeros(()), 1.0), inputs.shape[1]
    scale = pyro.sample(f"scale_{name}", dist.LogNormal(inputs.new_zeros(()), 1.0))
    weight = pyro.sample(f"weight_{name}", standard.expand([count, width]).to_event(2))
    bias = pyro.sample(f"bias_{name}", standard.expand([width]).to_event(1))
    return weight * (scale / math.sqrt(count)), bias


def _widths(hidden: Sequence[int]) -> Sequence[int]:
    sizes = hidden if isinstance(hidden, Sequence) else ()
    if not (sizes and all(isinstance(size, int) and size > 0 for size in sizes)):
        raise PyrometerError(f"model.hidden must be a list of layer sizes, such as [20,20], not {hidden!r}.")
    return sizes


def _activation(name: str) -> Callable[[Tensor], Tensor]:
    require_choice("model.activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]
