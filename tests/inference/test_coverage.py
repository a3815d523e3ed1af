"""Pyro's distributions, constraints and handlers compile, and agree with eager Pyro."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.distributions import constraints
from pyro.infer import reparam
from pyro.nn import PyroModule, PyroSample
from torch import nn

from pipeline.compiler.function import CompiledFunction
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.isolation import isolated
from pipeline.inference.model.program import open_program
from pipeline.inference.model.stacking import sum_log_densities
from pipeline.inference.model.starts import find_start


def assert_compiles(model, **data):
    with open_program(model, data, seed=0, device="cpu") as program:
        bound = BoundModel(program)
        compiled = CompiledFunction(bound.value_and_gradient, find_start(bound, 1.0))
        for _ in range(2):
            point = find_start(bound, 1.0).numpy()
            np.testing.assert_allclose(compiled(point), compiled.eager(point), rtol=1e-7, atol=1e-8)


def spd(scale, size=3):
    return scale * torch.eye(size) + 0.3


def pair(a, b):
    return torch.stack([a, b], -1)


# Of a real number, a positive one and a probability, each of them latent.
DISTRIBUTIONS = {
    "Normal": lambda m, s, p: dist.Normal(m, s),
    "StudentT": lambda m, s, p: dist.StudentT(2 + s, m, s),
    "Cauchy": lambda m, s, p: dist.Cauchy(m, s),
    "Laplace": lambda m, s, p: dist.Laplace(m, s),
    "Logistic": lambda m, s, p: dist.Logistic(m, s),
    "Gumbel": lambda m, s, p: dist.Gumbel(m, s),
    "AsymmetricLaplace": lambda m, s, p: dist.AsymmetricLaplace(m, s, p),
    "SkewLogistic": lambda m, s, p: dist.SkewLogistic(m, s, p),
    "SoftLaplace": lambda m, s, p: dist.SoftLaplace(m, s),
    "VonMises": lambda m, s, p: dist.VonMises(m, 3 * s),
    "Uniform": lambda m, s, p: dist.Uniform(-9 - s, 9 + p),
    "LogNormal": lambda m, s, p: dist.LogNormal(m, s),
    "HalfNormal": lambda m, s, p: dist.HalfNormal(s),
    "HalfCauchy": lambda m, s, p: dist.HalfCauchy(s),
    "Folded": lambda m, s, p: dist.FoldedDistribution(dist.StudentT(3.0, m, s)),
    "Exponential": lambda m, s, p: dist.Exponential(s),
    "Gamma": lambda m, s, p: dist.Gamma(s, p),
    "InverseGamma": lambda m, s, p: dist.InverseGamma(s, p),
    "Chi2": lambda m, s, p: dist.Chi2(s),
    "FisherSnedecor": lambda m, s, p: dist.FisherSnedecor(2 + s, 4 + p),
    "Weibull": lambda m, s, p: dist.Weibull(s, 1 + p),
    "Pareto": lambda m, s, p: dist.Pareto(1.0, s),
    "Beta": lambda m, s, p: dist.Beta(s, 1 + p),
    "Kumaraswamy": lambda m, s, p: dist.Kumaraswamy(s, 1 + p),
    "Dirichlet": lambda m, s, p: dist.Dirichlet(torch.stack([s, p + 1, s + p])),
    "MultivariateNormal": lambda m, s, p: dist.MultivariateNormal(m.expand(3), spd(s)),
    "MultivariateNormal by precision": lambda m, s, p: dist.MultivariateNormal(
        m.expand(5), precision_matrix=spd(s, 5)
    ),
    "MultivariateStudentT": lambda m, s, p: dist.MultivariateStudentT(3 + s, m.expand(3), spd(s).tril()),
    "LowRankMultivariateNormal": lambda m, s, p: dist.LowRankMultivariateNormal(
        m.expand(6), p * torch.ones(6, 2).tril(), s.expand(6)
    ),
    "LKJCholesky": lambda m, s, p: dist.LKJCholesky(3, s),
    "Wishart": lambda m, s, p: dist.Wishart(5 + s, spd(s)),
    "Mixture": lambda m, s, p: dist.MixtureSameFamily(
        dist.Categorical(pair(p, 1 - p)), dist.Normal(pair(m, -m), s)
    ),
    "MaskedMixture": lambda m, s, p: dist.MaskedMixture(
        torch.arange(7) > 3, dist.Normal(m, s), dist.Cauchy(m, p)
    ),
    "GaussianHMM": lambda m, s, p: dist.GaussianHMM(
        dist.Normal(m, s).expand([2]).to_event(1),
        p * torch.eye(2),
        dist.Normal(0.0, s).expand([2]).to_event(1),
        torch.ones(2, 1),
        dist.Normal(0.0, s).expand([1]).to_event(1),
        duration=6,
    ),
    "DiscreteHMM": lambda m, s, p: dist.DiscreteHMM(
        pair(m, -m), spd(s, 2), dist.Normal(pair(m, -m), s), duration=6
    ),
}
COUNTS = {
    "Bernoulli": lambda m, s, p: dist.Bernoulli(p),
    "Bernoulli by logits": lambda m, s, p: dist.Bernoulli(logits=m),
    "Binomial": lambda m, s, p: dist.Binomial(9, p),
    "BetaBinomial": lambda m, s, p: dist.BetaBinomial(s, p, 9),
    "Poisson": lambda m, s, p: dist.Poisson(s),
    "Geometric": lambda m, s, p: dist.Geometric(p),
    "NegativeBinomial": lambda m, s, p: dist.NegativeBinomial(s, logits=m),
    "GammaPoisson": lambda m, s, p: dist.GammaPoisson(s, p),
    "ZeroInflatedPoisson": lambda m, s, p: dist.ZeroInflatedPoisson(s, gate=p),
    "ZeroInflatedNegativeBinomial": lambda m, s, p: dist.ZeroInflatedNegativeBinomial(
        s, probs=p, gate_logits=m
    ),
    "Categorical": lambda m, s, p: dist.Categorical(logits=torch.stack([m, s, p])),
    "OneHotCategorical": lambda m, s, p: dist.OneHotCategorical(pair(p, s)),
    "Multinomial": lambda m, s, p: dist.Multinomial(9, torch.stack([s, p, s * p])),
    "DirichletMultinomial": lambda m, s, p: dist.DirichletMultinomial(pair(s, p), 9),
    "OrderedLogistic": lambda m, s, p: dist.OrderedLogistic(m.expand(7), pair(-s, p)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS | COUNTS)
def test_distribution(name):
    make = (DISTRIBUTIONS | COUNTS)[name]
    with isolated(seed=0):
        observed = make(*torch.tensor([0.2, 1.3, 0.4])).expand([7]).sample()

    def model(y):
        m = pyro.sample("m", dist.Normal(0.0, 1.0))
        s = pyro.sample("s", dist.LogNormal(0.0, 0.5))
        p = pyro.sample("p", dist.Beta(3.0, 3.0))
        if name in DISTRIBUTIONS and name not in ("DiscreteHMM", "VonMises"):
            pyro.sample("latent", make(m, s, p))
        with pyro.plate("row", 7):
            pyro.sample("y", make(m, s, p), obs=y)

    assert_compiles(model, y=observed)


@pytest.mark.parametrize(
    ("support", "shape"),
    [
        (constraints.greater_than(2.0), (6,)),
        (constraints.less_than(2.0), (6,)),
        (constraints.interval(-1.0, 3.0), (6,)),
        (constraints.softplus_positive, (6,)),
        (constraints.simplex, (3,)),
        (constraints.simplex, (5, 12)),
        (constraints.ordered_vector, (12,)),
        (constraints.positive_ordered_vector, (5,)),
        (constraints.corr_cholesky, (5, 5)),
        (constraints.corr_matrix, (3, 3)),
        (constraints.cat([constraints.positive, constraints.unit_interval], 0, [2, 3]), (5,)),
        (constraints.stack([constraints.positive, constraints.real]), (2, 3)),
    ],
    ids=str,
)
def test_constraint(support, shape):
    def model():
        x = pyro.sample(
            "x",
            dist.ImproperUniform(
                support, shape[: len(shape) - support.event_dim], shape[len(shape) - support.event_dim :]
            ),
        )
        pyro.factor("f", -(x.flatten() - torch.linspace(0, 1, x.numel())).square().sum())

    assert_compiles(model)


def series(y):
    scale = pyro.sample("scale", dist.HalfNormal(1.0))
    x = pyro.sample("x", dist.LogNormal(torch.zeros(8), scale).to_event(1))
    with poutine.scale(scale=0.5), pyro.plate("a", 8), pyro.plate("b", 3), poutine.mask(mask=y > 0):
        pyro.sample("y", dist.Normal(x, 1.0), obs=y)


def centred(y):
    scale = pyro.sample("scale", dist.HalfNormal(1.0))
    x = pyro.sample("x", dist.StudentT(4.0, scale, scale).expand([8]).to_event(1))
    pyro.sample("y", dist.Normal(x, 1.0), obs=y)


@pytest.mark.parametrize(
    ("model", "strategy"),
    [
        (series, None),
        (series, reparam.TransformReparam()),
        (series, reparam.HaarReparam()),
        (centred, reparam.LocScaleReparam(0.0)),
        (centred, reparam.LocScaleReparam()),
        (centred, reparam.SplitReparam([3, 5], -1)),
        (series, reparam.DiscreteCosineReparam()),
    ],
)
def test_handlers_and_reparameterisers(model, strategy):
    assert_compiles(poutine.reparam(model, {"x": strategy}), y=np.random.default_rng(0).normal(size=(3, 8)))


def test_pyro_module_with_float32_layers():
    class Network(PyroModule):
        def __init__(self):
            super().__init__()
            self.fixed = nn.Sequential(nn.Linear(2, 6), nn.LayerNorm(6), nn.GELU())
            self.last = PyroModule[nn.Linear](6, 1)
            self.last.weight = PyroSample(dist.Normal(0.0, 1.0).expand([1, 6]).to_event(2))
            self.first = PyroSample(dist.Normal(torch.zeros(2), 1.0).to_event(1))

        def forward(self, x, y):
            mean = self.last(self.fixed(x * self.first)).squeeze(-1)
            with pyro.plate("row", len(x)):
                pyro.sample("y", dist.Normal(mean, 1.0), obs=y)

    assert_compiles(Network(), x=torch.randn(20, 2), y=torch.randn(20))


@pytest.mark.parametrize("name", DISTRIBUTIONS | COUNTS)
def test_the_sites_of_a_loop_sum_to_pyros_own_density(name):
    def model():
        for step in range(5):
            fn = (DISTRIBUTIONS | COUNTS)[name](*torch.tensor([0.2, 1.3 + step, 0.4]))
            with poutine.scale(scale=0.5):
                pyro.sample(f"y_{step}", fn.expand([7]).to_event(1))

    with isolated(seed=0):
        trace = poutine.trace(model).get_trace()
        assert sum_log_densities(trace) == pytest.approx(trace.log_prob_sum())


@pytest.mark.parametrize("width", [(), (7,)])
def test_a_loop_that_writes_each_step_in_place(width):
    def model(y):
        decay = pyro.sample("decay", dist.Uniform(0.0, 1.0))
        shocks = pyro.sample("shocks", dist.Normal(0.0, 1.0).expand(y.shape).to_event())
        state = torch.zeros(y.shape)
        for t in range(1, len(y)):
            state[t] = decay * state[t - 1].tanh() + shocks[t]
        pyro.sample("y", dist.Normal(state, 1.0).to_event(), obs=y)

    assert_compiles(model, y=np.random.default_rng(0).normal(size=(40, *width)))
