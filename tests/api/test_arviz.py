"""What ArviZ reads from posterior.nc."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr

import pipeline


def sample_unequal_scales():
    pyro.sample("value", dist.Normal(0.0, torch.tensor([0.2, 1.0])).to_event(1))


@pytest.mark.parametrize("engine", ["compiled", "pyro"])
def test_sample_stats_mark_the_transitions_at_the_maximum_tree_depth(tmp_path, engine):
    fit = pipeline.fit(sample_unequal_scales, engine=engine, chains=2, warmup=10, draws=40, max_depth=2)
    fit.save(tmp_path)
    with xr.open_datatree(tmp_path / "posterior.nc", engine="h5netcdf") as tree:
        reached, step_counts = (
            tree["sample_stats"][name].values for name in ("reached_max_treedepth", "n_steps")
        )
    assert reached.dtype == bool and 0 < reached.sum() < reached.size
    np.testing.assert_array_equal(reached, fit.posterior.sample_stats["tree_depth"] == 2)
    assert not reached[step_counts == 1].any()
