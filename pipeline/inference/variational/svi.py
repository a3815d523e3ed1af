"""Stochastic variational inference on either engine."""

import dataclasses
import math
import time
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.evaluation.gaussian import (
    DRAWS_PER_COORDINATE,
    FULL_RANK_LIMIT,
    Gaussian,
    fit_gaussian,
    one_blas_thread,
)
from pipeline.inference.densities import Densities
from pipeline.inference.engine import Engine
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.starts import find_start
from pipeline.inference.results import make_posterior, to_array
from pipeline.inference.settings import SVI
from pipeline.inference.variational.ascent import Ascent
from pipeline.inference.variational.control import CONTROLLED_GUIDES, ControlledGuide, is_close
from pipeline.inference.variational.guides import AutomaticGuide, Frame, Guide, WrittenGuide
from pipeline.inference.variational.minibatch import Minibatches
from pipeline.inference.variational.schedule import is_rising, settle
from pipeline.records.parameters import flatten
from pipeline.records.posterior import Array, Optimisation, Posterior, Sites
from pipeline.records.progress import Progress, Update

_SNAPSHOT_DRAWS = 256
_INITIAL_DRAWS = 10
# Work is rationed in seconds of counted cost, between a least and a most.
_WEIGHTED_DRAWS = 5.0, 2000, 40_000
_START_DRAWS = 0.01, 32, 512
_STEP_SECONDS, _STEP_LIMITS = 15.0, (10_000, 100_000)
_WEIGHTED_NUMBERS = 40_000_000  # drawing from the guide has a cost of its own
_NUMBERS_AT_ONCE = 3_000_000
_ELBO_ERROR = 0.004
_VECTORISED_PARTICLES = 32
_FIRST_RATE = 0.05
_DIAGONAL_FRAME = ("auto_normal", "low_rank", "inverse_gamma")
_POINT_PRECISION = 5  # a point estimate has no sd, so its unit is 1 / this


def optimise(
    bound: BoundModel, method: SVI, engine: Engine, seed: int, progress: Progress, *, draws_only: bool
) -> Posterior:
    if not (bound.size or bound.program.parameters or callable(method.guide)):
        raise ModelError(
            "The model has no continuous latent site and no parameter, so there is nothing to fit."
        )
    if method.estimator != "plain" and not bound.size:
        raise ModelError(f"svi.estimator={method.estimator} needs latent weights, and the model has none.")
    progress(Update("compile"))
    with engine.compiling():
        start = find_start(bound, jitter=0.5)
        batches = Minibatches(bound, method.batch_size, start)
    # With both given, SVI runs exactly as Pyro's own loop would.
    by_hand = method.steps is not None and method.learning_rate is not None
    particles = method.particles or (1 if by_hand else None)
    rough, densities = None, Densities(bound, engine)

    guide: Guide
    if callable(method.guide) or not bound.size:
        with engine.compiling():
            guide = WrittenGuide(
                bound, engine, batches, method.guide if callable(method.guide) else _no_guide
            )
    else:
        if _starts_by_itself(bound, method):
            rough = _rough_posterior(densities, to_array(start), to_array(bound.spread), seed)
        if not engine.compiled and densities.vectorises:
            particles = particles or densities.affordable(0.005, 1, _VECTORISED_PARTICLES)
        with engine.compiling():
            guide = _automatic_guide(densities, batches, method, start, rough)
    notes = list(guide.notes)
    with engine.compiling():
        ascent = Ascent(guide, particles=particles, total=method.steps, seed=seed, progress=progress)

    began = time.perf_counter()
    vector, converged = (
        _run_by_hand(ascent, method) if by_hand else _run_to_rest(ascent, guide, method, rough)
    )
    ascent.end_at(vector)
    seconds = time.perf_counter() - began
    ascent.check(vector)

    if draws_only:
        guide.finish(vector)
        draws = guide.draw([vector], method.draws, seed + 1, bound.reported)
        return make_posterior(bound, engine, method.name, draws, notes)

    steps, vectors = np.array(list(ascent.snapshots)), list(ascent.snapshots.values())
    snapshot_mean, snapshot_sd = _moments(guide, vectors, seed)
    initial_draws = guide.draw(vectors[:1], _INITIAL_DRAWS, seed, bound.latent)
    guide.finish(vector)
    draws = guide.draw([vector], method.draws, seed + 1, bound.reported)
    trace = np.concatenate(ascent.values)
    optimisation = Optimisation(
        guide=guide.name,
        elbo_trace=trace,
        seconds=seconds,
        converged=converged,
        skipped_steps=int(np.isnan(trace).sum()),
        parameters=guide.constrained_parameters(),
        snapshot_steps=steps,
        snapshot_mean=snapshot_mean,
        snapshot_sd=snapshot_sd,
        initial_draws=initial_draws,
        log_weights=_log_weights(guide, vector, densities, seed + 2),
    )
    if optimisation.skipped_steps:
        notes.append(f"{optimisation.skipped_steps} steps had no finite ELBO or gradient, and were skipped.")
    return make_posterior(bound, engine, method.name, draws, notes, optimisation=optimisation)


