"""Random tensor programs, for comparing compiled code with torch."""

import math
import random

import torch
import torch.nn.functional as F

# Empty and size-1 axes; sizes that are worked element by element; one vector block; blocks and a remainder.
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 7, 16, 19, 37]
EDGE_VALUES = [math.inf, -math.inf, math.nan, 0.0, 1.0, -1.0]

UNARY = [
    *(
        torch.neg,
        torch.abs,
        torch.exp,
        torch.log,
        torch.sqrt,
        torch.tanh,
        torch.sigmoid,
        torch.sin,
        torch.cos,
    ),
    *(torch.log1p, torch.expm1, torch.relu, torch.erf, torch.atan, torch.reciprocal, torch.square),
    *(F.softplus, F.logsigmoid, F.silu, F.leaky_relu, torch.clone, torch.Tensor.detach),
    lambda x: x.clamp(-0.5, 0.7),
    lambda x: x**3,
    lambda x: 2.5 * x - 1,
    lambda x: x / 3,
    lambda x: x.nan_to_num(0.5, 2, -2),
    lambda x: (x.abs() + 0.1).lgamma(),
    lambda x: x.abs() ** 1.7,
]
BINARY = [
    *(torch.add, torch.add, torch.sub, torch.mul, torch.mul, torch.div, torch.maximum, torch.minimum),
    *(torch.logaddexp, torch.xlogy),
    lambda a, b: torch.where(a > 0.2, a, b),
    lambda a, b: a.masked_fill(b.expand_as(a) < -0.1, 0.3),
]


def constant(rng, shape):
    return torch.tensor([rng.uniform(-2, 2) for _ in range(math.prod(shape))], dtype=torch.float64).view(
        shape
    )


def places(rng, size, shape):
    return torch.tensor([rng.randrange(size) for _ in range(math.prod(shape))], dtype=torch.int64).view(shape)


def random_slices(rng, x):
    def one(size):
        if size and rng.random() < 0.3:
            return rng.randrange(-size, size)
        return slice(rng.choice([None, 1, 2]), rng.choice([None, None, -1, 3]), rng.choice([1, 1, 2]))

    return tuple(one(size) for size in x.shape[: rng.randint(0, x.dim())])


def axis(rng, x):
    return rng.randrange(-x.dim(), x.dim()) if x.dim() else 0


def like(rng, x, pool):
    """Something that broadcasts to x."""
    fitting = [
        y
        for y in pool
        if y.dim() <= x.dim() and all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))
    ]
    if fitting and rng.random() < 0.75:
        return rng.choice(fitting)
    return constant(rng, [size if rng.random() < 0.7 else 1 for size in x.shape])


def unary(rng, x, pool):
    return rng.choice(UNARY)(x)


def binary(rng, x, pool):
    return rng.choice(BINARY)(x, like(rng, x, pool))


def outer(rng, x, pool):
    return rng.choice(BINARY[:8])(x.unsqueeze(-1), rng.choice(pool).flatten()[:20])


def view(rng, x, pool):
    return rng.choice(
        [
            lambda: x[random_slices(rng, x)],
            lambda: x[random_slices(rng, x)],
            lambda: x.permute(rng.sample(range(x.dim()), x.dim())),
            lambda: x.unsqueeze(axis(rng, x)),
            lambda: x.expand(rng.choice(SIZES[:10]), *x.shape),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x.flatten(),
            lambda: x.squeeze(),
            lambda: x.diagonal(rng.randint(-1, 1), -2, -1),
            lambda: x.unfold(axis(rng, x), 2, rng.randint(1, 2)),
            lambda: rng.choice(x.unbind(axis(rng, x))),
        ]
    )()


def rearrange(rng, x, pool):
    return rng.choice(
        [
            lambda: x.flip(axis(rng, x)),
            lambda: x.roll(rng.randint(-3, 3), axis(rng, x)),
            lambda: torch.cat([x, like(rng, x, pool).expand_as(x), x], axis(rng, x)),
            lambda: torch.stack([like(rng, x, pool).expand_as(x), x], axis(rng, x)),
            lambda: F.pad(x, (rng.randint(0, 2), rng.randint(-1, 2)), value=0.5),
            lambda: x.tril(rng.randint(-1, 1)),
            lambda: x.triu(rng.randint(-1, 1)),
            lambda: x.repeat([rng.randint(1, 2) for _ in x.shape]),
            lambda: x.diag_embed(rng.randint(-1, 1)),
        ]
    )()


