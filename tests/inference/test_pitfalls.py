"""Where Pyro's users get hurt, each against an exact answer and on both engines."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from pyro.nn import PyroModule, PyroParam
from scipy import integrate, stats

import pipeline
from pipeline.errors import ModelError, PyrometerError
from pipeline.inference.predictive.prediction import predict
from pipeline.inference.settings import Execution
from tests.inference.exact import (
    Y,
    assert_guide,
    assert_mean,
    assert_normal,
    exact_mean,
    normal_mean,
    nuts,
    svi,
)


def test_float32_data_and_tensors_are_fitted_in_float64(engine):
    ones = torch.ones(20, 1, dtype=torch.float32)

    def model(y):
        # In float32, a step of 1e-4 cannot move a value of 1e6.
        mean = pyro.sample("mean", dist.Normal(torch.tensor([1e6], dtype=torch.float32), 1e-3))
        pyro.sample("y", dist.Normal((ones @ mean.float() - 1e6) * 1e3, 1.0), obs=y)

    fit = nuts(model, {"y": Y.astype(np.float32)}, engine)
    assert fit.draws["mean"].dtype == np.float64
    assert_normal((fit.draws["mean"] - 1e6) * 1e3, *exact_mean(Y))
    assert torch.get_default_dtype() == torch.float32


def test_parameters_do_not_leak_between_fits_or_into_the_callers_store(engine):
    def model(y):
        pyro.sample(
            "y",
            dist.Normal(pyro.param("shift", torch.tensor(0.0)) + pyro.sample("z", dist.Normal(0, 1)), 1),
            obs=y,
        )

    with pyro.get_param_store().scope():
        pyro.param("shift", torch.tensor(77.0))
        alone = svi(model, {"y": Y}, engine, steps=20)
        svi(model, {"y": Y + 50}, engine, steps=20)
        after = svi(model, {"y": Y}, engine, steps=20)
        assert {name: value.item() for name, value in pyro.get_param_store().items()} == {"shift": 77.0}
    np.testing.assert_array_equal(alone.draws["z"], after.draws["z"])


def test_a_closure_gives_the_same_draws_on_one_core_or_many(engine):
    y = torch.tensor(Y)
    one, many = (
        nuts(lambda: normal_mean(y), {}, engine, chains=3, warmup=10, draws=10, cores=n) for n in (1, 3)
    )
    np.testing.assert_array_equal(one.draws["mean"], many.draws["mean"])
    assert len(set(one.draws["mean"][:, -1])) == 3


def test_an_error_in_a_chain_is_raised_at_the_users_line(engine):
    def model():
        if pyro.sample("x", dist.Normal(0.0, 1.0)) > 2.3:
            raise ValueError("a real bug")

    with pytest.raises(ValueError, match="a real bug") as error:
        nuts(model, {}, engine, draws=2000)
    assert error.traceback[-1].name == "model"


def test_what_cannot_compile_falls_back_with_its_reason():
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(mean + 0 * mean.item(), 1.0), obs=y)

    fit = pipeline.fit(model, {"y": Y}, method="nuts", chains=1, warmup=80, draws=300)
    assert fit.engine == "pyro"
    assert ".item()" in fit.posterior.fallback_reason
    assert "test_pitfalls.py, line" in fit.posterior.fallback_reason
    assert_normal(fit.draws["mean"], *exact_mean(Y))
    with pytest.raises(PyrometerError, match="engine=compiled"):
        pipeline.fit(model, {"y": Y}, method="nuts", engine="compiled")


def test_a_rare_branch_on_a_latent_value(engine):
    edge = 2.2 if engine == "compiled" else 1.0

    def model():
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        if x > edge:
            pyro.factor("bump", 1.5 * (x - edge))

    bumped = integrate.quad(lambda x: stats.norm.pdf(x) * math.exp(1.5 * (x - edge)), edge, 20)[0]
    fit = nuts(model, {}, engine, **({"draws": 20_000} if engine == "compiled" else {}))
    assert_mean(fit.draws["x"] > edge, bumped / (bumped + stats.norm.cdf(edge)))


def dependent_bound():
    a = pyro.sample("a", dist.Uniform(0.0, 1.0))
    pyro.sample("b", dist.Uniform(0.0, 1 - a))


def test_a_bound_that_depends_on_another_latent(engine):
    fit = nuts(dependent_bound, {}, engine)
    assert_mean(fit.draws["a"], 1 / 2)
    assert_mean(fit.draws["b"], 1 / 4)
    guide = svi(dependent_bound, {}, engine).draws
    assert (guide["a"] + guide["b"] <= 1).all()
    assert_guide(guide["b"], 1 / 4, math.sqrt(7) / 12)


@pytest.mark.parametrize(
    "prior", [dist.ImproperUniform(constraints.real, (), ()), dist.Normal(0.0, 0.01).mask(False)]
)
def test_flat_priors(engine, prior):
    def model(y):
        pyro.sample("y", dist.Normal(pyro.sample("mean", prior), 1.0), obs=y)

    assert_normal(nuts(model, {"y": Y}, engine).draws["mean"], Y.mean(), 20**-0.5)


@pytest.mark.parametrize("guide", ["auto_normal", "full_rank", "low_rank", "laplace", "delta", "flow"])
def test_every_guide_starts_at_the_prior_and_copes_with_large_columns(engine, guide):
    if engine == "pyro" and guide != "auto_normal":
        pytest.skip("the start and the scaling do not depend on the engine")
    x = 3e6 * np.tile([-1.0, 1.0], 10)

    def model(x, y):
        level = pyro.sample("level", dist.Normal(1000.0, 1.0))
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(level + slope * x, 1.0), obs=y)

    draws = pipeline.fit(model, {"x": x, "y": 1000 + Y}, method="svi", guide=guide, engine=engine).draws
    exact = {"level": (1000 + exact_mean(Y)[0], 21**-0.5), "slope": (x @ Y / (x @ x), (x @ x) ** -0.5)}
    for name, (mean, sd) in exact.items():
        assert abs(draws[name].mean() - mean) < 0.25 * sd
        assert guide == "delta" or 0.8 < draws[name].std() / sd < 1.25


def test_a_step_with_a_nan_gradient_is_skipped_and_counted(engine):
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        harmless = torch.where(mean < 1.1, 0 * (1.1 - mean).sqrt(), 0.0)  # finite, but not its gradient
        pyro.sample("y", dist.Normal(mean + harmless, 1.0), obs=y)

    fit = svi(model, {"y": Y}, engine, particles=1)
    assert (
        0 < fit.posterior.optimisation.skipped_steps == np.isnan(fit.posterior.optimisation.elbo_trace).sum()
    )
    assert np.isfinite(fit.draws["mean"]).all()


@pytest.mark.parametrize("method", ["svi", "nuts"])
def test_a_gradient_that_is_always_nan_names_the_site(engine, method):
    def model(y):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        pyro.sample("height", dist.Normal(mean + (0 * mean).sqrt(), 1.0), obs=y)

    with pytest.raises(ModelError, match=r"'height'.*'mean'"):
        pipeline.fit(model, {"y": Y}, method=method, engine=engine)


def test_a_failed_cholesky_is_a_rejected_point(engine):
    def model():
        rho = pyro.sample("rho", dist.Normal(0.0, 0.6))
        factor = torch.linalg.cholesky(torch.eye(2) + rho * (1 - torch.eye(2)))
        pyro.factor("unused", 0 * factor.sum())

    draws = nuts(model, {}, engine).draws["rho"]
    assert np.abs(draws).max() < 1
    assert_normal(draws, 0, stats.truncnorm(-1 / 0.6, 1 / 0.6, scale=0.6).std())


def test_a_covariance_matrix_has_its_jacobian():
    draws = nuts(lambda: pyro.sample("c", dist.Wishart(7.0, torch.eye(3) + 0.5)), {}, "compiled").draws["c"]
    assert_mean(draws[..., 2, 2], 7 * 1.5)
    assert_mean(draws[..., 0, 1], 7 * 0.5)


def test_an_argument_out_of_range_is_a_rejected_point(engine):
    def model():
        pyro.sample("count", dist.Poisson(pyro.sample("rate", dist.Normal(2.0, 1.0))), obs=torch.tensor(0.0))

    assert_mean(nuts(model, {}, engine).draws["rate"], stats.truncnorm(-1, np.inf, 1).mean())


class WithParameter(PyroModule):
    def __init__(self):
        super().__init__()
        self.shift = PyroParam(torch.tensor(0.1), constraints.positive)

    def forward(self, y=None):
        pyro.sample(
            "y", dist.Normal(self.shift + pyro.sample("z", dist.Normal(0.0, 0.1)), 1.0).expand([20]), obs=y
        )


def test_svi_learns_and_keeps_a_models_parameters_and_mcmc_holds_them(engine):
    model = WithParameter()
    learned = svi(model, {"y": Y}, engine)
    assert math.exp(learned.posterior.model_parameters["shift"]) == pytest.approx(Y.mean(), abs=0.05)
    predicted = predict(model, {}, learned.posterior, execution=Execution(engine=engine)).draws["y"]
    assert predicted.mean() == pytest.approx(Y.mean(), abs=0.05)
    assert model.shift_unconstrained.dtype == torch.float32
    assert model.shift_unconstrained.item() == pytest.approx(math.log(0.1))

    held = nuts(model, {"y": Y}, engine)
    assert any("fixed" in note and "shift" in note for note in held.posterior.notes)
    assert_normal(held.draws["z"], (Y - 0.1).sum() / 120, 120**-0.5)


def test_a_column_that_broadcasts_against_every_row_is_refused():
    with pytest.raises(ModelError, match="'y' compares each"):
        nuts(normal_mean, {"y": Y[:, None]}, "compiled")
