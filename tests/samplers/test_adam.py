import numpy as np
import pytest
import torch

from pipeline.samplers.adam import Adam
from tests.samplers.densities import Callback, Failure, Native, noisy_bowl


def test_the_iterates_are_those_of_torch():
    start = np.array([0.5, -1.0, 2.0])
    objective = Callback(lambda x, seed: [-np.cosh(x).sum(), *-np.sinh(x)], 3)
    adam = Adam(objective, start, seed=0, particles=2, cores=1)
    segments = [adam.run(7, 0.1, keep_every=3), adam.run(13, 0.02, keep_every=3)]

    x = torch.tensor(start, requires_grad=True)
    optimiser, values, path = torch.optim.Adam([x], maximize=True), [], []
    for rate in [0.1] * 7 + [0.02] * 13:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        value = -x.cosh().sum()
        value.backward()
        optimiser.step()
        values.append(value.item())
        path.append(x.detach().numpy().copy())

    np.testing.assert_allclose(np.concatenate([segment.values for segment in segments]), values)
    np.testing.assert_allclose(np.concatenate([segment.kept for segment in segments]), path[2::3])
    assert [segment.kept_steps.tolist() for segment in segments] == [[3, 6], [9, 12, 15, 18]]
    np.testing.assert_allclose(segments[1].mean, np.mean(path[7:], axis=0))
    np.testing.assert_allclose(adam.position, path[-1])
    assert adam.steps_done == 20


def test_every_particle_has_its_own_seed():
    seeds = []
    objective = Callback(lambda x, seed: seeds.append(seed) or [0.0, 0.0], 1)
    for seed in (0, 1):
        adam = Adam(objective, np.zeros(1), seed=seed, particles=7, cores=2)
        adam.run(20, 0.1)
        adam.run(20, 0.1)
    assert len(set(seeds)) == len(seeds) == 2 * 40 * 7


@pytest.mark.parametrize("particles", [5, 37, 100])
def test_threads_change_nothing(particles):
    objective = Native(noisy_bowl, 9, 0.001, cost=20_000)
    runs = [Adam(objective, np.zeros(9), seed=3, particles=particles, cores=cores) for cores in (1, 2, 5)]
    segments = [[adam.run(steps, 0.05) for steps in (300, 1, 200)][-1] for adam in runs]
    for adam, segment in zip(runs, segments, strict=True):
        np.testing.assert_array_equal(segment.values, segments[0].values)
        np.testing.assert_array_equal(adam.position, runs[0].position)
        assert adam.failed_seed == runs[0].failed_seed
        np.testing.assert_allclose(segment.mean, 3, atol=0.05)


@pytest.mark.parametrize("bad", [[np.nan, 1.0], [1.0, np.inf], [1.0, 1e200]])
def test_a_step_that_is_not_finite_is_skipped_and_counted(bad):
    seeds = []

    def evaluate(x, seed):
        seeds.append(seed)
        return bad if len(seeds) == 6 else [1.0, 1.0]

    adam = Adam(Callback(evaluate, 1), np.zeros(1), seed=0, particles=2, cores=1)
    assert adam.failed_seed is None
    segment = adam.run(5, 0.1)
    np.testing.assert_array_equal(segment.values, [1, 1, np.nan, 1, 1])
    assert (segment.skipped, adam.failed_seed) == (1, seeds[5])
    assert adam.position[0] == pytest.approx(0.4)  # a constant gradient moves Adam by its rate


@pytest.mark.parametrize("cores", [1, 3])
def test_a_failure_is_raised(cores):
    objective = Callback(lambda x, seed: 5 if x[0] > 0.5 else [0.0, 1.0], 1)
    with pytest.raises(Failure, match="5"):
        Adam(objective, np.zeros(1), seed=0, particles=8, cores=cores).run(1000, 0.1)
