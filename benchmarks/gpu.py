"""Holds both engines on a GPU to the CPU's posteriors, then times NUTS there, beside NumPyro if installed."""

import argparse
import importlib.util
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from benchmarks import workloads
from benchmarks.models import in_pyro
from benchmarks.tools import Sampling
from pipeline.evaluation.summary import summarise
from pipeline.inference import devices
from pipeline.inference.run import fit_posterior
from pipeline.inference.settings import NUTS, SVI, Execution, Method, Model
from pipeline.records.posterior import Sites

FEATURES = 50
ON_CPU = Execution(engine="compiled", device="cpu")
ON_GPU = {
    "compiled, float64": replace(ON_CPU, device="cuda"),
    "compiled, float32": replace(ON_CPU, device="cuda", precision="float32"),
    "pyro": Execution(engine="pyro", device="cuda"),
}
_NUTS = NUTS(chains=2, warmup=200, draws=600)
_INPUTS = torch.linspace(0, 3, 12)


def awkward(y: torch.Tensor) -> None:
    """Closes over a CPU tensor, builds others, branches on a latent value, and factors a matrix."""
    level = pyro.sample("level", dist.Normal(torch.tensor(0.0), 1.0))
    length = pyro.sample("length", dist.LogNormal(0.0, 0.3))
    kernel = torch.exp(-(((_INPUTS[:, None] - _INPUTS) / length) ** 2)) + 0.5 * torch.eye(12)
    mean = level if level > 0 else 0.8 * level
    pyro.sample("y", dist.MultivariateNormal(mean * torch.ones(12), kernel), obs=y)


def cases() -> dict[str, tuple[Model, dict[str, Any], Method]]:
    rows, groups = workloads.labelled_rows(2000, 5), workloads.load_data("varying_intercepts")
    return {
        "logistic, nuts": (in_pyro.logistic, rows, _NUTS),
        "logistic, svi": (in_pyro.logistic, rows, SVI(steps=1000, particles=8)),
        "logistic, svi on minibatches": (
            in_pyro.logistic,
            rows,
            SVI(guide="full_rank", steps=1000, particles=8, batch_size=1024),
        ),
        "varying intercepts, nuts": (in_pyro.varying_intercepts, groups, _NUTS),
        "awkward, nuts": (awkward, {"y": np.sin(np.arange(12.0))}, _NUTS),
    }


def differences(draws: Sites, reference: Sites) -> tuple[float, float]:
    """The largest shift of a mean, in the reference's sds, and the largest ratio of sds either way."""
    found, expected = summarise(draws, markov=False), summarise(reference, markov=False)
    shift = np.abs(found.mean - expected.mean) / expected.sd
    return shift.max(), np.exp(np.abs(np.log(found.sd / expected.sd))).max()


def check(name: str, model: Model, data: dict[str, Any], method: Method, settings: list[str]) -> bool:
    """Prints a line for each setting. The limits are those within which a fit counts as right."""
    longer = replace(method, draws=20_000)
    reference, passed = fit_posterior(model, data, longer, seed=1, execution=ON_CPU).draws, True
    for label in settings:
        posterior = fit_posterior(model, data, method, seed=0, execution=ON_GPU[label])
        shift, ratio = differences(posterior.draws, reference)
        right = bool(posterior.device == "cuda" and shift <= 0.25 and ratio <= 1.25)
        print(
            f"{'ok  ' if right else 'FAIL'} {name}; {label}: means within {shift:.2f} sd, "
            f"sds within x{ratio:.2f}, {posterior.seconds['run']:.1f} s",
            flush=True,
        )
        passed &= right
    return passed


def time_nuts(rows: int, plan: Sampling) -> None:
    def show(label: str, draws: Sites, seconds: float) -> None:
        ess = summarise(draws, markov=True).ess_bulk.min()
        print(
            f"{rows:,} rows; {label}: {seconds:.1f} s, least ESS {ess:,.0f}, {ess / seconds:.4g} ESS/s",
            flush=True,
        )

    data = workloads.labelled_rows(rows, FEATURES)
    method = NUTS(chains=plan.chains, warmup=plan.warmup, draws=plan.draws)
    for label, execution in {"compiled, on the CPU": ON_CPU, **ON_GPU}.items():
        posterior = fit_posterior(in_pyro.logistic, data, method, seed=0, execution=execution)
        show(label, posterior.draws, posterior.seconds["run"])
    if not importlib.util.find_spec("numpyro"):
        print("NumPyro is not installed.")
        return
    torch.cuda.empty_cache()
    for precision in ("float64", "float32"):
        # JAX fixes its precision, and claims most of the card's memory, for the life of a process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            show(*fresh.submit(_numpyro, rows, replace(plan, precision=precision)).result())


def _numpyro(rows: int, plan: Sampling) -> tuple[str, Sites, float]:
    import jax

    from benchmarks.tools import with_numpyro

    _, run = next(with_numpyro.nuts("logistic", workloads.labelled_rows(rows, FEATURES), plan))
    result = run(0)
    return f"NumPyro on the {jax.default_backend().upper()}, {plan.precision}", result.draws, result.seconds


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=cases(), default=cases(), help="the checks to run")
    parser.add_argument("--settings", nargs="+", choices=ON_GPU, default=ON_GPU, help="and on what")
    parser.add_argument("--rows", type=int, nargs="*", default=(100_000, 1_000_000), help="the sizes to time")
    parser.add_argument("--draws", type=int, default=300, help="of each timed chain, and as many in warm-up")
    parser.add_argument("--rehearse", action="store_true", help="run the GPU's code on the CPU")
    options = parser.parse_args(arguments)
    if not (options.rehearse or devices.find_gpu()):
        print("Skipped: torch finds no CUDA device. --rehearse runs the same code on the CPU.")
        return 0
    print("A rehearsal on the CPU" if options.rehearse else torch.cuda.get_device_name(), torch.__version__)
    with mock.patch.object(devices, "find_gpu", lambda: devices.CPU) if options.rehearse else nullcontext():
        passed = [check(name, *cases()[name], options.settings) for name in options.cases]
        for rows in options.rows:
            time_nuts(rows, Sampling(1, warmup=options.draws, draws=options.draws, tries_metrics=False))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
