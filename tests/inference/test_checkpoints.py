"""A fit that is stopped and run again gives the draws of one that was never stopped, bit for bit."""

import functools
import itertools
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.nn import PyroModule

from pipeline.inference import checkpoints
from pipeline.inference.checkpoints import Checkpoints
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import HMC, NUTS, SVI, Execution
from pipeline.inference.variational import ascent
from pipeline.samplers import threads

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 6)) + RNG.normal(size=(3000, 1))
DATA = {"x": X, "y": (RNG.logistic(size=3000) < X[:, 0]).astype(float)}
FEW = {name: values[:100] for name, values in DATA.items()}
QUICK = NUTS(chains=1, warmup=10, draws=5)


def logistic(x, y, far=1e3):
    weight = pyro.sample("weight", dist.Normal(torch.zeros(6), 1.0).to_event(1))
    if weight[0] > far:
        pyro.factor("penalty", -weight[0])
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Bernoulli(logits=x @ weight), obs=y)


@pytest.fixture
def impatient(monkeypatch):
    """Every fit counts as long, and saves whenever it can."""
    monkeypatch.setattr(checkpoints, "FIRST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "PERIOD_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "WRITING_SHARE", np.inf)
    monkeypatch.setattr(threads, "_TICK_SECONDS", 0.004)
    monkeypatch.setattr(ascent, "_SEGMENT_COST", 1e6)


def fit(method, folder=None, *, model=logistic, data=DATA, seed=0, engine="compiled", cores=None, **more):
    execution = Execution(engine=engine, cores=cores, checkpoints=folder and str(folder))
    return fit_posterior(model, data, method, seed=seed, execution=execution, **more)


def resumed(posterior):
    return any("Resumed" in note for note in posterior.notes)


def assert_same(actual, expected):
    np.testing.assert_equal(actual.draws, expected.draws)
    np.testing.assert_equal(actual.sample_stats, expected.sample_stats)
    if expected.optimisation:
        np.testing.assert_equal(*(vars(one.optimisation) | {"seconds": 0} for one in (actual, expected)))


def fit_in_pieces(monkeypatch, method, folder, **settings):
    """Each process dies after twice as many saves as the last. Returns the fit, and the number of deaths."""
    save = Checkpoints.save

    def save_and_die(self, state):
        save(self, state)
        if next(saves) == 2**deaths:
            raise SystemExit

    monkeypatch.setattr(Checkpoints, "save", save_and_die)
    for deaths in itertools.count():
        saves = itertools.count(1)
        try:
            return fit(method, folder, cores=1 + deaths % 2, **settings), deaths
        except SystemExit:
            continue


