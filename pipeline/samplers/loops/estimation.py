"""Fit the metric to warm-up draws x and their gradients g.

A perfect metric makes the posterior a standard normal, where g = -x. The fit minimises the mean of |x + g|^2,
the Fisher divergence, as nutpie does: first over the scale of each coordinate, then over the covariance
within the subspace where most of x + g remains. For a normal posterior it is exact.
"""

import math

from pipeline.samplers.layout import AUTO, DENSE, DIAGONAL, LANES
from pipeline.samplers.loops.algebra import (
    add_multiple,
    clear,
    combine,
    copy,
    dot,
    gram_factor,
    orthonormalise,
    project,
    rescale,
    rotate_to_orthogonal,
)
from pipeline.samplers.loops.primitives import Pointer, Struct, inlined, load, loop, stopped, store
from pipeline.samplers.loops.random import fill_normal

_FEWEST_ROWS = 9  # for anything but a diagonal
_FIT_BUDGET = 0.06  # one fit may cost this share of the chain's work so far
_PROVEN_FIT_BUDGET = 0.2  # or this, if most directions of the last fit were worth correcting
_LEAST_GAIN = 1.05
_MULTIPLY_ADD = 0.2  # nanoseconds; all costs are counted, never timed, so that a seed repeats


@inlined
def record_draw(chain: Struct) -> None:
    estimator, width = chain.estimator, chain.target.width
    thinning = 1 + estimator.age // (
        2 * estimator.capacity
    )  # the ring then spans about half the draws so far
    estimator.age += 1
    if estimator.age % thinning == 0:
        row = estimator.recorded % estimator.capacity * width
        copy(chain.current.position, estimator.positions + row, width)
        copy(chain.current.gradient, estimator.gradients + row, width)
        estimator.recorded += 1


