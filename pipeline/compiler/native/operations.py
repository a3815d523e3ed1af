"""The elementwise primitives, on scalars and on vectors."""

import math
import operator
from collections.abc import Callable, Sequence

from pipeline.compiler.native import vector_math
from pipeline.compiler.native.ir import FLOAT, Value
from pipeline.compiler.native.libraries import call_scipy


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """NaN if either is."""
    if a.is_constant or b.is_constant:
        known, other = (a, b) if a.is_constant else (b, a)
        return known.ne(known).select(known, beats(known, other).select(known, other))
    return b.ne(b).select(b, beats(b, a).select(b, a))  # of 0.0 and -0.0, torch returns the first


def _without_branches(function: Callable[..., Value], args: Sequence[Value]) -> Value:
    """x86 has no conditional move for floats, so LLVM may branch on a scalar choice, but never on a vector's.

    Thousands of such branches are slow to compile, and as slow to run when they cannot be predicted.
    """
    return function(*(arg.splat(2) for arg in args)).lane(0)


def _truth(condition: Value) -> Value:
    return condition.select(1.0, 0.0)


_INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "copy": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "max": lambda a, b: _extreme(operator.gt, a, b),
    "min": lambda a, b: _extreme(operator.lt, a, b),
    "eq": lambda a, b: _truth(a.eq(b)),
    "ne": lambda a, b: _truth(a.ne(b)),
    "lt": lambda a, b: _truth(a < b),
    "le": lambda a, b: _truth(a <= b),
    "and": operator.mul,  # truth values are 0 and 1
    "or": lambda a, b: (a > b).select(a, b),
    "where": lambda condition, a, b: condition.ne(0.0).select(a, b),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "round": lambda x: x.intrinsic("rint"),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
}


_CHOICES = ("max", "min", "where")


def _gamma_range(x: Value) -> Value:
    return (x > 1e-300) & (x < 1e30)


# Each with the range that it covers. Outside it, and for other functions, a library is called lane by lane.
_VECTORISED: dict[str, tuple[Callable[..., Value], Callable[..., Value] | None]] = {
    "exp": (vector_math.exp, None),
    "expm1": (vector_math.expm1, None),
    "log": (vector_math.log, None),
    "log1p": (vector_math.log1p, None),
    "tanh": (vector_math.tanh, None),
    "erf": (vector_math.erf, None),
    "erfc": (vector_math.erfc, None),
    "sin": (vector_math.sin, lambda x: abs(x) < 1e9),
    "cos": (vector_math.cos, lambda x: abs(x) < 1e9),
    "pow": (vector_math.power, lambda x, y: (x > 1e-300) & (x < math.inf) & (abs(y) < math.inf)),
    "lgamma": (vector_math.lgamma, _gamma_range),
    "digamma": (vector_math.digamma, _gamma_range),
}
_SLOW_IN_LIBRARIES = ("lgamma", "digamma")
_IN_SCIPY = {"digamma": "psi", "igamma": "gammainc", "igammac": "gammaincc"} | {
    name: name for name in ("erfinv", "ndtri", "log_ndtr", "erfcx", "i0", "i0e", "i1", "i1e")
}


def is_cheap(op: str) -> bool:
    return op in _INSTRUCTIONS


def is_vectorised(op: str) -> bool:
    return op in _INSTRUCTIONS or op.removesuffix("_moderate") in _VECTORISED


def compute(op: str, args: Sequence[Value], *, inline: bool = False) -> Value:
    """`inline` suits a loop; elsewhere one copy of a long function keeps the code, and compiling, short."""
    if op in _INSTRUCTIONS:
        if op in _CHOICES and args[0].width == 1:
            return _without_branches(_INSTRUCTIONS[op], args)
        return _INSTRUCTIONS[op](*args)
    op = op.removesuffix("_moderate")
    code, width = args[0].code, args[0].width
    if op not in _VECTORISED or (width == 1 and op not in _SLOW_IN_LIBRARIES):
        return _lane_by_lane(op, args)
    name = f"{op}.{width}"
    if not code.module.defines(name):
        body = code.module.define(name, args[0].type, [arg.type for arg in args])
        parameters = [Value(body, f"%a{index}", FLOAT, width) for index in range(len(args))]
        function, covers = _VECTORISED[op]
        if covers:
            with body.when(covers(*parameters).all().eq(0)):
                body.finish(_in_a_loop(op, parameters))
        body.finish(function(*parameters))
    return code.call(name, args, FLOAT, width, "alwaysinline" if inline else "")


def _lane_by_lane(op: str, args: Sequence[Value]) -> Value:
    code = args[0].code
    if args[0].width > 1:
        return _in_a_loop(op, args)
    if op in _IN_SCIPY:
        return call_scipy(
            code, "special.cython_special", _IN_SCIPY[op], [*args, code.constant(1, "i32")], FLOAT
        )
    return code.call(op, args, FLOAT, note="memory(none) willreturn")


def _in_a_loop(op: str, args: Sequence[Value]) -> Value:
    code, width = args[0].code, args[0].width
    stored = [code.variable(arg) for arg in args]
    with code.loop(width) as lane:
        stored[0][lane] = _lane_by_lane(op, [array[lane] for array in stored])
    return stored[0].load(width)
