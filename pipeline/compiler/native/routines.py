"""Whole-array routines: factorisations, solves, running totals and sorting. Matrices are row-major.

Each takes the function being written, its result, its operands and their sizes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from pipeline.compiler.native.ir import FLOAT, INT, Function, Pointer, Value
from pipeline.compiler.native.libraries import call_scipy
from pipeline.compiler.native.operations import compute

_LAPACK_SIDE = 32  # below it, the library's set-up costs more than the arithmetic
_LANES = 4


def _fortran(code: Function, name: str, *args: Any) -> None:
    """BLAS or LAPACK, which take everything by reference and see a row-major matrix as its transpose."""

    def by_reference(arg: Any) -> Pointer:
        if isinstance(arg, Pointer):
            return arg
        kind = {str: "i8", int: "i32", float: FLOAT}[type(arg)]
        return code.variable(code.constant(ord(arg) if kind == "i8" else arg, kind))

    module = "linalg.cython_blas" if name in ("dgemm", "dtrsm") else "linalg.cython_lapack"
    call_scipy(code, module, name, [by_reference(arg) for arg in args])


def _copy(code: Function, out: Pointer, source: Pointer, count: int) -> None:
    code.call("llvm.memcpy.p0.p0.i64", [out, source, code.constant(8 * count, INT), code.constant(0, "i1")])


def matmul(
    code: Function, out: Pointer, a: Pointer, b: Pointer, batch: int, rows: int, inner: int, columns: int
) -> None:
    with code.loop(batch) as k:
        left, right, product = a + k * (rows * inner), b + k * (inner * columns), out + k * (rows * columns)
        _fortran(
            code,
            "dgemm",
            "N",
            "N",
            columns,
            rows,
            inner,
            1.0,
            right,
            columns,
            left,
            inner,
            0.0,
            product,
            columns,
        )


def cholesky(code: Function, out: Pointer, a: Pointer, batch: int, side: int, _: int) -> None:
    """The lower factor. A matrix that is not positive definite gets a diagonal that is not all positive."""
    _copy(code, out, a, batch * side * side)
    with code.loop(batch) as k:
        factor = out + k * (side * side)
        if side >= _LAPACK_SIDE:
            status = code.array(1, "i32")
            _fortran(code, "dpotrf", "U", side, factor, side, status)
            with code.when(status[0].ne(0)):
                factor[0] = math.nan
        else:
            with code.loop(side) as j:
                pivot = _less_dot(code, factor + j * side, factor + j * side, j).intrinsic("sqrt")
                factor[j * side + j], inverse = pivot, 1.0 / pivot
                with code.loop(side, j + 1) as i:
                    factor[i * side + j] = _less_dot(code, factor + i * side, factor + j * side, j) * inverse
        with code.loop(side) as i, code.loop(side, i + 1) as j:
            factor[i * side + j] = 0.0


def _less_dot(code: Function, left: Pointer, right: Pointer, count: Value) -> Value:
    """left[count] - left[:count] . right[:count]"""
    total = code.variable(left[count])
    with code.loop(count) as k:
        total[0] = total[0] - left[k] * right[k]
    return total[0]


def solve_triangular(
    code: Function,
    out: Pointer,
    a: Pointer,
    b: Pointer,
    batch: int,
    side: int,
    columns: int,
    upper: int,
    unit: int,
) -> None:
    with code.loop(batch) as k:
        matrix, given, solved = a + k * (side * side), b + k * (side * columns), out + k * (side * columns)
        if side >= _LAPACK_SIDE:
            _copy(code, solved, given, side * columns)
            form = "R", "L" if upper else "U", "N", "U" if unit else "N"
            _fortran(code, "dtrsm", *form, columns, side, 1.0, matrix, side, solved, columns)
            return

        def solve_columns(first: Value | int, width: int) -> None:
            with code.loop(side) as done:
                i = side - 1 - done if upper else done
                rest = code.variable((given + (i * columns + first)).load(width))
                with code.loop(done) as earlier:
                    j = side - 1 - earlier if upper else earlier
                    known = (solved + (j * columns + first)).load(width)
                    rest.store(rest.load(width) - matrix[i * side + j].splat(width) * known)
                scale = code.constant(1.0) if unit else 1.0 / matrix[i * side + i]
                (solved + (i * columns + first)).store(rest.load(width) * scale.splat(width))

        block = 4 * _LANES
        with code.loop(columns - columns % block, 0, block) as first:
            solve_columns(first, block)
        if columns % block:
            solve_columns(columns - columns % block, columns % block)


def lu(code: Function, out: Pointer, a: Pointer, batch: int, side: int, _: int) -> None:
    """Packed factors with partial pivoting, and LAPACK's pivots in one more row."""
    pivots, status = code.array(side, "i32"), code.array(1, "i32")
    with code.loop(batch) as k:
        given, factors = a + k * (side * side), out + k * (side * (side + 1))
        with code.loop(side) as i, code.loop(side) as j:
            factors[j * side + i] = given[i * side + j]
        _fortran(code, "dgetrf", side, side, factors, side, pivots, status)
        with code.loop(side) as i:
            factors[i + side * side] = pivots[i].cast("sitofp", FLOAT)
            with code.loop(i) as j:
                _swap(factors, i * side + j, j * side + i)


