"""Elementwise arithmetic, comparisons, logic and special functions."""

import math
import sys
from functools import partial
from typing import Any

import torch

from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.graph.compute import operand
from pipeline.compiler.rules.table import RULES, Context, rule
from pipeline.compiler.rules.tensor import Symbol, apply, where

_PRIMITIVES = (
    *("neg", "abs", "sqrt", "exp", "expm1", "log1p", "floor", "ceil", "trunc", "fmod", "copysign", "hypot"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
    *("erf", "erfc", "erfinv", "lgamma", "digamma", "i0", "igamma", "igammac", "mul", "eq", "ne", "lt", "le"),
)
RULES.update({name: partial(apply, name) for name in _PRIMITIVES})
RULES.update(
    {f"special_{name}": partial(apply, name) for name in ("ndtri", "log_ndtr", "erfcx", "i0e", "i1", "i1e")}
)


@rule("add", context=True)
def add(op: Context, a: Symbol, b: Any, alpha: float = 1) -> Symbol:
    total = a + b * alpha
    return total.ne(0) if op.result.dtype == torch.bool else total


@rule("div")
def divide(a: Symbol, b: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    return apply("trunc", a / b) if rounding_mode else a / b


@rule("floor_divide")
def floor_divide(a: Symbol, b: Any) -> Symbol:
    # Not floor(a / b): 1 // 0.1 is 9, although 1 / 0.1 rounds to 10.
    return where(apply("eq", a.full(0), b), a / b, apply("round", (a - remainder(a, b)) / b))


@rule("remainder")
def remainder(a: Any, b: Any) -> Symbol:
    rest = apply("fmod", a, b)
    return where(rest.ne(0) & (rest < 0).ne(b < 0), rest + b, rest)


@rule("round")
def round_(x: Symbol, decimals: int = 0) -> Symbol:
    return apply("round", x * 10.0**decimals) / 10.0**decimals


@rule("sign", "sgn")
def sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


@rule("log")
def log(x: Symbol) -> Symbol:
    if x.view.node.op != "exp":
        return apply("log", x)
    # Every positive latent value is an exponential. Its overflow and underflow must still show.
    power = Symbol(operand(x.view, 0))
    return where(
        power > math.log(sys.float_info.max), math.inf, where(power < -745.1332191019411, -math.inf, power)
    )


@rule("pow")
def power(base: Any, exponent: Any) -> Symbol:
    known = exponent.view.number if isinstance(exponent, Symbol) else exponent
    if not isinstance(base, Symbol) or known is None:
        return apply("pow", base, exponent)
    if known == 0:
        return base.full(1, base.shape)
    if known in (0.5, -0.5):
        return apply("sqrt", base) if known > 0 else 1 / apply("sqrt", base)
    if known not in range(-8, 9):
        return apply("pow", base, known)
    result = base
    for bit in f"{abs(int(known)):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result if known > 0 else 1 / result


@rule("clamp")
def clamp(x: Symbol, min: Any = None, max: Any = None) -> Symbol:
    x = x if min is None else apply("max", x, min)
    return x if max is None else apply("min", x, max)


RULES["hardtanh"] = lambda x, min_val=-1, max_val=1: clamp(x, min_val, max_val)


@rule("nan_to_num")
def nan_to_num(x: Symbol, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Symbol:
    high = sys.float_info.max if posinf is None else posinf
    low = -sys.float_info.max if neginf is None else neginf
    return where(x.ne(x), nan or 0, where(x.eq(math.inf), high, where(x.eq(-math.inf), low, x)))


def _times_log(logarithm: Any, x: Any, y: Any) -> Symbol:
    like = x if isinstance(x, Symbol) else y
    x, y = (value if isinstance(value, Symbol) else like.full(value) for value in (x, y))
    return where(x.eq(0) & y.eq(y), 0, x * logarithm(y))


RULES.update(xlogy=partial(_times_log, log), special_xlog1py=partial(_times_log, partial(apply, "log1p")))


@rule("logaddexp")
def logaddexp(a: Symbol, b: Symbol) -> Symbol:
    spread = where(a.eq(b), 0, abs(a - b))  # the tie avoids inf - inf
    return apply("max", a, b) + apply("log1p", apply("exp", -spread))


@rule("mvlgamma")
def mvlgamma(x: Symbol, p: int) -> Symbol:
    terms = [apply("lgamma", x - index / 2) for index in range(p)]
    return sum(terms, x.full(p * (p - 1) / 4 * math.log(math.pi)))


def _on_booleans(function: Any, op: Context, *args: Any) -> Symbol:
    if op.result.dtype != torch.bool:
        raise Uncompilable("a bitwise operation on integers has no rule")
    return function(*args)


for _name, _function in {
    "bitwise_not": lambda x: x.eq(0),
    "bitwise_and": partial(apply, "and"),
    "bitwise_or": partial(apply, "or"),
    "bitwise_xor": partial(apply, "ne"),
}.items():
    rule(_name, context=True)(partial(_on_booleans, _function))


@rule("_to_copy", context=True)
def convert(op: Context, x: Symbol, **target: Any) -> Symbol:
    return _converted(x, op.args[0], op.result)


@rule("copy", "fill", context=True)
def copy(op: Context, x: Symbol, source: Any, non_blocking: bool = False) -> Symbol:
    if not isinstance(source, Symbol):
        return x.full(torch.tensor(source, dtype=torch.float64).to(op.result.dtype).item(), x.shape)
    return _converted(source, op.args[1], op.result).expand(x.shape)


def _converted(x: Symbol, source: torch.Tensor, target: torch.Tensor) -> Symbol:
    if target.dtype == torch.bool and source.dtype != torch.bool:
        return x.ne(0)
    if x.view.node.op == "call" and x.view.node.detail[0] == "permutation":
        return x
    return apply("trunc", x) if source.is_floating_point() and not target.is_floating_point() else x


RULES.update(
    maximum=partial(apply, "max"),
    minimum=partial(apply, "min"),
    clamp_min=partial(apply, "max"),
    clamp_max=partial(apply, "min"),
    where=where,
    sub=lambda a, b, alpha=1: a - b * alpha,
    rsub=lambda a, b, alpha=1: b - a * alpha,
    gt=lambda a, b: apply("lt", b, a),
    ge=lambda a, b: apply("le", b, a),
    reciprocal=lambda x: 1 / x,
    rsqrt=lambda x: 1 / apply("sqrt", x),
    exp2=lambda x: apply("pow", 2, x),
    log2=lambda x: log(x) / math.log(2),
    log10=lambda x: log(x) / math.log(10),
    frac=lambda x: x - apply("trunc", x),
    isnan=lambda x: x.ne(x),
    isinf=lambda x: abs(x).eq(math.inf),
    isposinf=lambda x: x.eq(math.inf),
    isneginf=lambda x: x.eq(-math.inf),
    logical_not=lambda x: x.eq(0),
    logical_and=lambda a, b: a.ne(0) & b.ne(0),
    logical_or=lambda a, b: a.ne(0) | b.ne(0),
    logical_xor=lambda a, b: a.ne(0).ne(b.ne(0)),
    masked_fill=lambda x, mask, value: where(mask, value, x),
    addcmul=lambda x, a, b, value=1: x + value * a * b,
    addcdiv=lambda x, a, b, value=1: x + value * a / b,
    lerp=lambda start, end, weight: start + weight * (end - start),
    clone=lambda x, **layout: x,
    zero=lambda x: x.full(0, x.shape),
)
