"""Sums, extremes, moments, running totals and sorting."""

import math
from functools import partial
from typing import Any

from pipeline.compiler.graph import compute
from pipeline.compiler.rules.indexing import gather_along
from pipeline.compiler.rules.table import RULES, rule
from pipeline.compiler.rules.tensor import Axes, Symbol, apply, call, concatenate, where

_UNROLLED_SCAN = 8

RULES.update(
    sum=lambda x, dim=None, keepdim=False, dtype=None: x.sum(dim, keepdim),
    nansum=lambda x, dim=None, keepdim=False, dtype=None: where(x.ne(x), 0, x).sum(dim, keepdim),
    prod=lambda x, dim=None, keepdim=False, dtype=None: x.reduce("mul", dim, keepdim),
    amax=lambda x, dim=None, keepdim=False: x.reduce("max", dim, keepdim),
    amin=lambda x, dim=None, keepdim=False: x.reduce("min", dim, keepdim),
    count_nonzero=lambda x, dim=None: x.ne(0).sum(dim),
    trace=lambda x: x.diagonal().sum(),
)


@rule("mean")
def mean(x: Symbol, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Symbol:
    return x.sum(dim, keepdim) / x.count(dim)


@rule("var")
def variance(
    x: Symbol, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False
) -> Symbol:
    deviation = x - mean(x, dim, True)
    freedom = max(x.count(dim) - (1 if correction is None else correction), 0)
    return (deviation * deviation).sum(dim, keepdim) / freedom


@rule("std")
def standard_deviation(x: Symbol, *args: Any, **kwargs: Any) -> Symbol:
    return apply("sqrt", variance(x, *args, **kwargs))


@rule("all")
def all_true(x: Symbol, dim: Axes = None, keepdim: bool = False) -> Symbol:
    truth = x if x.view.node.op in ("eq", "lt", "le", "and") else x.ne(0)
    return truth.reduce("min", dim, keepdim) if x.view.size else x.sum(dim, keepdim) + 1


@rule("any", "_is_any_true")
def any_true(x: Symbol, dim: Axes = None, keepdim: bool = False) -> Symbol:
    return x.ne(0).reduce("max", dim, keepdim) > 0


@rule("logsumexp")
def logsumexp(x: Symbol, dim: Axes, keepdim: bool = False) -> Symbol:
    if not x.view.size:
        return x.sum(dim, keepdim) - math.inf
    result, shares = _log_total_and_shares(x, dim)
    compute.declare("exp", (x - result).view, shares.view)  # which is how torch takes its gradient
    return result if keepdim else result.permute([a for a in range(x.rank) if a not in x.axes(dim)])


def _log_total_and_shares(x: Symbol, dim: Axes) -> tuple[Symbol, Symbol]:
    """logsumexp, with its axes kept, and softmax."""
    largest = x.reduce("max", dim, True)
    if x.count(dim) == 2:  # the larger one's exponential is 1
        axis = next(axis for axis in x.axes(dim) if x.shape[axis] == 2)
        a, b = x.narrow(axis, 0, 1), x.narrow(axis, 1, 1)
        smaller = apply("exp", where(a.eq(b), 0, -abs(a - b)))
        weights, total = where(x.eq(largest), 1 + (largest - largest), smaller), 1 + smaller
        return largest + apply("log_moderate", total), weights * (1 / total)
    shift = where(abs(largest).eq(math.inf), 0, largest)
    weights = apply("exp", x - shift)
    total = weights.sum(dim, True)
    return apply("log_moderate", total) + shift, weights * (1 / total)


@rule("linalg_vector_norm")
def vector_norm(
    x: Symbol, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Symbol:
    if math.isinf(ord):
        return abs(x).reduce("max" if ord > 0 else "min", dim, keepdim)
    if ord == 0:
        return x.ne(0).sum(dim, keepdim)
    return RULES["pow"](RULES["pow"](x if ord == 2 else abs(x), ord).sum(dim, keepdim), 1 / ord)


def _extreme(op: str, x: Symbol, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Symbol):
        return apply(op, x, dim)
    return x.reduce(op) if dim is None else (x.reduce(op, dim, keepdim), _first_extreme(op, x, dim, keepdim))


def _first_extreme(op: str, x: Symbol, dim: int | None = None, keepdim: bool = False) -> Symbol:
    if dim is None or not x.rank:
        x, dim, keepdim = x.reshape([x.view.size]), 0, False
    is_extreme = x.eq(x.reduce(op, dim, True)) | x.ne(x)
    return where(is_extreme, x.positions(dim), x.shape[dim] - 1).reduce("min", dim, keepdim)


for _op in ("max", "min"):
    RULES.update({_op: partial(_extreme, _op), f"arg{_op}": partial(_first_extreme, _op)})


def _running(routine: str, combine: str, x: Symbol, dim: int, dtype: Any = None) -> Symbol:
    if not x.rank or x.shape[dim] < 2:
        return x
    if x.shape[dim] <= _UNROLLED_SCAN:
        totals = [x.narrow(dim, 0, 1)]
        for index in range(1, x.shape[dim]):
            totals.append(_COMBINE[combine](totals[-1], x.narrow(dim, index, 1)))
        return concatenate(totals, dim)
    dim %= x.rank
    return call(
        routine, [x], [math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])], x.shape
    )


_COMBINE: dict[str, Any] = {"add": Symbol.__add__, "mul": Symbol.__mul__, "logaddexp": RULES["logaddexp"]}
RULES.update(
    cumsum=partial(_running, "running_sum", "add"),
    cumprod=partial(_running, "running_product", "mul"),
    logcumsumexp=partial(_running, "running_logsumexp", "logaddexp"),
)


@rule("sort")
def sort(x: Symbol, dim: int = -1, descending: bool = False, *, stable: Any = None) -> tuple[Symbol, Symbol]:
    if not x.rank or not x.view.size:
        return x, x.full(0, x.shape)
    rows = x.move(dim, -1)
    sizes = [math.prod(rows.shape[:-1]), rows.shape[-1], descending]
    order = call("argsort", [rows], sizes, rows.shape).move(-1, dim)
    return gather_along(x, dim, order), order


@rule("topk")
def top_k(x: Symbol, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Symbol]:
    return [part.narrow(dim, 0, k) if x.rank else part for part in sort(x, dim, largest)]


@rule("searchsorted")
def search_sorted(
    edges: Symbol, x: Symbol, *, right: bool = False, side: Any = None, **options: Any
) -> Symbol:
    if options.get("sorter") is not None:
        edges = gather_along(edges, -1, options["sorter"])
    edges, x = edges if edges.rank == 1 else edges.unsqueeze(-2), x.unsqueeze(-1)
    above = edges > x if right or side == "right" else edges >= x
    return above.eq(0).sum(-1)


RULES["bucketize"] = lambda x, edges, **options: search_sorted(edges, x, **options)
