"""Makes torch's random operations draw what the compiled code will, so that the two can be compared."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pipeline.compiler.errors import Uncompilable
from pipeline.compiler.native import jit
from pipeline.compiler.native.ir import INT, Module, Pointer, Value
from pipeline.compiler.native.random import RANDOM_ROUTINES, stream_seed
from pipeline.compiler.torch_hooks import OperationMode, Signature
from pipeline.machine import MachineCode

Draw = Callable[..., Tensor]  # (routine, shape, *parameters)
signature_of = functools.cache(Signature)
_TINY = torch.finfo(torch.float64).tiny


def _normal(draw: Draw, mean: Any, std: Any = 1.0, size: Any = None) -> Tensor:
    shapes = [part for part in (mean, std) if isinstance(part, Tensor)]
    return mean + std * draw("normal", torch.broadcast_tensors(*shapes)[0].shape if size is None else size)


def _integers(draw: Draw, size: Any, *bounds: int) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return (low + (high - low) * draw("uniform", size)).floor().clamp(max=high - 1)


def _gamma(draw: Draw, shape: Tensor) -> Tensor:
    return draw("gamma", shape.shape, shape).clamp(min=_TINY)


def _dirichlet(draw: Draw, concentration: Tensor) -> Tensor:
    weights = _gamma(draw, concentration)
    return (weights / weights.sum(-1, keepdim=True)).clamp(_TINY, math.nextafter(1, 0))


def _gamma_slope(draw: Draw, shape: Tensor, value: Tensor) -> Tensor:
    """How a gamma draw moves with its shape at a fixed quantile, from differences of its nearer tail."""
    upper, step = value > shape, 1e-3 * torch.minimum(shape, shape.sqrt())
    low, high = (
        torch.where(upper, torch.igammac(at, value), torch.igamma(at, value)).log()
        for at in (shape - step, shape + step)
    )
    log_density = (shape - 1) * value.log() - value - shape.lgamma()
    return (high - low).abs() / (2 * step) * ((high + low) / 2 - log_density).exp()


def _dirichlet_slope(draw: Draw, value: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    """A Dirichlet draw is gamma draws over their sum, and is independent of that sum."""
    scale = _gamma(draw, total[..., :1])
    return _gamma_slope(draw, concentration, (value * scale).clamp(min=_TINY)) / scale


def _binomial(draw: Draw, trials: Tensor, chance: Tensor) -> Tensor:
    trials, chance = torch.broadcast_tensors(trials, chance)
    return draw("binomial", trials.shape, trials, chance)


def _multinomial(draw: Draw, weights: Tensor, count: int, replacement: bool = False) -> Tensor:
    if count > 1 and not replacement:
        return (weights / -draw("uniform", weights.shape).log()).topk(count)[1]
    totals = weights.cumsum(-1).unsqueeze(-2)
    levels = draw("uniform", (*weights.shape[:-1], count, 1)) * totals[..., -1:]
    return (totals[..., :-1] < levels).sum(-1)


# By ATen's name and arguments. One whose name ends in "_" writes its result into its first argument.
_RANDOM: dict[str, Callable[..., Tensor]] = {
    "normal": _normal,
    "normal_": lambda draw, x, mean=0.0, std=1.0: _normal(draw, mean, std, x.shape),
    "randn": lambda draw, size: draw("normal", size),
    "randn_like": lambda draw, x: draw("normal", x.shape),
    "rand": lambda draw, size: draw("uniform", size),
    "rand_like": lambda draw, x: draw("uniform", x.shape),
    "uniform_": lambda draw, x, low=0.0, high=1.0: low + (high - low) * draw("uniform", x.shape),
    "exponential_": lambda draw, x, rate=1.0: -draw("uniform", x.shape).log() / rate,
    "log_normal_": lambda draw, x, mean=1.0, std=2.0: _normal(draw, mean, std, x.shape).exp(),
    "cauchy_": lambda draw, x, loc=0.0, scale=1.0: (
        loc + scale * (math.pi * (draw("uniform", x.shape) - 0.5)).tan()
    ),
    "geometric_": lambda draw, x, p: (draw("uniform", x.shape).log() / math.log1p(-p)).ceil(),
    "bernoulli": lambda draw, x, p=None: (draw("uniform", x.shape) < (x if p is None else p)).to(x.dtype),
    "bernoulli_": lambda draw, x, p=0.5: draw("uniform", x.shape) < p,
    "poisson": lambda draw, rate: draw("poisson", rate.shape, rate),
    "binomial": _binomial,
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    "_standard_gamma_grad": _gamma_slope,
    "_dirichlet_grad": _dirichlet_slope,
    "multinomial": _multinomial,
    "randint": lambda draw, *args: _integers(draw, args[-1], *args[:-1]).long(),
    "randperm": lambda draw, size: draw("permutation", (size,)).long(),
}


class Seeded(OperationMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.streams = seed, 0

    def operate(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.operate_randomly(op, args, kwargs) if signature_of(op).is_random else op(*args, **kwargs)

    def operate_randomly(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        signature = signature_of(op)
        rule = _RANDOM.get(signature.name + "_" * signature.in_place)
        if rule is None or signature.out_keywords or kwargs.get("generator") is not None:
            raise Uncompilable(f"the random operation {op} has no rule")
        with self:
            result = rule(self.draw, *args)
            return (
                args[0].copy_(result)
                if signature.in_place
                else result.to(kwargs.get("dtype") or result.dtype)
            )

    def draw(self, routine: str, shape: Any, *parameters: Tensor) -> Tensor:
        result = torch.empty(tuple(shape), dtype=torch.float64)
        arrays = [parameter.double().contiguous() for parameter in parameters] or [result]
        _, fill = _native_routine(routine)
        fill(
            result.data_ptr(),
            self.seed,
            self.streams,
            arrays[0].data_ptr(),
            arrays[-1].data_ptr(),
            result.numel(),
        )
        self.streams += 1
        return result


@functools.cache
def _native_routine(routine: str) -> tuple[MachineCode, Callable[..., None]]:
    module = Module()
    code = module.define("draw", "void", ["ptr", INT, INT, "ptr", "ptr", INT], "")
    seed, stream, count = (Value(code, f"%a{index}", INT) for index in (1, 2, 5))
    parameters = [Pointer(code, "%a3"), Pointer(code, "%a4")][: 2 if routine == "binomial" else 1]
    sizes = [count, count] if routine == "permutation" else [count]
    RANDOM_ROUTINES[routine](code, Pointer(code, "%a0"), stream_seed(seed, stream), *parameters, *sizes)
    code.finish()
    machine_code = jit.load(module)
    word, address = ctypes.c_uint64, ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(None, address, word, word, address, address, word)
    return machine_code, signature(machine_code.get_address("draw"))
