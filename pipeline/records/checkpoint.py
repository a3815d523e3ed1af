"""The state of a fit on its way."""

from dataclasses import dataclass

from pipeline.records.posterior import Sites


@dataclass(frozen=True)
class Checkpoint:
    key: str  # a digest of all that decides the fit's draws
    stage: int  # MCMC starts another each time that it runs on
    seconds: float  # that the fit had run for
    state: Sites
