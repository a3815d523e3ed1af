"""What a running fit tells its caller."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.records.posterior import Array


@dataclass(frozen=True)
class Update:
    phase: str  # "compile", "warmup", "sample" or "optimise"
    done: int = 0  # MCMC counts transitions over all chains, warm-up included
    total: int | None = None  # None while unknown; it grows when a fit runs on
    elbo: Array | None = None  # of the steps since the last update, ending at step `done`


# Called from the thread that started the fit, at most about ten times a second.
Progress = Callable[[Update], None]


def silent(update: Update) -> None:
    pass
