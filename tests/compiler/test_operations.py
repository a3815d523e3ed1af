"""Each rule against torch: values and gradients, at other points than the recorded one."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import linalg, special

from pipeline.compiler.function import CompiledFunction


def compiled_with_gradient(operation, shape):
    def function(point):
        point = point.detach().requires_grad_()
        results = operation(point.view(shape))
        results = [results] if isinstance(results, torch.Tensor) else list(results)
        total = sum((r * torch.arange(r.numel()).view(r.shape).double().cos()).sum() for r in results)
        return [*results, *(torch.autograd.grad(total, point) if total.requires_grad else ())]

    generator = np.random.default_rng(0)
    points = generator.normal(size=(3, math.prod(shape)))
    return CompiledFunction(function, torch.tensor(points[0])), points[1:]


def assert_matches_torch(operation, shape):
    compiled, points = compiled_with_gradient(operation, shape)
    for point in points:
        expected = compiled.eager(point)
        assert np.isfinite(expected).any()
        np.testing.assert_allclose(compiled(point), expected, rtol=1e-8, atol=1e-9)


def unit(x):
    return x.sigmoid()


def positive(x):
    return x.exp() + 0.1


def covariance(x):
    return x @ x.mT + torch.eye(x.shape[-2], dtype=x.dtype)


ELEMENTWISE = {
    "trigonometry": lambda x: [x.tan(), unit(x).asin(), unit(x).acos(), x.atan2(x.flip(0)), x.hypot(x + 1)],
    "hyperbolic": lambda x: [x.sinh(), x.cosh(), x.asinh(), (1 + positive(x)).acosh(), unit(x).atanh()],
    "rounding": lambda x: [x.floor(), x.ceil(), x.trunc(), x.round(decimals=1), x.frac(), x.sign()],
    "remainders": lambda x: [x % 0.7, x % -0.7, x.fmod(0.7), x.detach() // 0.3, x.copysign(x.flip(0))],
    "integers": lambda x: [(9 * x).long() // 2, (9 * x).long() % 3, (49 * x.sign().long() / 49).floor()],
    "powers": lambda x: [positive(x) ** x, 2**x, x**-2, x**5, positive(x).rsqrt(), x.exp2(), x**0],
    "logarithms": lambda x: [positive(x).log2(), positive(x).log10(), special.xlog1py(x, positive(x))],
    "gamma": lambda x: [x.lgamma(), positive(x).digamma(), (3 + positive(x)).mvlgamma(3)],
    "incomplete gamma": lambda x: [
        special.gammainc(x.detach().abs(), positive(x)),
        special.gammaincc(unit(x).detach(), unit(x)),
    ],
    "normal": lambda x: [
        x.erfc(),
        x.tanh().erfinv(),
        special.ndtr(x),
        special.ndtri(unit(x)),
        special.log_ndtr(9 * x),
    ],
    "bessel": lambda x: [special.i0(x), special.i0e(x), special.i1(x), special.i1e(x), special.erfcx(x)],
    "activations": lambda x: [F.elu(x), F.selu(x), F.gelu(x), F.hardtanh(x), F.mish(x), F.softplus(x, 2, 1)],
    "logits": lambda x: [unit(x).logit(), unit(x).logit(0.3), F.binary_cross_entropy_with_logits(x, unit(x))],
    "logic": lambda x: [
        (x > 0) & ~(x > 1),
        (x > 0) ^ (x < 1),
        (x > 0) + (x > 1),
        x.logical_or(x * 0),
        x.isfinite(),
    ],
    "fused": lambda x: [
        x.addcmul(x, x, value=2),
        x.addcdiv(x, positive(x)),
        x.lerp(x.exp(), 0.3),
        x.clamp(x.flip(0)),
    ],
}
MATRIX = {
    "moments": lambda x: [x.var(0), x.std(), x.prod(1), x.nansum(), x.norm(1), x.norm(math.inf), x.trace()],
    "extremes": lambda x: [*x.max(1), *x.min(0, True), x.argmax(), x.max(), (x > 0).any(0), (x > -1).all(1)],
    "running": lambda x: [x.cumsum(0), x.cumprod(1), x.logcumsumexp(1), x.diff()],
    "sorting": lambda x: [*x.sort(), *x.sort(0, descending=True), *x.topk(2), x.round().sort(stable=True)[1]],
    "searching": lambda x: [
        torch.searchsorted(x[0].sort()[0], x),
        torch.bucketize(x, x[0].sort()[0], right=True),
    ],
    "scatter": lambda x: [x.scatter(1, x.argmax(1, True), 0.0), x.index_fill(0, x[0].argmin(), 2.0)],
    "embedding": lambda x: [F.embedding(torch.tensor([[1, 0, 1]]), x), F.one_hot(x.argmax(1), len(x))],
    "layers": lambda x: [
        F.layer_norm(x, x.shape[1:]),
        F.linear(x, x, x[0]),
        F.conv1d(x[None], x[None, :, :2]),
    ],
    "cholesky": lambda x: [linalg.cholesky(covariance(x)), linalg.cholesky(covariance(x), upper=True)],
    "triangular": lambda x: [
        linalg.solve_triangular(covariance(x), x[:, :2], upper=False),
        linalg.solve_triangular(covariance(x), x, upper=True, left=False),
        linalg.solve_triangular(x / len(x), x, upper=True, unitriangular=True),
    ],
    "cholesky solves": lambda x: [
        x.cholesky_solve(linalg.cholesky(covariance(x))),
        linalg.cholesky(covariance(x)).cholesky_inverse(),
    ],
    "general solves": lambda x: [
        linalg.solve(x, x[0].exp()),
        linalg.solve(x, x.exp(), left=False),
        x.inverse(),
    ],
    "determinants": lambda x: [*linalg.slogdet(x), (x / len(x) ** 0.5).det(), covariance(x).logdet()],
    "batches": lambda x: [
        linalg.cholesky(covariance(torch.stack([x, x.mT]))),
        torch.stack([x, x.exp()]).inverse(),
    ],
    "left to torch": lambda x: [linalg.eigvalsh(covariance(x)), (x / 9).matrix_exp(), torch.cdist(x, x + 1)],
}


@pytest.mark.parametrize("size", [2, 21])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_rules(name, size):
    assert_matches_torch(ELEMENTWISE[name], (size,))


@pytest.mark.parametrize("side", [2, 9])
@pytest.mark.parametrize("name", MATRIX)
def test_matrix_rules(name, side):
    assert_matches_torch(MATRIX[name], (side, side))


@pytest.mark.parametrize("name", ["cholesky", "triangular", "batches"])
def test_large_matrices_go_through_blas_and_lapack(name):
    assert_matches_torch(MATRIX[name], (50, 50))


def test_arrays_too_large_for_the_stack():
    assert_matches_torch(lambda x: x.exp().softmax(0).cumsum(0), (30_000,))


@pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "lgamma", "digamma", "sigmoid", "erf", "erfc"],
)
def test_vector_functions_are_accurate_over_all_doubles(name):
    generator = np.random.default_rng(0)
    edges = [0, 1, 2, math.inf, math.nan, 5e-324, 1e-308, 1.7e308, 709.78, 709.79, 745.1, 745.2, math.pi]
    magnitudes = [10 ** generator.uniform(-top, top, 3000) for top in (1, 3, 8, 300)]
    point = np.concatenate([*magnitudes, edges])
    point = np.concatenate([point, -point if name not in ("lgamma", "digamma") else -point[:3000]])
    compiled = CompiledFunction(lambda x: [getattr(x, name)()], torch.ones(len(point), dtype=torch.float64))
    # The gamma functions have zeros and poles, near which torch's own error is not relative either.
    tolerance = {"rtol": 1e-10, "atol": 1e-13} if "gamma" in name else {"rtol": 1e-15, "atol": 1e-307}
    tolerance["rtol"] *= 200 if "erf" in name else 1
    np.testing.assert_allclose(compiled(point), compiled.eager(point), **tolerance)
