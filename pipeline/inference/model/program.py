"""Runs a user's model on its data: in float64, on all rows, with missing values left out."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _DIM_ALLOCATOR
from torch import Tensor

from pipeline.compiler.errors import RejectedPoint
from pipeline.compiler.native.tiles import free_unused_tiles
from pipeline.errors import ModelError, PyrometerError
from pipeline.inference.devices import OnDevice
from pipeline.inference.model.isolation import isolated
from pipeline.inference.model.missing import LeaveOutMissing
from pipeline.inference.model.precision import Float64, as_argument
from pipeline.inference.model.rows import Rows, ScaleSites, forced_plates
from pipeline.inference.settings import Model


class Program:
    """Call `survey` first: it finds out which of the repairs this model needs."""

    def __init__(self, model: Model, data: Mapping[str, Any], device: torch.device, exits: ExitStack) -> None:
        self.model, self.device = model, device
        self.arguments = as_argument(data, device)
        self.subsampled: dict[str, int] = {}  # the full size of each plate that the model subsamples
        self.with_gaps: set[str] = set()
        self.parameters: dict[str, Tensor] = {}  # the model's pyro.param values, unconstrained
        self._data, self._exits = data, exits
        self._repairs = Float64(), OnDevice(device)

    def survey(self, handler: Messenger) -> Any:
        """The trace of a first run, with latent sites set by `handler`."""
        try:
            return self._survey(handler)
        except Exception:
            # Numbers are usually meant as tensors, but a model may want its list of layer sizes or its table.
            converted = self.arguments
            kinds = {type(value) for value in self._data.values() if not isinstance(value, Tensor)}
            for keep in dict.fromkeys([frozenset(kinds - {np.ndarray}), frozenset(kinds)]):
                if any(kind is list or hasattr(kind, "__array__") for kind in keep):
                    self.arguments = as_argument(self._data, self.device, tuple(keep))
                    with suppress(Exception):
                        return self._survey(handler)
            self.arguments = converted
            raise

    def _survey(self, handler: Messenger) -> Any:
        gaps = LeaveOutMissing(None)
        with hidden(), poutine.trace() as tracer, self.numerics(widen=True), gaps, handler:
            with forced_plates({}, others_whole=True) as self.subsampled:
                try:
                    self.model(**self.arguments)
                except (RuntimeError, ValueError, IndexError) as error:
                    if self.subsampled and not is_rejection(error):
                        raise ModelError(
                            f"The model fails when plate {next(iter(self.subsampled))!r} takes all its rows: "
                            f"{error} Index the data inside the plate, as in `with pyro.plate(...) as rows`."
                        ) from error
                    raise
            tracer.trace.log_prob_sum()
        self.with_gaps = gaps.found
        self.parameters = self.claim_parameters()
        return tracer.trace

    def run(self, rows: Rows | None = None, function: Model | None = None) -> None:
        """Runs the model, or a guide with its arguments, under whichever handlers the caller has entered."""
        rows = rows or Rows(self.arguments, {name: torch.arange(n) for name, n in self.subsampled.items()})
        with ExitStack() as stack:
            stack.enter_context(self.numerics())
            if rows.plates:
                stack.enter_context(forced_plates(rows.plates))
            if rows.scales:
                stack.enter_context(ScaleSites(rows.scales))
            if self.with_gaps:
                stack.enter_context(LeaveOutMissing(self.with_gaps))
            (function or self.model)(**rows.arguments)

    @contextmanager
    def numerics(self, *, widen: bool = False) -> Iterator[None]:
        """Precision and device. Both are per thread, and slow each torch call, so only where needed."""
        with ExitStack() as stack:
            for mode in self._repairs:
                if widen or mode.needed:
                    stack.enter_context(mode)
            yield

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Gives the model's parameters the unconstrained values that a fit stored."""
        with torch.no_grad():
            for name, leaf in self.parameters.items():
                leaf.copy_(torch.as_tensor(values[name]))

    def claim_parameters(self) -> dict[str, Tensor]:
        """The stored parameters, as float64 copies: a user's module gets its own values back afterwards."""
        parameters = dict(pyro.get_param_store().named_parameters())
        for leaf in parameters.values():
            self._exits.callback(_restore, leaf, leaf.data, leaf.grad)
            leaf.grad = None
            leaf.data = leaf.data.to(self.device, torch.float64, copy=True).contiguous()
        return parameters


def _restore(leaf: Tensor, data: Tensor, grad: Tensor | None) -> None:
    leaf.grad = None
    leaf.data = data
    leaf.grad = grad


@contextmanager
def open_program(
    model: Model, data: Mapping[str, Any], *, seed: int, device: str = "cpu"
) -> Iterator[Program]:
    if not callable(model):
        raise PyrometerError(f"The model must be a Pyro function or module, not {type(model).__name__}.")
    if not isinstance(data, Mapping):
        raise PyrometerError(f"The data must be a dict of the model's arguments, not {type(data).__name__}.")
    free_unused_tiles()
    with isolated(seed, torch.device(device)), ExitStack() as exits:
        yield Program(model, data, torch.device(device), exits)


@contextmanager
def hidden() -> Iterator[None]:
    """Hides a run's sample sites from outer handlers and plates; its parameters stay visible."""
    # An outer plate would still hold its dimension, and push the model's own plates to the left.
    outer_plates, _DIM_ALLOCATOR._stack = _DIM_ALLOCATOR._stack, []
    try:
        with poutine.block(hide_fn=lambda message: message["type"] != "param"):
            yield
    finally:
        _DIM_ALLOCATOR._stack = outer_plates


def is_rejection(error: BaseException) -> bool:
    """Whether an error says that a value is out of range, and not that the model has a bug."""
    if isinstance(error, torch.linalg.LinAlgError):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    in_distribution = any(".distributions" in frame.f_globals.get("__name__", "") for frame, _ in frames)
    return isinstance(error, ValueError) and in_distribution and "but found invalid values" in str(error)


@contextmanager
def rejecting() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if is_rejection(error):
            raise RejectedPoint(str(error)) from error
        raise
