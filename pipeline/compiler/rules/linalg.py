"""Matrix products, factorisations and solves."""

import math
from typing import Any

import numpy as np
import torch

from pipeline.compiler.graph import compute
from pipeline.compiler.rules.arithmetic import log, sign
from pipeline.compiler.rules.indexing import gather_along
from pipeline.compiler.rules.table import RULES, Context, rule
from pipeline.compiler.rules.tensor import Symbol, call, concatenate, where

_BLAS_SIDE = 48  # with a shorter side than this, a loop fused with its neighbours is faster
_UNROLLED_SIDE = 3


def _inner_product(a: Symbol, b: Symbol) -> Symbol:
    shape = np.broadcast_shapes(a.shape, b.shape)
    return Symbol(compute.reduce("add", [a.expand(shape).view, b.expand(shape).view], len(shape) - 1))


@rule("mm", "bmm")
def matmul(a: Symbol, b: Symbol) -> Symbol:
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if min(rows, inner, columns) < _BLAS_SIDE:
        return _inner_product(a.unsqueeze(-2), b.transposed.unsqueeze(-3))
    return call("matmul", [a, b], [math.prod(a.shape[:-2]), rows, inner, columns], (*a.shape[:-1], columns))


def _plus_product(multiply: Any) -> Any:
    def combined(x: Symbol, a: Symbol, b: Symbol, beta: float = 1, alpha: float = 1) -> Symbol:
        return multiply(a, b) * alpha + (x * beta if beta else 0)

    return combined


RULES.update(
    mv=_inner_product,
    dot=_inner_product,
    vdot=_inner_product,
    addmm=_plus_product(matmul),
    baddbmm=_plus_product(matmul),
    addmv=_plus_product(_inner_product),
    addr=_plus_product(lambda a, b: a.unsqueeze(-1) * b),
)


def _sizes(matrices: Symbol) -> list[int]:
    return [math.prod(matrices.shape[:-2]), *matrices.shape[-2:]]


def _failed(succeeded: Symbol) -> Symbol:
    """LAPACK's status for each matrix, from a test of each of its pivots."""
    return succeeded.eq(0).sum(-1).ne(0)


@rule("linalg_cholesky_ex")
def cholesky_ex(a: Symbol, *, upper: bool = False, check_errors: bool = False) -> tuple[Symbol, Symbol]:
    a = a.transposed if upper else a
    lower = call("cholesky", [a], _sizes(a), a.shape)
    return lower.transposed if upper else lower, _failed(lower.diagonal() > 0)


RULES["cholesky"] = lambda a, upper=False: cholesky_ex(a, upper=upper)[0]


@rule("linalg_solve_triangular")
def solve_triangular(
    a: Symbol, b: Symbol, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Symbol:
    if not left:
        return solve_triangular(
            a.transposed, b.transposed, upper=not upper, unitriangular=unitriangular
        ).transposed
    batch, side = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    a, b = a.expand(batch + a.shape[-2:]), b.expand(batch + b.shape[-2:])
    if not 0 < side <= _UNROLLED_SIDE:
        return call("solve_triangular", [a, b], [*_sizes(b), upper, unitriangular], b.shape)
    solved: dict[int, Symbol] = {}
    for row in reversed(range(side)) if upper else range(side):
        rest, coefficients = b.narrow(-2, row, 1), a.narrow(-2, row, 1)
        for column, known in solved.items():
            rest = rest - coefficients.narrow(-1, column, 1) * known
        solved[row] = rest if unitriangular else rest / coefficients.narrow(-1, row, 1)
    return concatenate([solved[row] for row in range(side)], -2)


@rule("cholesky_solve")
def cholesky_solve(b: Symbol, factor: Symbol, upper: bool = False) -> Symbol:
    lower = factor.transposed if upper else factor
    return solve_triangular(lower.transposed, solve_triangular(lower, b, upper=False), upper=True)


def _eye(like: Symbol) -> Symbol:
    return like.constant(np.eye(like.shape[-1])).expand(like.shape)


RULES["cholesky_inverse"] = lambda factor, upper=False: cholesky_solve(_eye(factor), factor, upper)


def _lu(a: Symbol) -> tuple[Symbol, Symbol, Symbol]:
    """Packed factors of a square matrix, LAPACK's pivots, and its status."""
    side = a.shape[-1]
    both = call("lu", [a], _sizes(a), (*a.shape[:-2], side + 1, side))
    factors = both.narrow(-2, 0, side)
    return factors, both.select(-2, side), _failed(factors.diagonal().ne(0))


def _lu_as_in_torch(op: Context, a: Symbol, torchs: torch.Tensor) -> tuple[Symbol, Symbol, Symbol]:
    """torch may factor the transpose to save a copy, and its backward pass then counts on that."""
    is_plain = torch.allclose(torch.linalg.lu_factor_ex(op.args[0]).LU, torchs, equal_nan=True)
    return _lu(a if is_plain else a.transposed)


@rule("linalg_lu_solve")
def lu_solve(
    factors: Symbol, pivots: Symbol, b: Symbol, *, left: bool = True, adjoint: bool = False
) -> Symbol:
    if not left:
        return lu_solve(factors, pivots, b.transposed, adjoint=not adjoint).transposed
    b = b.expand(np.broadcast_shapes(factors.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    sizes = [math.prod(pivots.shape[:-1]), pivots.shape[-1], adjoint]
    order = call("pivot_order", [pivots], sizes, pivots.shape).unsqueeze(-1).expand(b.shape)
    if adjoint:
        half = solve_triangular(factors.transposed, b, upper=False)
        return gather_along(
            solve_triangular(factors.transposed, half, upper=True, unitriangular=True), -2, order
        )
    half = solve_triangular(factors, gather_along(b, -2, order), upper=False, unitriangular=True)
    return solve_triangular(factors, half, upper=True)


@rule("_linalg_solve_ex", context=True)
def solve_ex(
    op: Context, a: Symbol, b: Symbol, *, left: bool = True, check_errors: bool = False
) -> list[Symbol | None]:
    factors, pivots, status = _lu(a)
    is_vector = b.rank == 1 or (b.rank == a.rank - 1 and b.shape == a.shape[:-1])
    solution = lu_solve(factors, pivots, b.unsqueeze(-1) if is_vector else b, left=left)
    return [
        solution.select(-1, 0) if is_vector else solution,
        *_lu_as_in_torch(op, a, op.result[1])[:2],
        status,
    ]


@rule("linalg_inv_ex")
def inverse_ex(a: Symbol, *, check_errors: bool = False) -> tuple[Symbol, Symbol]:
    factors, pivots, status = _lu(a)
    return lu_solve(factors, pivots, _eye(a)), status


def _swap_signs(pivots: Symbol) -> Symbol:
    return where(pivots.eq(pivots.positions(-1) + 1), 1, -1)


@rule("_linalg_slogdet", context=True)
def sign_and_log_determinant(op: Context, a: Symbol) -> list[Symbol]:
    factors, pivots, _ = _lu_as_in_torch(op, a, op.result[2])
    signs = sign(factors.diagonal()) * _swap_signs(pivots)
    return [signs.reduce("mul", -1), log(abs(factors.diagonal())).sum(-1), factors, pivots]


@rule("_linalg_det", context=True)
def determinant(op: Context, a: Symbol) -> list[Symbol]:
    factors, pivots, _ = _lu_as_in_torch(op, a, op.result[1])
    return [(factors.diagonal() * _swap_signs(pivots)).reduce("mul", -1), factors, pivots]
