"""posterior.nc: an xarray DataTree in ArviZ's schema, from which a whole Posterior comes back.

ArviZ's groups hold the draws. The group "pyrometer" holds the rest as the bytes of one record archive,
because netCDF takes milliseconds for each variable. Its attribute "sites" says, as JSON, which variable
is which site.

Where only a subset of a site's rows is kept, its variables are named `<site>_subset`, and their coordinate
holds the rows' positions. The log-likelihood of all other rows is summed in `<site>_other_rows`: with two
variables to choose from, ArviZ computes no LOO until it is told which.
"""

import dataclasses
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.records.files import read_archive, readable, write_archive
from pipeline.records.filesystem import write_atomically
from pipeline.records.format import FORMAT
from pipeline.records.parameters import sample_shape
from pipeline.records.posterior import Array, Posterior, Prediction, Sites

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


def save_posterior(posterior: Posterior, path: str | Path, training: Prediction | None = None) -> None:
    """`training` is the model on its training rows, at all draws or at those that `thin` keeps."""
    tree = to_datatree(posterior, training)
    with write_atomically(path) as temporary:
        temporary.write_bytes(tree.to_netcdf(engine="h5netcdf"))  # HDF5 itself crashes on a full disk


def load_posterior(path: str | Path) -> Posterior:
    with _opened(path) as file:
        details = read_archive(Posterior, io.BytesIO(file["pyrometer/archive"][()].tobytes()), path)
        draws, stats = _read_sites(file, "posterior"), _read_sites(file, "sample_stats")
        return dataclasses.replace(details, draws=draws, sample_stats=stats)


def load_training(path: str | Path) -> Prediction | None:
    """The observed data, their replicates and their log-likelihood, if the file has them."""
    with _opened(path) as file:
        if "observed_data" not in file:
            return None
        subset = read_archive(Prediction, io.BytesIO(file["pyrometer/subset"][()].tobytes()), path)
        return dataclasses.replace(
            subset,
            draws=_read_sites(file, "posterior_predictive"),
            observed=_read_sites(file, "observed_data"),
            log_likelihood=_read_sites(file, "log_likelihood"),
        )


def to_datatree(posterior: Posterior, training: Prediction | None = None) -> "xr.DataTree":
    import xarray as xr

    groups = {"posterior": posterior.draws, "sample_stats": posterior.sample_stats}
    subset = Prediction(draws={}, observed={}, log_likelihood={})
    if training is not None:
        replicates = {name: draws for name, draws in training.draws.items() if name not in posterior.draws}
        groups["posterior_predictive"] = replicates
        groups["log_likelihood"] = training.log_likelihood
        groups["observed_data"] = training.observed
        rows = {name: rows for name, rows in training.rows.items() if name not in posterior.draws}
        subset = dataclasses.replace(
            training, draws={}, observed={}, log_likelihood={}, means={}, probabilities={}, rows=rows
        )
    groups = {group: sites for group, sites in groups.items() if sites}

    stored = _stored_names([name for sites in groups.values() for name in sites], subset.rows)
    datasets = {group: _dataset(group, sites, stored, posterior, subset) for group, sites in groups.items()}
    for name, total in subset.other_rows.items():
        datasets["log_likelihood"][f"{_legal(name)}_other_rows"] = (SAMPLE_DIMS, total)

    variables_of = {group: {name: stored[name] for name in sites} for group, sites in groups.items()}
    details = dataclasses.replace(posterior, draws={}, sample_stats={})
    datasets["pyrometer"] = xr.Dataset(
        {"archive": ("byte", _as_bytes(details)), "subset": ("subset_byte", _as_bytes(subset))},
        attrs={"sites": json.dumps(variables_of)},
    )
    tree = xr.DataTree.from_dict(datasets)
    tree.attrs = {"format": FORMAT, "inference_library": "pyrometer", "method": posterior.method}
    return tree


def _as_bytes(record: Any) -> Array:
    archive = io.BytesIO()
    write_archive(record, archive)
    return np.frombuffer(archive.getvalue(), np.uint8)


def _dataset(
    group: str, sites: Sites, stored: dict[str, str], posterior: Posterior, subset: Prediction
) -> "xr.Dataset":
    import xarray as xr

    leading = () if group == "observed_data" else SAMPLE_DIMS
    taken = {*SAMPLE_DIMS, *stored.values()}
    sizes: dict[str, int] = {}
    variables: dict[str, Any] = {}
    positions: Sites = {}
    for name, values in sites.items():
        dims = list(leading)
        plates = posterior.dims.get(name, ())
        for axis, size in enumerate(values.shape[len(leading) :]):
            dim = _legal(plates[axis] if axis < len(plates) else f"{name}_dim_{axis}")
            if part := (axis == 0 and name in subset.rows):
                dim = f"{stored[name]}_{dim}"
            # A variable with a dimension's name would become its index.
            while dim in taken or dim in dims or sizes.get(dim, size) != size:
                dim += "_dim"
            dims.append(dim)
            if part:
                positions[dim] = subset.rows[name]
        sizes |= dict(zip(dims, values.shape, strict=True))
        variables[stored[name]] = (dims, values)
    coords = {dim: np.arange(size) for dim, size in sizes.items()} | positions
    for dim, labels in posterior.coords.items():
        if sizes.get(_legal(dim)) == len(labels):
            coords[_legal(dim)] = np.array(labels, object)
    if leading:
        coords["draw"] *= max(sample_shape(posterior.draws)[1] // sizes["draw"], 1)
    parts = [
        f"{len(rows)} of the {subset.lengths[n]} rows of {n}" for n, rows in subset.rows.items() if n in sites
    ]
    return xr.Dataset(variables, coords=coords, attrs={"subset": ", ".join(parts)} if parts else {})


def _stored_names(names: list[str], in_part: Collection[str]) -> dict[str, str]:
    """Each site's variable: its own name wherever netCDF allows that."""
    stored = {name: name for name in names if _legal(name) == name and name not in (*SAMPLE_DIMS, *in_part)}
    for name in names:
        if name not in stored:
            candidate = _legal(name) + ("_subset" if name in in_part else "")
            while candidate in SAMPLE_DIMS or candidate in stored.values():
                candidate += "_"
            stored[name] = candidate
    return stored


def _legal(name: str) -> str:
    """A slash would start a group, and netCDF restricts a name's first and last characters."""
    return re.sub(r"[/\x00-\x1f\x7f]|^\W|\s$", "_", name) or "_"


@contextmanager
def _opened(path: str | Path) -> Iterator[Any]:
    """As plain HDF5, which is many times quicker than through xarray."""
    import h5py

    with readable(path), h5py.File(path) as file:
        yield file


def _read_sites(file: Any, group: str) -> Sites:
    sites = {}
    for name, stored in json.loads(file["pyrometer"].attrs["sites"]).get(group, {}).items():
        variable = file[group][stored]
        # netCDF has no booleans, so xarray stores bytes and notes the type.
        sites[name] = np.asarray(variable[()], variable.attrs.get("dtype"))
    return sites
