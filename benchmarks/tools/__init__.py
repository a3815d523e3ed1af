"""Each library behind the same two calls.

`nuts(name, data, plan)` and `svi(name, data, plan)` yield (label, run) for each setting worth trying, having
compiled it; `run(seed)` returns a Run. A tool may also have a `prepare()`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pipeline.records.posterior import Array, Sites

TOOLS = {"pyrometer": "Pyrometer", "nutpie": "nutpie", "numpyro": "NumPyro", "pyro": "Pyro"}


@dataclass(frozen=True)
class Sampling:
    cores: int
    chains: int = 4
    warmup: int = 1000
    draws: int = 1000
    max_depth: int = 10
    tries_metrics: bool = True
    precision: str = "float64"  # NumPyro's


@dataclass(frozen=True)
class Optimising:
    """A mean-field normal guide under Adam, its means starting at standard normal draws."""

    cores: int
    steps: int
    particles: int
    learning_rate: float
    init_scale: float
    least_elbo: float  # a run whose last tenth averages less has not worked


@dataclass(frozen=True)
class Run:
    seconds: float  # warm-up counted, compiling not
    draws: Sites = field(default_factory=dict)
    leapfrogs: int = 0
    elbo: Array | None = None
    compile_seconds: float | None = None  # where the tool compiles inside its run


Variants = Iterator[tuple[str, Callable[[int], Run]]]
