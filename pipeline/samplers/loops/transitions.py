"""One transition of NUTS or of HMC. Each moves `chain.current`, and leaves its statistics in the chain."""

import math

from pipeline.samplers.layout import LANES
from pipeline.samplers.loops.algebra import clear, copy
from pipeline.samplers.loops.leapfrog import DIVERGENCE, ROUNDING, copy_place, launch, leapfrog, swap_places
from pipeline.samplers.loops.primitives import Pointer, Struct, inlined, lanes, load, loop, store, total
from pipeline.samplers.loops.random import random_bits, uniform

# Weights are not kept as logarithms. Only a chain that is still far from the posterior meets this cap.
_MAX_LOG_WEIGHT = 600.0


@loop
def climb(chain: Struct, step: float) -> bool:
    """Warm-up only: roll uphill from rest with a growing step, and stop at the first loss of height.

    A sampler sheds about size / 2 of energy a transition, which takes for ever from a far start. The climb is
    kept only if it gains more than a chain within the posterior could, so it does not seek the mode.
    """
    size, width = chain.target.size, chain.target.width
    start = best = chain.current.gradient[-1]
    steps, noise = 0, 100 * ROUNDING * abs(start)
    for _ in range(60):
        if steps == 0:
            copy_place(chain.current, chain.right, width)
            clear(chain.right.momentum, width)
        if leapfrog(chain, chain.right, step) < math.inf and chain.right.gradient[-1] > best + noise:
            best = chain.right.gradient[-1]
            copy_place(chain.right, chain.candidate, width)
            step, steps = step * 1.3, steps + 1
        elif steps > 0:
            break
        else:
            imperceptible = abs(chain.right.gradient[-1] - start) <= noise
            step *= 8.0 if imperceptible else 0.25
    if not best - start > size + 10:
        return False
    swap_places(chain.current, chain.candidate)
    return True


@loop
def hmc_transition(chain: Struct, step: float) -> None:
    start = energy = launch(chain)
    chain.n_steps = 0
    chain.diverging = False
    while chain.n_steps < chain.path_length and not chain.diverging:
        energy = leapfrog(chain, chain.right, step)
        chain.n_steps += 1
        # Stopping at a large but finite error would not be reversible.
        chain.diverging = energy == math.inf
    chain.energy_error = energy - start
    chain.diverging = not chain.energy_error < DIVERGENCE
    chain.acceptance_rate = 0.0 if chain.diverging else math.exp(min(start - energy, 0.0))
    chain.energy = start
    if uniform(chain.random) < chain.acceptance_rate:
        swap_places(chain.current, chain.right)
        chain.energy = energy


@loop
def nuts_transition(chain: Struct, step: float, max_depth: int) -> None:
    """Multinomial NUTS (Betancourt 2017): double the trajectory until it turns, favouring the newer half."""
    width = chain.target.width
    start = launch(chain)
    copy_place(chain.current, chain.left, width)
    copy(chain.right.momentum, chain.left.momentum, width)
    copy(chain.right.momentum, chain.momentum_sum, width)
    chain.energy, chain.energy_error, chain.acceptance_rate = start, 0.0, 0.0
    chain.n_steps = chain.tree_depth = chain.diverging = 0
    weight, directions = 1.0, random_bits(chain.random)

    for depth in range(max_depth):
        forwards = (directions >> depth) & 1
        near, far = (chain.right, chain.left) if forwards else (chain.left, chain.right)
        copy(near.momentum, chain.junction, width)
        added, energy, first, momentum_sum = _extend(chain, near, step if forwards else -step, depth, start)
        if added < 0:
            break
        chain.tree_depth = depth + 1
        if uniform(chain.random) * weight < added:
            swap_places(chain.current, chain.candidate)
            chain.energy = energy
        weight += added
        if _join(far.momentum, chain.junction, chain.momentum_sum, first, near.momentum, momentum_sum, width):
            break
    chain.acceptance_rate /= chain.n_steps


@inlined
def _extend(
    chain: Struct, end: Struct, step: float, depth: int, start: float
) -> tuple[float, float, Pointer, Pointer]:
    """Take 2 ** depth steps from one end, and draw `chain.candidate` from them by their weights.

    Returns their weight (negative if they turned or diverged), the candidate's energy, the first step's
    momentum and the sum of all the momenta.
    """
    width, last = chain.target.width, end.momentum
    weight, candidate_energy = 0.0, start
    first = momentum_sum = last
    for leaf in range(1 << depth):
        energy = leapfrog(chain, end, step)
        chain.n_steps += 1
        chain.energy_error = max(chain.energy_error, energy - start)
        if not energy - start < DIVERGENCE:
            chain.diverging = True
            return -1.0, start, first, momentum_sum
        leaf_weight = math.exp(min(start - energy, _MAX_LOG_WEIGHT))
        chain.acceptance_rate += min(leaf_weight, 1.0)
        weight += leaf_weight
        if uniform(chain.random) * weight < leaf_weight:
            copy_place(end, chain.candidate, width)
            candidate_energy = energy

        # As in binary addition, each 1 that ends the leaf's number is a subtree waiting for its twin.
        first = momentum_sum = last
        waiting, level = chain.subtrees, 0
        while (leaf >> level) & 1:
            if _join(waiting, waiting + width, waiting + 2 * width, first, last, momentum_sum, width):
                return -1.0, start, first, momentum_sum
            first, momentum_sum = waiting, waiting + 2 * width
            waiting, level = waiting + 3 * width, level + 1
        if level < depth:
            for i in range(0, width, LANES):
                store(waiting, i, load(first, i))
                store(waiting, width + i, load(last, i))
                store(waiting, 2 * width + i, load(momentum_sum, i))
    return weight, candidate_energy, first, momentum_sum


@inlined
def _join(
    a_first: Pointer,
    a_last: Pointer,
    a_sum: Pointer,
    b_first: Pointer,
    b_last: Pointer,
    b_sum: Pointer,
    width: int,
) -> bool:
    """Add stretch b's momenta to those of a, which it follows, and say whether the two make a U-turn.

    The test is on the whole, and on each part with the nearest point of the other: those catch a turn that
    falls across the seam.
    """
    whole_start = whole_end = a_start = a_end = b_start = b_end = lanes(0.0)
    for i in range(0, width, LANES):
        whole = load(a_sum, i) + load(b_sum, i)
        a_extended = load(a_sum, i) + load(b_first, i)
        b_extended = load(b_sum, i) + load(a_last, i)
        whole_start += whole * load(a_first, i)
        whole_end += whole * load(b_last, i)
        a_start += a_extended * load(a_first, i)
        a_end += a_extended * load(b_first, i)
        b_start += b_extended * load(a_last, i)
        b_end += b_extended * load(b_last, i)
        store(a_sum, i, whole)
    at_starts = min(total(whole_start), total(a_start), total(b_start))
    return not min(at_starts, total(whole_end), total(a_end), total(b_end)) > 0
