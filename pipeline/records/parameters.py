"""Sites as a flat list of scalar parameters."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from pipeline.records.posterior import Array, Posterior, Sites

TWIN_PREFIX = "scaled_"
Labels = Mapping[str, Sequence[Sequence[str]]]  # by site, the labels along each of its axes


def axis_labels(posterior: Posterior) -> Labels:
    return {site: [posterior.coords.get(dim, ()) for dim in dims] for site, dims in posterior.dims.items()}


def parameter_names(site: str, shape: tuple[int, ...], labels: Labels | None = None) -> list[str]:
    """`noise` for a scalar; `weight[cement]`, `cov[1,2]` and so on, in C order, for an array."""
    if not shape:
        return [site]
    given = dict(enumerate((labels or {}).get(site, ())))
    axes = [
        given[axis] if len(given.get(axis, ())) == size else [str(index) for index in range(size)]
        for axis, size in enumerate(shape)
    ]
    return [f"{site}[{','.join(index)}]" for index in itertools.product(*axes)]


def twins(names: Iterable[str]) -> set[str]:
    """The parameters of a site `scaled_<site>`: a model's working copy of a site that it also reports."""
    sites = {name: name.partition("[")[0] for name in names}
    copies = {TWIN_PREFIX + site for site in sites.values()}
    return {name for name, site in sites.items() if site in copies}


def without_twins(names: Collection[str]) -> list[str]:
    hidden = twins(names)
    return [name for name in names if name not in hidden]


def spoken(name: str, names: Iterable[str]) -> str:
    """A parameter's name in a sentence."""
    return f"standardised {name.removeprefix(TWIN_PREFIX)}" if name in twins(names) else name


def flatten(sites: Sites, leading: int = 2, labels: Labels | None = None) -> tuple[tuple[str, ...], Array]:
    """Names, and the values as one float array [*leading axes, parameter]."""
    names = [name for site, v in sites.items() for name in parameter_names(site, v.shape[leading:], labels)]
    columns = [v.reshape(*v.shape[:leading], math.prod(v.shape[leading:])) for v in sites.values()]
    values = np.concatenate(columns, axis=-1, dtype=float) if columns else np.empty((0,) * (leading + 1))
    return tuple(names), values


def sample_shape(draws: Sites) -> tuple[int, int]:
    """The numbers of chains and of draws in each."""
    chains, count = next(iter(draws.values())).shape[:2] if draws else (1, 0)
    return chains, count


def thin(draws: Sites, keep: int) -> Sites:
    """At most `keep` evenly spaced draws of each chain."""
    step = max(sample_shape(draws)[1] // keep, 1)
    return {site: values[:, : keep * step : step] for site, values in draws.items()}


def spread_rows(rows: int, most: int) -> Array:
    """At most `most` positions in order: at random, as even steps could fall in with a period of the data."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
