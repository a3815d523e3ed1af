"""Checks of an MCMC fit. Each is written so that a NaN fails it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline.evaluation.convergence import BFMI_LIMIT, RHAT_HOPELESS, RHAT_LIMIT, bfmi, needed_ess
from pipeline.evaluation.findings import USE_NUTS, Finding, name_worst
from pipeline.records.parameters import axis_labels, flatten, sample_shape, spoken
from pipeline.records.posterior import Array, Posterior
from pipeline.records.report import Summary

# Past these, a fit is rejected where it would otherwise get a caution.
ESS_REJECTED = 50
DIVERGENT_SHARE_REJECTED = 0.01


def check_chains(posterior: Posterior, summary: Summary, settings: Mapping[str, Any]) -> Iterator[Finding]:
    varies = summary.sd > 0
    if not varies.any():
        yield Finding("reject", "The chains never moved.", _smaller_steps(posterior, settings))
        return
    names = [name for name, moves in zip(summary.names, varies, strict=True) if moves]
    yield _check_divergences(posterior, settings)
    yield _check_rhat(posterior, names, summary.rhat[varies], summary.ess_bulk[varies], settings)
    yield _check_ess(posterior, names, np.stack([summary.ess_bulk, summary.ess_tail])[:, varies], settings)
    yield _check_energy(posterior, settings)


def _check_rhat(
    posterior: Posterior, names: list[str], rhat: Array, ess: Array, settings: Mapping[str, Any]
) -> Finding:
    chains, draws = sample_shape(posterior.draws)
    if chains == 1:
        reason = "With one chain there is no R-hat, so nothing shows that another would agree."
        return Finding("caution", reason, [f"{posterior.method}.chains=4"])
    worst = int(np.argmax(rhat))
    if rhat[worst] <= RHAT_LIMIT:
        return Finding("trust", f"The chains agree: R-hat is at most {rhat[worst]:.3f}.")
    reason = (
        f"The chains disagree on {name_worst(names, rhat, ~(rhat <= RHAT_LIMIT))}: "
        f"R-hat is {rhat[worst]:.4g}, above {RHAT_LIMIT}."
    )
    if rhat[worst] < RHAT_HOPELESS:
        return Finding("caution", reason, _more_draws(posterior, settings))
    if draws >= 500 and ess[worst] < 5 * chains:
        reason += " They stay in different places, as when the posterior has several modes."
    return Finding("reject", reason, [*_reshape(posterior, settings), *_more_draws(posterior, settings)])


def _check_ess(posterior: Posterior, names: list[str], ess: Array, settings: Mapping[str, Any]) -> Finding:
    needed = needed_ess(sample_shape(posterior.draws)[0])
    kind, worst = np.unravel_index(np.argmin(ess), ess.shape)
    least = ess[kind, worst]
    if least >= needed:
        return Finding("trust", f"Every bulk and tail effective sample size is at least {least:,.0f}.")
    shown = np.minimum(least, needed - 1)  # never rounded up to what is needed
    short = name_worst(names, -ess.min(axis=0), ~(ess.min(axis=0) >= needed))
    reason = (
        f"There are too few effective draws of {short}: "
        f"its {('bulk', 'tail')[kind]} ESS is {shown:,.0f}, and {needed:,} are needed."
    )
    advice = _more_draws(posterior, settings)
    if "max_depth" in settings and "tree_depth" in posterior.sample_stats:
        depth = settings["max_depth"]
        if (cut_short := np.mean(posterior.sample_stats["tree_depth"] >= depth)) > 0.25:
            reason += f" {cut_short:.0%} of the trajectories were cut short at depth {depth}."
            advice.insert(0, f"nuts.max_depth={min(depth + 2, 20)}")
    return Finding("caution" if least >= ESS_REJECTED else "reject", reason, advice)


def _check_divergences(posterior: Posterior, settings: Mapping[str, Any]) -> Finding:
    if "diverging" not in posterior.sample_stats:
        return Finding("caution", "The sampler did not record divergences.")
    diverged = posterior.sample_stats["diverging"].astype(bool).ravel()
    if not diverged.any():
        return Finding("trust", "There are no divergences.")
    count = int(diverged.sum())
    reason = (
        f"{count:,} of {diverged.size:,} transitions ended in a divergence{_where(posterior, diverged)}, "
        "so the sampler may miss part of the posterior."
    )
    status = "reject" if diverged.mean() > DIVERGENT_SHARE_REJECTED else "caution"
    return Finding(status, reason, [*_reshape(posterior, settings), *_smaller_steps(posterior, settings)])


def _where(posterior: Posterior, diverged: Array) -> str:
    """The parameter in whose tail the divergences gather, if there is one."""
    latent = {site: posterior.draws[site] for site in posterior.latent}
    names, values = flatten(latent, labels=axis_labels(posterior))
    values = values.reshape(len(diverged), -1)
    typical = np.median(values[diverged], axis=0)
    level = ((values < typical).mean(axis=0) + (values <= typical).mean(axis=0)) / 2
    index = int(np.argmax(np.abs(level - 0.5)))
    if diverged.sum() < 5 or abs(level[index] - 0.5) < 0.35:
        return ""
    side = "low" if level[index] < 0.5 else "high"
    name = spoken(names[index], [*names, *posterior.draws])
    return f", mostly where {name} is {side} (near {typical[index]:.3g})"


def _check_energy(posterior: Posterior, settings: Mapping[str, Any]) -> Finding:
    least = bfmi(posterior.sample_stats["energy"]).min() if "energy" in posterior.sample_stats else np.nan
    if least >= BFMI_LIMIT:
        return Finding("trust", f"E-BFMI is at least {least:.2f}.")
    if np.isnan(least):
        return Finding("caution", "E-BFMI cannot be computed: the energies are missing or constant.")
    reason = (
        f"A chain's E-BFMI is {least:.2f}, below {BFMI_LIMIT}: it reaches the posterior's tails too slowly."
    )
    return Finding("caution", reason, _reshape(posterior, settings))


def _more_draws(posterior: Posterior, settings: Mapping[str, Any]) -> list[str]:
    override = f"{posterior.method}.draws={max(4 * sample_shape(posterior.draws)[1], 1000)}"
    if settings.get("warmup", 1000) < 1000:
        override += f" {posterior.method}.warmup=1000"
    return [override] if posterior.method == "nuts" else [USE_NUTS, override]


def _reshape(posterior: Posterior, settings: Mapping[str, Any]) -> list[str]:
    possible = posterior.centred_sites and not settings.get("non_centred")
    return [f"{posterior.method}.non_centred=true"] if possible else []


def _smaller_steps(posterior: Posterior, settings: Mapping[str, Any]) -> list[str]:
    if settings.get("step_size"):
        return [f"{posterior.method}.step_size={settings['step_size'] / 4:.3g}"]
    higher = [target for target in (0.95, 0.99, 0.999) if target > settings.get("target_accept", 0.8)]
    return [f"{posterior.method}.target_accept={target}" for target in higher[:1]]
