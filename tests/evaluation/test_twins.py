"""A model's scaled working copies are diagnosed, but named only when they alone are at fault."""

import numpy as np

from pipeline.evaluation.summary import summarise
from pipeline.evaluation.verdict import judge
from pipeline.records.parameters import without_twins
from pipeline.records.posterior import Posterior


def verdict_on(draws):
    stats = {
        "diverging": np.zeros((4, 1000), bool),
        "energy": np.random.default_rng(1).normal(size=(4, 1000)),
    }
    posterior = Posterior(
        method="nuts",
        engine="compiled",
        draws=draws,
        latent=("scaled_bias",),
        observed_sites=(),
        dims={},
        seconds={},
        sample_stats=stats,
    )
    return judge(posterior, summarise(draws, markov=True), {}, None)


def test_only_a_site_with_a_reported_twin_is_hidden():
    names = ["scaled_weight[0,1]", "weight[age,yes]", "scaled_height", "bias", "scaled_bias"]
    assert without_twins(names) == ["weight[age,yes]", "scaled_height", "bias"]


def test_a_reason_names_the_reported_site_unless_only_its_twin_fails():
    mixed = np.random.default_rng(0).normal(size=(4, 1000))
    stuck = mixed + np.arange(4)[:, None]
    both = verdict_on({"scaled_bias": stuck, "bias": 3 * stuck})
    assert both.reasons[0].startswith("The chains disagree on bias: ")
    alone = verdict_on({"scaled_bias": stuck, "bias": mixed})
    assert alone.status == "reject" and "disagree on standardised bias: " in alone.reasons[0]