@loop
def update_metric(chain: Struct) -> None:
    estimator, metric, size, width = chain.estimator, chain.metric, chain.target.size, chain.target.width
    rows = min(max(estimator.age // 2, 3), estimator.capacity, estimator.recorded)
    _load_window(estimator, estimator.positions, rows, width, estimator.x, estimator.x_moment, metric.spare)
    _load_window(estimator, estimator.gradients, rows, width, estimator.g, estimator.g_moment, metric.spare)
    for i in range(size):
        # The mean gradient keeps a scale finite on a straight slope; within the posterior it is near 0.
        slope = estimator.g_moment[i] + 1e-6 * rows * metric.spare[i] ** 2
        scale = math.sqrt(math.sqrt(estimator.x_moment[i] / slope))
        if 0 < scale < math.inf:
            metric.scale[i] = scale
        elif slope == 0 and estimator.x_moment[i] > 0:
            metric.scale[i] = math.sqrt(estimator.x_moment[i] / rows)

    training = rows * 2 // 3  # the rest is held out
    span = estimator.last_span = _affordable_span(chain, rows, training)
    metric.rank = metric.is_dense = 0
    if span < 2:
        return
    copy(metric.scale, estimator.diagonal, width)
    _scale_window(estimator, metric.scale, rows, size, width)
    diagonal_cost = math.nan
    for attempt in range(1 if span == size else 3):
        if attempt > 0:
            _rescale_remainder(chain, rows)
        _find_subspace(chain, training, span)
        _find_axes(chain, rows, training, span)
        without, cost = _choose_rank(chain, rows, training, span)
        if attempt == 0:
            diagonal_cost = without
        worthwhile = cost * _LEAST_GAIN < diagonal_cost if estimator.kind == AUTO else cost < math.inf
        if not worthwhile or stopped(chain.target):
            metric.rank = 0
            copy(estimator.diagonal, metric.scale, width)
            return

    if metric.rank and _prefers_matrix(size, metric.rank):
        metric.is_dense = True
        clear(metric.matrix, size * width)
        for i in range(size):
            row = metric.matrix + i * width
            row[i] = 1.0
            for k in range(metric.rank):
                direction = metric.directions + k * width
                add_multiple(metric.stretch[k] * direction[i], direction, row, width)


@inlined
def _prefers_matrix(size: int, rank: int) -> bool:
    return size <= 2 * rank + 8


@inlined
def _leapfrog_cost(chain: Struct, rank: int) -> float:
    size, width = chain.target.size, chain.target.width
    products = 2 * width * (size if rank and _prefers_matrix(size, rank) else 2 * rank)
    return chain.target.cost + 40 + 2 * width + _MULTIPLY_ADD * products


@inlined
def _affordable_span(chain: Struct, rows: int, training: int) -> int:
    """The dimension of the largest subspace that the draws can determine and the budget can pay for."""
    estimator, size = chain.estimator, chain.target.size
    if estimator.kind == DIAGONAL or rows < _FEWEST_ROWS:
        return 0
    span = (
        size
        if size + 2 <= training and size <= estimator.max_rank
        else min(size, training // 2, estimator.max_rank)
    )
    if estimator.kind == DENSE:
        return span
    share = _PROVEN_FIT_BUDGET if 3 * chain.metric.rank > 2 * estimator.last_span else _FIT_BUDGET
    budget = 2e4 + share * chain.leapfrogs * _leapfrog_cost(chain, 0)
    while span > 4:
        products = 3 * rows * span * span + 40 * span**3 + 2000 * span * span
        if span < size:
            products += 8 * rows * span * size
        if _MULTIPLY_ADD * products < budget:
            break
        span = span * 3 // 4
    return span


@loop
def _load_window(
    estimator: Struct, ring: Pointer, rows: int, width: int, out: Pointer, squares: Pointer, mean: Pointer
) -> None:
    """The ring's latest rows about their mean, oldest first, and each column's sum of squares."""
    latest = ring + (estimator.recorded - 1) % estimator.capacity * width
    clear(mean, width)
    clear(squares, width)
    for row in range(rows):
        source, centred = (
            ring + (estimator.recorded - rows + row) % estimator.capacity * width,
            out + row * width,
        )
        for i in range(0, width, LANES):
            store(centred, i, load(source, i) - load(latest, i))  # exactly 0 for a chain that has not moved
        add_multiple(1 / rows, centred, mean, width)
    for row in range(rows):
        centred = out + row * width
        for i in range(0, width, LANES):
            deviation = load(centred, i) - load(mean, i)
            store(centred, i, deviation)
            store(squares, i, load(squares, i) + deviation * deviation)
    add_multiple(1.0, latest, mean, width)


@loop
def _scale_window(estimator: Struct, factors: Pointer, rows: int, size: int, width: int) -> None:
    inverses = estimator.next_basis
    clear(inverses, width)
    for i in range(size):
        inverses[i] = 1 / factors[i]
    for row in range(rows):
        x, g = estimator.x + row * width, estimator.g + row * width
        for i in range(0, width, LANES):
            store(x, i, load(x, i) * load(inverses, i))
            store(g, i, load(g, i) * load(factors, i))


@loop
def _rescale_remainder(chain: Struct, rows: int) -> None:
    """Fit the scales again to what the directions leave: one strong correlation distorts all of them."""
    estimator, metric, size, width = chain.estimator, chain.metric, chain.target.size, chain.target.width
    whitened = metric.spare
    for side in range(2):
        window, squares = (estimator.g, estimator.g_moment) if side else (estimator.x, estimator.x_moment)
        clear(squares, width)
        for row in range(rows):
            copy(window + row * width, whitened, width)
            for k in range(metric.rank):
                direction = metric.directions + k * width
                stretch = metric.stretch[k] if side else 1 / (1 + metric.stretch[k]) - 1
                add_multiple(stretch * dot(direction, whitened, width), direction, whitened, width)
            for i in range(0, width, LANES):
                store(squares, i, load(squares, i) + load(whitened, i) * load(whitened, i))
    factors = estimator.x_moment
    for i in range(size):
        factor = math.sqrt(math.sqrt(estimator.x_moment[i] / estimator.g_moment[i]))
        factors[i] = factor if 0 < factor < math.inf else 1.0
        metric.scale[i] *= factors[i]
    _scale_window(estimator, factors, rows, size, width)


@loop
def _find_subspace(chain: Struct, training: int, span: int) -> None:
    """The leading principal components of x + g, by subspace iteration from a random start."""
    estimator, size, width = chain.estimator, chain.target.size, chain.target.width
    residual, weights = chain.metric.spare, chain.metric.weights
    for iteration in range(3):
        if span == size or stopped(chain.target):
            return
        clear(estimator.next_basis, span * width)
        for row in range(training):
            copy(estimator.x + row * width, residual, width)
            add_multiple(1.0, estimator.g + row * width, residual, width)
            if iteration == 0:
                fill_normal(chain.random, weights, span)
            else:
                project(estimator.basis, span, width, residual, weights)
            for k in range(span):
                add_multiple(weights[k], residual, estimator.next_basis + k * width, width)
        orthonormalise(estimator.next_basis, span, width)
        estimator.basis, estimator.next_basis = estimator.next_basis, estimator.basis


@loop
def _find_axes(chain: Struct, rows: int, training: int, span: int) -> None:
    """Within the subspace, the eigenvectors of the S that solves S cov(g) S = cov(x) on the training rows.

    Leaves the variance that all rows suggest for each axis, and the held-out rows' squares along it.
    """
    estimator, width = chain.estimator, chain.target.width
    narrow = (span + LANES - 1) & -LANES
    x, g, axes = estimator.x, estimator.g, estimator.axes
    if span < chain.target.size:
        x, g = estimator.x_along, estimator.g_along
        clear(x, rows * narrow)
        clear(g, rows * narrow)
        for row in range(rows):
            project(estimator.basis, span, width, estimator.x + row * width, x + row * narrow)
            project(estimator.basis, span, width, estimator.g + row * width, g + row * narrow)

    # With cov(x) = X'X and cov(g) = G'G, S = inv(G) sqrt(G X'X G') inv(G').
    x_factor, g_factor = estimator.x_factor, estimator.g_factor
    gram_factor(x, training, span, narrow, x_factor)
    gram_factor(g, training, span, narrow, g_factor)
    clear(axes, span * narrow)
    for k in range(span):
        project(g_factor, span, narrow, x_factor + k * narrow, axes + k * narrow)
    rotate_to_orthogonal(axes, span, narrow)
    solved = x_factor
    for k in range(span):
        axis = axes + k * narrow
        rescale(1 / math.sqrt(math.sqrt(dot(axis, axis, narrow))), axis, narrow)
        clear(solved, narrow)
        for i in range(span - 1, -1, -1):
            solved[i] = (axis[i] - dot(g_factor + i * narrow, solved, narrow)) / g_factor[i * narrow + i]
        copy(solved, axis, narrow)
    rotate_to_orthogonal(axes, span, narrow)
    orthonormalise(axes, span, narrow)

    for k in range(span):
        axis = axes + k * narrow
        x_all = g_all = x_held = g_held = 1e-100
        for row in range(rows):
            x_square, g_square = (
                dot(axis, x + row * narrow, narrow) ** 2,
                dot(axis, g + row * narrow, narrow) ** 2,
            )
            x_all, g_all = x_all + x_square, g_all + g_square
            if row >= training:
                x_held, g_held = x_held + x_square, g_held + g_square
        estimator.variance[k], estimator.x_held[k], estimator.g_held[k] = (
            math.sqrt(x_all / g_all),
            x_held,
            g_held,
        )


@loop
def _choose_rank(chain: Struct, rows: int, training: int, span: int) -> tuple[float, float]:
    """Correct the most distorted axes, as many as pay. Returns the cost of a draw with none, and with those.

    A trajectory must cross the widest direction, in steps that shrink as the fourth root of the sum of the
    squared curvatures (Beskos et al. 2013). Both are measured on the held-out rows.
    """
    estimator, metric, size, width = chain.estimator, chain.metric, chain.target.size, chain.target.width
    variance, x_held, g_held = estimator.variance, estimator.x_held, estimator.g_held
    narrow = (span + LANES - 1) & -LANES

    x_outside = g_outside = 0.0  # along a typical direction outside the subspace
    if span < size:
        held, x, g = (rows - training) * width, estimator.x + training * width, estimator.g + training * width
        x_outside, g_outside = dot(x, x, held) / (size - span), dot(g, g, held) / (size - span)
        for k in range(span):
            x_outside -= x_held[k] / (size - span)
            g_outside -= g_held[k] / (size - span)

    without, best, metric.rank = math.nan, math.inf, 0
    for rank in range(span + 1):
        widest, curvature = x_outside, (size - span) * g_outside**2
        for k in range(span):
            widest, curvature = max(widest, x_held[k]), curvature + g_held[k] ** 2
        cost = math.sqrt(widest * math.sqrt(curvature)) * _leapfrog_cost(chain, rank)
        if rank == 0:
            without = cost
        if cost < math.inf and (cost < best or estimator.kind == DENSE) and (rank or estimator.kind == AUTO):
            best, metric.rank = cost, rank
        if rank == span:
            break

        worst, distortion = 0, 0.0
        for k in range(span):
            if variance[k] > 0 and variance[k] + 1 / variance[k] > distortion:
                worst, distortion = k, variance[k] + 1 / variance[k]
        if not 0 < distortion < math.inf:
            break
        direction, axis = metric.directions + rank * width, estimator.axes + worst * narrow
        if span < size:
            combine(estimator.basis, span, width, axis, direction)
        else:
            copy(axis, direction, width)
        metric.stretch[rank] = math.sqrt(variance[worst]) - 1
        x_held[worst] /= variance[worst]
        g_held[worst] *= variance[worst]
        variance[worst] = 0.0  # taken
    return without, best
