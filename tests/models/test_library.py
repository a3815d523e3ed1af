"""Each model of the library against the truth that made its data."""

import numpy as np
import pyro
import pytest
import torch
from scipy.special import expit, xlogy
from scipy.stats import norm

import pipeline
from pipeline import stages
from pipeline.cli import compose
from pipeline.data.generators import grouped
from pipeline.jobs.problem import make_data, pose
from pipeline.models.hierarchical import hierarchical
from pipeline.models.parts import sample_partly_centred
from pipeline.records.progress import silent

LIBRARY = {
    "linear": "linear",
    "robust": "outliers",
    "sparse": "few_effects",
    "logistic": "two_classes",
    "softmax": "many_classes",
    "poisson": "counts",
    "negative_binomial": "spread_counts",
    "hierarchical": "grouped",
}
SMALL_NETWORK = ["model.hidden=[10]", "nuts.chains=2", "nuts.warmup=150", "nuts.draws=150"]


def posed(model, data, *overrides):
    job = compose([f"model={model}", f"data={data}", "engine=compiled", *overrides])
    return job, pose(job, make_data(job))


def fit(model, data, *overrides, method="nuts"):
    job, problem = posed(model, data, *overrides)
    return stages.fit(job, problem, job.settings[method], silent), problem.dataset


def standard_units(dataset):
    test = dataset.held_out["test"]
    return (test["x"] - test["x"].mean(axis=0)) / test["x"].std(axis=0), test["y"]


@pytest.mark.parametrize(("model", "data"), LIBRARY.items())
def test_nuts_recovers_the_truth_and_earns_trust(model, data):
    fitted, dataset = fit(model, data, "data.rows=1000")
    assert fitted.verdict.status == "trust"
    for site, truth in dataset.truth.items():
        draws = fitted.draws[site]
        assert draws.shape[2:] == truth.shape
        # Some 160 comparisons at four posterior sds: about one false alarm in a hundred sets of data.
        assert (abs(draws.mean(axis=(0, 1)) - truth) < 4 * draws.std(axis=(0, 1))).all(), site
    # A posterior as wide as the prior would pass the above.
    effects = fitted.draws["weight"].std(axis=(0, 1)).T * dataset.train["x"].std(axis=0)
    assert effects.max() < 0.25


