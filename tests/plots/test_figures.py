import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pipeline.plots.chains import RANK_BINS, rank_counts
from pipeline.plots.fit import representative, shared_parameters
from pipeline.plots.optimisation import ElboTrace, elbo_traces
from pipeline.plots.smoothing import density
from pipeline.plots.tables import to_csv

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("law", [stats.norm(1e6, 1e-3), stats.halfnorm(), stats.uniform(), stats.t(4)])
def test_a_density_matches_the_law_of_its_draws(law):
    x, height = density(law.rvs(40_000, random_state=0))
    assert np.trapezoid(np.abs(height - law.pdf(x)), x) < 0.04  # its noise alone gives about 0.02
    assert law.support()[0] <= x.min() and x.max() <= law.support()[1]


def test_counts_are_drawn_as_shares():
    x, height = density(np.array([0, 0, 0, 2]))
    assert np.interp([0, 1, 2], x, height).tolist() == [0.75, 0, 0.25]


@quick
@given(st.lists(st.floats(width=32), max_size=30))
def test_any_draws_give_a_finite_curve(values):
    assert np.isfinite(density(np.array(values))).all()


def test_ranks_are_flat_for_tied_draws_and_show_a_stuck_chain():
    tied = np.random.default_rng(0).integers(2, size=(4, 4000))
    assert stats.chisquare(rank_counts(tied).ravel()).pvalue > 1e-3
    assert rank_counts(tied + np.array([[9], [0], [0], [0]]))[0, : RANK_BINS * 3 // 4].sum() == 0


def test_the_elbo_axis_keeps_the_plateau_readable_and_its_ticks_true():
    steps = np.arange(1, 2001)
    values = -150 - 1e7 * np.exp(-steps / 20) + np.random.default_rng(0).normal(0, 3, 2000)
    figure = elbo_traces([ElboTrace("svi", "#E69F00", steps, steps / 1000, values)])
    raw, smooth = figure["data"][:2]
    assert np.ptp(raw["y"][-200:]) > 0.08 * np.ptp(raw["y"])  # on a linear axis, two millionths
    axis = figure["layout"]["yaxis"]
    labels = np.array([float(text.replace(",", "")) for text in axis["ticktext"]])
    assert len(labels) >= 5
    below = np.searchsorted(axis["tickvals"], smooth["y"])
    assert (below == np.searchsorted(labels, smooth["customdata"])).all()


@quick
@given(st.text(" =+-@\t\r\n,\"'a1", min_size=1))
def test_no_text_in_a_csv_is_a_formula_and_numbers_stay_numbers(text):
    written = to_csv(pd.DataFrame({text: [text], "number": [-1.5]})).decode("utf-8-sig")
    (heading, _), (cell, number) = csv.reader(io.StringIO(written, newline=""))
    assert heading == cell and cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert number == "-1.5"


def test_a_few_parameters_come_from_every_site():
    names = [*(f"theta[{index}]" for index in range(1000)), "mu", "tau"]
    assert representative(names, 4) == ["theta[0]", "theta[1]", "mu", "tau"]
    assert shared_parameters([names, ["tau", "other"]]) == ["tau"]
