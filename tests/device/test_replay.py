"""The kernels that would run on a GPU, on the CPU and on torch's meta device, against the native code."""

import math
import random

import numpy as np
import pytest
import torch

from pipeline.compiler.device.function import DeviceFunction
from pipeline.compiler.device.replay import Replay, Storage
from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.function import CompiledFunction
from pipeline.compiler.record import record
from pipeline.inference.devices import CPU
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.isolation import isolated
from pipeline.inference.model.program import open_program, rejecting
from pipeline.inference.model.starts import find_start
from tests.compiler.programs import random_point, random_program
from tests.compiler.test_operations import ELEMENTWISE, MATRIX
from tests.inference.other_models import MODELS


@pytest.fixture(autouse=True)
def float64():
    with isolated(seed=0):
        yield


def both(function, points, dtype=torch.float64):
    native = CompiledFunction(function, torch.tensor(points[0]))
    return native, DeviceFunction(native, function, points, len(points), CPU, dtype)


def assert_replays(function, points):
    native, batched = both(function, points)
    for _ in range(2):  # the second time, on paths that the first has added
        for seed, actual in enumerate(batched(points, range(len(points)))):
            expected = native(points[seed], seed)
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-10 * largest)
    assert_never_waits(function, points)


def assert_never_waits(function, points):
    """The meta device has no values, so reading one fails there, as it would while capturing a CUDA graph."""
    storage = Storage(torch.device("meta"), torch.float32)
    recording = record(function, torch.tensor(points[0]), 0)
    replay = Replay(recording, torch.tensor(points, device="meta"), len(points), storage)
    if replay.is_capturable:
        assert replay()[0].shape == (len(points), len(recording.expected))


def assert_operation_replays(operation, shape):
    def function(point):
        point = point.detach().requires_grad_()
        results = operation(point.view(shape))
        total = sum(result.double().cos().sum() for result in results)
        return [*results, *(torch.autograd.grad(total, point) if total.requires_grad else ())]

    assert_replays(function, np.random.default_rng(0).normal(size=(3, math.prod(shape))))


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_operations(name):
    assert_operation_replays(ELEMENTWISE[name], (21,))


@pytest.mark.parametrize("name", MATRIX)
def test_matrix_operations(name):
    assert_operation_replays(MATRIX[name], (50, 50) if name == "cholesky" else (9, 9))


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 400))]
)
def test_random_programs(seed):
    function, size = random_program(seed)
    rng = random.Random(seed)
    assert_replays(function, np.stack([random_point(rng, size, 0).numpy() for _ in range(3)]))


@pytest.mark.parametrize(
    "name", [name if i < 4 else pytest.param(name, marks=pytest.mark.slow) for i, name in enumerate(MODELS)]
)
def test_models(name):
    with open_program(*MODELS[name], seed=0) as program:
        bound = BoundModel(program)
        assert_replays(bound.value_and_gradient, np.stack([find_start(bound, 0.5) for _ in range(2)]))


def noisy(x):
    gamma = torch.distributions.Gamma(x.exp(), 1.0).sample()
    return [x * torch.randn(6), torch.rand(6), torch.arange(50.0).sin()[torch.randperm(50)[:6]], gamma]


def test_a_seed_gives_the_random_numbers_of_the_native_code():
    assert_replays(noisy, np.ones((3, 6)))


def test_particles_are_independent_draws_that_follow_from_the_seed():
    def function(x):
        normal, uniform, rows = x + torch.randn(5), torch.rand(5), torch.randperm(50)[:5]
        return [normal, normal**2, uniform, rows.double(), (rows[0] == rows[1]).double()]

    point, count = np.ones(5), 4000
    native = CompiledFunction(function, torch.tensor(point))
    batched = DeviceFunction(native, function, point[None], count, CPU, torch.float64)
    mean = batched.mean(point, 1)
    expected, sd = np.repeat([[1, 2, 0.5, 24.5, 0], [1, 6**0.5, 12**-0.5, 14.5, 0]], [5, 5, 5, 5, 1], axis=1)
    assert (abs(mean - expected) <= 4.5 * sd / count**0.5).all()
    np.testing.assert_array_equal(batched.mean(point, 1), mean)
    assert (batched.mean(point, 2) != mean)[:15].all()


def test_each_row_takes_its_own_branch_and_may_be_rejected():
    def function(x):
        with_steps = x * sum(bool(x[0] > step) for step in range(6))
        with rejecting():
            return [with_steps, torch.distributions.Normal(0.0, x[1]).log_prob(x[0])]

    points = np.column_stack([[-1, 0.5, -1, 1.5, 2.5, 3.5, 4.5, 5.5], [1, 1, -1, 1, 1, 1, 1, 1]])
    native, batched = both(function, points)
    expected = [native(point) for point in points]
    for _ in range(5):
        np.testing.assert_allclose(batched(points, [0] * 8), expected)
    np.testing.assert_allclose(batched.many(np.tile(points, (2, 1))[:11]), (expected * 2)[:11])
    assert np.isnan(expected[2]).all()
    assert len(batched._paths) == 4


def test_float32_keeps_the_decimals_of_a_sum_over_many_rows():
    data = torch.tensor(np.random.default_rng(0).normal(size=(300_000, 2)))

    def function(x):
        return [-(((data @ x) - 10) ** 2).sum()]

    points = 1 + 1e-3 * np.random.default_rng(1).normal(size=(4, 2))
    native, batched = both(function, points, torch.float32)
    errors = batched(points, [0] * 4)[:, 0] - [native(point)[0] for point in points]
    assert 1e-6 < np.abs(errors).max() < 0.2  # float32's own step is 2 at this sum, of 3e7


def test_float32_indexes_past_its_whole_numbers():
    table = torch.arange(2**24 + 4096) % 7

    def function(x):
        return [table[x.long() + 2**24].double()]

    points = np.arange(2000.0)[None]
    _, batched = both(function, points, torch.float32)
    np.testing.assert_array_equal(batched(points, [0])[0], (points[0] + 2**24) % 7)


def test_a_wrong_kernel_is_caught(monkeypatch):
    points = np.ones((1, 8))
    _, batched = both(lambda x: [x.exp()], points)
    batched.check(points)
    monkeypatch.setattr(torch, "exp", torch.expm1)
    with pytest.raises(Uncompilable, match="differ"):
        batched.check(points)
