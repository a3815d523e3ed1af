"""Each method's settings. The fields are the YAML keys and the keywords of `pipeline.fit`.

This module imports no torch, so that a bad setting is refused at once.
"""

import difflib
import math
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pipeline.errors import PyrometerError

Model = Callable[..., Any]
Data = Mapping[str, Any]  # a model's keyword arguments
GUIDES = ("auto_normal", "full_rank", "low_rank", "delta", "laplace", "flow", "inverse_gamma")
ESTIMATORS = ("plain", "flipout", "local")


@dataclass(frozen=True, kw_only=True)
class Execution:
    engine: str = "auto"
    device: str = "auto"
    cores: int | None = None  # None: all that this process may use
    precision: str = "float64"  # of the arithmetic on a GPU
    checkpoints: str | None = None  # a folder in which a long fit keeps its state, and resumes from it

    def __post_init__(self) -> None:
        require_choice("precision", self.precision, ("float64", "float32"))
        require_choice("engine", self.engine, ("auto", "compiled", "pyro"))
        require_choice("device", self.device, ("auto", "cpu", "cuda"))
        _require_counts(self, cores=1)


@dataclass(frozen=True, kw_only=True)
class SVI:
    name: ClassVar[str] = "svi"

    guide: str | Model = "auto_normal"  # one of GUIDES, or a Pyro guide with the model's arguments
    steps: int | None = None  # None: until it has converged
    learning_rate: float | None = None  # None: lowered as the fit settles
    particles: int | None = None
    batch_size: int | None = None  # None: all rows
    estimator: str = "plain"  # or "flipout" or "local", which give each row its own weight noise
    average_last: float = 0.25  # the reported guide averages this share of the iterates; 0 is the last one
    init_loc: float | str = "prior"  # unconstrained starting means: a number, "prior", or "normal" draws
    init_scale: float | None = None
    rank: int | None = None  # of the low_rank guide
    draws: int = 4000

    def __post_init__(self) -> None:
        if not callable(self.guide):
            require_choice("svi.guide", self.guide, GUIDES)
        require_choice("svi.estimator", self.estimator, ESTIMATORS)
        if self.estimator != "plain" and self.guide != "auto_normal":
            raise PyrometerError(
                f"svi.estimator={self.estimator} needs independent normal weights: "
                "use svi.guide=auto_normal, or svi.estimator=plain."
            )
        if not _is_number(self.init_loc):
            require_choice("svi.init_loc", self.init_loc, ("prior", "normal"))
        _require_counts(self, steps=1, particles=1, batch_size=1, rank=1, draws=4)
        _require_positive(self, "learning_rate", "init_scale")
        if not (_is_number(self.average_last) and 0 <= self.average_last <= 1):
            raise PyrometerError(f"svi.average_last must be between 0 and 1, not {self.average_last!r}.")


@dataclass(frozen=True, kw_only=True)
class MCMC:
    name: ClassVar[str]

    chains: int = 4
    warmup: int = 1000
    draws: int | None = None  # a chain; None: 1,000, and more if only draws are lacking
    target_accept: float = 0.8
    metric: str = "auto"
    init: str = "prior"  # or "zeros", in the unconstrained space
    non_centred: bool = False

    def __post_init__(self) -> None:
        _require_counts(self, chains=1, warmup=0, draws=4)
        require_choice(f"{self.name}.metric", self.metric, ("auto", "diagonal", "low_rank", "dense"))
        require_choice(f"{self.name}.init", self.init, ("prior", "zeros"))
        if not (_is_number(self.target_accept) and 0 < self.target_accept < 1):
            raise PyrometerError(
                f"{self.name}.target_accept must be above 0 and below 1, not {self.target_accept!r}."
            )


@dataclass(frozen=True, kw_only=True)
class NUTS(MCMC):
    name: ClassVar[str] = "nuts"

    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts(self, max_depth=1)
        if self.max_depth > 20:
            raise PyrometerError(f"nuts.max_depth must be at most 20, not {self.max_depth}.")


@dataclass(frozen=True, kw_only=True)
class HMC(MCMC):
    name: ClassVar[str] = "hmc"

    step_size: float | None = None  # given: nothing adapts, and warm-up is only burn-in
    leapfrog_steps: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts(self, leapfrog_steps=1)
        _require_positive(self, "step_size")


Method = SVI | NUTS | HMC
METHODS: dict[str, type[Method]] = {"svi": SVI, "nuts": NUTS, "hmc": HMC}


def require_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        nearest = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise PyrometerError(f"{setting} must be one of {', '.join(choices)}, not {value!r}.{hint}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _given(settings: Any, key: str) -> tuple[str, Any] | None:
    """A setting's full name and value, unless it is left to a default of None."""
    value = getattr(settings, key)
    if value is None and getattr(type(settings), key) is None:
        return None
    return (f"{settings.name}.{key}" if hasattr(settings, "name") else key), value


def _require_counts(settings: Any, **least: int) -> None:
    for key, minimum in least.items():
        if given := _given(settings, key):
            name, value = given
            if not (_is_number(value) and isinstance(value, numbers.Integral) and int(value) >= minimum):
                raise PyrometerError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def _require_positive(settings: Any, *keys: str) -> None:
    for name, value in filter(None, (_given(settings, key) for key in keys)):
        if not (_is_number(value) and value > 0):
            raise PyrometerError(f"{name} must be a number above 0, not {value!r}.")
