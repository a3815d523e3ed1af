import random

import numpy as np
import pytest

from pipeline.compiler.function import CompiledFunction
from tests.compiler.programs import random_point, random_program


def assert_matches_torch(seed):
    function, size = random_program(seed)
    rng = random.Random(seed)
    compiled = CompiledFunction(function, random_point(rng, size, 0))
    for edge_share in (0, 0, 0.02, 0.3):
        point = random_point(rng, size, edge_share).numpy()
        actual, expected = compiled(point), compiled.eager(point)
        finite = np.isfinite(expected)
        # A fused multiply-add leaves rounding noise where a * b - a * b is 0 in torch, and its log infinite.
        noise = np.isfinite(actual) & ~finite & ~np.isclose(actual, compiled(point * (1 + 1e-13)), rtol=1e-4)
        np.testing.assert_array_equal(np.isfinite(actual) & ~noise, finite)
        largest = np.abs(expected[finite]).max(initial=1)
        np.testing.assert_allclose(actual[finite], expected[finite], rtol=1e-8, atol=1e-11 * largest)
        # Factoring a sum can turn a NaN into an infinity, but only a zero's sign can flip one.
        assert not (np.isinf(actual) & (actual == -expected)).any()


@pytest.mark.parametrize("seed", [*range(120), 1722, 2906])  # a bug of LLVM 22; minimum(-0.0, 0.0)
def test_values_and_gradients_equal_torchs(seed):
    assert_matches_torch(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 3000, 100))
def test_many_more_programs(first):
    for seed in range(first, first + 100):
        assert_matches_torch(seed)
