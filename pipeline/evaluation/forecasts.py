"""Predictive draws as a table: mean, sd and central intervals, or each class's probability."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pipeline.errors import PyrometerError
from pipeline.evaluation.blocks import by_blocks
from pipeline.records.parameters import parameter_names
from pipeline.records.posterior import Array, Prediction

Columns = dict[str, Array]  # each [*site]


def summarise_blocks(
    blocks: Iterable[Prediction], sites: Sequence[str], levels: Sequence[float], classes: Sequence[str]
) -> pd.DataFrame:
    """A line for each row, if the sites share their first axis; otherwise one for each of their values."""
    parts: dict[str, list[Columns]] = defaultdict(list)
    for block in blocks:
        for site in sites:
            if site in block.probabilities:
                parts[site].append(_of_classes(block.probabilities[site], levels, classes))
            elif site in block.draws:
                parts[site].append(_of_numbers(block.draws[site], block.means.get(site), levels))
        del block  # before the next is made
    if not parts:
        raise PyrometerError(f"The model cannot draw {', '.join(sites)} for these rows.")
    joined = {
        site: {key: np.concatenate([part[key] for part in own]) for key in own[0]} if own[1:] else own[0]
        for site, own in parts.items()
    }
    shapes = {site: next(iter(columns.values())).shape for site, columns in joined.items()}
    if all(shapes.values()) and len({shape[0] for shape in shapes.values()}) == 1:
        return _by_rows(joined, shapes)
    tables = [
        pd.DataFrame(
            {key: values.ravel() for key, values in columns.items()}, parameter_names(site, shapes[site])
        )
        for site, columns in joined.items()
    ]
    return pd.concat(tables).rename_axis("value")


def _by_rows(sites: dict[str, Columns], shapes: dict[str, tuple[int, ...]]) -> pd.DataFrame:
    """Where a row has several outcomes, each column starts with its outcome's name."""
    outcomes = {
        name: {key: values.reshape(len(values), -1)[:, position] for key, values in columns.items()}
        for site, columns in sites.items()
        for position, name in enumerate(parameter_names(site, shapes[site][1:]))
    }
    tables = [
        pd.DataFrame(own).add_prefix(f"{name}_" * (len(outcomes) > 1)) for name, own in outcomes.items()
    ]
    return pd.concat(tables, axis=1)


def _of_numbers(draws: Array, means: Array | None, levels: Sequence[float]) -> Columns:
    def summarise(values: Array) -> list[Array]:
        values.sort()
        return [values.mean(axis=1), values.std(axis=1, ddof=1), values[:, list(ranks.values())]]

    ranks, shape = _interval_ranks(levels, draws.shape[0] * draws.shape[1]), draws.shape[2:]
    with np.errstate(all="ignore"):
        mean, sd, bounds = by_blocks(summarise, draws.reshape(draws.shape[0] * draws.shape[1], -1))
        if means is not None and means.shape == draws.shape:  # they lack the draws' noise
            exact = means.mean(axis=(0, 1)).ravel()
            mean = np.where(np.isfinite(exact), exact, mean)
    columns = {"mean": mean, "sd": sd, **dict(zip(ranks, bounds.T, strict=True))}
    return {key: values.reshape(shape) for key, values in columns.items()}


def _of_classes(probabilities: Array, levels: Sequence[float], classes: Sequence[str]) -> Columns:
    """Of two classes, the second's probability also gets intervals."""
    average = probabilities.mean(axis=(0, 1))
    count = average.shape[-1]
    labels = np.array(classes if len(classes) == count else range(count), object)
    columns = {"predicted": np.asarray(labels[average.argmax(axis=-1)])}
    columns |= {f"P({label})": average[..., code] for code, label in enumerate(labels)}
    if count == 2:
        second = _of_numbers(probabilities[..., 1], None, levels)
        columns |= {f"P({labels[1]})_{key}": values for key, values in second.items() if key != "mean"}
    return columns


def _interval_ranks(levels: Sequence[float], draws: int) -> dict[str, int]:
    """Bounds are draws, so a count's are whole. A new value is below the kth with chance k / (draws + 1)."""
    ranks: dict[str, int] = {}
    for level in levels:
        outside = max(round((1 - level) / 2 * (draws + 1)), 1)
        ranks |= {f"low_{100 * level:g}": outside - 1, f"high_{100 * level:g}": draws - outside}
    return ranks
