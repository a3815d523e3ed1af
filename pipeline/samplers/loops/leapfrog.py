"""The integrator. Momenta live in whitened coordinates, where the metric is the identity."""

import math

from pipeline.samplers.layout import LANES
from pipeline.samplers.loops.algebra import add_multiple, combine, dot
from pipeline.samplers.loops.primitives import (
    Pointer,
    Struct,
    evaluate,
    inlined,
    lanes,
    load,
    loop,
    store,
    total,
)
from pipeline.samplers.loops.random import fill_normal

ROUNDING = 1e-14  # the relative error of a log density
DIVERGENCE = 1000.0  # an energy error beyond this ends the trajectory


@inlined
def correlate(metric: Struct, size: int, width: int, vector: Pointer, out: Pointer) -> None:
    """out = B @ vector."""
    if metric.is_dense:
        combine(metric.matrix, size, width, vector, out)
    else:
        for k in range(metric.rank):
            metric.weights[k] = metric.stretch[k] * dot(metric.directions + k * width, vector, width)
        combine(metric.directions, metric.rank, width, metric.weights, out)
        add_multiple(1.0, vector, out, width)


@inlined
def whiten_gradient(chain: Struct, point: Struct) -> None:
    metric, width = chain.metric, chain.target.width
    scale, gradient = metric.scale, point.gradient
    scaled = metric.spare if metric.rank else point.force
    for i in range(0, width, LANES):
        store(scaled, i, load(scale, i) * load(gradient, i))
    if metric.rank:
        correlate(metric, chain.target.size, width, scaled, point.force)


@loop
def leapfrog(chain: Struct, point: Struct, step: float) -> float:
    """Move the point, and return its energy: infinite if it is rejected, or the run has been stopped."""
    metric, width, half = chain.metric, chain.target.width, 0.5 * step
    position, momentum, force, scale = point.position, point.momentum, point.force, metric.scale
    add_multiple(half, force, momentum, width)
    velocity = momentum
    if metric.rank:
        velocity = metric.spare
        correlate(metric, chain.target.size, width, momentum, velocity)
    for i in range(0, width, LANES):
        store(position, i, load(position, i) + step * load(scale, i) * load(velocity, i))

    chain.leapfrogs += 1
    if not evaluate(chain.target, position, point.gradient + -1, 0):
        return math.inf

    whiten_gradient(chain, point)
    squares = lanes(0.0)
    for i in range(0, width, LANES):
        kicked = load(momentum, i) + half * load(force, i)
        store(momentum, i, kicked)
        squares += kicked * kicked
    energy = 0.5 * total(squares) - point.gradient[-1]
    return energy if math.isfinite(energy) else math.inf


@inlined
def copy_place(source: Struct, out: Struct, width: int) -> None:
    """Copy all of a point but its momentum."""
    position, gradient, force = source.position, source.gradient, source.force
    out_position, out_gradient, out_force = out.position, out.gradient, out.force
    out_gradient[-1] = gradient[-1]
    for i in range(0, width, LANES):
        store(out_position, i, load(position, i))
        store(out_gradient, i, load(gradient, i))
        store(out_force, i, load(force, i))


@inlined
def swap_places(a: Struct, b: Struct) -> None:
    a.position, b.position = b.position, a.position
    a.gradient, b.gradient = b.gradient, a.gradient
    a.force, b.force = b.force, a.force


@loop
def launch(chain: Struct) -> float:
    """Put `right` at the current draw with a fresh momentum, and return its energy."""
    copy_place(chain.current, chain.right, chain.target.width)
    momentum = chain.right.momentum
    for i in range(chain.target.size, chain.target.width):
        momentum[i] = 0.0  # a rejected trajectory may have left NaN in the padding
    return 0.5 * fill_normal(chain.random, momentum, chain.target.size) - chain.current.gradient[-1]
