"""What every method's Posterior says about the model."""

from typing import Any

from pipeline.inference.engine import Engine, Mapped
from pipeline.inference.model.bound import BoundModel
from pipeline.inference.model.sites import Kind
from pipeline.records.posterior import Array, Posterior, Sites


def site_mapper(bound: BoundModel, engine: Engine, example: Array, names: tuple[str, ...]) -> Mapped:
    """Maps unconstrained points to the values of the named sites."""
    return Mapped(engine, lambda point: bound.site_values(point, names), example)


def in_chains(sites: Sites, chains: int) -> Sites:
    return {
        name: values.reshape(chains, len(values) // chains, *values.shape[1:])
        for name, values in sites.items()
    }


def make_posterior(
    bound: BoundModel, engine: Engine, method: str, draws: Sites, notes: list[str], **details: Any
) -> Posterior:
    program = bound.program
    if gappy := sorted(program.with_gaps):
        left_out = sum(int((~bound.sites[name]["fn"].present).sum()) for name in gappy)
        notes.append(f"{left_out} masked or missing observations of {listed(gappy)} were left out.")
    if discrete := bound.named(Kind.DISCRETE):
        notes.append(f"The discrete {listed(discrete)} were summed out, then drawn given the other sites.")
    if bound.too_long:
        notes.append(
            f"The draws leave out {listed(bound.too_long)}, with a value for each row. "
            "posterior.nc has a subset of the rows, in posterior_predictive."
        )
    return Posterior(
        method=method,
        engine=engine.name,
        draws=draws,
        latent=bound.latent,
        observed_sites=bound.observed,
        observed_shapes={name: tuple(bound.sites[name]["value"].shape) for name in bound.observed},
        dims=bound.dims,
        seconds={},
        model_parameters={name: to_array(leaf) for name, leaf in program.parameters.items()},
        notes=tuple(notes),
        **details,
    )


def to_array(tensor: Any) -> Array:
    return tensor.detach().cpu().numpy().copy()


def listed(names: Any, most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
