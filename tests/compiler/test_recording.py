"""What a recording must not freeze, and what it must refuse."""

import copy
import math
import random

import numpy as np
import pytest
import scipy.stats
import torch

from pipeline.compiler.errors import RejectedPoint, Uncompilable
from pipeline.compiler.function import MOST_PATHS, CompiledFunction
from pipeline.inference.model.program import rejecting


def compile_at(function, *point):
    return CompiledFunction(function, torch.tensor(point, dtype=torch.float64))


def test_each_side_of_a_branch_is_compiled_once_when_first_taken():
    runs = []

    def function(x):
        runs.append(1)
        return [x.exp() if x[0] > 5 else -x if x[0] < 0 else x * 2]

    compiled = compile_at(function, 1.0)
    results = [compiled(np.array([value]))[0] for value in (2, -3, 6, -4, 7, 1)]
    assert results == pytest.approx([4, 3, math.exp(6), 4, math.exp(7), 2])
    assert len(runs) == 3


def test_a_function_with_nothing_to_give():
    assert compile_at(lambda x: [x[:0]], 1.0)(np.ones(1)).size == 0


def test_too_many_paths_are_refused():
    compiled = compile_at(lambda x: [x * int(x.long())], 0.5)
    with pytest.raises(Uncompilable, match="control flow"):
        for value in range(MOST_PATHS + 1):
            assert compiled(np.array([value + 0.5])) == value * (value + 0.5)


def swallowing(x):
    try:
        return x * x.tolist()[0]
    except Exception:
        return x


@pytest.mark.parametrize(
    ("escape", "reason"),
    [
        (lambda x: x * x[0].item(), "Python number"),
        (lambda x: x * math.exp(x[0]), "Python number"),
        (lambda x: x * torch.Tensor([x[0], x[1]]).double(), "Python number"),
        (lambda x: x * x.tolist()[0], "tolist"),
        (lambda x: torch.from_numpy(x.detach().numpy() ** 2), "numpy"),
        (lambda x: torch.from_numpy(np.asarray(x) ** 2), "__array__"),
        (lambda x: torch.tensor([x[0], x[1]]), "torch.stack"),
        (copy.deepcopy, "deepcopy"),
        (lambda x: x[x > 0].sum(), "mask"),
        (lambda x: x.nonzero().sum(), "shape"),
        (lambda x: x.histc(3), "aten.histc"),
        (swallowing, "tolist"),
    ],
)
def test_a_value_that_leaves_torch_is_refused_with_its_line(escape, reason):
    with pytest.raises(Uncompilable, match=reason) as refusal:
        compile_at(lambda x: [escape(x)], 1.0, 2.0)
    assert "line" in str(refusal.value)


def test_the_same_calls_on_data_compile():
    data = torch.tensor([3.0, -4.0], dtype=torch.float64)
    compiled = compile_at(lambda x: [x * data[0].item() + data.tolist()[1] + x[data > 0]], 1.0, 2.0)
    np.testing.assert_array_equal(compiled(np.array([2.0, 5.0])), [4, 13])


def test_randomness_outside_torch_fails_the_check():
    compiled = compile_at(lambda x: [x * random.random()], 1.0)
    with pytest.raises(Uncompilable, match="disagree"):
        compiled.check([np.ones(1)])


def test_data_keep_the_values_that_they_had_when_read():
    def function(x):
        scratch = torch.arange(8, dtype=torch.float64)
        first = x * scratch
        scratch += 1
        return [first, x * scratch]

    np.testing.assert_array_equal(compile_at(function, 1.0)(np.array([2.0])), 2 * np.r_[0:8, 1:9])


@pytest.mark.parametrize("index", [10, -11, 1e15, -1e300])
@pytest.mark.parametrize("write", [False, True])
def test_an_index_out_of_range_is_an_error(index, write):
    def function(x):
        table = torch.arange(10.0).double()
        return [table.index_put((x.long(),), x, accumulate=True) if write else table[x.long()]]

    compiled = compile_at(function, 1.0, 2.0)
    assert compiled(np.array([9.0, -10.0]))[0] == (-10 if write else 9)
    with pytest.raises(IndexError):
        compiled(np.array([1.0, index]))


def test_a_scalar_index_that_moves_is_one_path():
    runs, table = [], torch.arange(60.0).view(3, 4, 5)

    def function(x):
        runs.append(1)
        at = x[0].long()
        return [table[at], table[None, :, at], table[..., at], table[table[:, 0, 0] > 5, at, 1:]]

    compiled = compile_at(function, 0.0)
    results = {value: compiled(np.array([value])) for value in (1.0, 2.0, -1.0)}
    assert len(runs) == 1
    for value, result in results.items():
        np.testing.assert_array_equal(result, compiled.eager(np.array([value])))


