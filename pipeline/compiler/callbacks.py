"""Operations that compiled code leaves to torch's own kernels. Each call takes the GIL, so none is common."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

IN_TORCH = frozenset(
    {
        *(
            "polygamma",
            "special_zeta",
            "_cdist_forward",
            "_cdist_backward",
        ),
        *("linalg_matrix_exp", "_linalg_eigh", "_linalg_svd", "linalg_qr", "linalg_pinv", "triangular_solve"),
        *("convolution", "convolution_backward", "cummax", "cummin", "median", "kthvalue"),
        *(
            "special_bessel_j0",
            "special_bessel_j1",
            "special_modified_bessel_k0",
            "special_modified_bessel_k1",
        ),
    }
)
_DOUBLES = ctypes.POINTER(ctypes.c_double)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return (
        [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []
    )


class TorchCallback:
    """void f(double *results, double *arguments), with the tensors of each laid end to end."""

    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        self._op, self._args, self._kwargs = op, args, kwargs
        self.size = sum(tensor.numel() for tensor in tensors_in(result))
        self.native = ctypes.CFUNCTYPE(None, _DOUBLES, _DOUBLES)(self._run)

    def _run(self, results: Any, arguments: Any) -> None:
        out = np.ctypeslib.as_array(results, (self.size,))
        out[:] = math.nan
        args, start = list(self._args), 0
        for position, arg in enumerate(args):
            if isinstance(arg, Tensor):
                values = np.ctypeslib.as_array(arguments, (start + arg.numel(),))[start:]
                if not np.isfinite(values).all():  # LAPACK's iterations may never end on these
                    return
                args[position] = torch.tensor(values).to(arg.dtype).reshape(arg.shape)
                start += arg.numel()
        try:
            result = self._op(*args, **self._kwargs)
        except torch.linalg.LinAlgError:
            return
        out[:] = np.concatenate([tensor.reshape(-1).numpy() for tensor in tensors_in(result)])