def _swap(array: Pointer, i: Value, j: Value) -> None:
    array[i], array[j] = array[j], array[i]


def pivot_order(code: Function, out: Pointer, pivots: Pointer, batch: int, side: int, inverse: int) -> None:
    """The order of rows that LAPACK's swaps give, or the order that undoes them."""
    with code.loop(batch) as k:
        order, swaps = out + k * side, pivots + k * side
        with code.loop(side) as i:
            order[i] = i.cast("sitofp", FLOAT)
        with code.loop(side) as step:
            i = side - 1 - step if inverse else step
            other = ((swaps[i] >= 1.0) & (swaps[i] <= side)).select(swaps[i], 1.0)
            _swap(order, i, other.cast("fptosi", INT) - 1)


def _running(
    combine: Callable[[Value, Value], Value],
    code: Function,
    out: Pointer,
    x: Pointer,
    outer: int,
    length: int,
    inner: int,
) -> None:
    with code.loop(outer) as i, code.loop(inner) as j:
        start = i * (length * inner) + j
        total = code.variable(x[start])
        out[start] = total[0]
        with code.loop(length, 1) as step:
            total[0] = out[start + step * inner] = combine(total[0], x[start + step * inner])


def _logaddexp(a: Value, b: Value) -> Value:
    spread = a.eq(b).select(0.0, abs(a - b))
    return compute("max", [a, b]) + compute("log1p", [compute("exp", [-spread])])


def argsort(code: Function, out: Pointer, x: Pointer, rows: int, length: int, descending: int) -> None:
    """Shell sort. Ties keep their order, and NaN is the largest, as in torch."""

    def comes_after(i: Value, j: Value) -> Value:
        a, b = (values[index.cast("fptosi", INT)] for index in ((j, i) if descending else (i, j)))
        tie = a.eq(b) | (a.ne(a) & b.ne(b))
        return tie.select(i > j, (a > b) | a.ne(a))

    with code.loop(rows) as row:
        order, values = out + row * length, x + row * length
        with code.loop(length) as i:
            order[i] = i.cast("sitofp", FLOAT)
        for gap in reversed([gap for k in range(1, 30) if (gap := (3**k - 1) // 2) < length]):
            with code.loop(length, gap) as i:
                place = code.variable(i)
                with code.repeat() as go_on_if:
                    go_on_if(place[0] >= gap)
                    go_on_if(comes_after(order[place[0] - gap], order[place[0]]))
                    _swap(order, place[0] - gap, place[0])
                    place[0] = place[0] - gap


ROUTINES: dict[str, Callable[..., None]] = {
    **{
        routine.__name__: routine
        for routine in (matmul, cholesky, solve_triangular, lu, pivot_order, argsort)
    },
    "running_sum": partial(_running, lambda a, b: a + b),
    "running_product": partial(_running, lambda a, b: a * b),
    "running_logsumexp": partial(_running, _logaddexp),
}
