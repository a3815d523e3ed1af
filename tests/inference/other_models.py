"""Models of kinds that the benchmark lacks, each with simulated data."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.transforms import OrderedTransform

MODELS = {}


def with_data(simulate):
    def register(model):
        MODELS[model.__name__] = model, simulate(np.random.default_rng(1))
        return model

    return register


def answers(rng):
    student, item = np.repeat(np.arange(80), 15), np.tile(np.arange(15), 80)
    score = rng.normal(size=80)[student] - rng.normal(size=15)[item] + rng.logistic(size=1200)
    return {"student": student, "item": item, "y": (score > 0).astype(float)}


@with_data(answers)
def item_response(student, item, y):
    with pyro.plate("students", 80):
        ability = pyro.sample("ability", dist.Normal(0, 1))
    with pyro.plate("items", 15):
        difficulty = pyro.sample("difficulty", dist.Normal(0, 2))
        sharpness = pyro.sample("sharpness", dist.LogNormal(0, 0.4))
    with pyro.plate("row", len(y)):
        pyro.sample(
            "y", dist.Bernoulli(logits=sharpness[item] * (ability[student] - difficulty[item])), obs=y
        )


def lifetimes(rng):
    x = rng.normal(size=(300, 3))
    time = rng.weibull(1.5, 300) * np.exp(x @ [0.3, -0.2, 0])
    return {"x": x, "time": np.minimum(time, 1.5), "censored": time > 1.5}


@with_data(lifetimes)
def censored_survival(x, time, censored):
    weight = pyro.sample("weight", dist.Normal(0, 1).expand([3]).to_event(1))
    lifetime = dist.Weibull(torch.exp(x @ weight), pyro.sample("shape", dist.Gamma(2, 1)))
    with pyro.plate("row", len(time)):
        with pyro.poutine.mask(mask=~censored):
            pyro.sample("time", lifetime, obs=time)
        with pyro.poutine.mask(mask=censored):
            pyro.factor("survived", -((time / lifetime.scale) ** lifetime.concentration))


def grouped_lines(rng):
    group, x = rng.integers(20, size=400), rng.normal(size=400)
    y = rng.normal(size=20)[group] + rng.normal(size=20)[group] * x + 0.5 * rng.normal(size=400)
    return {"group": group, "x": x, "y": y}


@with_data(grouped_lines)
def correlated_slopes(group, x, y):
    correlation = pyro.sample("correlation", dist.LKJCholesky(2, 2.0))
    spread = pyro.sample("spread", dist.HalfNormal(torch.ones(2)).to_event(1))
    mean = pyro.sample("mean", dist.Normal(torch.zeros(2), 5).to_event(1))
    with pyro.plate("groups", 20):
        line = pyro.sample("line", dist.MultivariateNormal(mean, scale_tril=torch.diag(spread) @ correlation))
    noise = pyro.sample("noise", dist.Exponential(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.StudentT(5.0, line[group, 0] + line[group, 1] * x, noise), obs=y)


@with_data(lambda rng: {"y": rng.normal(size=40) * np.exp(np.sin(np.arange(40) / 5))})
def stochastic_volatility(y):
    level = mean = pyro.sample("mean", dist.Normal(0, 2))
    memory, shock = pyro.sample("memory", dist.Uniform(-1, 1)), pyro.sample("shock", dist.HalfNormal(0.5))
    for t in pyro.markov(range(len(y))):
        level = mean + memory * (level - mean) + shock * pyro.sample(f"step_{t}", dist.Normal(0, 1))
        pyro.sample(f"y_{t}", dist.Normal(0, (level / 2).exp()), obs=y[t])


@with_data(lambda rng: {"y": np.cumsum(np.cumsum(0.3 * rng.normal(size=20)) + rng.normal(size=20))})
def kalman_filter(y):
    drift = pyro.sample("drift", dist.HalfNormal(torch.ones(2)).to_event(1))
    noise = pyro.sample("noise", dist.HalfNormal(1))
    step, view = torch.tensor([[1.0, 1], [0, 1]]), torch.tensor([[1.0, 0]])
    mean, covariance = torch.zeros(2), 10 * torch.eye(2)
    for t, value in enumerate(y):
        mean, covariance = step @ mean, step @ covariance @ step.T + torch.diag(drift**2)
        spread = view @ covariance @ view.T + noise**2
        pyro.sample(f"y_{t}", dist.MultivariateNormal(view @ mean, spread), obs=value[None])
        gain = covariance @ view.T @ torch.inverse(spread)
        mean, covariance = mean + gain @ (value - view @ mean), covariance - gain @ view @ covariance


@with_data(lambda rng: {"y": rng.poisson(np.repeat([1, 5, 20, 5], 4)).astype(float)})
def enumerated_markov_chain(y):
    with pyro.plate("states", 3):
        moves = pyro.sample("moves", dist.Dirichlet(1 + 4 * torch.eye(3)))
    rate = pyro.sample("rate", dist.LogNormal(torch.tensor([0.0, 1.5, 3]), 0.4).to_event(1))
    state = 0
    for t in pyro.markov(range(len(y))):
        state = pyro.sample(f"state_{t}", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
        pyro.sample(f"y_{t}", dist.Poisson(rate[state]), obs=y[t])


def choices(rng):
    x = rng.normal(size=(500, 6))
    return {"x": x, "y": (x @ rng.normal(size=(6, 4)) + rng.gumbel(size=(500, 4))).argmax(1)}


@with_data(choices)
def softmax_regression(x, y):
    weight = pyro.sample("weight", dist.Normal(0, 1).expand([6, 4]).to_event(2))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Categorical(logits=x @ weight), obs=y)


def counts_on_a_grid(rng):
    edges = np.eye(36, k=1) + np.eye(36, k=6)
    return {
        "adjacent": edges + edges.T,
        "y": rng.poisson(30 * np.exp(np.sin(np.arange(36) / 5))).astype(float),
    }


@with_data(counts_on_a_grid)
def spatial_autoregression(adjacent, y):
    pull, precision = pyro.sample("pull", dist.Uniform(0, 0.99)), pyro.sample("precision", dist.Gamma(2, 2))
    matrix = precision * (torch.diag(adjacent.sum(0)) - pull * adjacent)
    risk = pyro.sample("risk", dist.MultivariateNormal(torch.zeros(len(y)), precision_matrix=matrix))
    with pyro.plate("area", len(y)):
        pyro.sample("y", dist.Poisson(30 * risk.exp()), obs=y)


@with_data(
    lambda rng: {"cases": rng.poisson(300 * np.exp(-(((np.arange(20) - 8) / 5) ** 2)) + 5).astype(float)}
)
def epidemic(cases):
    spread, recovery = (
        pyro.sample("spread", dist.LogNormal(0, 0.5)),
        pyro.sample("recovery", dist.LogNormal(-1, 0.5)),
    )
    shape = pyro.sample("shape", dist.Exponential(0.1))
    state = torch.zeros(4 * len(cases) + 1, 2)
    state[0] = torch.tensor([0.99, 0.01])
    for t in range(len(state) - 1):
        well, ill = state[t].clone()
        state[t + 1] = state[t] + 0.25 * torch.stack([-spread * well * ill, (spread * well - recovery) * ill])
    with pyro.plate("day", len(cases)):
        pyro.sample("cases", dist.GammaPoisson(shape, shape / (1000 * state[4::4, 1])), obs=cases)


def ratings(rng):
    x = rng.normal(size=(400, 3))
    return {"x": x, "y": np.digitize(x @ [0.5, -0.5, 0] + rng.normal(size=400), [-1, 0, 0.5, 1.5])}


@with_data(ratings)
def ordered_probit(x, y):
    prior = dist.TransformedDistribution(dist.Normal(torch.zeros(4), 1).to_event(1), OrderedTransform())
    cuts = pyro.sample("cuts", prior)
    weight = pyro.sample("weight", dist.Laplace(0, 1).expand([3]).to_event(1))
    below = dist.Normal(0, 1).cdf(cuts - (x @ weight)[:, None])
    with pyro.plate("row", len(y)):
        chances = torch.cat([torch.zeros(len(y), 1), below, torch.ones(len(y), 1)], 1).diff()
        pyro.sample("y", dist.Categorical(chances), obs=y)


@with_data(lambda rng: {"y": rng.poisson(np.repeat([3, 1], [20, 35])).astype(float)})
def change_point(y):
    early, late = pyro.sample("early", dist.Exponential(0.3)), pyro.sample("late", dist.Exponential(0.3))
    change = pyro.sample("change", dist.Categorical(torch.ones(len(y))))
    with pyro.plate("year", len(y)):
        pyro.sample("y", dist.Poisson(torch.where(torch.arange(len(y)) < change, early, late)), obs=y)


def measurements(rng):
    loadings = np.tril(rng.normal(size=(8, 2)), -1) + 2 * np.eye(8, 2)
    return {"y": rng.normal(size=(200, 2)) @ loadings.T + rng.normal(size=(200, 8))}


@with_data(measurements)
def factor_analysis(y):
    loadings = pyro.sample("loadings", dist.Normal(0, 1).expand([8, 2]).to_event(2)).tril()
    loadings[range(2), range(2)] = loadings.diagonal().exp()
    noise = pyro.sample("noise", dist.InverseGamma(3, 2).expand([8]).to_event(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.LowRankMultivariateNormal(torch.zeros(8), loadings, noise), obs=y)
