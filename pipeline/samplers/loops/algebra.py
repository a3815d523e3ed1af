"""Linear algebra on padded rows. Unlike BLAS, it costs nothing to call and always adds in the same order."""

import math

from pipeline.samplers.layout import LANES
from pipeline.samplers.loops.primitives import Pointer, inlined, lanes, load, loop, store, total

_BLOCK = 4 * LANES  # four sums at once hide the latency of a multiply-add


@inlined
def copy(source: Pointer, out: Pointer, width: int) -> None:
    for i in range(0, width, LANES):
        store(out, i, load(source, i))


@inlined
def clear(out: Pointer, width: int) -> None:
    for i in range(0, width, LANES):
        store(out, i, lanes(0.0))


@inlined
def rescale(factor: float, out: Pointer, width: int) -> None:
    for i in range(0, width, LANES):
        store(out, i, factor * load(out, i))


@inlined
def add_multiple(factor: float, source: Pointer, out: Pointer, width: int) -> None:
    for i in range(0, width, LANES):
        store(out, i, load(out, i) + factor * load(source, i))


@inlined
def dot(a: Pointer, b: Pointer, width: int) -> float:
    even = odd = lanes(0.0)
    for i in range(0, width - LANES, 2 * LANES):
        even += load(a, i) * load(b, i)
        odd += load(a, i + LANES) * load(b, i + LANES)
    if width & LANES:
        even += load(a, width - LANES) * load(b, width - LANES)
    return total(even + odd)


@loop
def project(rows: Pointer, count: int, width: int, vector: Pointer, out: Pointer) -> None:
    """out = rows @ vector."""
    for k in range(count):
        out[k] = dot(rows + k * width, vector, width)


@loop
def combine(rows: Pointer, count: int, width: int, weights: Pointer, out: Pointer) -> None:
    """out = weights @ rows."""
    blocked = width & -_BLOCK
    for i in range(0, blocked, _BLOCK):
        a = b = c = d = lanes(0.0)
        for k in range(count):
            row, weight = rows + (k * width + i), weights[k]
            a += weight * load(row, 0)
            b += weight * load(row, LANES)
            c += weight * load(row, 2 * LANES)
            d += weight * load(row, 3 * LANES)
        store(out, i, a)
        store(out, i + LANES, b)
        store(out, i + 2 * LANES, c)
        store(out, i + 3 * LANES, d)
    for i in range(blocked, width, LANES):
        a = lanes(0.0)
        for k in range(count):
            a += weights[k] * load(rows, k * width + i)
        store(out, i, a)


@loop
def orthonormalise(rows: Pointer, count: int, width: int) -> None:
    """Gram-Schmidt. A row that depends on the earlier ones becomes zero."""
    for k in range(count):
        row = rows + k * width
        before = dot(row, row, width)
        for _ in range(2):  # the second pass removes what rounding left of the first
            for j in range(k):
                add_multiple(-dot(rows + j * width, row, width), rows + j * width, row, width)
        after = dot(row, row, width)
        rescale(1 / math.sqrt(after) if after > 1e-28 * before else 0.0, row, width)


@loop
def gram_factor(rows: Pointer, count: int, size: int, width: int, out: Pointer) -> None:
    """The upper triangular F with F.T @ F = rows.T @ rows, plus a ridge that keeps it invertible."""
    clear(out, size * width)
    trace = 0.0
    for i in range(size):
        start = i & -LANES
        for k in range(count):
            add_multiple(
                rows[k * width + i], rows + (k * width + start), out + (i * width + start), width - start
            )
        trace += out[i * width + i]
    ridge = 1e-14 * trace + 1e-100
    for i in range(size):
        row = out + i * width
        for k in range(i):
            add_multiple(-out[k * width + i], out + k * width, row, width)
        row[i] = max(row[i], 0.0) + ridge
        rescale(1 / math.sqrt(row[i]), row, width)
        for j in range(i):
            row[j] = 0.0


@loop
def rotate_to_orthogonal(rows: Pointer, count: int, width: int) -> None:
    """One-sided Jacobi: rotate pairs of rows until all are orthogonal, which leaves rows.T @ rows as it was.

    The rows end as that matrix's eigenvectors, each times the root of its eigenvalue.
    """
    for _ in range(30):
        settled = True
        for j in range(1, count):
            for k in range(j):
                a, b = rows + j * width, rows + k * width
                aa = bb = ab = lanes(0.0)
                for i in range(0, width, LANES):
                    aa += load(a, i) * load(a, i)
                    bb += load(b, i) * load(b, i)
                    ab += load(a, i) * load(b, i)
                overlap = total(ab)
                if not overlap * overlap > 1e-10 * total(aa) * total(bb):
                    continue
                settled = False
                gap = (total(bb) - total(aa)) / (2 * overlap)
                tangent = math.copysign(1.0, gap) / (abs(gap) + math.sqrt(1 + gap * gap))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = cosine * tangent
                for i in range(0, width, LANES):
                    first, second = load(a, i), load(b, i)
                    store(a, i, cosine * first - sine * second)
                    store(b, i, sine * first + cosine * second)
        if settled:
            return
