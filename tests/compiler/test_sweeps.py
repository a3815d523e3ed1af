import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import pipeline
from benchmarks.models.in_pyro import logistic
from benchmarks.workloads import labelled_rows
from pipeline.compiler.function import CompiledFunction
from pipeline.compiler.native import sweeps, tiles
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import open_program
from pipeline.inference.model.starts import find_start
from tests.compiler.test_random_programs import assert_matches_torch
from tests.inference.other_models import MODELS


@pytest.fixture
def sweep_everything(monkeypatch):
    for name in ("LEAST_COST", "COST_PER_SUM"):
        monkeypatch.setattr(sweeps, name, 0)
    monkeypatch.setattr(sweeps, "CHUNK_COST", 0.01)


@pytest.mark.parametrize("seed", range(200, 260))
def test_random_programs_equal_torch_in_chunks(sweep_everything, seed):
    assert_matches_torch(seed)


@pytest.mark.parametrize("name", MODELS)
def test_models_equal_pyro_in_chunks(sweep_everything, name):
    with open_program(*MODELS[name], seed=0, device="cpu") as program:
        bound = BoundModel(program)
        compiled = CompiledFunction(bound.value_and_gradient, find_start(bound, 0.5), cores=3)
        point = find_start(bound, 0.5).numpy()
        np.testing.assert_allclose(compiled(point), compiled.eager(point), rtol=1e-7, atol=1e-8)


def test_results_depend_on_neither_the_cores_nor_the_other_callers():
    with open_program(logistic, labelled_rows(150_007, 50), seed=0, device="cpu") as program:
        bound = BoundModel(program)
        alone, shared = (CompiledFunction(bound.value_and_gradient, bound.centre, cores=n) for n in (1, 5))
        points = np.random.default_rng(0).normal(size=(24, 50))
        assert shared.callers > 1
        with ThreadPoolExecutor(6) as callers:
            np.testing.assert_array_equal(list(callers.map(shared, points)), list(map(alone, points)))
        np.testing.assert_allclose(shared(points[0]), shared.eager(points[0]), rtol=1e-9)


@pytest.mark.parametrize("settings", [{"warmup": 30, "draws": 10}, {"method": "svi", "steps": 20}])
def test_draws_do_not_depend_on_the_cores(sweep_everything, settings):
    one, three = (pipeline.fit(logistic, labelled_rows(203, 5), cores=n, **settings) for n in (1, 3))
    np.testing.assert_array_equal(one.draws["weight"], three.draws["weight"])


def test_a_sum_into_places_that_rows_share_is_not_split(sweep_everything):
    places = torch.randint(3000, (5000,))

    def totals(point):
        return [torch.zeros(3000).index_add(0, places, point)]

    compiled, point = CompiledFunction(totals, torch.rand(5000), cores=4), np.arange(5000.0)
    assert compiled.callers == 1
    np.testing.assert_array_equal(compiled(point), compiled.eager(point))


def test_threads_end_with_their_function(sweep_everything):
    before = set(threading.enumerate())
    compiled = CompiledFunction(lambda point: [point.exp().sum()], torch.rand(100), cores=2)
    (started,) = set(threading.enumerate()) - before
    del compiled
    gc.collect()
    started.join(30)
    assert not started.is_alive()


def test_large_tiles_are_shared_only_between_equal_data():
    data = np.random.default_rng(0).normal(size=(2**17 + 3, 8))
    first = tiles.tiled(data, 16, np.float64)
    assert tiles.tiled(data.copy(), 16, np.float64) is first
    for row in (70_000, -1):
        changed = data.copy()
        changed[row, 5] += 1
        rows = np.moveaxis(tiles.tiled(changed, 16, np.float64), -1, 1).reshape(-1, 8)
        np.testing.assert_array_equal(rows[: len(data)], changed)


def test_a_finished_fits_tiles_are_freed_before_the_next_model_runs():
    pipeline.fit(logistic, labelled_rows(2**17, 32), warmup=5, draws=4, chains=1)
    with open_program(logistic, labelled_rows(5, 2), seed=0):
        assert not tiles._in_use
