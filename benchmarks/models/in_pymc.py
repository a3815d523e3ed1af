"""The workloads in PyMC, with `scan` for the loops. Call each inside a `pm.Model()`."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

from pipeline.records.posterior import Array


def linreg(x: Array, y: Array) -> None:
    weight, bias = pm.Normal("weight", shape=x.shape[1]), pm.Normal("bias")
    pm.Normal("y", pt.dot(x, weight) + bias, pm.HalfNormal("noise"), observed=y)


def varying_intercepts(group: Array, x: Array, y: Array, groups: int) -> None:
    intercept = pm.Normal("mean", 0, 5) + pm.HalfNormal("spread") * pm.Normal("offset", shape=groups)
    pm.Normal("y", intercept[group] + pm.Normal("slope", 0, 5) * x, pm.HalfNormal("noise"), observed=y)


def logistic(x: Array, y: Array) -> None:
    pm.Bernoulli("y", logit_p=pt.dot(x, pm.Normal("weight", shape=x.shape[1])), observed=y)


def bnn(x: Array, y: Array) -> None:
    for layer, (inputs, outputs) in enumerate([(1, 10), (10, 10), (10, 1)]):
        weight = pm.Normal(f"weight_{layer}", 0, math.sqrt(50), shape=(inputs, outputs))
        output = pt.dot(x, weight) + pm.Normal(f"bias_{layer}", 0, math.sqrt(50), shape=outputs)
        x = pt.exp(-0.5 * output**2) / math.sqrt(2 * math.pi)
    pm.Normal("y", output[:, 0], math.sqrt(0.005), observed=y)


def eight_schools(J: int, y: Array, sigma: Array) -> None:
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("theta_trans", shape=J)
    pm.Normal("y", pm.Deterministic("theta", theta), sigma, observed=y)


def earn_height(earn: Array, height: Array, **unused: Any) -> None:
    beta = pm.Flat("beta", shape=2)
    pm.Normal("earn", beta[0] + beta[1] * height, pm.HalfFlat("sigma"), observed=earn)


def logearn_interaction(N: int, earn: Array, height: Array, male: Array) -> None:
    beta = pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * height * male
    pm.Normal("log_earn", mean, pm.HalfFlat("sigma"), observed=np.log(earn))


def kidiq(kid_score: Array, mom_hs: Array, mom_iq: Array, **unused: Any) -> None:
    beta = pm.Flat("beta", shape=4)
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
    pm.Normal("kid_score", mean, pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def sblrc(N: int, D: int, X: Array, y: Array) -> None:
    pm.Normal("y", pt.dot(X, pm.Normal("beta", 0, 10, shape=D)), pm.HalfNormal("sigma", 10), observed=y)


def ark(K: int, T: int, y: Array) -> None:
    lagged = np.stack([y[K - lag : T - lag] for lag in range(1, K + 1)], axis=1)
    mean = pm.Normal("alpha", 0, 10) + pt.dot(lagged, pm.Normal("beta", 0, 10, shape=K))
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[K:])


def gauss_mix(N: int, y: Array) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=y)


def gp_regr(N: int, x: Array, y: Array, **unused: Any) -> None:
    rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma")
    covariance = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * np.eye(N)
    pm.MvNormal("y", np.zeros(N), covariance, observed=y)


def hmm(N: int, K: int, y: Array) -> None:
    transition = pt.stack([pm.Dirichlet("theta1", np.ones(K)), pm.Dirichlet("theta2", np.ones(K))])
    mu = pm.Normal("mu", [3, 10], 1, transform=transforms.Ordered(positive=True), initval=[3, 10])
    log_emission = pm.logp(pm.Normal.dist(mu, 1), y[:, None])

    def step(emission: Any, forward: Any, log_transition: Any) -> Any:
        return pt.logsumexp(forward[:, None] + log_transition, axis=0) + emission

    forward, _ = pytensor.scan(step, log_emission[1:], log_emission[0], pt.log(transition))
    pm.Potential("y", pt.logsumexp(forward[-1]))


def one_compartment(t0: float, D: float, V: float, times: Array, N_t: int, C_hat: Array) -> None:
    k_a, K_m, V_m, sigma = (pm.HalfCauchy(name, 1) for name in ("k_a", "K_m", "V_m", "sigma"))

    def step(end: Any, h: Any, c: Any, k_a: Any, K_m: Any, V_m: Any) -> Any:
        def rate(t: Any, c: Any) -> Any:
            return D * k_a / V * pt.exp(-k_a * t) - V_m / V * c / (K_m + c)

        k1 = rate(end - h, c)
        k2 = rate(end - h / 2, c + h / 2 * k1)
        k3 = rate(end - h / 2, c + h / 2 * k2)
        k4 = rate(end, c + h * k3)
        return c + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    intervals = [pt.constant(times), pt.constant(np.diff(times, prepend=t0))]
    path, _ = pytensor.scan(step, intervals, pt.zeros(()), [k_a, K_m, V_m])
    pm.LogNormal("C_hat", pt.log(path), sigma, observed=C_hat)
