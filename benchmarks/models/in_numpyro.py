"""The workloads in NumPyro, with `lax.scan` for the loops."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import logsumexp
from numpyro.distributions import constraints


def flat(support: Any, *shape: int) -> Any:
    return dist.ImproperUniform(support, (), shape)


def normal(name: str, scale: float, *shape: int) -> Any:
    return numpyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))


def linreg(x: Array, y: Array) -> None:
    weight, bias = normal("weight", 1.0, x.shape[1]), normal("bias", 1.0)
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("y", dist.Normal(x @ weight + bias, noise), obs=y)


def varying_intercepts(group: Array, x: Array, y: Array, groups: int) -> None:
    mean, slope, offset = normal("mean", 5.0), normal("slope", 5.0), normal("offset", 1.0, groups)
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("y", dist.Normal((mean + spread * offset)[group] + slope * x, noise), obs=y)


def logistic(x: Array, y: Array) -> None:
    numpyro.sample("y", dist.Bernoulli(logits=x @ normal("weight", 1.0, x.shape[1])), obs=y)


def bnn(x: Array, y: Array) -> None:
    for layer, (inputs, outputs) in enumerate([(1, 10), (10, 10), (10, 1)]):
        weight = normal(f"weight_{layer}", math.sqrt(50), inputs, outputs)
        output = x @ weight + normal(f"bias_{layer}", math.sqrt(50), outputs)
        x = jnp.exp(-0.5 * output**2) / math.sqrt(2 * math.pi)
    numpyro.sample("y", dist.Normal(output[:, 0], math.sqrt(0.005)), obs=y)


def eight_schools(J: int, y: Array, sigma: Array) -> None:
    mu, tau = normal("mu", 5.0), numpyro.sample("tau", dist.HalfCauchy(5.0))
    theta = numpyro.deterministic("theta", mu + tau * normal("theta_trans", 1.0, J))
    numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def earn_height(earn: Array, height: Array, **unused: Any) -> None:
    beta = numpyro.sample("beta", flat(constraints.real_vector, 2))
    sigma = numpyro.sample("sigma", flat(constraints.positive))
    numpyro.sample("earn", dist.Normal(beta[0] + beta[1] * height, sigma), obs=earn)


def logearn_interaction(N: int, earn: Array, height: Array, male: Array) -> None:
    beta = numpyro.sample("beta", flat(constraints.real_vector, 4))
    sigma = numpyro.sample("sigma", flat(constraints.positive))
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * height * male
    numpyro.sample("log_earn", dist.Normal(mean, sigma), obs=jnp.log(earn))


def kidiq(kid_score: Array, mom_hs: Array, mom_iq: Array, **unused: Any) -> None:
    beta = numpyro.sample("beta", flat(constraints.real_vector, 4))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
    numpyro.sample("kid_score", dist.Normal(mean, sigma), obs=kid_score)


def sblrc(N: int, D: int, X: Array, y: Array) -> None:
    beta, sigma = normal("beta", 10.0, D), numpyro.sample("sigma", dist.HalfNormal(10.0))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def ark(K: int, T: int, y: Array) -> None:
    alpha, beta = normal("alpha", 10.0), normal("beta", 10.0, K)
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    lagged = jnp.stack([y[K - lag : T - lag] for lag in range(1, K + 1)], axis=1)
    numpyro.sample("y", dist.Normal(alpha + lagged @ beta, sigma), obs=y[K:])


def gauss_mix(N: int, y: Array) -> None:
    mu = numpyro.sample("mu", flat(constraints.ordered_vector, 2))
    numpyro.factor("mu_prior", dist.Normal(0.0, 2.0).log_prob(mu).sum())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0).expand([2]))
    theta = numpyro.sample("theta", dist.Beta(5.0, 5.0))
    component = dist.Categorical(jnp.stack([theta, 1 - theta]))
    numpyro.sample("y", dist.MixtureSameFamily(component, dist.Normal(mu, sigma)), obs=y)


def gp_regr(N: int, x: Array, y: Array, **unused: Any) -> None:
    rho = numpyro.sample("rho", dist.Gamma(25.0, 4.0))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1.0))
    covariance = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * jnp.eye(N)
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(N), covariance), obs=y)


def hmm(N: int, K: int, y: Array) -> None:
    theta1 = numpyro.sample("theta1", dist.Dirichlet(jnp.ones(K)))
    theta2 = numpyro.sample("theta2", dist.Dirichlet(jnp.ones(K)))
    mu = numpyro.sample("mu", flat(constraints.positive_ordered_vector, K))
    numpyro.factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0]), 1.0).log_prob(mu).sum())
    log_transition = jnp.log(jnp.stack([theta1, theta2]))
    log_emission = dist.Normal(mu, 1.0).log_prob(y[:, None])

    def step(forward: Array, emission: Array) -> tuple[Array, None]:
        return logsumexp(forward[:, None] + log_transition, axis=0) + emission, None

    numpyro.factor("y", logsumexp(lax.scan(step, log_emission[0], log_emission[1:])[0]))


def one_compartment(t0: float, D: float, V: float, times: Array, N_t: int, C_hat: Array) -> None:
    k_a, K_m, V_m, sigma = (
        numpyro.sample(name, dist.HalfCauchy(1.0)) for name in ("k_a", "K_m", "V_m", "sigma")
    )

    def rate(t: Array, c: Array) -> Array:
        return D * k_a / V * jnp.exp(-k_a * t) - V_m / V * c / (K_m + c)

    def step(c: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        end, h = interval
        k1 = rate(end - h, c)
        k2 = rate(end - h / 2, c + h / 2 * k1)
        k3 = rate(end - h / 2, c + h / 2 * k2)
        k4 = rate(end, c + h * k3)
        c = c + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return c, c

    _, path = lax.scan(step, jnp.zeros(()), (times, jnp.diff(times, prepend=t0)))
    numpyro.sample("C_hat", dist.LogNormal(jnp.log(path), sigma), obs=C_hat)
