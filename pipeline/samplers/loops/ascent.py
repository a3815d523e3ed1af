"""Adam's loop. Thread 0 takes the steps; every thread evaluates blocks of particles."""

import math

from pipeline.samplers.loops.primitives import (
    Struct,
    atomic_increment,
    atomic_load,
    atomic_store,
    call,
    evaluate,
    inlined,
    loop,
    stopped,
)
from pipeline.samplers.loops.random import substream

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_SPINS_BEFORE_YIELD = 20_000


def ascend(ascent: Struct, thread: int) -> None:
    if thread == 0:
        _take_steps(ascent)
        atomic_store(ascent.target.stop, 1)
        return
    while True:
        # A ticket is one block of one step; it is drawn only when there seems to be work, so that a thread
        # which has lost its core seldom holds up the others.
        if not _wait_for(ascent, ascent.released, atomic_load(ascent.claimed) + 1):
            return
        ticket = atomic_increment(ascent.claimed)
        if not _wait_for(ascent, ascent.released, ticket + 1):
            return
        _sum_block(ascent, ticket % ascent.blocks, thread)
        atomic_increment(ascent.finished)


@loop
def _take_steps(ascent: Struct) -> None:
    size, blocks, kept = ascent.target.size, ascent.blocks, ascent.kept
    position, position_sum = ascent.position, ascent.position_sum
    ticket = atomic_increment(ascent.claimed)
    for step in range(ascent.steps):
        if ascent.threads == 1:
            for block in range(blocks):
                _sum_block(ascent, block, 0)
        else:
            end = (step + 1) * blocks
            atomic_store(ascent.released, end)
            while ticket < end:
                _sum_block(ascent, ticket % blocks, 0)
                atomic_increment(ascent.finished)
                ticket = atomic_increment(ascent.claimed)
            _wait_for(ascent, ascent.finished, end)
        if stopped(ascent.target):
            return

        if _gather(ascent):
            ascent.values[step] = ascent.sums[0] / ascent.particles
            _update(ascent)
        else:
            ascent.values[step] = math.nan
            ascent.skipped += 1
        ascent.steps_done += 1
        for i in range(size):
            position_sum[i] += position[i]
        if ascent.keep_every and ascent.steps_done % ascent.keep_every == 0:
            for i in range(size):
                kept[i] = position[i]
            kept = kept + size


@loop
def _wait_for(ascent: Struct, counter: Struct, value: int) -> bool:
    spins = 0
    while atomic_load(counter) < value:
        if stopped(ascent.target):
            return False
        spins += 1
        if spins > _SPINS_BEFORE_YIELD:
            call(ascent.yield_address)
    return True


@inlined
def _particle_seed(ascent: Struct, particle: int) -> int:
    return substream(substream(ascent.seed, ascent.steps_done), particle)


@loop
def _sum_block(ascent: Struct, block: int, thread: int) -> None:
    """Add up the block's particles, or note 1 + the first that is not finite."""
    length = ascent.target.size + 1
    sums, spare = ascent.sums + block * ascent.stride, ascent.results + thread * ascent.stride
    first, end = 0, ascent.particles
    if ascent.blocks > 1:
        first, end = block * end // ascent.blocks, (block + 1) * end // ascent.blocks
    for particle in range(first, end):
        result = sums if particle == first else spare
        if not evaluate(ascent.target, ascent.position, result, _particle_seed(ascent, particle)):
            return
        unusable = not math.isfinite(result[0])
        for i in range(1, length):
            unusable |= not abs(result[i]) < 1e150  # a square that overflows would freeze Adam for good
        if unusable:
            ascent.failed_particles[block] = particle + 1
            return
        if particle != first:
            for i in range(length):
                sums[i] += spare[i]


@inlined
def _gather(ascent: Struct) -> bool:
    """Add the blocks onto the first, in order. False if a particle failed."""
    sums, finite = ascent.sums, True
    for block in range(ascent.blocks):
        if ascent.failed_particles[block]:
            ascent.failed_seed = _particle_seed(ascent, int(ascent.failed_particles[block]) - 1)
            ascent.failed_particles[block] = 0
            finite = False
        elif block > 0:
            part = sums + block * ascent.stride
            for i in range(ascent.target.size + 1):
                sums[i] += part[i]
    return finite


@inlined
def _update(ascent: Struct) -> None:
    # Flushing to zero keeps the powers out of the subnormal range, where arithmetic is slow.
    ascent.first_decay = ascent.first_decay * _BETA_1 if ascent.first_decay > 1e-20 else 0.0
    ascent.second_decay = ascent.second_decay * _BETA_2 if ascent.second_decay > 1e-20 else 0.0
    rate = ascent.learning_rate / (1 - ascent.first_decay)
    unbias = 1 / math.sqrt(1 - ascent.second_decay)
    share, gradient = 1 / ascent.particles, ascent.sums + 1
    position, first, second = ascent.position, ascent.first_moment, ascent.second_moment
    for i in range(ascent.target.size):
        slope = gradient[i] * share
        mean = _BETA_1 * first[i] + (1 - _BETA_1) * slope
        square = _BETA_2 * second[i] + (1 - _BETA_2) * slope * slope
        first[i], second[i] = mean, square
        position[i] += rate * mean / (math.sqrt(square) * unbias + _EPSILON)