def test_invalid_arguments_and_failed_factorisations_give_nan():
    def function(x):
        try:
            torch.distributions.Bernoulli(x[0], validate_args=True)
            return [torch.linalg.cholesky(x[1] * torch.eye(5))[0, 1] + x]
        except (ValueError, torch.linalg.LinAlgError) as error:
            raise RejectedPoint from error

    compiled = compile_at(function, 0.5, 1.0)
    np.testing.assert_array_equal(compiled(np.array([0.2, 3.0])), [0.2, 3])
    assert np.isnan(compiled(np.array([1.2, 3.0]))).all()
    assert np.isnan(compiled(np.array([0.2, -3.0]))).all()


def test_new_data_of_the_same_shape_reuse_the_machine_code():
    first, second = torch.randn(2, 40, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    one, other = (compile_at(lambda x, y=y: [(x - y).square().sum() / y[0]], 1.0) for y in (first, second))
    assert one.address == other.address
    assert other(np.zeros(1))[0] == pytest.approx((second.square().sum() / second[0]).item())


D, S = torch.distributions, scipy.stats


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (lambda x: D.Normal(x, 2.0), S.norm(0.7, 2)),
        (lambda x: D.Gamma(x, 2.0), S.gamma(0.7, scale=0.5)),
        (lambda x: D.Beta(x, 2.0), S.beta(0.7, 2)),
        (lambda x: D.StudentT(5 * x), S.t(3.5)),
        (lambda x: D.Cauchy(x, 2.0), S.cauchy(0.7, 2)),
        (lambda x: D.Exponential(x), S.expon(scale=1 / 0.7)),
        (lambda x: D.Laplace(x, 2.0), S.laplace(0.7, 2)),
        (lambda x: D.Poisson(30 * x), S.poisson(21)),
        (lambda x: D.Binomial(100, x), S.binom(100, 0.7)),
        (lambda x: D.NegativeBinomial(3, x), S.nbinom(3, 0.3)),
        (lambda x: D.Bernoulli(x), S.bernoulli(0.7)),
        (lambda x: D.Categorical(torch.stack([x**2, 2 * x * (1 - x), (1 - x) ** 2], -1)), S.binom(2, 0.3)),
    ],
)
def test_random_draws_follow_their_distribution(ours, exact):
    compiled = compile_at(lambda x: [ours(x[0]).sample((50,))], 0.4)
    compiled.check([np.array([0.7])])
    draws = np.concatenate([compiled(np.array([0.7]), seed) for seed in range(400)])
    levels = exact.ppf(np.linspace(0.02, 0.98, 25))
    # The Dvoretzky-Kiefer-Wolfowitz bound, with a false alarm once in 10,000.
    allowed = math.sqrt(math.log(2 / 1e-4) / (2 * len(draws)))
    assert np.abs((draws[:, None] <= levels).mean(0) - exact.cdf(levels)).max() < allowed


@pytest.mark.parametrize("shape", [0.05, 0.7, 30.0, 5000.0])
def test_gamma_and_beta_draws_have_unbiased_gradients(shape):
    def function(x):
        x = x.detach().requires_grad_()
        draws = D.Gamma(x, 1.0).rsample((100,)), D.Beta(x, torch.tensor([2.0])).rsample((100,))
        return [torch.autograd.grad(draw.mean(), x)[0] for draw in draws]

    compiled = compile_at(function, 1.0)
    compiled.check([np.array([shape])])
    slopes = np.array([compiled(np.array([shape]), seed) for seed in range(100)])
    assert (np.abs(slopes.mean(0) - [1, 2 / (shape + 2) ** 2]) < 4 * S.sem(slopes)).all()


def test_a_minibatch_holds_distinct_rows_each_as_likely_as_any():
    compiled = compile_at(lambda x: [torch.randperm(20)[:6]], 0.0)
    compiled.check([np.zeros(1)])
    batches = np.array([compiled(np.zeros(1), seed) for seed in range(4000)]).astype(int)
    assert all(len(set(batch)) == 6 for batch in batches)
    for position in batches.T:
        assert S.chisquare(np.bincount(position, minlength=20)).pvalue > 1e-4


@pytest.mark.parametrize("scale", [lambda x: x[1], lambda x: x[1:]])
def test_a_new_path_may_first_be_met_at_an_invalid_point(scale):
    def function(x):
        with rejecting():
            return [x * bool(x[0] > 0), torch.distributions.Normal(0.0, scale(x)).log_prob(x[0])]

    compiled = CompiledFunction(function, torch.tensor([-1.0, 1.0]))
    assert np.isnan(compiled(np.array([1.0, -1.0]))).all()
    compiled.check([np.array([1.0, 2.0])])
