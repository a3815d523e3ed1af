"""Fits a model by one method, on the engine and the device that can run it."""

import dataclasses
import logging
import textwrap
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from pipeline.compiler.errors import Uncompilable
from pipeline.errors import PyrometerError
from pipeline.fingerprint import compute_fingerprint
from pipeline.inference import checkpoints, devices
from pipeline.inference.checkpoints import Checkpoints
from pipeline.inference.engine import Engine
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.program import open_program
from pipeline.inference.sampling.mcmc import sample
from pipeline.inference.settings import SVI, Execution, Method, Model
from pipeline.inference.variational.svi import optimise
from pipeline.records.posterior import Posterior
from pipeline.records.progress import Progress, silent

logger = logging.getLogger(__name__)


def fit_posterior(
    model: Model,
    data: Mapping[str, Any],
    method: Method,
    *,
    seed: int,
    execution: Execution = Execution(),  # noqa: B008
    progress: Progress = silent,
    draws_only: bool = False,
) -> Posterior:
    """`draws_only` leaves out SVI's record, which a fit needs to be judged or plotted."""
    began = time.perf_counter()
    devices.require_device(execution.device)

    fingerprint = None
    if execution.checkpoints:  # before the fit changes the state of a module that it trains
        fingerprint = compute_fingerprint(model, data, method, seed, include_software=True)

    def fit(engine: Engine) -> Posterior:
        placed = devices.OnDevice(engine.device) if engine.gpu else nullcontext()
        with placed, open_program(model, data, seed=seed, device=str(engine.device)) as program:
            with engine.compiling():
                bound = BoundModel(program)
            engine.checkpoints = Checkpoints(execution.checkpoints, fingerprint)
            with engine.checkpoints.saved_on_interrupt():
                if isinstance(method, SVI):
                    return optimise(bound, method, engine, seed, progress, draws_only=draws_only)
                return sample(bound, method, engine, seed, progress)

    compiled, fallback_reason, notes = execution.engine != "pyro", None, []
    while True:
        engine = Engine(execution, compiled=compiled)
        engine.use_device(data)
        engine.compile_seconds = time.perf_counter() - began
        try:
            posterior = fit(engine)
            break
        except PyrometerError:
            raise
        except Exception as error:
            if engine.gpu and execution.device == "auto":  # if the fault is the model's, the CPU meets it too
                notes.append(f"Fitted on the CPU, as the GPU failed: {textwrap.shorten(str(error), 200)}")
                execution = dataclasses.replace(execution, device="cpu")
            elif not (compiled and isinstance(error, Uncompilable)):
                raise
            elif execution.engine == "compiled":
                raise PyrometerError(
                    f"engine=compiled cannot run this model: {error}. engine=auto falls back to Pyro."
                ) from None
            else:
                logger.info("Falling back to Pyro's engine: %s.", error)
                compiled, fallback_reason = False, str(error)

    seconds = time.perf_counter() - began + engine.checkpoints.seconds_before
    if execution.checkpoints and not fingerprint and seconds >= checkpoints.FIRST_SECONDS:
        notes.append("No checkpoint was written: the model uses an object whose state cannot be compared.")
    return dataclasses.replace(
        posterior,
        device="cuda" if engine.gpu else "cpu",
        seconds={"compile": engine.compile_seconds, "run": seconds - engine.compile_seconds},
        fallback_reason=fallback_reason,
        notes=(*posterior.notes, *notes, *_how_it_ran(engine)),
    )


def _how_it_ran(engine: Engine) -> list[str]:
    notes, asked = [], engine.execution
    if engine.gpu and asked.device == "auto":
        notes.append("device=auto chose the GPU, for the size of this model.")
    if asked.precision == "float32" and not (engine.gpu and engine.compiled):
        notes.append("Fitted in float64: only the compiled engine on a GPU uses float32.")
    return [*notes, *dict.fromkeys(engine.checkpoints.notes)]