@pytest.mark.parametrize(("model", "data"), [item for item in LIBRARY.items() if item[0] != "linear"])
def test_the_density_is_the_same_in_any_units(model, data):
    _, problem = posed(model, data, "data.rows=40")
    given, stretch = problem.dataset.train, 1e6 ** np.resize([1.0, -1.0], problem.dataset.train["x"].shape[1])
    moved = {name: stretch * (given[name] + 100) for name in given.keys() & {"x", "x_mean", "group_x_mean"}}
    moved |= {name: stretch * given[name] for name in given.keys() & {"x_sd", "group_x_sd"}}
    y_unit = 1e6 if "y_sd" in given else 1
    moved |= {name: y_unit * given[name] for name in given.keys() & {"y", "y_mean", "y_sd"}}

    def run(arguments, model):
        tensors = {k: torch.as_tensor(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
        return pyro.poutine.trace(model).get_trace(**tensors)

    first = run(given, pyro.poutine.seed(problem.model, 0))
    latent = {name: site["value"] for name, site in first.iter_stochastic_nodes() if site["fn"].has_rsample}
    second = run(given | moved, pyro.condition(problem.model, latent))
    np.testing.assert_allclose(second.log_prob_sum() + 40 * np.log(y_unit), first.log_prob_sum())
    weights = [trace.nodes["weight"]["value"].numpy().T for trace in (first, second)]
    np.testing.assert_allclose(weights[1] * stretch / y_unit, weights[0])


@pytest.mark.parametrize("rows", [0.0, 3.0, 1e6])
def test_partial_centring_leaves_the_prior_alone(rows):
    with pyro.poutine.seed(rng_seed=0), pyro.plate("draws", 40_000):
        values = sample_partly_centred("site", 2.0, torch.tensor(0.5), torch.tensor(0.7), rows)
    assert abs(values.mean() - 2.0) < 4 * 0.5 / 200
    assert abs(values.std() / 0.5 - 1) < 4 / np.sqrt(2 * 40_000)


@pytest.mark.parametrize(("rows", "groups"), [(60, 25), (2000, 6)])
def test_small_and_large_groups_earn_trust(rows, groups):
    fitted, _ = fit("hierarchical", "grouped", f"data.rows={rows}", f"data.groups={groups}")
    assert fitted.verdict.status == "trust"
    assert fitted.posterior.dims["group_weight"] == ("group", "feature")


def test_groups_need_no_features():
    dataset = grouped(features=0)
    fitted = pipeline.fit(hierarchical, {k: v for k, v in dataset.train.items() if k != "train_rows"})
    assert fitted.verdict.status == "trust"
    draws = fitted.draws["group_bias"]
    assert (abs(draws.mean(axis=(0, 1)) - dataset.truth["group_bias"]) < 4 * draws.std(axis=(0, 1))).all()


@pytest.mark.parametrize(
    ("model", "data", "estimator"),
    [
        ("hierarchical", "grouped", "plain"),
        ("sparse", "few_effects", "local"),
        ("softmax", "many_classes", "flipout"),
    ],
)
def test_svi_on_minibatches_recovers_the_weights(model, data, estimator):
    settings = ["batch_size=50", "steps=4000", "learning_rate=0.01", f"estimator={estimator}", "draws=500"]
    fitted, dataset = fit(model, data, "data.features=4", *(f"svi.{item}" for item in settings), method="svi")
    error = (fitted.draws["weight"].mean(axis=(0, 1)) - dataset.truth["weight"]).T * dataset.train["x_sd"]
    assert abs(error).max() < 0.6  # four of the widest posterior sds; the weights are about 1


def test_the_horseshoe_finds_few_effects_among_more_features_than_rows():
    fitted, _ = fit("sparse", "few_effects", "data.rows=60", "data.features=80", "nuts.chains=1")
    assert fitted.report.metrics["rmse"] < 1.3  # the noise has sd 1 and y has 2; model=linear is above 1.5


def test_the_network_learns_a_noise_that_varies():
    scores = {}
    for varying in (False, True):
        fitted, dataset = fit("bnn", "wave", f"model.varying_noise={varying}", *SMALL_NETWORK)
        scores[varying] = fitted.report.metrics["test_log_likelihood"]
    z, y = standard_units(dataset)
    best = norm.logpdf(y, np.sin(2 * z[:, 0]), 0.2 * np.exp(z[:, 0] / 2)).mean()
    assert scores[True] > best - 0.1
    assert scores[True] > scores[False] + 0.12  # the best constant noise loses 0.25 to the true one


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_the_classifier_nears_the_true_log_odds(method):
    fitted, dataset = fit("bnn_classifier", "quadrants", *SMALL_NETWORK, method=method)
    z, y = standard_units(dataset)
    chance = expit(4 * z.prod(axis=1))
    best = np.mean(xlogy(y, chance) + xlogy(1 - y, 1 - chance))
    assert fitted.report.metrics["test_log_likelihood"] > best - 0.08  # a line loses 0.28


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "overrides"),
    [
        *((model, data, []) for model, data in LIBRARY.items()),
        ("hierarchical", "grouped", ["model.slopes=false"]),
    ],
)
def test_simulation_based_calibration(model, data, overrides):
    small = ["data.features=3"] if model == "sparse" else ["data.groups=5"] if data == "grouped" else []
    _, problem = posed(model, data, "data.rows=30", *small, *overrides)
    study = pipeline.calibrate(
        problem.model, problem.dataset.train, datasets=200, warmup=300, chains=1, draws=1000
    )
    assert study.passed.all()
