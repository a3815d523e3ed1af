"""Predictions in blocks equal those made at once, for models that can and cannot be cut by rows."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from scipy import special, stats

import pipeline
from pipeline.errors import ModelError, PyrometerError
from pipeline.evaluation import predictive
from pipeline.fits import result
from pipeline.fits.result import Fit
from pipeline.inference.predictive import streaming
from pipeline.inference.settings import Execution
from pipeline.records.netcdf import load_training
from pipeline.records.posterior import Posterior

ROWS = 45
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, ROWS))
Y = np.where(np.arange(ROWS) % 7 == 3, np.nan, X + NOISE)


def held_fit(model, data, draws, dims=None, engine="auto", **more):
    """A fit with these draws, [draw, *site], in two chains."""
    posterior = Posterior(
        method="nuts",
        engine="pyro",
        draws={site: values.reshape(2, -1, *values.shape[1:]) for site, values in draws.items()},
        latent=tuple(draws),
        observed_sites=("obs",),
        observed_shapes={"obs": data["y"].shape},
        dims={"obs": ("row",), **dict.fromkeys(draws, ()), **(dims or {})},
        seconds={},
    )
    return Fit(posterior=posterior, model=model, data=data, execution=Execution(engine=engine), **more)


def regression(term, likelihood=lambda mean: dist.Normal(mean, 1.0)):
    def model(x, y=None):
        slope = pyro.sample("slope", dist.Normal(0.0, 1.0))
        pyro.deterministic("twice", 2 * slope)
        with pyro.plate("row", len(x)):
            pyro.sample("obs", likelihood(pyro.deterministic("line", slope * term(x), event_dim=0)), obs=y)

    return model


def three_classes(mean):
    return dist.Categorical(logits=mean[:, None] * torch.arange(3))


SLOPES = {"slope": RANDOM.normal(1, 0.15, 100)}
MODELS = {
    "plain": (regression(lambda x: x), Y, True),
    "two classes": (regression(lambda x: x, lambda mean: dist.Bernoulli(logits=mean)), 1.0 * (Y > 0), True),
    "three classes": (regression(lambda x: x, three_classes), np.digitize(X + NOISE, [0, 1]), True),
    "one-hot classes": (
        regression(lambda x: x, lambda mean: dist.OneHotCategorical(three_classes(mean).probs)),
        np.eye(3)[np.digitize(X + NOISE, [0, 1])],
        True,
    ),
    "centred inside": (regression(lambda x: x - x.mean()), Y, False),
    "scaled by its maximum": (regression(lambda x: x / x.max()), Y, False),
    "trend by position": (regression(lambda x: torch.arange(len(x)) / 40), Y, False),
    "lagged": (regression(lambda x: x.roll(1)), Y, False),
    "holds its own data": (regression(lambda x: torch.tensor(X)), Y, False),
}


@pytest.mark.parametrize(("name", "engine"), [*((name, "auto") for name in MODELS), ("plain", "pyro")])
def test_blocks_give_the_prediction_and_scores_of_one_pass(name, engine, monkeypatch):
    model, y, separable = MODELS[name]
    lengths = []

    def watched(x, y):
        lengths.append(len(x))
        model(x, y)

    data = {"x": X, "y": y}
    whole = held_fit(model, data, SLOPES, engine=engine)
    expected, scores = whole.predictive(data), whole._scored["train"]
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 9000)
    streamed = held_fit(watched, data, SLOPES, engine=engine)
    blocks = list(streamed.predictive_blocks(data))
    assert len(blocks) > 1 and (lengths[-1] < ROWS) == separable
    assert np.concatenate([block.rows["obs"] for block in blocks]).tolist() == list(range(ROWS))
    for field, site in [
        ("log_likelihood", "obs"),
        ("means", "obs"),
        ("probabilities", "obs"),
        ("draws", "line"),
    ]:
        if site in getattr(expected, field):
            joined = np.concatenate([getattr(block, field)[site] for block in blocks], axis=2)
            np.testing.assert_allclose(joined, getattr(expected, field)[site], rtol=1e-12)
    assert ["twice" in block.draws for block in blocks] == [True] + [False] * (len(blocks) - 1)

    found = streamed._scored["train"]
    np.testing.assert_allclose(found.loo.pointwise, scores.loo.pointwise)
    np.testing.assert_allclose(found.loo.pareto_k, scores.loo.pareto_k, atol=1e-8)
    assert found.loo.data_hash == scores.loo.data_hash
    if "classes" in name:
        assert found.check is None and found.class_check.scores == pytest.approx(scores.class_check.scores)
    else:
        assert found.check.scores["rmse"] == pytest.approx(scores.check.scores["rmse"], abs=0.1)  # 4 errors
        noise = [(block.draws["obs"] - block.means["obs"])[..., 0].ravel() for block in blocks]
        assert abs(np.corrcoef(noise[:2])[0, 1]) < 0.4  # 4 errors; one seed for all blocks would give 1


def test_classes_are_scored_by_their_exact_probabilities_in_either_coding():
    logits = SLOPES["slope"][:, None, None] * X[:, None] * np.arange(3)
    exact = special.softmax(logits, axis=2).mean(axis=0)
    observed = MODELS["one-hot classes"][1]
    for name in ("three classes", "one-hot classes"):
        model, y, _ = MODELS[name]
        fit = held_fit(model, {"x": X, "y": y}, SLOPES)
        fit.verdict = None
        metrics = fit.report.metrics
        assert metrics["train_log_loss"] == pytest.approx(-np.log(exact[observed == 1]).mean())
        assert metrics["train_brier"] == pytest.approx(((exact - observed) ** 2).sum(axis=1).mean())
        assert not [key for key in metrics if "rmse" in key or "coverage" in key]


def test_a_large_fit_stores_a_subset_of_rows_and_scores_all(monkeypatch, tmp_path):
    monkeypatch.setattr(predictive, "KEPT_ROWS", 12)
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 9000)
    fit = held_fit(MODELS["plain"][0], {"x": X, "y": Y}, SLOPES)
    fit.verdict = None
    fit.save(tmp_path)
    exact = stats.norm.logpdf(Y, fit.draws["slope"][..., None] * X)
    assert len(fit.report.loo.pointwise) == fit.report.checks["train"].count == np.isfinite(Y).sum()

    stored = load_training(tmp_path / "posterior.nc")
    rows = stored.rows["obs"]
    assert len(rows) == 12 and stored.lengths["obs"] == ROWS
    np.testing.assert_allclose(stored.log_likelihood["obs"], exact[..., rows])
    np.testing.assert_array_equal(stored.observed["obs"], Y[rows])
    with xr.open_datatree(tmp_path / "posterior.nc") as tree:
        group = tree["log_likelihood"]
        assert group.attrs["subset"] == "12 of the 45 rows of obs"
        assert group["obs_subset_row"].values.tolist() == rows.tolist()
        total = group["obs_subset"].sum("obs_subset_row") + group["obs_other_rows"]
        np.testing.assert_allclose(total, np.nansum(exact, axis=2))
        assert "obs" not in group
    with pytest.raises(PyrometerError, match="only some rows"):
        _ = fit.log_likelihood


@pytest.mark.parametrize(("name", "most_rows"), [("plain", 10), ("centred inside", ROWS)])
def test_a_network_is_judged_on_its_first_rows_with_all_draws(name, most_rows, monkeypatch):
    monkeypatch.setattr(result, "JUDGED_VALUES", 10)
    lengths = []

    def watched(x, y):
        lengths.append(len(x))
        MODELS[name][0](x, y)

    fit = held_fit(watched, {"x": X, "y": Y}, SLOPES, judge="predictions")
    exact = fit.draws["slope"][..., None] * (X if name == "plain" else X - X.mean())[:10]
    np.testing.assert_allclose(fit.judged_draws["train prediction of obs"], exact)
    assert max(lengths) == most_rows


def test_new_rows_get_the_scales_of_the_training_rows():
    def model(x, y=None, x_mean=0.0):
        MODELS["plain"][0](x - x_mean, y)

    fit = held_fit(model, {"x": X, "y": Y, "x_mean": 3.0}, SLOPES)
    np.testing.assert_allclose(
        fit.predictive({"x": np.array([5.0])}).means["obs"][..., 0], 2 * fit.draws["slope"]
    )


def in_a_plate(centre, count):
    with pyro.plate("county", count):
        return pyro.sample("effect", dist.Normal(centre, 0.5))


def as_an_event(centre, count):
    return pyro.sample("effect", dist.Normal(centre, 0.5).expand([count]).to_event(1))


def dependent(centre, count):
    return pyro.sample("effect", dist.MultivariateNormal(centre.expand(count), torch.eye(count) + 1))


def grouped_fit(effects):
    def model(group, y=None):
        effect = effects(pyro.sample("centre", dist.Normal(0.0, 1.0)), int(group.max()) + 1)
        with pyro.plate("row", len(group)):
            pyro.sample("obs", dist.Normal(effect[group], 1.0), obs=y)

    draws = {"centre": RANDOM.normal(10, 2, 2000), "effect": RANDOM.normal(size=(2000, 3))}
    dims = {"effect": ("county" if effects is in_a_plate else "effect_dim_0",)}
    return held_fit(model, {"group": np.arange(ROWS) % 3, "y": Y}, draws, dims)


@pytest.mark.parametrize("effects", [in_a_plate, as_an_event])
def test_known_groups_keep_their_effects_and_new_ones_draw_from_the_population(effects):
    fit = grouped_fit(effects)
    means = fit.predictive({"group": np.array([2, 0, 3, 4, 3])}).means["obs"]
    np.testing.assert_array_equal(means[..., :2], fit.draws["effect"][..., [2, 0]])
    np.testing.assert_array_equal(means[..., 2], means[..., 4])
    first, second = ((means[..., row] - fit.draws["centre"]).ravel() / 0.5 for row in (2, 3))
    assert stats.kstest(first, "norm").pvalue > 0.001 and abs(np.corrcoef(first, second)[0, 1]) < 0.09
    fewer = fit.predictive({"group": np.array([1, 0])}).means["obs"]
    np.testing.assert_array_equal(fewer, fit.draws["effect"][..., [1, 0]])


def test_a_new_group_has_one_effect_in_all_blocks(monkeypatch):
    def model(group, groups, y=None):
        effect = in_a_plate(torch.tensor(0.0), groups)
        with pyro.plate("row", len(group)):
            pyro.sample("obs", dist.Normal(effect[group], 1.0), obs=y)

    monkeypatch.setattr(streaming, "BLOCK_VALUES", 3000)
    data = {"group": np.arange(ROWS) % 3, "groups": 3, "y": Y}
    fit = held_fit(model, data, {"effect": RANDOM.normal(size=(100, 3))}, {"effect": ("county",)})
    blocks = list(fit.predictive_blocks({"group": np.arange(20) % 4, "groups": 4}))
    means = np.concatenate([block.means["obs"] for block in blocks], axis=2)
    assert len(blocks) > 1 and means[..., 3].std() == pytest.approx(0.5, abs=0.15)  # 4 errors
    np.testing.assert_array_equal(means[..., 3], means[..., 19])
    np.testing.assert_array_equal(means[..., 16:19], fit.draws["effect"])


def test_a_block_that_changes_a_latent_shape_hands_over_to_the_whole_model(monkeypatch):
    """Every probe holds the highest code, and the middle rows do not."""
    fit = grouped_fit(in_a_plate)
    group = np.where((np.arange(ROWS) <= 16) | (np.arange(ROWS) == ROWS - 1), 2, 0)
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 40_000)
    blocks = list(fit.predictive_blocks({"group": group}))
    means = np.concatenate([block.means["obs"] for block in blocks], axis=2)
    np.testing.assert_array_equal(means, fit.draws["effect"][..., group])


def test_groups_that_depend_on_each_other_are_not_extended():
    with pytest.raises(ModelError, match=r"'effect' was fitted with the shape \[3\], and has \[4\]"):
        grouped_fit(dependent).predictive({"group": np.array([0, 3])})


def test_a_latent_for_each_row_is_drawn_afresh_without_a_plate_too():
    def model(x, y=None):
        effect = pyro.sample("effect", dist.Normal(x, 1.0).to_event(1))
        pyro.sample("obs", dist.Normal(effect, 1.0).to_event(1), obs=y)

    dims = {"effect": ("effect_dim_0",), "obs": ("obs_dim_0",)}
    fit = held_fit(model, {"x": X, "y": Y}, {"effect": np.full((1000, ROWS), 9.0)}, dims)
    means = fit.predictive({"x": np.zeros(ROWS + 1)}).means["obs"]
    assert stats.kstest(means[..., 0].ravel(), "norm").pvalue > 0.001


def test_a_model_without_arguments_is_scored_with_its_rows_own_effects():
    def model():
        with pyro.plate("row", ROWS):
            pyro.sample(
                "obs", dist.Normal(pyro.sample("effect", dist.Normal(0.0, 1.0)), 1.0), obs=torch.tensor(X)
            )

    effects = RANDOM.normal(size=(100, ROWS))
    fit = held_fit(model, {"y": X}, {"effect": effects}, {"effect": ("row",)})
    fit.data = {}
    np.testing.assert_allclose(fit.log_likelihood["obs"].reshape(100, ROWS), stats.norm.logpdf(X, effects))


def test_a_hand_over_does_not_repeat_observations_that_are_not_rows(monkeypatch):
    fit = grouped_fit(in_a_plate)
    of_rows = fit.model

    def with_survey(group, y=None):
        of_rows(group, y)
        pyro.sample("survey", dist.Normal(0.0, 1.0).expand([40]).to_event(1), obs=torch.zeros(40))

    fit.model = with_survey
    group = np.where((np.arange(ROWS) <= 16) | (np.arange(ROWS) == ROWS - 1), 2, 0)
    monkeypatch.setattr(streaming, "BLOCK_VALUES", 40_000)
    blocks = list(fit.predictive_blocks({"group": group}))
    assert sum(len(block.observed.get("survey", ())) for block in blocks) == 40
    assert sum(block.draws["obs"].shape[2] for block in blocks if "obs" in block.draws) == ROWS


def test_rows_that_a_model_holds_itself_thin_the_scored_draws_too():
    y = torch.randn(25_000, generator=torch.Generator().manual_seed(0))

    def model():
        pyro.sample("y", dist.Normal(pyro.sample("mean", dist.Normal(0.0, 1.0)), 1.0), obs=y)

    assert pipeline.fit(model, {}, draws=1000).training.log_likelihood["y"].shape[:2] == (4, 100)
