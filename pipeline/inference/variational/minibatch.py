"""Random rows for each step of SVI, from a model that need not know of minibatches."""

import dataclasses
from collections import Counter
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pipeline.errors import ModelError
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import rejecting
from pipeline.inference.model.rows import Rows
from pipeline.inference.model.sites import Kind, kind_of, samples


class Minibatches:
    """With no `size`, the model's own subsampling is left to itself."""

    def __init__(self, bound: BoundModel, size: int | None, point: Tensor) -> None:
        self._bound, self._size = bound, size
        self._arguments = bound.program.arguments
        self._plate: str | None = None
        self._scaled: list[str] = []
        if size is None:
            return
        self._count, plate = _data_rows(bound)
        if size >= self._count:
            self._size = None
        elif bound.program.subsampled:
            self._plate = plate
        elif not any(self._is_unbiased(choice, point) for choice in dict.fromkeys([None, plate])):
            raise ModelError(
                f"svi.batch_size cannot split this model's {self._count} rows: its density is not the sum of "
                "that of separate rows. Leave batch_size unset, or give the model's plate a subsample_size."
            )

    def draw(self) -> Rows:
        if self._size is None:
            return Rows(self._arguments)
        return self._select(torch.randperm(self._count)[: self._size])

    @property
    def vary(self) -> bool:
        return self._size is not None or bool(self._bound.program.subsampled)

    def pinned(self, rows: Rows, point: Tensor) -> Rows:
        """With the model's own subsamples drawn too, so that several runs see the same rows."""
        if not (own := [name for name in self._bound.program.subsampled if name not in rows.plates]):
            return rows
        with rejecting():
            sites = samples(self._bound.trace(point, rows)[0])
        drawn = {name: sites[name]["value"] for name in own if name in sites}
        return dataclasses.replace(rows, plates={**rows.plates, **drawn})

    def _select(self, rows: Tensor) -> Rows:
        if self._plate is not None:
            return Rows(self._arguments, plates={self._plate: rows})
        arguments = {name: self._cut(value, rows) for name, value in self._arguments.items()}
        return Rows(arguments, scales=dict.fromkeys(self._scaled, self._count / len(rows)))

    def _cut(self, value: Any, rows: Tensor) -> Any:
        if isinstance(value, Tensor) and value.dim() and len(value) == self._count:
            return value[rows]
        return len(rows) if type(value) is int and value == self._count else value

    def _is_unbiased(self, plate: str | None, point: Tensor) -> bool:
        """Whether two random parts of the rows add up to the whole, cutting the arguments or the plate."""
        self._plate = plate
        parts = torch.randperm(self._count).tensor_split([self._count // 3 + 1])
        with suppress(RuntimeError, ValueError, IndexError, AssertionError), torch.no_grad():
            whole, part = (self._site_terms(point, rows) for rows in (None, self._select(parts[0])))
            self._scaled = [name for name, term in whole.items() if not torch.equal(term, part[name])]
            estimate = sum(
                len(rows) / self._count * self._bound.log_density(point, self._select(rows)) for rows in parts
            )
            return bool(self._scaled) and torch.allclose(
                torch.as_tensor(estimate), self._bound.log_density(point), rtol=1e-9
            )
        return False

    def _site_terms(self, point: Tensor, rows: Rows | None) -> dict[str, Tensor]:
        trace, _ = self._bound.trace(point, rows)
        with self._bound.program.numerics():
            return {
                name: site["fn"].log_prob(site["value"])
                for name, site in samples(trace).items()
                if kind_of(site) is not Kind.PLATE
            }


def _data_rows(bound: BoundModel) -> tuple[int, str | None]:
    """The number of rows, and the plate over them if there is one."""
    sizes = dict(bound.program.subsampled) or {
        frame.name: frame.size
        for name in bound.named(Kind.OBSERVED, Kind.FACTOR)
        for frame in bound.sites[name]["cond_indep_stack"]
    }
    if sizes:
        plate = max(sizes, key=sizes.__getitem__)
        return sizes[plate], plate
    tables = [
        value for value in bound.program.arguments.values() if isinstance(value, Tensor) and value.dim()
    ]
    if not tables:
        raise ModelError("svi.batch_size is set, but the model has no rows of data to draw batches from.")
    return Counter(len(table) for table in tables).most_common(1)[0][0], None
