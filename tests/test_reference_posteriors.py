"""NUTS at its default settings against published and exact posteriors."""

import numpy as np
import pytest

from benchmarks import workloads
from benchmarks.models import in_pyro
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import NUTS, Execution


@pytest.mark.parametrize("name", [name for name in workloads.WORKLOADS if name != "bnn"])
def test_compiled_nuts_is_right(name):
    if not workloads.is_available(name):
        pytest.skip(f"posteriordb is not in {workloads.REFERENCE}")
    model, data = getattr(in_pyro, name), workloads.load_data(name)
    posterior = fit_posterior(model, data, NUTS(), seed=0, execution=Execution(engine="compiled"))
    assert workloads.mistakes(name, posterior.draws) == []


def test_quadrature_gives_the_known_linreg_posterior():
    moments = workloads.reference("linreg").values()
    assert [m["mean"] for m in moments] == pytest.approx(
        [0.4264, 1.5301, -0.3682, -0.5711, -1.0617, 1.0785], abs=1e-4
    )
    assert [m["sd"] for m in moments] == pytest.approx(
        [0.1040, 0.0976, 0.1156, 0.1124, 0.1088, 0.0786], abs=1e-4
    )


@pytest.mark.parametrize(
    ("shift", "stretch", "wrong"), [(0, 1, 0), (0.35, 1, 6), (0, 0.7, 6), (0, 1.35, 6), (np.nan, 1, 6)]
)
def test_the_check_catches_shifted_narrow_and_wide_draws(shift, stretch, wrong):
    mean, sd = np.array([[m["mean"], m["sd"]] for m in workloads.reference("linreg").values()]).T
    values = mean + sd * (shift + stretch * np.random.default_rng(0).normal(size=(4, 1000, 6)))
    draws = {"weight": values[..., :4], "bias": values[..., 4], "noise": values[..., 5]}
    assert len(workloads.mistakes("linreg", draws)) == wrong