@pytest.mark.parametrize(
    ("engine", "method"),
    [
        ("compiled", NUTS(chains=3, warmup=400, draws=300)),
        ("compiled", HMC(chains=2, warmup=400, draws=200, metric="dense")),
        ("compiled", SVI(draws=20, batch_size=50)),
        ("compiled", SVI(draws=20, steps=3000, particles=16, learning_rate=0.01, average_last=0)),
        ("pyro", NUTS(chains=2, warmup=22, draws=6, max_depth=2, metric="dense")),
        ("pyro", HMC(chains=1, warmup=4, draws=4, step_size=0.01, leapfrog_steps=2)),
        ("pyro", SVI(draws=20, steps=20, init_scale=0.1, particles=1, batch_size=50)),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_fit_that_dies_again_and_again_ends_at_the_same_draws(
    engine, method, impatient, monkeypatch, tmp_path
):
    settings = {
        "engine": engine,
        "draws_only": engine == "pyro",
        "data": FEW if method.name == "svi" else DATA,
    }
    expected = fit(method, **settings)
    actual, deaths = fit_in_pieces(monkeypatch, method, tmp_path, **settings)
    assert deaths >= 2
    assert resumed(actual)
    assert not resumed(expected)
    assert_same(actual, expected)


def test_chains_that_ran_on_resume_too(impatient, monkeypatch, tmp_path):
    def model():
        pyro.sample("z", dist.Normal(0.0, 1.0))

    method = HMC(chains=2, warmup=10, step_size=0.3, leapfrog_steps=2)
    expected = fit(method, model=model, data={})
    assert expected.draws["z"].shape[1] > 1000
    fit(method, tmp_path, model=model, data={})
    next(tmp_path.glob("*-1000.checkpoint")).unlink()  # as when the first stage was too short to save
    actual = fit(method, tmp_path, model=model, data={})
    assert resumed(actual)
    assert_same(actual, expected)


@pytest.mark.parametrize(
    "method", [NUTS(warmup=500, draws=500), SVI(steps=1000, particles=1, draws=20)], ids=["nuts", "svi"]
)
def test_ctrl_c_saves_the_work_since_the_last_checkpoint(method, impatient, monkeypatch, tmp_path):
    monkeypatch.setattr(Checkpoints, "is_due", False)
    monkeypatch.setattr(ascent, "_PROGRESS_SECONDS", 0)
    before, after, run = [], [], functools.partial(fit, method, draws_only=True)

    def interrupt(update):
        before.append(update.done)
        if update.done > 300:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, progress=interrupt)
    actual = run(tmp_path, progress=lambda update: after.append(update.done))
    assert resumed(actual)
    assert min(filter(None, after)) >= before[-1]
    assert_same(actual, run())


def test_only_the_same_fit_resumes(impatient, tmp_path):
    def wider_prior(x, y):
        logistic(2 * x, y)

    fit(QUICK, tmp_path)
    assert resumed(fit(QUICK, tmp_path))
    for change in (
        {"seed": 1},
        {"engine": "pyro"},
        {"data": DATA | {"x": X[::-1], "y": DATA["y"][::-1]}},
        {"model": wider_prior},
        {"model": functools.partial(logistic, far=2e3)},  # in a branch that no probe takes
    ):
        assert not resumed(fit(QUICK, tmp_path, **change))
    assert not resumed(fit(NUTS(chains=1, warmup=10, draws=5, target_accept=0.9), tmp_path))


def test_a_setting_that_only_a_rare_branch_reads_counts(impatient, tmp_path):
    def bounded(x, y, limits):
        logistic(x, y, far=limits["far"][1])

    def run(limits):
        return fit(QUICK, tmp_path, model=functools.partial(bounded, limits={"far": limits}), data=FEW)

    run([0, 1e3])
    assert resumed(run([0, 1e3]))
    assert not resumed(run([0, 2e3]))
    assert not resumed(run(np.array([0, 3e3])))


def test_a_module_that_the_fit_trains_resumes(impatient, tmp_path):
    layer = PyroModule[torch.nn.Linear](6, 1)

    def model(x, y):
        shift = pyro.sample("shift", dist.Normal(0.0, 1.0))
        with pyro.plate("row", len(y)):
            pyro.sample("y", dist.Bernoulli(logits=layer(x)[:, 0] + shift), obs=y)

    run = functools.partial(fit, SVI(steps=20, draws=4), tmp_path, model=model, data=FEW, draws_only=True)
    run()
    assert resumed(run())


def test_a_model_with_hidden_state_never_resumes(impatient, tmp_path):
    lock = threading.Lock()

    def model(x, y):
        with lock:
            logistic(x, y)

    assert "No checkpoint was written" in fit(QUICK, tmp_path, model=model).notes[-1]
    assert not list(tmp_path.iterdir())


def test_data_that_the_model_closes_over_count_too(impatient, tmp_path):
    x, y = torch.tensor(X), torch.tensor(DATA["y"])
    settings = {"model": lambda: logistic(x, y), "data": {}}
    fit(QUICK, tmp_path, **settings)
    assert resumed(fit(QUICK, tmp_path, **settings))
    y[7] = 1 - y[7]
    assert not resumed(fit(QUICK, tmp_path, **settings))


def test_a_damaged_checkpoint_is_never_believed(impatient, tmp_path):
    expected = fit(QUICK, tmp_path)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    first_draw = whole.index(expected.draws["weight"][0, 0].tobytes())
    flipped = whole[:first_draw] + bytes([whole[first_draw] ^ 1]) + whole[first_draw + 1 :]
    for damaged in (b"", whole[: len(whole) // 2], flipped):
        path.write_bytes(damaged)
        actual = fit(QUICK, tmp_path)
        assert not resumed(actual)
        assert "damaged" in actual.notes[-1]
        assert_same(actual, expected)


def test_a_folder_that_cannot_be_written_costs_no_fit(impatient, tmp_path):
    (tmp_path / "file").touch()
    actual = fit(QUICK, tmp_path / "file" / "folder")
    assert "Could not write a checkpoint" in actual.notes[-1]
    assert_same(actual, fit(QUICK))


def test_a_short_fit_neither_writes_nor_probes(monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "probe_objective", lambda *_: pytest.fail("probed"))
    for method in (QUICK, SVI(steps=10, draws=4)):
        fit(method, tmp_path / "folder", data=FEW)
    assert not list(tmp_path.iterdir())


CHILD = """
import sys
from pipeline.inference import checkpoints
from tests.inference.test_checkpoints import LONG, fit
checkpoints.FIRST_SECONDS = checkpoints.PERIOD_SECONDS = 0.01
checkpoints.WRITING_SHARE = 1
fit(LONG[sys.argv[1]], sys.argv[2])
"""
LONG = {"nuts": NUTS(warmup=10_000, draws=10_000), "svi": SVI(steps=100_000, particles=4, draws=20)}


@pytest.mark.slow
@pytest.mark.parametrize("name", LONG)
def test_a_process_that_is_killed_resumes(name, tmp_path, pytestconfig):
    def saved():
        return [path.stat().st_mtime_ns for path in tmp_path.glob("*.checkpoint")]

    for delay in (0, 0.2, 0.35):
        before = saved()
        with subprocess.Popen(
            [sys.executable, "-c", CHILD, name, tmp_path], cwd=pytestconfig.rootpath
        ) as child:
            while saved() == before and child.poll() is None:
                time.sleep(0.01)
            time.sleep(delay)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    actual = fit(LONG[name], tmp_path)
    assert resumed(actual)
    assert_same(actual, fit(LONG[name]))


def test_one_changed_row_that_a_model_holds_itself_makes_another_fit(impatient, tmp_path):
    y = torch.zeros(3000)

    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("row", len(y), subsample_size=5) as rows:
            pyro.sample("y", dist.Normal(mean, 1.0), obs=y[rows])

    run = functools.partial(fit, SVI(steps=20, learning_rate=0.01), tmp_path, model=model, data={})
    run(draws_only=True)
    assert resumed(run(draws_only=True))
    y[7] = 3000
    assert not resumed(run(draws_only=True))
