"""Predictions in blocks of rows, so that no array of all draws by all rows is ever in memory."""

import dataclasses
import gc
import itertools
import math
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from pipeline.inference.engine import Mapped
from pipeline.inference.predictive.prediction import Predictor, as_prediction, site_of
from pipeline.inference.predictive.replay import replayed_shape, replaying
from pipeline.inference.predictive.row_blocks import Table, outputs_by_row
from pipeline.inference.results import in_chains
from pipeline.inference.settings import Data
from pipeline.records.parameters import spread_rows
from pipeline.records.posterior import Array, Prediction, Sites

BLOCK_VALUES = 10_000_000
PROBED_ROWS = 2000
_USUAL_WIDTH = 16  # a table that fits in a block with this many outputs to a row is not worth probing
_ARGUMENT_COPIES = 4  # that a model and its recording may hold


def predict_blocks(predictor: Predictor, data: Data, seed: int) -> Iterator[Prediction]:
    """Joined along each site's first axis, the blocks are the whole prediction; `rows` says which part it is.

    Where the model treats its rows apart, it runs on one block of them at a time. Any other model runs on
    all of them for a few draws at a time, and its outputs go through a temporary file.
    """
    table, done = Table(data), 0
    draws = math.prod(replayed_shape(predictor.posterior))
    if table.rows * draws * _USUAL_WIDTH > BLOCK_VALUES:
        done = yield from _by_rows(predictor, table, draws, seed)
    if not 0 < done == table.rows:
        yield from _by_draws(predictor, data, seed, done)


