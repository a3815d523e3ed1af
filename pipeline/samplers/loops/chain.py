"""One chain: its warm-up, then its draws."""

import math

from pipeline.samplers.loops.estimation import record_draw, update_metric
from pipeline.samplers.loops.leapfrog import ROUNDING, launch, leapfrog, whiten_gradient
from pipeline.samplers.loops.primitives import Struct, atomic_load, evaluate, inlined, loop, stopped
from pipeline.samplers.loops.random import uniform
from pipeline.samplers.loops.transitions import climb, hmc_transition, nuts_transition

_FIRST_UPDATE = 4
_LAST_UPDATE = 0.8  # as a share of warm-up; the rest tunes the step size alone
_SETTLED = 0.3  # from this share on, a large energy error is blamed on the posterior and not on the start
_NEAR_DIVERGENCE = 12.0  # an energy error that a normal posterior almost never gives
_LAST_CLIMB = 0.5
_AGE_AFTER_CLIMB = 24
_HMC_JITTER = 0.3


def advance_chain(chain: Struct, thread: int) -> None:
    size, draws = chain.target.size, chain.draws
    while (chain.drawn < draws or chain.transitions < chain.warmup) and not atomic_load(chain.pause):
        if chain.transitions == 0:
            _begin(chain)
        warming_up = chain.transitions < chain.warmup
        if chain.may_climb:
            _try_climbing(chain)
        step, max_depth = chain.step.value, chain.max_depth
        if chain.path_length:
            if chain.adapts:  # a path of one fixed length may come back to where it began
                step *= 1 + _HMC_JITTER * (2 * uniform(chain.random) - 1)
            hmc_transition(chain, step)
        else:
            if warming_up and chain.adapts:  # while the metric is poor, a new one helps more than a long path
                max_depth = min(max_depth, 3 + chain.estimator.age // min(12, 1 + chain.warmup // 24))
            nuts_transition(chain, step, max_depth)
        if stopped(chain.target):
            return
        chain.transitions += 1

        if not warming_up:
            position, out = chain.current.position, chain.positions + chain.drawn * size
            for i in range(size):
                out[i] = position[i]
            statistics = chain.statistics + chain.drawn  # in the order of layout.STATISTICS
            statistics[0] = chain.current.gradient[-1]
            statistics[draws] = chain.energy
            statistics[2 * draws] = float(chain.diverging)
            statistics[3 * draws] = chain.acceptance_rate
            statistics[4 * draws] = step
            statistics[5 * draws] = float(chain.n_steps)
            statistics[6 * draws] = float(chain.tree_depth)
            chain.drawn += 1
        elif chain.adapts:
            _adapt(chain)


@inlined
def _begin(chain: Struct) -> None:
    current = chain.current
    if not evaluate(chain.target, current.position, current.gradient + -1, 0):
        return
    will_update = chain.adapts and _LAST_UPDATE * chain.warmup >= _FIRST_UPDATE
    for i in range(chain.target.size):
        chain.metric.scale[i] = 1 / math.sqrt(1 + abs(current.gradient[i])) if will_update else 1.0
    whiten_gradient(chain, current)
    chain.next_update = _FIRST_UPDATE if will_update else 0
    chain.may_climb = will_update
    chain.step.least_rejection = (1 - chain.step.target_accept) / 4
    if chain.adapts:
        _search_step(chain)


@inlined
def _try_climbing(chain: Struct) -> None:
    chain.may_climb = climb(chain, chain.step.value) and chain.transitions < _LAST_CLIMB * chain.warmup
    if chain.may_climb:  # the draws so far describe a place that the chain has left
        chain.estimator.age = min(chain.estimator.age, _AGE_AFTER_CLIMB)
        chain.next_update = min(chain.next_update, chain.transitions + _FIRST_UPDATE)
        chain.step.age = 0


@inlined
def _adapt(chain: Struct) -> None:
    done, step = chain.transitions, chain.step
    last_update = int(_LAST_UPDATE * chain.warmup)

    if chain.energy_error > _NEAR_DIVERGENCE and done > _SETTLED * chain.warmup and step.age > 20:
        step.target_accept = 1 - max(0.7 * (1 - step.target_accept), step.least_rejection)
    # Robbins-Monro on the logarithm of the step, whose iterates settle where acceptance meets its target.
    step.age += 1
    step.value *= math.exp((chain.acceptance_rate - step.target_accept) * 4 / (step.age + 3.0))
    if done == chain.warmup or done > last_update:
        return

    record_draw(chain)
    if done == chain.next_update:
        rank = chain.metric.rank
        update_metric(chain)
        whiten_gradient(chain, chain.current)
        chain.may_climb = done < _LAST_CLIMB * chain.warmup
        age = chain.estimator.age
        if age < 100 or (rank == 0) != (chain.metric.rank == 0):
            _search_step(chain)
            step.age = 0
        else:
            step.age = min(step.age, 8)
        following = done + max(_FIRST_UPDATE, age // 3 if age < 100 else age * 2 // 3)
        chain.next_update = following if following + age // 3 < last_update else last_update


@loop
def _search_step(chain: Struct) -> None:
    """Double or halve the step to the largest at which one leapfrog is likely to be accepted."""
    step, growing = chain.step, False
    for attempt in range(100):
        start = launch(chain)
        acceptable = abs(leapfrog(chain, chain.right, step.value) - start) < 0.4 + ROUNDING * abs(start)
        if attempt == 0:
            growing = acceptable
        if acceptable != growing:
            step.value *= 0.5 if growing else 1.0
            return
        step.value *= 2.0 if growing else 0.5
