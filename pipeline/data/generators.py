"""A table for each model of the library, with the parameters that made it.

The features differ in scale by orders of magnitude, as a real table's do.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, softmax

from pipeline.data.scales import summaries
from pipeline.records.dataset import Arguments, Dataset
from pipeline.records.posterior import Array


class _Table:
    def __init__(self, seed: int, rows: int, test_rows: int, features: int) -> None:
        self.random, self.rows = np.random.default_rng(seed), rows
        self.sd = 10.0 ** (np.arange(features) % 4 - 1)
        self.mean = self.sd * self.random.normal(size=features)
        self.x = self.mean + self.sd * self.random.normal(size=(rows + test_rows, features))

    def weights(self, effect: float, *leading: int) -> Array:
        """[*leading, feature]. `effect` is the typical change over one sd of a feature."""
        return effect * self.random.normal(size=(*leading, len(self.sd))) / self.sd

    def line(self, weight: Array, centre: float) -> tuple[Array, dict[str, Array]]:
        """The line that has the value `centre` at the features' means: at each row, and its parameters."""
        bias = centre - weight @ self.mean
        return self.x @ weight.T + bias, {"weight": weight.T, "bias": bias}

    def dataset(
        self, y: Array, truth: Mapping[str, Array | float], *, classes: int = 0, group: Array | None = None
    ) -> Dataset:
        train, test = slice(self.rows), slice(self.rows, None)
        groups = 0 if group is None else int(group.max()) + 1
        columns = {"x": self.x, "y": y} | ({} if group is None else {"group": group})
        shared: Arguments = {name: n for name, n in (("classes", classes), ("groups", groups)) if n}

        def arguments(rows: slice) -> Arguments:
            return {name: values[rows] for name, values in columns.items()} | shared

        shared |= summaries(arguments(train))
        return Dataset(
            train=arguments(train),
            held_out={"test": arguments(test)} if len(y) > self.rows else {},
            truth={site: np.asarray(value, float) for site, value in truth.items()},
            features=_labels("x", len(self.sd)),
            target="y",
            groups=_labels("g", groups),
            classes=_labels("c", classes),
        )


def _labels(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{index}" for index in range(count))


def outliers(
    *, seed: int = 0, rows: int = 300, test_rows: int = 1000, features: int = 4, degrees: float = 3.0
) -> Dataset:
    """A line with Student-t noise."""
    table = _Table(seed, rows, test_rows, features)
    mean, truth = table.line(table.weights(1.0), 10.0)
    y = mean + table.random.standard_t(degrees, len(mean))
    return table.dataset(y, {**truth, "noise": 1.0, "degrees": degrees})


def few_effects(
    *, seed: int = 0, rows: int = 100, test_rows: int = 1000, features: int = 40, effects: int = 3
) -> Dataset:
    """A line on which only the first `effects` features bear."""
    table = _Table(seed, rows, test_rows, features)
    weight = np.sign(table.weights(1.0)) / table.sd * (np.arange(features) < effects)
    mean, truth = table.line(weight, 10.0)
    return table.dataset(table.random.normal(mean), {**truth, "noise": 1.0})


def two_classes(*, seed: int = 0, rows: int = 400, test_rows: int = 1000, features: int = 4) -> Dataset:
    table = _Table(seed, rows, test_rows, features)
    logits, truth = table.line(table.weights(1.0), -0.5)
    return table.dataset(table.random.binomial(1, expit(logits)), truth, classes=2)


def many_classes(
    *, seed: int = 0, rows: int = 400, test_rows: int = 1000, features: int = 4, classes: int = 3
) -> Dataset:
    table = _Table(seed, rows, test_rows, features)
    weight = table.weights(1.0, classes)
    logits, truth = table.line(weight - weight.mean(axis=0), 0.0)
    y = table.random.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    return table.dataset(y, truth, classes=classes)


def counts(*, seed: int = 0, rows: int = 300, test_rows: int = 1000, features: int = 4) -> Dataset:
    table = _Table(seed, rows, test_rows, features)
    log_mean, truth = table.line(table.weights(0.4), 1.0)
    return table.dataset(table.random.poisson(np.exp(log_mean)), truth)


def spread_counts(
    *, seed: int = 0, rows: int = 300, test_rows: int = 1000, features: int = 4, concentration: float = 2.0
) -> Dataset:
    """Negative binomial counts: Poisson, at rates that vary from row to row as a gamma does."""
    table = _Table(seed, rows, test_rows, features)
    log_mean, truth = table.line(table.weights(0.4), 2.0)
    y = table.random.poisson(table.random.gamma(concentration, np.exp(log_mean) / concentration))
    return table.dataset(y, {**truth, "concentration": concentration})


def grouped(
    *, seed: int = 0, rows: int = 600, test_rows: int = 1000, features: int = 2, groups: int = 20
) -> Dataset:
    """A line for each group, in groups of very unequal size."""
    table = _Table(seed, rows, test_rows, features)
    random, bias_spread, slope_spread = table.random, 1.0, 0.5
    weight = table.weights(1.0)
    group_weight = weight + table.weights(slope_spread, groups)
    group_bias = random.normal(10.0, bias_spread, groups) - group_weight @ table.mean
    group = random.choice(groups, len(table.x), p=softmax(random.normal(size=groups)))
    group[:groups] = np.arange(groups)[: len(group)]  # none is left out
    y = random.normal(group_bias[group] + (table.x * group_weight[group]).sum(axis=1))
    truth = {"group_weight": group_weight, "group_bias": group_bias, "weight_spread": slope_spread / table.sd}
    return table.dataset(
        y, {**table.line(weight, 10.0)[1], **truth, "bias_spread": bias_spread, "noise": 1.0}, group=group
    )


def wave(*, seed: int = 0, rows: int = 300, test_rows: int = 1000) -> Dataset:
    """y ~ Normal(sin(2 z), 0.2 exp(z / 2)), where z is the one feature in standard units."""
    table = _Table(seed, rows, test_rows, 1)
    z = ((table.x - table.mean) / table.sd)[:, 0]
    return table.dataset(table.random.normal(np.sin(2 * z), 0.2 * np.exp(z / 2)), {})


def quadrants(*, seed: int = 0, rows: int = 300, test_rows: int = 1000) -> Dataset:
    """Two classes that no line separates: the log odds are 4 z0 z1, for features z in standard units."""
    table = _Table(seed, rows, test_rows, 2)
    z = (table.x - table.mean) / table.sd
    return table.dataset(table.random.binomial(1, expit(4 * z.prod(axis=1))), {}, classes=2)
