"""Which rows of the data one run of a model sees."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.subsample_messenger import SubsampleMessenger
from torch import Tensor

from pipeline.inference.model.sites import Site


@dataclass(frozen=True)
class Rows:
    arguments: Mapping[str, Any]
    plates: Mapping[str, Tensor] = field(default_factory=dict)  # indices to force on these plates
    scales: Mapping[str, float] = field(default_factory=dict)  # makes up for rows cut from the arguments


class ScaleSites(Messenger):
    def __init__(self, scales: Mapping[str, float]) -> None:
        super().__init__()
        self.scales = scales

    def _pyro_sample(self, site: Site) -> None:
        if site["name"] in self.scales:
            site["scale"] = site["scale"] * self.scales[site["name"]]


@contextmanager
def forced_plates(indices: Mapping[str, Tensor], *, others_whole: bool = False) -> Iterator[dict[str, int]]:
    """Overrides plates' subsamples, which no handler can: Pyro insists on the model's `subsample_size`.

    Yields the full size of each plate that the model itself subsamples.
    """
    original = SubsampleMessenger._subsample
    subsampled: dict[str, int] = {}

    def choose(name: str, size: Any = None, subsample_size: Any = None, own: Any = None, *rest: Any) -> Any:
        # Pyro refuses a batch larger than the plate, as when a few new rows are predicted.
        if size is not None and (own is not None or (subsample_size or size) != size):
            subsampled[name] = int(size)
        rows = torch.arange(size) if others_whole and name in subsampled else indices.get(name)
        if rows is None:
            return original(name, size, subsample_size, own, *rest)
        if isinstance(own, Tensor):
            # The model may index its data with its own tensor, not with the one that the plate yields.
            restore.callback(setattr, own, "data", own.data)
            own.data = rows
        return original(name, size, None, rows, *rest)

    with ExitStack() as restore, mock.patch.object(SubsampleMessenger, "_subsample", staticmethod(choose)):
        yield subsampled
