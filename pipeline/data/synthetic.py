"""Data whose truth is known."""

import numpy as np

from pipeline.records.dataset import Arguments, Dataset
from pipeline.records.posterior import Array


def no_data() -> Dataset:
    return Dataset(train={})


def linear_rows(
    *, seed: int = 111, rows: int = 100, test_rows: int = 1000, features: int = 4, noise: float = 1.0
) -> Dataset:
    """y = x @ weight + bias + noise * e, with weight, bias, x and e all standard normal."""
    random = np.random.RandomState(seed)

    def draw(*shape: int) -> Array:
        # The order of the draws and their rounding to float32 define the published data set.
        return random.randn(*shape).astype(np.float32).astype(np.float64)

    bias, weight = draw(1).reshape(()), draw(features)

    def draw_rows(count: int) -> Arguments:
        x = draw(count, features)
        return {"x": x, "y": x @ weight + bias + noise * draw(count)}

    return Dataset(
        train=draw_rows(rows),
        held_out={"test": draw_rows(test_rows)} if test_rows else {},
        truth={"weight": weight, "bias": bias, "noise": np.array(float(noise))},
    )


def cosine_with_gap(*, seed: int = 0, rows: int = 40, test_rows: int = 200, noise: float = 0.1) -> Dataset:
    """y = cos(t) + noise * e for t on [0, 2] and [6, 8], and x = (t - 4) / 4. The gap is scored apart."""
    random = np.random.RandomState(seed)

    def rows_at(t: Array) -> Arguments:
        return {"x": ((t - 4) / 4)[:, None], "y": np.cos(t) + noise * random.randn(len(t))}

    def both_ranges(count: int) -> Array:
        return np.concatenate([np.linspace(0, 2, count // 2), np.linspace(6, 8, count - count // 2)])

    train = rows_at(both_ranges(rows))
    held_out = {"test": both_ranges(test_rows), "gap": np.linspace(2, 6, test_rows + 2)[1:-1]}
    return Dataset(train=train, held_out={name: rows_at(t) for name, t in held_out.items() if test_rows})
