"""Finds totals, subtotals and averages by their arithmetic. A label alone never makes a row a summary."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.grid import Grid
from pipeline.data.numbers import FORMULA, NO_NUMBER, match_cells
from pipeline.records.posterior import Array

TOTAL, STATISTIC = 1, 2  # what a row's label names; 0 for neither
WORDS = {
    STATISTIC: "median|min(?:imum)?|max(?:imum)?|count|sd|std|stdev|average|avg|mean|mittelwert|durchschnitt"
    "|moyenne|m[eé]dia|promedio|gemiddelde|среднее|平均",
    TOTAL: "(?:sub)?tota(?:l[se]?|al|ux)|(?:zwischen|gesamt)?summ[ae]|suma?|som(?:m[ae])?|(?:ins)?gesamt"
    "|(?:gesamt)?ergebnis|overall|razem|celkem|toplam|итого|всего|合计|合計|总计|總計|小计|小計|합계",
}
MAX_COLUMNS = 24  # of numbers to compare
MAX_END_ROWS = 6  # in a block of summaries at either end of the table


@dataclass(frozen=True)
class SummaryRows:
    """Masks [row]."""

    found: Array
    ambiguous: Array  # could be a summary or data
    lookalikes: Array  # data with a summary's label, which no other row has


@dataclass(frozen=True)
class _Rows:
    indices: Array
    values: Array  # [column, row]
    kinds: Array
    labels: Array  # codes [text column, row]

    def select(self, key: Array | slice) -> _Rows:
        return _Rows(self.indices[key], self.values[:, key], self.kinds[key], self.labels[:, key])

    @cached_property
    def count(self) -> Array:
        return (~np.isnan(self.values)).sum(axis=1, keepdims=True)

    @cached_property
    def total(self) -> Array:
        return np.nansum(self.values, axis=1, keepdims=True)

    @cached_property
    def unit(self) -> Array:
        return _get_rounding_unit(self.values)


def find_summary_rows(grid: Grid, is_data: Array, known_labels: Collection[str]) -> SummaryRows:
    """Search the rows `is_data` of `grid`. A label among `known_labels` names no statistic."""
    is_present = (grid.flags & (NO_NUMBER | FORMULA) == 0) & is_data
    is_text = is_present & np.isnan(grid.point) & np.isnan(grid.comma)
    is_numeric = is_present.sum(axis=1) > 2 * is_text.sum(axis=1)
    found, ambiguous, is_lone = np.zeros((3, len(is_data)), bool)
    kinds, labels = np.zeros(len(is_data), int), np.zeros((0, len(is_data)), int)
    for index in np.flatnonzero(is_text.any(axis=1)).tolist():
        encoded = grid.get_column(index).source.dictionary_encode()
        codes = np.asarray(encoded.indices)
        own_kinds = _classify_labels(encoded.dictionary, known_labels)[codes] * is_data
        kinds, labels = np.where(own_kinds > 0, own_kinds, kinds), np.vstack([labels[-MAX_COLUMNS:], codes])
        is_lone |= (own_kinds > 0) & (np.bincount(codes)[codes] == 1)
        found |= (own_kinds > 0) & is_numeric[index]  # in a column of numbers, the label cannot be data
    if not (has_formula := (grid.flags & FORMULA).any(axis=0))[kinds == 0].any():
        found |= has_formula

    columns = np.flatnonzero(is_numeric)[:: 1 + is_numeric.sum() // MAX_COLUMNS]
    point, comma = (
        np.where(np.isinf(array), np.nan, array) for array in (grid.point[columns], grid.comma[columns])
    )
    # The decimal mark is not yet known.
    for first, second in ((point, comma), (comma, point))[: 1 + (np.abs(point - comma) > 0).any()]:
        values = np.where(np.isnan(first), second, first)
        values = values[np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)]
        rows = _Rows(np.arange(len(is_data)), values, kinds, labels)
        if not (is_row := is_data & ~found & ~np.isnan(values).all(axis=0)).all():
            rows = rows.select(is_row)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # statistics of no value
            while (
                len(rows.indices) > 3
                and (summaries := next(_iterate_summaries(rows, ambiguous), None)) is not None
            ):
                found[summaries] = True
                rows = rows.select(~found[rows.indices])
            if first is point and len(rows.indices) > 3:
                ambiguous[rows.indices[_find_near_totals(rows)]] = True
    return SummaryRows(found, ambiguous & ~found, is_lone & ~found)


def _classify_labels(labels: pa.Array, known: Collection[str]) -> Array:
    kinds = np.zeros(len(labels), int)
    for kind, words in WORDS.items():
        kinds[match_cells(labels, rf"(?i)(?:.*\PL)?(?:{words})(?:\PL.*)?")] = kind
    return kinds * ~np.asarray(pc.is_in(labels, pa.array(list(known), labels.type)))


def _iterate_summaries(rows: _Rows, ambiguous: Array) -> Iterator[Array]:
    """Yield the indices of rows that are proven summaries, and mark `ambiguous` the rows beyond them."""
    for ordered in (rows, rows.select(slice(None, None, -1))):  # a summary follows or precedes its rows
        groups = [ordered.kinds == TOTAL, ordered.kinds == STATISTIC]
        groups += [codes == code for codes in ordered.labels for code in np.unique(codes[-3:])]
        for mask in groups:
            if 1 < mask.sum() <= len(mask) / 2 and _are_subtotals(ordered, mask):
                yield ordered.indices[mask]
        end_count = min(MAX_END_ROWS, len(rows.indices) - 3)
        is_unique = np.zeros(end_count, bool)  # a label that recurs is a category
        for codes in ordered.labels:
            is_unique |= np.bincount(codes)[codes[-end_count:]] == 1
        for count in range(1, end_count + 1):
            end, has_own_label = ordered.select(slice(-count, None)), is_unique[-count:]
            is_proven, is_statistic = _compare_with_whole(
                rows, end, ordered.values[:, :-count], has_own_label
            )
            if is_proven[0] or (is_proven.any() and is_statistic.all()):
                ambiguous[end.indices[has_own_label & ~is_statistic]] = True
                yield end.indices[is_statistic]


def _compare_with_whole(rows: _Rows, end: _Rows, data: Array, has_own_label: Array) -> tuple[Array, Array]:
    """Return which rows of `end` prove to summarise `data`, and which mostly hold its statistics."""
    count = rows.count - (~np.isnan(end.values)).sum(axis=1, keepdims=True)
    total = rows.total - np.nansum(end.values, axis=1, keepdims=True)
    is_named = (end.kinds > 0) & has_own_label
    is_sum = _match_sums(end.values, end.kinds, total, count, rows.unit)
    if not (is_sum.any() or is_named.any()):  # the common case, which needs no pass over the data
        return is_named, is_named
    is_sum &= np.abs(end.values) > np.fmax.reduce(np.abs(data), axis=1, keepdims=True)
    is_mean = _match_rounded(end.values, total / count, data)
    is_proven = _prove_totals(end.values, end.kinds * is_named, is_sum, is_mean)
    is_proven &= is_named | (data.shape[1] > 3)
    variances = [np.nanvar(data, axis=1, ddof=ddof) for ddof in (0, 1)]
    others = np.array(
        [*np.nanquantile(data, [0, 0.5, 1], axis=1), count[:, 0], *variances, *np.sqrt(variances)]
    )
    is_match = is_sum | is_mean | _match_rounded(end.values, others[..., None], data)
    match_count, number_count = is_match.sum(axis=1).max(axis=0), (~np.isnan(end.values)).sum(axis=0)
    is_exact = (match_count == number_count) & ((end.kinds > 0) | has_own_label | (not end.labels.size))
    is_statistic = is_proven | is_exact | (has_own_label & (2 * match_count > number_count))
    is_exact &= is_named & (end.kinds == STATISTIC)
    return is_proven | (is_exact & (_has_novel_value(end.values, data) | (is_exact.sum() > 1))), is_statistic


def _are_subtotals(rows: _Rows, mask: Array) -> bool:
    """Return whether each row of `mask` summarises the block before it or all data rows."""
    own, kinds, data = rows.values[:, mask], rows.kinds[mask], rows.values[:, ~mask]
    ends = np.flatnonzero(mask) - np.arange(mask.sum())  # the number of data rows before each

    def sum_spans(terms: Array) -> Array:
        """Return [span, column, row of `mask`], for the block before the row and for the whole table."""
        sums = np.pad(np.nancumsum(terms, axis=1), ((0, 0), (1, 0)))
        return np.stack(np.broadcast_arrays(np.diff(sums[:, ends], prepend=0), sums[:, -1:]))

    sums, counts = sum_spans(data), sum_spans(~np.isnan(data))
    is_sum = (_match_sums(own, kinds, sums, counts, rows.unit) & (counts > 0) & (own != 0)).any(axis=0)
    is_mean = _match_rounded(own, sums / counts, data).any(axis=0)
    is_proven = _prove_totals(own, kinds, is_sum, is_mean)
    is_proven |= (kinds == STATISTIC) & (is_mean | np.isnan(own)).all(axis=0)
    if (kinds == TOTAL).all() and not is_proven.all():  # of groups whose rows are not adjacent
        shares = np.nansum(own, axis=1, keepdims=True) / np.array([1, 2])  # 2: with a grand total
        is_proven |= (
            _match_sums(shares, kinds[:1], sums[1, :, :1], counts[1, :, :1], rows.unit).sum(axis=0) > 1
        ).any()
    return bool(is_proven.all() and _has_novel_value(own, data).mean() > 0.5)


def _has_novel_value(own: Array, data: Array) -> Array:
    """Small integers match a statistic by coincidence, but seldom with a value that no data row has."""
    is_novel = [~np.isin(cells, column) & ~np.isnan(cells) for cells, column in zip(own, data, strict=True)]
    return np.any(is_novel, axis=0)


def _prove_totals(own: Array, kinds: Array, is_sum: Array, is_mean: Array) -> Array:
    """A row labelled as a total needs one sum. Any other needs two, or nothing but sums and means."""
    sum_count = is_sum.sum(axis=0)
    return (sum_count > 1) | (
        (sum_count == 1) & ((kinds == TOTAL) | (is_sum | is_mean | np.isnan(own)).all(axis=0))
    )


def _find_near_totals(rows: _Rows) -> Array:
    """Return the mask of rows that may be totals which are out of date, or of a filtered sheet."""
    mask = np.zeros(len(rows.indices), bool)
    for suspects in (np.flatnonzero(rows.kinds == TOTAL), [0], [-1]):
        own = np.abs(rows.values[:, suspects])
        if not ((rows.kinds[suspects] == TOTAL).any() or (own > 0.4 * np.abs(rows.total)).sum() > 1):
            continue
        data = np.delete(rows.values, suspects, axis=1)
        is_large = own > 2 * np.fmax.reduce(np.abs(data), axis=1, keepdims=True, initial=0)
        is_near = is_large & np.isclose(own, np.abs(np.nansum(data, axis=1, keepdims=True)), rtol=0.1, atol=0)
        is_suspect = np.where(rows.kinds[suspects] == TOTAL, is_large.any(axis=0), is_near.sum(axis=0) > 1)
        mask[suspects] |= is_suspect.all() and data.shape[1] > 2
    return mask


def _match_sums(own: Array, kinds: Array, sums: Array, counts: Array, unit: Array) -> Array:
    """A sheet shows rounded terms and the sum of the unrounded ones. Unlabelled integers must be exact."""
    tolerance = np.where((unit < 1) | (kinds > 0), np.minimum(unit * np.sqrt(counts), 0.01 * np.abs(sums)), 0)
    return np.abs(own - sums) <= tolerance + 1e-9 * np.abs(sums)


def _match_rounded(own: Array, statistics: Array, data: Array) -> Array:
    spread = np.nan_to_num(
        np.fmax.reduce(data, axis=1, keepdims=True) - np.fmin.reduce(data, axis=1, keepdims=True)
    )
    return np.abs(own - statistics) <= np.clip(0.55 * _get_rounding_unit(data), 0.001 * spread, 0.1 * spread)


def _get_rounding_unit(data: Array) -> Array:
    """Return [column, 1]: the value of the last decimal digit that most of each column's first rows need."""
    units, sample = 10.0 ** -np.arange(7), np.nan_to_num(data[:, :40, None])
    is_multiple = (np.abs(sample / units - np.round(sample / units)) < 1e-4).mean(axis=1) > 0.8
    return np.where(is_multiple, units, 0).max(axis=1, keepdims=True, initial=0)
