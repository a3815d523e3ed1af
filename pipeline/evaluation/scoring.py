"""One pass over the blocks of a prediction: all rows are scored, and the draws of some are kept."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import TypeVar

import numpy as np

from pipeline.evaluation import predictive
from pipeline.evaluation.blocks import by_blocks
from pipeline.evaluation.classes import check_classes, pool_class_checks
from pipeline.evaluation.importance import log_mean_exp
from pipeline.evaluation.loo import LeftOut, leave_out, pool_left_out
from pipeline.records.parameters import spread_rows
from pipeline.records.posterior import Array, Prediction, Sites
from pipeline.records.report import ClassCheck, Loo, PredictiveCheck

Part = TypeVar("Part")


@dataclass(frozen=True)
class Scored:
    kept: Prediction  # all of a site with at most KEPT_ROWS values, else a random subset of its rows
    check: PredictiveCheck | None
    class_check: ClassCheck | None
    loo: Loo | None


def score(blocks: Iterable[Prediction], *, relative_ess: float | None = None) -> Scored:
    """With `relative_ess`, the rows are those of the fit, and each is also left out in turn."""
    scores, subset = _Scores(relative_ess), _Subset()
    for block in blocks:
        for site in block.observed:
            scores.add(block, site)
        subset.add(block)
        del block  # before the next is made
    numbers, classes = _in_order(scores.numbers), _in_order(scores.classes)
    return Scored(
        kept=subset.prediction(),
        check=predictive.pool_checks(numbers) if numbers else None,
        class_check=pool_class_checks(classes) if classes else None,
        loo=pool_left_out(_in_order(scores.left_out), _in_order(scores.observed), scores.draws),
    )


class _Scores:
    """By site, what each block gave."""

    def __init__(self, relative_ess: float | None) -> None:
        self._relative_ess, self._rng, self.draws = relative_ess, np.random.default_rng(0), 0
        self.numbers: dict[str, list[PredictiveCheck]] = defaultdict(list)
        self.classes: dict[str, list[ClassCheck]] = defaultdict(list)
        self.left_out: dict[str, list[LeftOut]] = defaultdict(list)
        self.observed: dict[str, list[Array]] = defaultdict(list)

    def add(self, block: Prediction, site: str) -> None:
        values = np.ravel(block.observed[site]).astype(float)
        if not (given := ~np.isnan(values)).any():
            return
        log_density, values = self._log_density(block, site, given), values[given]
        self.observed[site].append(values.astype(np.float32))
        if site in block.probabilities:
            mean = block.probabilities[site].mean(axis=(0, 1))
            if mean.size == len(given):  # the observations are one-hot
                given, values = given[:: mean.shape[-1]], values.reshape(-1, mean.shape[-1]).argmax(axis=1)
            mean = mean.reshape(len(given), -1)[given]
            self.classes[site].append(check_classes(site, mean, values, log_density))
        elif site in block.draws:
            draws = _columns(block.draws[site], given)
            self.numbers[site].append(predictive.check_numbers(site, draws, values, log_density, self._rng))

    def _log_density(self, block: Prediction, site: str, given: Array) -> Array:
        """Of each observation, which for a multivariate site has several values."""
        shape = block.log_likelihood[site].shape[2:]
        present = given.reshape(math.prod(shape), -1)[:, 0]
        log_likelihood = _columns(block.log_likelihood[site], present)
        if self._relative_ess is None:
            with np.errstate(all="ignore"):
                return by_blocks(lambda rows: [log_mean_exp(rows)], log_likelihood)[0]
        first, total, inner = 0, len(present), math.prod(shape[1:])
        if site in block.rows:
            first, total = block.rows[site][0] * inner, block.lengths[site] * inner
        part = leave_out(log_likelihood, first + np.flatnonzero(present), total, self._relative_ess)
        self.left_out[site].append(part)
        self.draws = len(log_likelihood)
        return part.fitted


class _Subset:
    def __init__(self) -> None:
        self._parts: dict[str, dict[str, list[Array]]] = {
            field: defaultdict(list) for field in ("draws", "observed", "log_likelihood")
        }
        self._rows: Sites = {}
        self._lengths: dict[str, int] = {}
        self._rest: Sites = {}
        self._classes: dict[str, int] = {}
        self._choose = lru_cache(spread_rows)

    def add(self, block: Prediction) -> None:
        self._classes |= {site: values.shape[-1] for site, values in block.probabilities.items()}
        for site in {**block.draws, **block.observed}:
            shape = block.observed[site].shape if site in block.observed else block.draws[site].shape[2:]
            chosen = self._chosen(block, site, shape)
            for field, parts in self._parts.items():
                if (values := getattr(block, field).get(site)) is not None:
                    axis = 0 if field == "observed" else 2
                    if chosen is not None and values.ndim > axis:
                        parts[site].append(values[:, :, chosen] if axis else values[chosen])
                    else:  # a view of part of a block would keep all of that alive
                        parts[site].append(values.copy() if block.rows else values)
            if chosen is not None and site in block.log_likelihood:
                values = block.log_likelihood[site]
                if values.ndim > 2:
                    given = ~np.isnan(values[0, 0]) & ~chosen.reshape(-1, *[1] * (values.ndim - 3))
                    rest = _total(values, given.ravel())
                    self._rest[site] = self._rest.get(site, 0.0) + rest

    def _chosen(self, block: Prediction, site: str, shape: tuple[int, ...]) -> Array | None:
        """Which of the block's rows to keep; None for all."""
        length, inner = block.lengths.get(site, shape[0] if shape else 1), max(math.prod(shape[1:]), 1)
        if length <= (most := max(predictive.KEPT_ROWS // inner, 1)):
            return None
        self._rows[site], self._lengths[site] = self._choose(length, most), length
        return np.isin(block.rows.get(site, np.arange(shape[0])), self._rows[site])

    def prediction(self) -> Prediction:
        joined = {
            field: {site: _joined(parts, 0 if field == "observed" else 2) for site, parts in sites.items()}
            for field, sites in self._parts.items()
        }
        kept = Prediction(**joined)  # type: ignore[arg-type]
        return dataclasses.replace(
            kept, rows=self._rows, lengths=self._lengths, other_rows=self._rest, classes=self._classes
        )


def _total(values: Array, keep: Array) -> Array:
    """The sum over the kept columns, [chain, draw]."""
    return values.reshape(*values.shape[:2], -1).sum(axis=2, where=keep)


def _joined(parts: list[Array], axis: int) -> Array:
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
    parts.clear()
    return joined


def _columns(values: Array, keep: Array) -> Array:
    """[draw, kept scalar], with no copy if all are kept."""
    columns = values.reshape(values.shape[0] * values.shape[1], -1)
    return columns if keep.all() else columns[:, keep]


def _in_order[Part](by_site: dict[str, list[Part]]) -> list[Part]:
    return list(chain.from_iterable(by_site.values()))
