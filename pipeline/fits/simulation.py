"""Calibration studies: fit many data sets that the model itself drew, and compare with the truth."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pipeline.errors import ModelError, PyrometerError
from pipeline.evaluation.calibration import LIKELIHOOD, Trial, assess, score_trial
from pipeline.fits.fitting import apply_settings, require_call
from pipeline.fits.result import count_rows
from pipeline.inference.settings import METHODS, SVI, Data, Execution, Method, Model, require_choice
from pipeline.records.parameters import flatten, sample_shape, thin
from pipeline.records.posterior import Posterior, Sites
from pipeline.records.progress import Progress, Update, silent
from pipeline.records.report import Calibration

SCORED_DRAWS = 200
VALUES_AT_ONCE = 5_000_000
PROGRESS_SECONDS = 0.1
CHAIN_DRAWS = 250


def calibrate(
    model: Model,
    data: Data,
    method: str | Method = "nuts",
    *,
    datasets: int = 1000,
    seed: int = 0,
    test: Data | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Calibration:
    """Check a method on data sets like `data`, whose observed values are drawn afresh from the prior."""
    require_call(model, data, seed)
    if not isinstance(method, Method):
        require_choice("method", method, METHODS)
    execution, methods = apply_settings(model, {"method": method}, settings)
    return run_calibration(
        model,
        data,
        methods["method"],
        datasets=datasets,
        seed=seed,
        execution=execution,
        test=test,
        progress=progress,
    )


def run_calibration(
    model: Model,
    data: Data,
    method: Method,
    *,
    datasets: int = 1000,
    seed: int = 0,
    execution: Execution,
    test: Data | None = None,
    progress: Progress = silent,
    sampler: Callable[..., Posterior] | None = None,
) -> Calibration:
    """`sampler` stands in for `fit_posterior`, to check a method of one's own."""
    from pipeline.compiler.errors import Uncompilable
    from pipeline.inference.run import fit_posterior
    from pipeline.inference.sampling.swapping import conditioned, observed_sites, swapping_sampler

    if isinstance(datasets, bool) or not isinstance(datasets, int) or datasets < 2:
        raise PyrometerError(f"datasets must be a whole number of at least 2, not {datasets!r}.")
    if not isinstance(method, SVI) and method.draws is None:
        method = dataclasses.replace(method, draws=CHAIN_DRAWS)
    progress(Update("calibrate", 0, datasets))
    observed = observed_sites(model, data, execution)
    if not observed:
        raise PyrometerError("Calibration needs a model with an observed site, and data of the right shape.")
    study = _Study(model, data, test, observed, method.name, datasets, seed, execution, progress)

    if sampler is None and not isinstance(method, SVI) and execution.engine != "pyro":
        with suppress(Uncompilable), swapping_sampler(model, data, method, execution) as swapping:
            return study.run(swapping.fit)

    sample = sampler or partial(fit_posterior, draws_only=True)

    def fit(values: Sites, seed: int) -> Posterior:
        return sample(conditioned(model, values), data, method, seed=seed, execution=execution)

    return study.run(fit)


@dataclass(frozen=True)
class _Study:
    model: Model
    data: Data
    test: Data | None
    observed: tuple[str, ...]
    method: str
    datasets: int
    seed: int
    execution: Execution
    progress: Progress

    def run(self, fit: Callable[[Sites, int], Posterior]) -> Calibration:
        from pipeline.inference.predictive.prediction import simulate

        rng = np.random.default_rng(self.seed)
        trials: list[Trial] = []
        failures, waiting, reported = [], [], time.monotonic()
        for done, (data_seed, fit_seed) in enumerate(
            rng.integers(2**31, size=(self.datasets, 2)).tolist(), 1
        ):
            truth = simulate(self.model, self.data, seed=data_seed)
            try:
                posterior = fit({site: truth[site] for site in self.observed}, fit_seed)
                waiting.append(self._after_truth(posterior, truth))
            except ModelError as error:
                failures.append(str(error))
            rows = sum(truth[site].size for site in self.observed) + (
                count_rows(self.test) if self.test else 0
            )
            if waiting and (done == self.datasets or len(waiting) * SCORED_DRAWS * rows > VALUES_AT_ONCE):
                trials += self._score(waiting, rng)
                waiting = []
            if done == self.datasets or time.monotonic() - reported > PROGRESS_SECONDS:
                self.progress(Update("calibrate", done, self.datasets))
                reported = time.monotonic()
        if not trials:
            raise PyrometerError(f"No simulated data set could be fitted: {failures[0]}")
        return assess(trials, method=self.method, failures=failures)

    def _after_truth(self, posterior: Posterior, truth: Sites) -> Posterior:
        """One chain that starts with the truth, and carries its data set's observations in every draw."""
        from pipeline.inference.sampling.swapping import observation_site

        kept = thin(posterior.draws, max(SCORED_DRAWS // sample_shape(posterior.draws)[0], 1))
        draws = {site: np.concatenate([truth[site][None], *kept[site]])[None] for site in posterior.latent}
        for site in self.observed:
            draws[observation_site(site)] = np.broadcast_to(
                truth[site], sample_shape(draws) + truth[site].shape
            )
        return dataclasses.replace(posterior, draws=draws)

    def _score(self, fits: list[Posterior], rng: np.random.Generator) -> list[Trial]:
        """Each fit becomes a chain of one posterior, so that the model is recorded once for them all."""
        from pipeline.inference.predictive.prediction import Predictor
        from pipeline.inference.sampling.swapping import observation_site, observing_draws

        draws = {site: np.concatenate([fit.draws[site] for fit in fits]) for site in fits[0].draws}
        joint = dataclasses.replace(fits[0], draws=draws, latent=tuple(draws))
        model = observing_draws(
            self.model, {site: draws[observation_site(site)][0, 0] for site in self.observed}
        )
        seed = int(rng.integers(2**31))
        fields = ("draws", "log_likelihood")
        fresh = training = Predictor(model, joint, fields, self.execution).predict(self.data, seed)
        if self.test is not None:
            joint = dataclasses.replace(joint, latent=fits[0].latent)
            fresh = Predictor(self.model, joint, fields, self.execution).predict(self.test, seed + 1)

        names, parameters = flatten({site: draws[site] for site in fits[0].latent})
        log_likelihood = np.nansum(flatten(training.log_likelihood)[1], axis=2, keepdims=True)
        quantities = np.concatenate([parameters, log_likelihood], axis=2)
        observations = flatten({site: fresh.draws[site] for site in self.observed})[1]
        return [
            score_trial((*names, LIKELIHOOD), quantities[index].T, observations[index].T, fit.engine, rng)
            for index, fit in enumerate(fits)
        ]
