"""Keeps a fit and its caller out of each other's global state."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.distributions.transforms import discrete_cosine
from pyro.ops import tensor_utils

from pipeline.compiler.native.libraries import compiling_for_one_thread
from pipeline.inference.devices import CPU, forked_generators, seed_torch

# Pyro's handler stack, its parameter store and torch's default dtype belong to the whole process.
_PYRO_STATE = threading.RLock()
_LARGEST_COSINE_MATRIX = 1500


@contextmanager
def isolated(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Float64, an empty parameter store and a seeded generator, all put back afterwards."""
    with _PYRO_STATE, ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        stack.enter_context(forked_generators())
        seed_torch(seed, device)
        stack.enter_context(pyro.get_param_store().scope())
        stack.enter_context(poutine.block())
        stack.enter_context(torch.enable_grad())
        stack.enter_context(mock.patch.object(torch, "broadcast_shapes", _broadcast_shapes))
        cosines: Any = {
            "dct": partial(_as_matrix, tensor_utils.dct),
            "idct": partial(_as_matrix, tensor_utils.idct),
        }
        stack.enter_context(mock.patch.multiple(discrete_cosine, **cosines))
        # One thread: more only spin on small tensors, and would make sums depend on the number of cores.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.enter_context(compiling_for_one_thread())
        # Distributions validate, as an invalid argument is a point to reject. The rest only warns of NaNs.
        for module, validate in ((pyro.distributions, True), (pyro.infer, False), (poutine, False)):
            stack.callback(module.enable_validation, module.is_validation_enabled())
            module.enable_validation(validate)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"(torch|pyro)\b")
        yield


def _as_matrix(transform: Any, x: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """Pyro's cosine transforms go through complex numbers, which do not compile; their matrices do."""
    if x.shape[dim] > _LARGEST_COSINE_MATRIX:
        return transform(x, dim)
    return (x.movedim(dim, -1) @ transform(torch.eye(x.shape[dim]))).movedim(-1, dim)


def _broadcast_shapes(*shapes: Any) -> torch.Size:
    """torch's own, which most distributions call, imports SymPy: that takes longer than a small fit."""
    try:
        return torch.Size(np.broadcast_shapes(*shapes))
    except ValueError as error:
        raise RuntimeError(str(error)) from None
