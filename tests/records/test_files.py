import dataclasses
import json

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.errors import PyrometerError
from pipeline.evaluation.report import make_report
from pipeline.evaluation.scoring import score
from pipeline.evaluation.summary import summarise
from pipeline.records.files import load_record, save_record
from pipeline.records.netcdf import load_posterior, load_training, save_posterior
from pipeline.records.parameters import thin
from pipeline.records.posterior import Optimisation, Posterior, Prediction
from pipeline.records.report import Report, Verdict

rng = np.random.default_rng(0)


def make_posterior(draws, **details):
    defaults = {"latent": tuple(draws), "observed_sites": ("y",), "dims": {}, "seconds": {"run": 0.5}}
    return Posterior(method="nuts", engine="compiled", draws=draws, **defaults | details)


def make_training(draws=40):
    return Prediction(
        draws={"y": rng.normal(size=(2, draws, 5))},
        observed={"y": np.array([1, 2, np.nan, 0, -1])},
        log_likelihood={"y": rng.normal(size=(2, draws, 5)) * [1, 1, np.nan, 1, 1]},
    )


def assert_same(first, second):
    np.testing.assert_equal(dataclasses.asdict(first), dataclasses.asdict(second))


def test_a_whole_posterior_comes_back(tmp_path):
    path = {"w": rng.normal(size=(3, 2))}
    posterior = make_posterior(
        {
            "w": rng.normal(size=(2, 40, 2)),
            "k": rng.integers(3, size=(2, 40, 1)),
            "none": np.empty((2, 40, 0)),
        },
        sample_stats={"diverging": rng.random((2, 40)) < 0.5},
        model_parameters={"net/scale": np.array(2.0)},
        notes=("größe",),
        optimisation=Optimisation(
            guide="delta",
            elbo_trace=np.array([1, np.nan, -np.inf]),
            seconds=0.1,
            converged=np.True_,
            skipped_steps=1,
            parameters=path,
            snapshot_steps=np.arange(3),
            snapshot_mean=path,
            snapshot_sd=path,
            initial_draws={},
            log_weights=np.empty(0),
        ),
    )
    training = make_training()
    save_posterior(posterior, tmp_path / "posterior.nc", training)
    loaded = load_posterior(tmp_path / "posterior.nc")
    assert_same(loaded, posterior)
    assert (loaded.draws["k"].dtype, loaded.sample_stats["diverging"].dtype) == (np.int64, bool)
    assert_same(load_training(tmp_path / "posterior.nc"), training)


ODD = st.sampled_from(
    ["a/b", "a_b", "/", ".", "", "chain", "draw", "row", "row_dim", " x ", "é", "w[0]", "a.b"]
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.dictionaries(ODD, st.lists(st.tuples(ODD, st.integers(1, 3)), max_size=2), min_size=1, max_size=5))
def test_any_site_and_plate_names_survive(tmp_path_factory, sites):
    draws = {name: rng.normal(size=(1, 4, *(size for _, size in axes))) for name, axes in sites.items()}
    posterior = make_posterior(
        draws, dims={name: tuple(dim for dim, _ in axes) for name, axes in sites.items()}
    )
    path = tmp_path_factory.mktemp("odd") / "posterior.nc"
    save_posterior(posterior, path)
    assert_same(load_posterior(path), posterior)
    assert list(load_posterior(path).draws) == list(draws)


def test_the_file_has_the_groups_dimensions_and_labels_of_arviz(tmp_path):
    posterior = make_posterior(
        {"w": rng.normal(size=(2, 40, 2))},
        dims={"w": ("feature",), "y": ("row",)},
        coords={"feature": ("age", "size/m")},
        sample_stats={"energy": rng.normal(size=(2, 40))},
    )
    save_posterior(posterior, tmp_path / "posterior.nc", make_training(draws=13))
    with xr.open_datatree(tmp_path / "posterior.nc") as tree:
        assert {"posterior", "sample_stats", "log_likelihood", "posterior_predictive"} < set(tree.children)
        assert tree["log_likelihood"]["y"].dims == ("chain", "draw", "row")
        assert tree["observed_data"]["y"].dims == ("row",)
        matching = tree["posterior"]["w"].sel(draw=tree["log_likelihood"]["draw"], feature="size/m")
        np.testing.assert_array_equal(matching, thin(posterior.draws, 13)["w"][..., 1])


def test_a_report_comes_back(tmp_path):
    posterior = make_posterior({"w": rng.normal(size=(2, 40, 2))})
    summary, verdict = summarise(posterior.draws, markov=True), Verdict(status="caution", reasons=("why",))
    scored = {"train": score([make_training()], relative_ess=1.0), "test": score([make_training()])}
    report = make_report(posterior, summary, verdict, scored)
    save_record(report, tmp_path / "report.npz")
    assert_same(load_record(Report, tmp_path / "report.npz"), report)
    json.dumps(report.metrics, allow_nan=False)


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    posterior = make_posterior({"w": rng.normal(size=(2, 40))})
    save_posterior(posterior, tmp_path / "posterior.nc")

    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(type(tmp_path), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        save_posterior(posterior, tmp_path / "posterior.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["posterior.nc"]
    assert_same(load_posterior(tmp_path / "posterior.nc"), posterior)


@pytest.mark.parametrize(
    ("save", "load"), [(save_posterior, load_posterior), (save_record, lambda p: load_record(Posterior, p))]
)
def test_a_missing_damaged_or_newer_file_is_named(tmp_path, monkeypatch, save, load):
    path = tmp_path / "fit"
    with pytest.raises(PyrometerError, match=r"no file .*fit"):
        load(path)
    save(make_posterior({"w": rng.normal(size=(2, 40))}), path)
    with monkeypatch.context() as patch, pytest.raises(PyrometerError, match="has format 2"):
        patch.setattr("pipeline.records.format.FORMAT", 1)
        load(path)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(PyrometerError, match="fit is damaged"):
        load(path)
