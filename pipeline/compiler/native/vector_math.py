"""Elementary functions without branches or tables, so that they run in vector lanes.

Each is within a few units in the last place. Their polynomials are Taylor series, shortened exactly.
"""

import functools
import math
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from pipeline.compiler.native.ir import Value

_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # short enough for n * _LN2_HIGH to be exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_PI_LOW = math.sin(math.pi)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_GAMMA_SHIFT = 8


def _shortened(series: Sequence[Fraction], radius: float, degree: int) -> list[float]:
    """Chebyshev economisation: the polynomial of this degree that is nearly the best within the radius."""
    terms = list(series)
    for top in range(len(terms) - 1, degree, -1):
        chebyshev = np.polynomial.chebyshev.cheb2poly([0] * top + [1])
        leading = terms.pop()
        for power in range(top):
            terms[power] -= (
                leading * Fraction(radius) ** (top - power) * int(chebyshev[power]) / 2 ** (top - 1)
            )
    return [float(term) for term in terms]


@functools.cache
def _coefficients(name: str) -> list[float]:
    if name == "exp":  # (exp(r) - 1 - r) / r^2
        return _shortened([Fraction(1, math.factorial(k + 2)) for k in range(14)], 0.3466, 9)
    if name == "log":  # (2 atanh(s) - 2 s) / s^3, in powers of s^2
        return _shortened([Fraction(2 * (1 - k % 2), k + 3) for k in range(21)], 0.1716, 12)[::2]
    series = [Fraction((k % 4 - 1) * (1 - k % 2), math.factorial(k + 3)) for k in range(23)]
    return _shortened(series, 1.571, 16)[::2]  # (sin(r) - r) / r^3, in powers of r^2


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, whose multiply-adds do not wait for each other as Horner's do."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [terms[k + 1] * x + terms[k] for k in range(0, len(terms) - 1, 2)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x if len(terms) > 1 else x
    return terms[0]


def _bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def _at_least(x: Value, low: float) -> Value:
    return (x < low).select(low, x)  # keeps NaN


def _at_most(x: Value, high: float) -> Value:
    return (x > high).select(high, x)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """n, in the low bits of an integer, and p, such that exp(x) = 2^n (1 + p)."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return rounded.bits(), r * r * _polynomial(r, _coefficients("exp")) + r


def _two_to(n: Value, plus: int = 0) -> Value:
    return ((n + (1023 + plus)) << 52).from_bits()


def exp(x: Value) -> Value:
    n, p = _split_exp(_at_most(_at_least(x, -746.0), 710.0))
    half = n >> 1  # two factors, as 2^n alone may overflow or be subnormal
    first = _two_to(half)
    return (first * p + first) * _two_to(n - half)


def expm1(x: Value) -> Value:
    n, p = _split_exp(_at_most(_at_least(x, -40.0), 710.0))
    half = _two_to(n, -1)
    return (half * p + (half - 0.5)) * 2.0


def tanh(x: Value) -> Value:
    n, p = _split_exp(_at_least(abs(x) * -2.0, -40.0))
    scale = _two_to(n)
    below_one = scale * p + (scale - 1.0)
    return (below_one / (below_one + 2.0)).intrinsic("copysign", x)


def split_log(x: Value) -> tuple[Value, Value]:
    """n and m, with x = 2^n m and m within a factor of sqrt(2) of 1, for a normal positive x."""
    low = _bits(math.sqrt(0.5))
    bits = x.bits() + (_bits(1.0) - low)
    n = ((bits >> 52) | _bits(2.0**52)).from_bits() - (2.0**52 + 1023)
    return n, ((bits & (2**52 - 1)) + low).from_bits()


def _join_log(n: Value, f: Value) -> Value:
    """log(2^n (1 + f))."""
    s = f / (f + 2.0)
    square = s * s
    return n * math.log(2) + (s * square * _polynomial(square, _coefficients("log")) + (s + s))


def _log_edges(x: Value, regular: Value) -> Value:
    return (x > 0.0).select((x < math.inf).select(regular, x), x.eq(0.0).select(-math.inf, math.nan))


def _normal_log(x: Value) -> Value:
    n, m = split_log(x)
    return _join_log(n, m - 1.0)


def log(x: Value) -> Value:
    subnormal = x < 2.0**-1022
    n, m = split_log(subnormal.select(x * 2.0**54, x))
    return _log_edges(x, _join_log(n - subnormal.select(54.0, 0.0), m - 1.0))


def log1p(x: Value) -> Value:
    total = x + 1.0
    n, m = split_log(total)
    return _log_edges(total, _join_log(n, n.eq(0.0).select(x, m - 1.0)))


def _sine(x: Value, half_turns: float) -> Value:
    """sin(x + pi * half_turns), for |x| < 1e9."""
    rounded = (x * (1 / math.pi) + half_turns) + _ROUNDER
    n = half_turns - (rounded - _ROUNDER)
    r = n.intrinsic("fma", _PI_LOW, n.intrinsic("fma", math.pi, x))
    square = r * r
    sine = r * square * _polynomial(square, _coefficients("sin")) + r
    return (sine.bits() ^ (rounded.bits() << 63)).from_bits()


def sin(x: Value) -> Value:
    return _sine(x, 0.0)


def cos(x: Value) -> Value:
    return _sine(x, 0.5)


def power(x: Value, y: Value) -> Value:
    """For a normal positive x and a finite y. The error grows with the result's exponent, up to 1e-13."""
    return exp(y * _normal_log(x))


@functools.cache
def _erfcx_coefficients() -> list[float]:
    """Of (1 + 2 x) exp(x^2) erfc(x), which is nearly flat, in powers of (x - 4) / (x + 4)."""
    from scipy.special import erfcx

    def flattened(t: Any) -> Any:
        x = 4 * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(flattened, 23)).tolist()


def _upper_tail(x: Value) -> Value:
    """erfc(|x|), to a relative 1e-13."""
    x = _at_most(abs(x), 30.0)
    inverse = 1.0 / ((x + 4.0) * (x * 2.0 + 1.0))
    t = (x - 4.0) * (x * 2.0 + 1.0) * inverse
    return _polynomial(t, _erfcx_coefficients()) * (x + 4.0) * inverse * exp(-(x * x))


def erfc(x: Value) -> Value:
    tail = _upper_tail(x)
    return (x < 0.0).select(2.0 - tail, tail)


def erf(x: Value) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12)]
    return (abs(x) < 0.5).select(
        x * _polynomial(x * x, series), (1.0 - _upper_tail(x)).intrinsic("copysign", x)
    )


def _rising(x: Value) -> tuple[Value, Value]:
    """x (x + 1) ... (x + 7), and its derivative."""
    product, slope = x, x.like(1.0)
    for step in range(1, _GAMMA_SHIFT):
        product, slope = product * (x + step), slope * (x + step) + product
    return product, slope


def lgamma(x: Value) -> Value:
    """Stirling's series at x + 8, for 1e-300 < x < 1e30. Near its zeros the error is about 1e-14."""
    y = x + _GAMMA_SHIFT
    inverse = 1.0 / y
    series = _polynomial(inverse * inverse, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    stirling = (y - 0.5) * _normal_log(y) - y + (inverse * series + 0.5 * math.log(2 * math.pi))
    return stirling - _normal_log(_rising(x)[0])


def digamma(x: Value) -> Value:
    """The derivative of `lgamma`, on the same range."""
    y = x + _GAMMA_SHIFT
    inverse = 1.0 / y
    series = _polynomial(inverse * inverse, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    product, slope = _rising(x)
    return _normal_log(y) - inverse * (inverse * series + 0.5) - slope / product