def _by_rows(predictor: Predictor, table: Table, draws: int, seed: int) -> Generator[Prediction, None, int]:
    """Yields blocks for as long as cutting the arguments is valid, and returns the number of rows done."""
    try:
        probed = Table(table.cut(spread_rows(table.rows, min(PROBED_ROWS, BLOCK_VALUES // table.width + 10))))
        example = predictor.fingerprint(probed.data)
    except Exception:  # as from data that it holds itself; a real fault shows again on all the rows
        return 0
    sizes = [values.size for values in example.values() if values.shape[:1] == (probed.rows,)]
    width = draws * sum(sizes) // probed.rows + _ARGUMENT_COPIES * table.width
    count = math.ceil(table.rows * width / BLOCK_VALUES)
    if count == 1 or not (by_row := outputs_by_row(predictor.fingerprint, probed, example)):
        return 0
    sites = {site_of(key) for key in by_row}
    predictor = _with_new_groups(predictor, probed.data, seed)
    # Blocks of equal size share their machine code. None has one row, which a squeeze would make a scalar.
    parts = np.array_split(np.arange(table.rows), min(count, table.rows // 2))
    for index, rows in enumerate(parts):
        with _leaving_no_garbage():
            block = _block(predictor, table.cut(rows), _seed_of(seed, index), sites if index else None)
        if block is None:
            return int(rows[0])
        yield dataclasses.replace(
            block, rows=dict.fromkeys(sites, rows), lengths=dict.fromkeys(sites, table.rows)
        )
        del block  # before the next is made
    return table.rows


def _block(predictor: Predictor, data: Data, seed: int, only: set[str] | None) -> Prediction | None:
    """None if a latent site's shape follows something in the rows, which the probe happened not to show."""
    with replaying(predictor.model, data, predictor.posterior, predictor.execution) as replay:
        if replay.changed:
            return None
        outputs, observed = replay.over_draws(predictor.outputs, seed), predictor.observed(replay)
    if only is not None:
        outputs = {key: values for key, values in outputs.items() if site_of(key) in only}
        observed = {site: values for site, values in observed.items() if site in only}
    return as_prediction(outputs, observed)


@contextmanager
def _leaving_no_garbage() -> Iterator[None]:
    """A recording holds its rows in reference cycles. Kept young, they go without a full collection."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.collect(0)
        gc.set_threshold(*thresholds)


def _with_new_groups(predictor: Predictor, data: Data, seed: int) -> Predictor:
    """New groups are drawn once, so that their rows share an effect whichever blocks they are in."""
    posterior = predictor.posterior
    with replaying(predictor.model, data, posterior, predictor.execution, seed) as replay:
        if not (names := replay.resized):
            return predictor
        drawn = replay.over_draws(lambda trace: {name: trace.nodes[name]["value"] for name in names}, seed)
    completed = dataclasses.replace(posterior, draws=posterior.draws | drawn)
    return dataclasses.replace(predictor, posterior=completed)


def _by_draws(predictor: Predictor, data: Data, seed: int, skipped: int) -> Iterator[Prediction]:
    with tempfile.TemporaryFile() as file:
        with replaying(predictor.model, data, predictor.posterior, predictor.execution, seed) as replay:
            mapped, observed = replay.mapped(predictor.outputs), predictor.observed(replay)
            points, chains = replay.points, replay.chains
            size = sum(values.numel() for values in replay.once(predictor.outputs).values())
            count = math.ceil(len(points) * size / BLOCK_VALUES)
            held = in_chains(mapped(points, seed), chains) if count <= 1 and not skipped else None
            spilled = _Spilled(file, mapped, points, size, seed) if held is None else None
        del replay, mapped
        if spilled is None:
            yield as_prediction(held or {}, observed)
            return
        lengths = {site_of(key): length for key, length in spilled.lengths.items()}
        if skipped:  # the first block had all of each site that does not follow the rows
            lengths = {site: length for site, length in lengths.items() if length == Table(data).rows}
        for index in range(count):
            rows = {
                site: np.arange(max(length * index // count, skipped), length * (index + 1) // count)
                for site, length in lengths.items()
            }
            rows = {site: positions for site, positions in rows.items() if len(positions)}
            once = not index and not skipped
            block = as_prediction(
                in_chains(spilled.read(rows, scalars=once), chains),
                {
                    site: values[rows[site]] if site in rows else values
                    for site, values in observed.items()
                    if site in rows or (once and site not in lengths)
                },
            )
            if rows or once:
                yield dataclasses.replace(block, rows=rows, lengths={site: lengths[site] for site in rows})


class _Spilled:
    """Outputs [draw, *site] in a file: written by draws, read by rows, and never mapped into memory."""

    def __init__(self, file: IO[bytes], mapped: Mapped, points: Array, size: int, seed: int) -> None:
        self._file, self._draws = file, len(points)
        step = max(BLOCK_VALUES // size, 1)
        for index, first in enumerate(range(0, len(points), step)):
            outputs = mapped(points[first : first + step], _seed_of(seed, index), check=not index)
            for draw in zip(*outputs.values(), strict=True):
                file.writelines(np.ascontiguousarray(values).data for values in draw)
        self._like = {key: values[0].copy() for key, values in outputs.items()}
        *starts, self._stride = itertools.accumulate((like.nbytes for like in self._like.values()), initial=0)
        self._starts = dict(zip(self._like, starts, strict=True))
        scalar = {site_of(key) for key, like in self._like.items() if not like.ndim}
        self.lengths = {key: len(like) for key, like in self._like.items() if site_of(key) not in scalar}

    def read(self, rows: Sites, *, scalars: bool) -> Sites:
        outputs = {}
        for key, like in self._like.items():
            start, shape = self._starts[key], like.shape
            if (positions := rows.get(site_of(key))) is not None:
                start, shape = start + int(positions[0]) * like[0].nbytes, (len(positions), *shape[1:])
            elif key in self.lengths or not scalars:
                continue
            values = outputs[key] = np.empty((self._draws, *shape), like.dtype)
            for draw, target in enumerate(values.reshape(self._draws, -1)):
                self._file.seek(start + draw * self._stride)
                self._file.readinto(target)  # type: ignore[attr-defined]
        return outputs


def _seed_of(seed: int, block: int) -> int:
    return int(np.random.SeedSequence([seed, block]).generate_state(1)[0])