def reduction(rng, x, pool):
    dim, keep = axis(rng, x), rng.random() < 0.5
    return rng.choice(
        [
            lambda: x.sum(),
            lambda: x.sum(dim, keep),
            lambda: x.sum(dim, keep),
            lambda: x.mean(dim, keep),
            lambda: x.amax(dim, keep),
            lambda: x.logsumexp(dim, keep),
            lambda: x.softmax(dim),
            lambda: x.log_softmax(dim),
            lambda: x.cumsum(dim),
            lambda: x.norm(dim=dim),
        ]
    )()


def product(rng, x, pool):
    return rng.choice(
        [
            lambda: x @ constant(rng, [x.shape[-1], rng.choice(SIZES)]),
            lambda: constant(rng, [rng.choice(SIZES), x.shape[0]]) @ x,
            lambda: x @ x.mT,
            lambda: x @ like(rng, x, pool).expand_as(x).flatten()[: x.shape[-1]],
            lambda: torch.einsum("...i,...i->...", x, like(rng, x, pool).expand_as(x)),
        ]
    )()


def lookup(rng, x, pool):
    dim = axis(rng, x)
    size, count = x.shape[dim], rng.choice(SIZES)
    rows = places(rng, size, [count])
    moving = (rng.choice(pool).flatten()[:1] > 0.1).long() * (size - 1)  # an index that depends on the point
    return rng.choice(
        [
            lambda: x.index_select(dim, rows),
            lambda: x.index_select(dim, moving),
            lambda: x.movedim(dim, -1)[..., rows - size],
            lambda: x[places(rng, len(x), [2, count]), ..., places(rng, x.shape[-1], [count])],
            lambda: x.gather(dim, places(rng, size, x.shape)),
            lambda: x.scatter_add(dim, places(rng, size, x.shape), like(rng, x, pool).expand_as(x)),
            lambda: x.index_add(dim, rows, x.index_select(dim, rows.flip(0))),
            lambda: x[constant(rng, x.shape) > 0],
        ]
    )()


def in_place(rng, x, pool):
    x = x.clone() if rng.random() < 0.7 else constant(rng, x.shape)
    for _ in range(rng.randint(1, 3)):
        part = view(rng, x, pool) if rng.random() < 0.3 else x[random_slices(rng, x)]
        if 0 in part.stride() or part.numel() > x.numel() or len(set(part.stride())) < part.dim():
            continue  # torch leaves writes to overlapping memory undefined
        rng.choice([part.copy_, part.copy_, part.add_, part.sub_])(like(rng, part, pool))
    if x.dim() and rng.random() < 0.3:
        rows = torch.tensor(rng.sample(range(len(x)), len(x) // 2), dtype=torch.int64)
        x[rows] = like(rng, x[rows], pool)
    return x


STEPS = [
    unary,
    unary,
    binary,
    binary,
    binary,
    outer,
    view,
    view,
    rearrange,
    reduction,
    product,
    lookup,
    in_place,
]


def random_program(seed):
    """A function of a vector that gives some tensors and the gradient of their sum; and its size."""
    rng = random.Random(seed)
    shapes = [[rng.choice(SIZES) for _ in range(rng.randint(0, 3))] for _ in range(3)]
    shapes = [shape if math.prod(shape) < 800 else shape[:1] for shape in shapes] + [[]]
    sizes = [math.prod(shape) for shape in shapes]

    def function(point):
        rng = random.Random(seed)
        point = point.detach().requires_grad_()
        pool = [piece.view(shape) for piece, shape in zip(point.split(sizes), shapes, strict=True)]
        for _ in range(14):
            x = rng.choice(pool[-3:] if rng.random() < 0.7 else pool)
            try:
                result = rng.choice(STEPS)(rng, x, pool)
            except RuntimeError, IndexError, ValueError:  # the step does not suit this shape
                continue
            if result.numel() < 3000 and result.dim() < 5:
                pool.append(result)
        outputs = pool[-3:]
        total = point[-1] + sum((output * constant(rng, output.shape)).sum() for output in outputs)
        return [*outputs, total, torch.autograd.grad(total, point)[0]]

    return function, sum(sizes)


def random_point(rng, size, edge_share):
    values = [rng.choice(EDGE_VALUES) if rng.random() < edge_share else rng.gauss(0, 1) for _ in range(size)]
    return torch.tensor(values, dtype=torch.float64)
