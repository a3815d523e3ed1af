"""The workloads as plain Pyro. The posteriordb models take the keys of their data.json."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from pipeline.models.linear import linreg as linreg
from pipeline.models.network import fixed_scale_network

bnn = fixed_scale_network


def flat(support: constraints.Constraint, *shape: int) -> dist.ImproperUniform:
    return dist.ImproperUniform(support, (), shape)


def varying_intercepts(group: Tensor, x: Tensor, y: Tensor, groups: int) -> None:
    mean = pyro.sample("mean", dist.Normal(0.0, 5.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 5.0))
    spread = pyro.sample("spread", dist.HalfNormal(1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("group", groups):
        offset = pyro.sample("offset", dist.Normal(0.0, 1.0))
    intercept = mean + spread * offset
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Normal(intercept[group] + slope * x, noise), obs=y)


def logistic(x: Tensor, y: Tensor) -> None:
    weight = pyro.sample("weight", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    with pyro.plate("row", len(y)):
        pyro.sample("y", dist.Bernoulli(logits=x @ weight), obs=y)


def eight_schools(J: int, y: Tensor, sigma: Tensor) -> None:
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("school", J):
        theta_trans = pyro.sample("theta_trans", dist.Normal(0.0, 1.0))
        theta = pyro.deterministic("theta", mu + tau * theta_trans, event_dim=0)
        pyro.sample("y", dist.Normal(theta, sigma), obs=y)


def earn_height(N: int, earn: Tensor, height: Tensor, **unused: Any) -> None:
    beta = pyro.sample("beta", flat(constraints.real_vector, 2))
    sigma = pyro.sample("sigma", flat(constraints.positive))
    with pyro.plate("row", N):
        pyro.sample("earn", dist.Normal(beta[0] + beta[1] * height, sigma), obs=earn)


def logearn_interaction(N: int, earn: Tensor, height: Tensor, male: Tensor) -> None:
    beta = pyro.sample("beta", flat(constraints.real_vector, 4))
    sigma = pyro.sample("sigma", flat(constraints.positive))
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * height * male
    with pyro.plate("row", N):
        pyro.sample("log_earn", dist.Normal(mean, sigma), obs=earn.log())


def kidiq(N: int, kid_score: Tensor, mom_hs: Tensor, mom_iq: Tensor, **unused: Any) -> None:
    beta = pyro.sample("beta", flat(constraints.real_vector, 4))
    sigma = pyro.sample("sigma", dist.HalfCauchy(2.5))
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
    with pyro.plate("row", N):
        pyro.sample("kid_score", dist.Normal(mean, sigma), obs=kid_score)


def sblrc(N: int, D: int, X: Tensor, y: Tensor) -> None:
    beta = pyro.sample("beta", dist.Normal(0.0, 10.0).expand([D]).to_event(1))
    sigma = pyro.sample("sigma", dist.HalfNormal(10.0))
    with pyro.plate("row", N):
        pyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def ark(K: int, T: int, y: Tensor) -> None:
    alpha = pyro.sample("alpha", dist.Normal(0.0, 10.0))
    beta = pyro.sample("beta", dist.Normal(0.0, 10.0).expand([K]).to_event(1))
    sigma = pyro.sample("sigma", dist.HalfCauchy(2.5))
    lagged = torch.stack([y[K - lag : T - lag] for lag in range(1, K + 1)], dim=1)
    with pyro.plate("time", T - K):
        pyro.sample("y", dist.Normal(alpha + lagged @ beta, sigma), obs=y[K:])


def gauss_mix(N: int, y: Tensor) -> None:
    mu = pyro.sample("mu", flat(constraints.ordered_vector, 2))
    pyro.factor("mu_prior", dist.Normal(0.0, 2.0).log_prob(mu).sum())
    sigma = pyro.sample("sigma", dist.HalfNormal(2.0).expand([2]).to_event(1))
    theta = pyro.sample("theta", dist.Beta(5.0, 5.0))
    component = dist.Categorical(torch.stack([theta, 1 - theta]))
    with pyro.plate("row", N):
        pyro.sample("y", dist.MixtureSameFamily(component, dist.Normal(mu, sigma)), obs=y)


def gp_regr(N: int, x: Tensor, y: Tensor, **unused: Any) -> None:
    rho = pyro.sample("rho", dist.Gamma(25.0, 4.0))
    alpha = pyro.sample("alpha", dist.HalfNormal(2.0))
    sigma = pyro.sample("sigma", dist.HalfNormal(1.0))
    covariance = alpha**2 * torch.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * torch.eye(N)
    pyro.sample("y", dist.MultivariateNormal(torch.zeros(N), covariance), obs=y)


def hmm(N: int, K: int, y: Tensor) -> None:
    theta1 = pyro.sample("theta1", dist.Dirichlet(torch.ones(K)))
    theta2 = pyro.sample("theta2", dist.Dirichlet(torch.ones(K)))
    mu = pyro.sample("mu", flat(constraints.positive_ordered_vector, K))
    pyro.factor("mu_prior", dist.Normal(torch.tensor([3.0, 10.0]), 1.0).log_prob(mu).sum())
    log_transition = torch.stack([theta1, theta2]).log()
    log_emission = dist.Normal(mu, 1.0).log_prob(y[:, None])
    forward = log_emission[0]
    for t in range(1, N):
        forward = torch.logsumexp(forward[:, None] + log_transition, dim=0) + log_emission[t]
    pyro.factor("y", torch.logsumexp(forward, dim=0))


def one_compartment(t0: float, D: float, V: float, times: Tensor, N_t: int, C_hat: Tensor) -> None:
    """One Runge-Kutta step from each observation to the next."""
    k_a = pyro.sample("k_a", dist.HalfCauchy(1.0))
    K_m = pyro.sample("K_m", dist.HalfCauchy(1.0))
    V_m = pyro.sample("V_m", dist.HalfCauchy(1.0))
    sigma = pyro.sample("sigma", dist.HalfCauchy(1.0))

    def rate(t: Tensor | float, c: Tensor) -> Tensor:
        return D * k_a / V * torch.exp(-k_a * t) - V_m / V * c / (K_m + c)

    t: Tensor | float = t0
    c, path = torch.zeros(()), []
    for end in times:
        h = end - t
        k1 = rate(t, c)
        k2 = rate(t + h / 2, c + h / 2 * k1)
        k3 = rate(t + h / 2, c + h / 2 * k2)
        k4 = rate(end, c + h * k3)
        t, c = end, c + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(c)
    with pyro.plate("time", N_t):
        pyro.sample("C_hat", dist.LogNormal(torch.stack(path).log(), sigma), obs=C_hat)


def long_loop(y: Tensor) -> None:
    """GARCH(1, 1), a step of Python for each observation: the test of compile time."""
    mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
    base = pyro.sample("base", dist.HalfNormal(1.0))
    shares = pyro.sample("shares", dist.Dirichlet(torch.ones(3)))
    variances = [torch.ones(())]
    for t in range(1, len(y)):
        variances.append(base + shares[0] * (y[t - 1] - mean) ** 2 + shares[1] * variances[-1])
    with pyro.plate("time", len(y)):
        pyro.sample("y", dist.Normal(mean, torch.stack(variances).sqrt()), obs=y)
