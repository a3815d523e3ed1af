"""The compiled engine on a GPU: when it goes there, and the Densities that the native loops then call."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from pipeline.errors import PyrometerError
from pipeline.inference import devices
from pipeline.inference.engine import Engine
from pipeline.records.posterior import Array
from pipeline.samplers.lockstep import Lockstep

if TYPE_CHECKING:
    from pipeline.compiler.device.function import DeviceFunction
    from pipeline.compiler.function import CompiledFunction
    from pipeline.compiler.record import TorchFunction

# Under device=auto. The number of cores plays no part, as the draws must not depend on it.
_LEAST_COST = 1e6  # counted nanoseconds a call, below which CUDA is never even started
_LEAST_GAIN = 2
_MOST_ROUNDING = 0.2  # nats by which float32 may distort the log density between draws of the posterior


def on_gpu(
    engine: Engine,
    native: "CompiledFunction",
    function: "TorchFunction",
    points: Array,
    width: int,
    *,
    auxiliary: bool = False,
) -> "DeviceFunction | None":
    """The function for batches like `points`, checked there; None where it is to stay on the CPU.

    An `auxiliary` one is not the fit's own objective: it keeps float64, and moves only if that pays.
    """
    must_pay = auxiliary or engine.device_asked == "auto"
    if engine.device_asked == "cpu" or (must_pay and native.cost < _LEAST_COST):
        return None
    if not (gpu := devices.find_gpu()):
        return None
    from pipeline.compiler.device.function import DeviceFunction

    with engine.compiling():
        before, engine.gpu = engine.gpu, gpu
        batched = DeviceFunction(
            native,
            function,
            points,
            width,
            gpu,
            torch.float64 if auxiliary else getattr(torch, engine.execution.precision),
        )
        if must_pay and width * native.cost < _LEAST_GAIN * batched.cost:
            engine.gpu = before
            return None
        batched.check(points[:1])
    return batched


def chains_density(batched: "DeviceFunction", starts: Array) -> Lockstep:
    return Lockstep(batched, starts, batched.cost)


def particles_density(batched: "DeviceFunction", start: Array) -> Lockstep:
    """To Adam it is one particle: the mean of them all."""
    return Lockstep(lambda at, seeds: batched.mean(at[0], int(seeds[0]))[None], start[None], batched.cost)


def check_at_draws(batched: "DeviceFunction", draws: Array) -> None:
    """MCMC samples the rounded density, so the rounding must be nearly the same all over the posterior."""
    if (rounding := np.ptp(batched.check(draws))) > _MOST_ROUNDING:
        raise PyrometerError(
            f"Rounding on the GPU distorts this model's log density by {rounding:.2g}, too much to sample "
            "it. Use precision=float64, or centre and scale the data."
        )
