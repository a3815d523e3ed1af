"""The result of one fit."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Sites = dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """How SVI reached its guide."""

    guide: str
    elbo_trace: Array  # [step]; NaN where the step was skipped
    seconds: float  # in the optimiser alone
    converged: bool
    skipped_steps: int
    parameters: Sites  # of the reported guide
    snapshot_steps: Array  # [snapshot], starting at 0
    snapshot_mean: Sites  # the guide's mean of each latent site, [snapshot, *site]
    snapshot_sd: Sites
    initial_draws: Sites  # from the guide before its first step, [1, draw, *site]
    log_weights: Array  # log p - log q on all rows, at many draws of the reported guide; empty for MAP


@dataclass(frozen=True, kw_only=True)
class Posterior:
    method: str  # "svi", "nuts" or "hmc"
    engine: str  # "compiled" or "pyro"
    device: str = "cpu"  # where the fit ran: "cpu" or "cuda"
    draws: Sites  # latent and deterministic sites, [chain, draw, *site]; SVI has one chain
    latent: tuple[str, ...]  # the sites that were fitted; the other draws follow from them
    observed_sites: tuple[str, ...]
    dims: dict[str, tuple[str, ...]]  # each site's axes: the plate's name, or <site>_dim_<axis>
    seconds: dict[str, float]  # "compile" and "run"
    observed_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # on the training rows
    # MCMC only, [chain, draw]: lp, energy, diverging, acceptance_rate, step_size, n_steps;
    # for NUTS also tree_depth and reached_max_treedepth
    sample_stats: Sites = field(default_factory=dict)
    optimisation: Optimisation | None = None
    model_parameters: Sites = field(default_factory=dict)  # the model's own pyro.param values
    centred_sites: tuple[str, ...] = ()  # location-scale latent sites whose scale depends on another latent
    coords: dict[str, tuple[str, ...]] = field(default_factory=dict)  # labels along named axes
    fallback_reason: str | None = None  # why engine=auto did not compile
    notes: tuple[str, ...] = ()  # what the user should know about how the fit ran


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A model run on some rows, once for each posterior draw."""

    # Fresh draws of the observed sites, and the deterministic sites, [chain, draw, *site].
    draws: Sites
    # Both hold only the sites whose values the rows gave, with NaN where one is masked or missing.
    observed: Sites  # [*site]
    log_likelihood: Sites  # [chain, draw, *batch]
    # Without noise, for each observed site that has them.
    means: Sites = field(default_factory=dict)  # [chain, draw, *site]
    probabilities: Sites = field(default_factory=dict)  # of classes, [chain, draw, *site, class]
    classes: dict[str, int] = field(default_factory=dict)  # how many, where the probabilities are not kept
    # For each site that is held in part: which positions along its first axis, and how many there are in all.
    rows: Sites = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    other_rows: Sites = field(default_factory=dict)  # the summed log-likelihood of the rest, [chain, draw]