def _no_guide(**data: object) -> None:
    pass


def _moments(guide: Guide, vectors: list[Array], seed: int) -> tuple[Sites, Sites]:
    """The mean and the sd of each continuous site, [vector, *site]."""
    names = tuple(guide.bound.shapes)
    at_once = max(_NUMBERS_AT_ONCE // (_SNAPSHOT_DRAWS * max(guide.bound.size, 1)), 1)
    parts = []
    for start in range(0, len(vectors), at_once):
        sites = guide.draw(vectors[start : start + at_once], _SNAPSHOT_DRAWS, seed, names)
        parts.append(
            {name: np.stack([values.mean(axis=1), values.std(axis=1)]) for name, values in sites.items()}
        )
    both = {name: np.concatenate([part[name] for part in parts], axis=1) for name in names}
    return {name: both[name][0] for name in names}, {name: both[name][1] for name in names}


def _log_weights(guide: Guide, vector: Array, densities: Densities, seed: int) -> Array:
    """Enough for Pareto k, and more if that brings the error of their mean, the ELBO, within reach."""
    seconds, least, most = _WEIGHTED_DRAWS
    most = int(np.clip(_WEIGHTED_NUMBERS // max(guide.bound.size, 1), least, most))
    weights = guide.log_weights(vector, densities.affordable(seconds, least, most), seed)
    if len(weights) and np.isfinite(weights).all():
        lacking = weights.var() / _ELBO_ERROR**2 - len(weights)
        affordable = densities.affordable(seconds, 0, _NUMBERS_AT_ONCE // (guide.bound.size + 4))
        if 0 < lacking < 1.5 * affordable:
            more = guide.log_weights(vector, math.ceil(min(lacking, affordable)), seed + len(weights))
            return np.concatenate([weights, more])
    return weights


def _starts_by_itself(bound: BoundModel, method: SVI) -> bool:
    """A user's start or learning rate is meant in the model's own units, and parameters move the density."""
    given = method.learning_rate or method.init_scale or method.init_loc != "prior"
    return not (given or bound.program.parameters)


def _rough_posterior(densities: Densities, start: Array, spread: Array, seed: int) -> Gaussian:
    factor = np.diag(spread / 10) if len(start) <= FULL_RANK_LIMIT else spread / 10
    draws = densities.affordable(*_START_DRAWS)
    fewest = DRAWS_PER_COORDINATE * len(start) if factor.ndim == 2 else 0
    calls = densities.affordable(10 / max(draws, fewest), 60, 300)
    rng = np.random.default_rng(seed)
    with one_blas_thread():
        return fit_gaussian(densities, Gaussian(start, factor), rng, draws=draws, most_calls=calls)[0]


def _automatic_guide(
    densities: Densities, batches: Minibatches, method: SVI, start: Tensor, rough: Gaussian | None
) -> AutomaticGuide:
    """With `rough`, the guide works in coordinates in which that is a standard normal, and starts there."""
    zeros, ones = torch.zeros_like(start), torch.ones_like(start)
    if method.init_loc == "normal":
        start = torch.randn_like(start)
    elif not isinstance(method.init_loc, str):
        start = torch.full_like(start, method.init_loc)
    if rough is not None:
        # Rotating a diagonal guide would make it another guide.
        axes = rough.conditional_sd if method.guide in _DIAGONAL_FRAME else rough.triangular_factor
        frame, start = Frame(start.new_tensor(rough.mean), start.new_tensor(axes)), zeros
        method = dataclasses.replace(method, init_scale=1.0)
        controllable = method.guide in CONTROLLED_GUIDES and method.estimator == "plain"
        if controllable and is_close(densities, rough, np.random.default_rng(0)):
            return ControlledGuide(rough, densities, batches, method, start, frame)
    elif method.guide == "flow":  # a flow starts at a standard normal
        frame, start = Frame(start, densities.bound.spread * (method.init_scale or 1.0)), zeros
    else:
        frame = Frame(zeros, ones)
    return AutomaticGuide(densities, batches, method, start, frame)


def _run_by_hand(ascent: Ascent, method: SVI) -> tuple[Array, bool]:
    assert method.steps and method.learning_rate
    averaged = round(method.steps * method.average_last)
    ascent.run(method.steps - averaged, method.learning_rate)
    vector, _ = ascent.run(averaged, method.learning_rate)
    *_, before, last = np.array_split(np.concatenate(ascent.values), 4)
    return vector, not is_rising(before, last, ascent.size)


def _run_to_rest(ascent: Ascent, guide: Guide, method: SVI, rough: Gaussian | None) -> tuple[Array, bool]:
    # Adam moves every parameter by about its rate, and in these guides many bear on each coordinate.
    crowded = method.guide in ("full_rank", "low_rank", "flow")
    vector, converged = settle(
        ascent,
        partial(_change, guide, rough),
        learning_rate=method.learning_rate or _FIRST_RATE / np.sqrt(guide.bound.size if crowded else 1),
        lower_rate=method.learning_rate is None,
        limit=method.steps or int(np.clip(1e9 * _STEP_SECONDS / ascent.step_cost, *_STEP_LIMITS)),
        stop_early=method.steps is None,
    )
    return (vector if method.average_last else ascent.adam.position), converged


def _change(guide: Guide, rough: Gaussian | None, first: Array, second: Array) -> float:
    """How far two guides differ in their means (in sds) and log sds, from the same random numbers."""

    def draw(vector: Array) -> Array:
        if not isinstance(guide, AutomaticGuide):
            return flatten(guide.draw([vector], _SNAPSHOT_DRAWS, 0, tuple(guide.bound.shapes)))[1][0]
        guide.assign(vector)
        return guide.points(_SNAPSHOT_DRAWS, 0)[0]

    changes, spread = [0.0], np.zeros(1, bool)
    if guide.bound.size:
        before, after = draw(first), draw(second)
        spread = np.ptp(after, axis=0) > 0
        sd_before, sd = before.std(axis=0)[spread], after.std(axis=0)[spread]
        # Along a ridge a diagonal guide wanders by many of its own sds, which are far too small.
        unit = sd if rough is None else np.maximum(sd, rough.sd[spread])
        shifts = (after.mean(axis=0) - before.mean(axis=0))[spread] / unit
        if (moves := np.abs([*shifts, *np.log(sd / sd_before)])).size:
            # The largest of thousands of noisy moves is several times the typical one, so it gets more room.
            changes.append(np.clip(2 * np.sqrt(np.mean(moves**2)), moves.max() / 2.5, moves.max()))
    if guide.bound.program.parameters or not spread.all():
        changes.append(_POINT_PRECISION * np.abs(second - first).max(initial=0))
    return float(np.max(changes))
