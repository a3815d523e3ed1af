"""Which latent sites belong to the training rows, so that other rows must draw their own."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pipeline.inference.predictive.replay import replaying
from pipeline.inference.predictive.row_blocks import Table, length_of
from pipeline.inference.settings import Data, Execution, Model
from pipeline.records.parameters import thin
from pipeline.records.posterior import Posterior

_PROBED_DRAWS = 4


def posterior_for(data: Data, model: Model, posterior: Posterior, training: Data) -> Posterior:
    """With only those latent sites whose fitted values hold for `data`.

    Plates alone cannot tell. A site may follow the rows without a plate, and one may share a plate with
    observations, such as each group's own, that `data` leaves as they were.
    """
    changed = {name: new for name, new in data.items() if name in training and _differs(new, training[name])}
    if all(map(_is_left_open, changed.values())):
        return posterior
    own = _in_plates_of(posterior.observed_sites, posterior)
    fitted_lengths = {length_of(training[name]) for name in changed}
    fitted_lengths.update(*posterior.observed_shapes.values())
    if own or fitted_lengths.intersection(map(length_of, changed.values())):  # else their shapes show it
        moved = _sites_that_follow(changed, model, data, posterior)
        if observed := tuple(site for site in posterior.observed_sites if site in moved):
            own = moved | _in_plates_of(observed, posterior)
    return dataclasses.replace(posterior, latent=tuple(site for site in posterior.latent if site not in own))


def _differs(value: Any, fitted: Any) -> bool:
    if value is None or value is fitted:
        return False
    if isinstance(value, Mapping) and isinstance(fitted, Mapping):
        return any(_differs(value[key], fitted[key]) for key in value.keys() & fitted.keys())
    with suppress(TypeError, ValueError, RuntimeError):
        return not np.array_equal(value, fitted, equal_nan=True)
    with suppress(TypeError, ValueError, RuntimeError):  # text, or a table with some
        return bool(length_of(value)) and not np.array_equal(np.asarray(value, str), np.asarray(fitted, str))
    return False


def _is_left_open(value: Any) -> bool:
    """As a target that is to be predicted."""
    with suppress(TypeError, ValueError, RuntimeError):
        return bool(np.isnan(np.asarray(value)).all())
    return False


def _in_plates_of(observed: tuple[str, ...], posterior: Posterior) -> set[str]:
    """The latent sites that lie in all the plates of one of these sites."""
    plates = [
        {dim for dim in posterior.dims[site] if not dim.startswith(f"{site}_dim_")} for site in observed
    ]
    return {
        site for site in posterior.latent if any(rows and rows <= {*posterior.dims[site]} for rows in plates)
    }


def _sites_that_follow(changed: Data, model: Model, data: Data, posterior: Posterior) -> set[str]:
    """Those whose shape changes with the number of observations."""
    few = dataclasses.replace(posterior, draws=thin(posterior.draws, _PROBED_DRAWS))

    def shapes(arguments: Data) -> dict[str, Any]:
        with suppress(Exception), replaying(model, arguments, few, Execution()) as replay:
            return {name: site["value"].shape for name, site in replay.sites.items()}
        return {}

    before, moved = shapes(data), set()
    for length in set(map(length_of, changed.values())) - {0}:
        if after := next(filter(None, map(shapes, _with_other_length(data, changed, length))), None):
            following = {name for name, shape in before.items() if after.get(name) != shape}
        else:  # it runs on no other length, so only its plates can tell
            following = {name for name in posterior.observed_sites if length in before.get(name, ())}
        if not following.isdisjoint(posterior.observed_sites):  # else these count groups or features
            moved |= following
    return moved


def _with_other_length(data: Data, changed: Data, length: int) -> Iterator[Data]:
    """As few arguments as will do, since the groups may be as many as the rows by chance."""
    table = Table({name: value for name, value in data.items() if length_of(value) in (0, length)})
    longer = table.cut(np.arange(length + 1) % length)  # a repeated row loses no group
    yield {**data, **{name: value for name, value in longer.items() if name in changed}}
    yield {**data, **{name: value for name, value in longer.items() if length_of(value)}}
    yield {**data, **longer}
    yield {**data, **table.cut(np.arange(length - 1))}  # but it makes a kernel matrix singular
