"""Fits made in Python, saved, and asked to predict."""

from functools import partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pipeline
from pipeline.errors import PyrometerError

QUICK = {"chains": 2, "warmup": 200, "draws": 2000}
HOURS = np.linspace(1, 3, 300)
CALLS = np.random.default_rng(0).poisson(4 * HOURS).astype(float)
CALLS[::10] = np.nan


def counts(hours, calls, shape, *, scale=1.0):
    rate = pyro.sample("rate", dist.Gamma(shape, 1 / scale))
    with pyro.plate("shift", len(calls)):
        pyro.sample("seen", dist.Poisson(rate * hours), obs=calls)


def test_a_saved_fit_predicts_as_before_and_as_the_conjugate_model_does(tmp_path):
    data = {"hours": torch.tensor(HOURS), "calls": CALLS, "shape": 50.0}
    fit = pipeline.fit(partial(counts, scale=0.01), data, **QUICK)
    fit.save(tmp_path)
    loaded, rows = pipeline.load(tmp_path), {"hours": [0.5, 10.0]}
    table = loaded.predict(rows)
    assert table.equals(fit.predict(rows)) and table.equals(loaded.predict(pd.DataFrame(rows)))
    assert np.isnan(loaded.log_likelihood["seen"][0, 0]).tolist() == np.isnan(CALLS).tolist()

    shape, rate = 50 + np.nansum(CALLS), 100 + HOURS[~np.isnan(CALLS)].sum()
    exact = stats.nbinom(shape, rate / (rate + np.array(rows["hours"])))
    assert table["mean"].to_numpy() == pytest.approx(exact.mean(), rel=0.003)  # five Monte Carlo errors
    assert (table["high_95"] % 1 == 0).all() and (abs(table["high_95"] - exact.ppf(0.975)) <= 1).all()
    with pytest.raises(PyrometerError, match="lack hours"):
        loaded.predict({})


@pytest.mark.parametrize("engine", ["compiled", "pyro"])
def test_a_closure_must_be_given_again_and_be_the_same(tmp_path, engine):
    def make(prior_sd):
        def model(x, y=None):
            weight = pyro.sample("weight", dist.Normal(0.0, prior_sd))
            offset = pyro.param("offset", torch.tensor(0.0))
            with pyro.plate("row", len(x)):
                pyro.sample("y", dist.Normal(weight * x + offset, 1.0), obs=y)

        return model

    fit = pipeline.fit(
        make(1.0), {"x": HOURS - 2, "y": HOURS + 3}, "svi", steps=300, learning_rate=0.1, engine=engine
    )
    fit.save(tmp_path)
    rows = {"x": np.zeros(1)}
    table = pipeline.load(tmp_path, model=make(1.0)).predict(rows)
    assert table.equals(fit.predict(rows)) and table["mean"][0] == pytest.approx(5, abs=0.1)
    with pytest.raises(PyrometerError, match=r"pipeline.load\(..., model=...\)"):
        pipeline.load(tmp_path).predict(rows)
    with pytest.raises(PyrometerError, match="not the model that was fitted"):
        pipeline.load(tmp_path, model=make(1.1)).predict(rows)


def two_outcomes(dose, link, level=None, ill=None):
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    with pyro.plate("row", len(dose)):
        pyro.sample("level", dist.Normal(mean + dose, 1.0), obs=level)
        pyro.sample("ill", dist.Bernoulli(link(mean * dose)), obs=ill)


def test_each_observed_site_has_its_columns_and_a_function_is_asked_for_again(tmp_path):
    data = {"dose": HOURS[:8], "link": torch.sigmoid, "level": HOURS[:8], "ill": np.arange(8.0) % 2}
    fit = pipeline.fit(two_outcomes, data, **QUICK)
    fit.save(tmp_path)
    with pytest.raises(PyrometerError, match="lack link"):
        pipeline.load(tmp_path).predict({"dose": [0.0]})
    with pytest.warns(match="could not be checked"):
        table = pipeline.load(tmp_path).predict({"dose": [0.0], "link": torch.sigmoid})
    assert table["ill_P(1)"][0] == 0.5 and table["level_mean"][0] == pytest.approx(fit.draws["mean"].mean())


def test_a_model_that_scales_by_the_rows_at_hand_is_refused():
    def model(x, y=None, centre=None):
        weight = pyro.sample("weight", dist.Normal(0.0, 1.0))
        mean = weight * (x - (x.mean() if centre is None else centre))
        pyro.sample("y", dist.Normal(mean, 1.0).to_event(1), obs=y)

    fit = pipeline.fit(model, {"x": HOURS, "y": HOURS}, "svi", steps=5)
    with pytest.raises(PyrometerError, match="depends on the other rows"):
        fit.predict({"x": [1.0]})
    assert (fit.predictive({"x": [1.0]}).means["y"] == 0).all()

    fit = pipeline.fit(model, {"x": HOURS, "y": HOURS, "centre": 3.0}, "svi", steps=5)
    assert fit.predict({"x": [3.0]})["mean"][0] == 0


def test_a_count_of_the_rows_follows_them_and_a_scale_that_equals_it_stays():
    def model(N, noise, x, pairs):
        weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([2]).to_event(1))
        with pyro.plate("row", N):
            pyro.sample("seen", dist.Normal(x[:, None] * weight, noise).to_event(1), obs=pairs)

    fit = pipeline.fit(model, {"N": 8, "noise": 8, "x": HOURS[:8], "pairs": np.ones((8, 2))}, **QUICK)
    table = fit.predict(pd.DataFrame({"x": [0.0, 0.0, 0.0]}))
    assert table[["seen[0]_sd", "seen[1]_sd"]].to_numpy() == pytest.approx(np.full((3, 2), 8), rel=0.045)
