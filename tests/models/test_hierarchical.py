import pytest
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger

from pipeline.models.hierarchical import hierarchical

GROUPS, FEATURES = 4, 3


class FromStandardNormals(Messenger):
    """Makes the groups' sites of the given z-scores, so that their effects are a linear function of those."""

    def __init__(self, z):
        super().__init__()
        self.z = {"scaled_group_weight": z[:, 1:], "scaled_group_bias": z[:, 0]}

    def _pyro_sample(self, site):
        if site["name"] in self.z:
            site["value"] = site["fn"].mean + site["fn"].stddev * self.z[site["name"]]


@pytest.mark.parametrize("seed", range(3))
def test_the_groups_have_the_stated_prior_in_whatever_coordinates_they_are_sampled(seed):
    generator = torch.Generator().manual_seed(seed)

    def uniform(*shape):
        return 0.2 + torch.rand(shape, generator=generator, dtype=torch.float64)

    population = {name: uniform() for name in ("scaled_bias", "scaled_noise", "scaled_bias_spread")}
    population |= {name: uniform(FEATURES) for name in ("scaled_weight", "scaled_weight_spread")}
    x_mean, x_sd, y_mean, y_sd = uniform(FEATURES), uniform(FEATURES), 5.0, 3.0
    varies = torch.tensor([[1, 1, 1], [1, 0, 0], [0, 0, 0]])  # the fourth group is new
    data = {"x": uniform(GROUPS, FEATURES), "y": uniform(GROUPS), "group": torch.arange(GROUPS)}
    data |= {"groups": GROUPS, "x_mean": x_mean, "x_sd": x_sd, "y_mean": y_mean, "y_sd": y_sd}
    data |= {"group_rows": 50 * uniform(3), "group_x_mean": 3 * uniform(3, FEATURES)}
    data |= {"group_x_sd": varies * uniform(3, FEATURES)}

    def effects(z):
        with poutine.condition(data=population), FromStandardNormals(z.view(GROUPS, -1)):
            sites = poutine.trace(hierarchical).get_trace(**data).nodes
        weight, bias = sites["group_weight"]["value"], sites["group_bias"]["value"]
        return torch.column_stack([(bias + weight @ x_mean - y_mean) / y_sd, weight * x_sd / y_sd]).ravel()

    def stated(bias, weight):
        return torch.cat([population[bias][None], population[weight]]).repeat(GROUPS)

    zeros = torch.zeros(GROUPS * (1 + FEATURES), dtype=torch.float64)
    factor = torch.autograd.functional.jacobian(effects, zeros)
    assert torch.allclose(effects(zeros), stated("scaled_bias", "scaled_weight"))
    assert torch.allclose(factor @ factor.T, stated("scaled_bias_spread", "scaled_weight_spread").diag() ** 2)
