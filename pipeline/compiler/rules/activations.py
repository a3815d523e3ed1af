"""Link functions, activations and losses, with the backward operations that torch has for them."""

import math
from typing import Any

from pipeline.compiler.graph import compute
from pipeline.compiler.rules.arithmetic import clamp, log
from pipeline.compiler.rules.table import RULES, rule
from pipeline.compiler.rules.tensor import Symbol, apply, where


def _tail(x: Symbol) -> Symbol:
    """exp(-|x|). The logistic functions all use it, so a density and its gradient share one exponential."""
    return apply("exp", -abs(x))


def _logistic(x: Symbol, upper_half: Symbol) -> Symbol:
    return where(upper_half, 1, _tail(x)) / (1 + _tail(x))


@rule("sigmoid")
def sigmoid(x: Symbol) -> Symbol:
    return _logistic(x, x >= 0)


def log_sigmoid(x: Symbol) -> Symbol:
    return apply("min", x, 0) - apply("log1p_moderate", _tail(x))


@rule("logit")
def logit(x: Symbol, eps: float | None = None) -> Symbol:
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return log(x / (1 - x))


@rule("logit_backward")
def logit_backward(grad: Symbol, x: Symbol, eps: float | None = None) -> Symbol:
    low = eps or 0
    return where((x < low) | (x > 1 - low), math.nan if eps is None else 0, grad / (x * (1 - x)))


@rule("softplus")
def softplus(x: Symbol, beta: float = 1, threshold: float = 20) -> Symbol:
    scaled = x * beta
    return where(
        scaled > threshold, x, (apply("max", scaled, 0) + apply("log1p_moderate", _tail(scaled))) / beta
    )


@rule("softplus_backward")
def softplus_backward(grad: Symbol, x: Symbol, beta: float, threshold: float) -> Symbol:
    return where(x * beta > threshold, grad, grad * sigmoid(x * beta))


@rule("elu")
def elu(x: Symbol, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbol:
    return where(x > 0, x * scale, apply("expm1", x * input_scale) * (alpha * scale))


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Symbol, target: Symbol, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Symbol:
    positive = log_sigmoid(x) if pos_weight is None else log_sigmoid(x) * ((pos_weight - 1) * target + 1)
    loss = ((1 - target) * x - positive) * (1 if weight is None else weight)
    return [loss, loss.sum() / loss.view.size, loss.sum()][reduction]


@rule("_softmax")
def softmax(x: Symbol, dim: int, half_to_float: bool = False) -> Symbol:
    weights = apply("exp", x - x.reduce("max", dim, True))
    return weights / weights.sum(dim, True)


@rule("_log_softmax")
def log_softmax(x: Symbol, dim: int, half_to_float: bool = False) -> Symbol:
    shifted = x - x.reduce("max", dim, True)
    weights = apply("exp", shifted)
    total = weights.sum(dim, True)
    result = shifted - apply("log_moderate", total)
    compute.declare("exp", result.view, (weights / total).view)
    return result


@rule("_softmax_backward_data")
def softmax_backward(grad: Symbol, y: Symbol, dim: int, input_dtype: Any) -> Symbol:
    return y * (grad - (grad * y).sum(dim, True))


@rule("_log_softmax_backward_data")
def log_softmax_backward(grad: Symbol, y: Symbol, dim: int, input_dtype: Any) -> Symbol:
    return grad - apply("exp", y) * grad.sum(dim, True)


RULES.update(
    relu=lambda x: apply("max", x, 0),
    threshold_backward=lambda grad, x, threshold: where(x <= threshold, 0, grad),
    hardtanh_backward=lambda grad, x, low, high: where((x <= low) | (x >= high), 0, grad),
    leaky_relu=lambda x, negative_slope=0.01: where(x > 0, x, x * negative_slope),
    leaky_relu_backward=lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    tanh_backward=lambda grad, y: grad * (1 - y * y),
    sigmoid_backward=lambda grad, y: grad * (1 - y) * y,
    log_sigmoid_forward=lambda x: (log_sigmoid(x), None),
    log_sigmoid_backward=lambda grad, x, buffer: grad * _logistic(x, x <= 0),
    silu=lambda x: x * sigmoid(x),
    silu_backward=lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
)
