"""Logistic regression on many rows: memory, scaling, and NUTS beside NumPyro. Run nothing else meanwhile."""

import argparse
import importlib
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import psutil

from benchmarks import exact
from benchmarks.measure import available_cores
from benchmarks.tools import Sampling
from benchmarks.workloads import labelled_rows
from pipeline.records.posterior import Array

FEATURES = 50
PARTS = ("gradient", "minibatch", "fits", "peer")
SETTINGS: dict[str, dict[str, int]] = {"svi": {}, "nuts": {"warmup": 300, "draws": 600}}
Figures = dict[str, float]


def gradient(rows: int) -> Figures:
    """Milliseconds a gradient, by the cores and by the chains that ask at once."""
    from benchmarks.models.in_pyro import logistic
    from pipeline.compiler.function import CompiledFunction
    from pipeline.inference.model.bound import BoundModel
    from pipeline.inference.model.program import open_program
    from pipeline.samplers.batch import evaluate_many

    figures, calls = {}, 100_000_000 // rows
    with open_program(logistic, labelled_rows(rows, FEATURES), seed=0, device="cpu") as program:
        bound, point = BoundModel(program), np.full(FEATURES, 0.1)
        for cores, chains in ((1, 1), (available_cores(), 1), (available_cores(), 4)):
            density = CompiledFunction(bound.value_and_gradient, bound.centre, cores=cores)
            density.callers = chains
            began = time.perf_counter()
            evaluate_many(density, point, np.zeros(calls, np.uint64), 1 + FEATURES, cores=1)
            figures[f"ms, {cores} cores, {chains} chains"] = 1e3 * (time.perf_counter() - began) / calls
    return figures


def minibatch(rows: int) -> Figures:
    from benchmarks.models.in_pyro import logistic
    from pipeline.inference.run import fit_posterior
    from pipeline.inference.settings import SVI

    method = SVI(batch_size=256, steps=20_000, learning_rate=0.01)
    optimisation = fit_posterior(logistic, labelled_rows(rows, FEATURES), method, seed=0).optimisation
    assert optimisation is not None
    return {"microseconds a step": 1e6 * optimisation.seconds / len(optimisation.elbo_trace)}


def whole_fit(rows: int, method: str) -> Figures:
    """The fit, its verdict and scores, and its files. The peak counts the caller's own data."""
    import pipeline
    from benchmarks.models.in_pyro import logistic

    with tempfile.TemporaryDirectory() as folder:
        pipeline.fit(logistic, labelled_rows(100, 3), method).save(folder)
        idle, data = psutil.Process().memory_info().rss, labelled_rows(rows, FEATURES)
        began = time.perf_counter()
        fit = pipeline.fit(logistic, data, method, **SETTINGS[method])
        fitted = time.perf_counter()
        fit.save(folder)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle
    return {
        "s to fit": fitted - began,
        "s to judge, score and save": time.perf_counter() - fitted,
        "peak MB": peak / 1e6,
        "peak / data": peak / sum(values.nbytes for values in data.values()),
        "trusted": fit.verdict.status == "trust",
        **_errors(fit.draws["weight"], data),
    }


def sampling(rows: int, tool: str, plan: Sampling) -> Figures:
    from arviz_stats.base import array_stats

    data = labelled_rows(rows, FEATURES)
    _, run = next(importlib.import_module(f"benchmarks.tools.with_{tool}").nuts("logistic", data, plan))
    result = run(0)
    ess = array_stats.ess(np.moveaxis(result.draws["weight"], -1, 0), method="bulk").min()
    return {
        "s": result.seconds,
        "gradients": result.leapfrogs,
        "least ESS": ess,
        "ESS/s": ess / result.seconds,
        **_errors(result.draws["weight"], data),
    }


def _errors(draws: Array, data: dict[str, Array]) -> Figures:
    """Against the Laplace approximation, which so many rows make all but exact."""
    mode, precision = exact.logistic_mode(**data)
    sd = np.sqrt(np.linalg.inv(precision).diagonal())
    ratios = draws.std(axis=(0, 1)) / sd
    shift = np.abs(draws.mean(axis=(0, 1)) - mode) / sd
    return {"worst mean, in sds": shift.max(), "least sd ratio": ratios.min(), "most sd ratio": ratios.max()}


def _show(label: str, measure: Callable[..., Figures], rows: int, *arguments: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        figures = fresh.submit(measure, rows, *arguments).result()
    listed = "; ".join(f"{name}: {value:.4g}" for name, value in figures.items())
    print(f"{label}, {rows:,} rows. {listed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.large", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=(100_000, 1_000_000))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--methods", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    options = parser.parse_args()
    for rows in options.rows:
        for measure in (gradient, minibatch):
            if measure.__name__ in options.parts:
                _show(measure.__name__, measure, rows)
        for method in options.methods if "fits" in options.parts else ():
            _show(method, whole_fit, rows, method)
    if "peer" in options.parts:
        plan = Sampling(available_cores(), chains=2, warmup=200, draws=300, tries_metrics=False)
        for tool in ("pyrometer", "numpyro"):
            _show(tool, sampling, max(options.rows), tool, plan)


if __name__ == "__main__":
    main()
