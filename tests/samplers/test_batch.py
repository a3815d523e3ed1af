import numpy as np
import pytest

from pipeline.samplers.batch import evaluate_many
from tests.samplers.densities import Callback, Failure


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 11])
@pytest.mark.parametrize("shared", [False, True])
def test_each_row_gets_its_point_and_seed(cores, count, shared):
    points = np.random.default_rng(0).normal(size=2 if shared else (count, 2))
    seeds = np.arange(count, dtype=np.uint64) + 5
    results = evaluate_many(Callback(lambda x, seed: [*x, seed], 2, cost=1e6), points, seeds, 3, cores=cores)
    np.testing.assert_array_equal(results, np.column_stack([np.broadcast_to(points, (count, 2)), seeds]))


def test_a_failure_is_raised():
    function = Callback(lambda x, seed: 3 if seed == 8 else [0.0], 1, cost=1e6)
    with pytest.raises(Failure, match="3"):
        evaluate_many(function, np.zeros(1), np.arange(10, dtype=np.uint64), 1, cores=2)


def test_points_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="points must be"):
        evaluate_many(
            Callback(lambda x, seed: [0.0], 2), np.zeros((3, 2)), np.zeros(4, np.uint64), 1, cores=1
        )
