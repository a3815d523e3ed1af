"""Each parameter's moments, quantiles and mixing."""

from functools import partial

import numpy as np

from pipeline.evaluation.blocks import by_blocks, sorted_quantiles
from pipeline.evaluation.convergence import ess, mixing, split_chains
from pipeline.records.parameters import Labels, flatten
from pipeline.records.posterior import Array, Sites
from pipeline.records.report import QUANTILES, Summary

ROUNDING = 1e-13  # such as on the diagonal of a correlation matrix


def summarise(draws: Sites, labels: Labels | None = None, *, markov: bool) -> Summary:
    """`markov` says that the draws come from chains, and are not independent."""
    names, values = flatten(draws, labels=labels)
    if not names:  # a model may have only pyro.param values
        values = np.zeros((2, 4, 1))
    with np.errstate(all="ignore"):  # draws that are not finite give NaN, which the verdict reports
        columns = by_blocks(partial(_block, markov=markov), values)
    mean, sd, quantiles, mcse, rhat, bulk, tail = (column[: len(names)] for column in columns)
    return Summary(
        names=names,
        mean=mean,
        sd=sd,
        quantiles=quantiles,
        mcse_mean=mcse,
        rhat=rhat,
        ess_bulk=bulk,
        ess_tail=tail,
    )


def _block(draws: Array, markov: bool) -> list[Array]:
    ordered = np.sort(draws.reshape(len(draws), -1))
    mean = ordered.mean(axis=1)
    constant = np.isfinite(mean) & (ordered[:, -1] - ordered[:, 0] <= ROUNDING * np.abs(mean))
    sd = np.where(constant, 0, ordered.std(axis=1, ddof=1))
    diagnostics = np.full((3, len(draws)), np.nan)
    effective: Array | int = ordered.shape[1]
    if markov:
        mixed = mixing(draws)
        diagnostics = np.where(sd > 0, [mixed.rhat, mixed.ess_bulk, mixed.ess_tail], np.nan)
        effective = ess(split_chains(draws))
    return [mean, sd, sorted_quantiles(ordered, QUANTILES), sd / np.sqrt(effective), *diagnostics]
