"""R-hat, effective sample sizes and E-BFMI (Vehtari et al. 2021), for all parameters at once.

The numbers equal those of arviz-stats, which the tests hold them to. It takes a second to import and
loops over parameters in Python, and every MCMC fit at default settings needs these before it returns.
Arrays are [parameter, chain, draw].
"""

from dataclasses import astuple, dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from pipeline.evaluation.blocks import by_blocks
from pipeline.records.posterior import Array

RHAT_LIMIT = 1.01
ESS_PER_CHAIN = 100
BFMI_LIMIT = 0.3
RHAT_HOPELESS = 1.1  # chains this far apart are not just short
_BATCHES = 5  # in half a chain


@dataclass(frozen=True)
class Mixing:
    rhat: Array
    ess_bulk: Array
    ess_tail: Array


def needed_ess(chains: int) -> int:
    """Fewer chains need no fewer draws: 400 put a mean within 0.05 sd."""
    return ESS_PER_CHAIN * max(chains, 4)


def mixing(draws: Array) -> Mixing:
    """Rank-normalised split R-hat, which is NaN for one chain, with the bulk and tail ESS."""
    halves = split_chains(draws)
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    rhat = np.fmax(_rhat(bulk), _rhat(folded)) if draws.shape[1] > 1 else np.full(len(draws), np.nan)
    low, high = np.quantile(draws, (0.05, 0.95), axis=(1, 2), keepdims=True)
    return Mixing(rhat, ess(bulk), np.minimum(ess(halves <= low), ess(halves <= high)))


def lacks_only_draws(draws: Array) -> bool:
    """Whether chains [chain, draw, parameter] miss the limits on R-hat or ESS, but only for being short."""
    with np.errstate(all="ignore"):
        doubtful = _near_the_limits(draws)
        if not doubtful.any():
            return False
        rhat, bulk, tail = by_blocks(lambda block: astuple(mixing(block)), draws[..., doubtful])
    short = (rhat > RHAT_LIMIT).any() or min(bulk.min(), tail.min()) < needed_ess(len(draws))
    return bool(short and not (rhat > RHAT_HOPELESS).any())


def _near_the_limits(draws: Array) -> Array:
    """A rough screen by batch means, since the exact figures can cost more than the sampling did."""
    chains, count, size = draws.shape
    batches = draws[:, : count - count % (2 * _BATCHES)].reshape(2 * chains, _BATCHES, -1, size)
    means, variances = batches.mean(axis=2), batches.var(axis=2)
    variance = variances.mean(axis=(0, 1)) + means.var(axis=(0, 1))
    # Each batch's centre and spread, scaled so that those of a single normal draw would have variance 1.
    scores = np.stack([means / np.sqrt(variance), variances / (np.sqrt(2) * variance)])
    rough_ess = 2 * chains * _BATCHES / scores.var(axis=(1, 2)).max(axis=0)
    rough_rhat = np.sqrt(1 + scores.mean(axis=2).var(axis=1, ddof=1).max(axis=0))
    varies = variance > 1e-24 * means.mean(axis=(0, 1)) ** 2
    return varies & ((rough_ess < 3 * needed_ess(chains)) | (rough_rhat > (1 + RHAT_LIMIT) / 2))


def split_chains(draws: Array) -> Array:
    half = draws.shape[2] // 2
    return np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)


def ess(halves: Array) -> Array:
    """Effective sample size of the mean, by Geyer's initial monotone sequence."""
    _, chains, n = halves.shape
    means = halves.mean(axis=2, keepdims=True)
    spectrum = np.fft.rfft(halves - means, 1 << (2 * n - 1).bit_length())
    autocovariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :n] / n
    within = autocovariance[:, :1] * n / (n - 1)
    total = autocovariance[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        rho = 1 - (within - autocovariance) / total
    rho[:, 0] = 1

    count = max((n - 1) // 2, 1)
    even = rho[:, : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    kept = np.logical_and.accumulate(pairs > 0, axis=1)
    kept[:, -1] = False
    last = np.arange(len(rho)), kept.sum(axis=1)
    # The first even lag that was left out steadies the estimate for antithetic chains.
    remainder = np.where(pairs[last] >= 0, even[last], np.maximum(even[last], 0))
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=kept) - 1 + remainder
    size = chains * n
    return np.where(total[:, 0] == 0, size, size / np.maximum(time, 1 / np.log10(size)))


def bfmi(energy: Array) -> Array:
    """Each chain's estimated Bayesian fraction of missing information, from energy [chain, draw]."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1)


def _rhat(halves: Array) -> Array:
    n = halves.shape[2]
    between = halves.mean(axis=2).var(axis=1, ddof=1)
    within = halves.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(between / within + (n - 1) / n)


def _normal_scores(halves: Array) -> Array:
    """Each draw's rank among its parameter's, ties averaged, as a standard normal quantile."""
    flat = halves.reshape(len(halves), -1)
    size = flat.shape[1]
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    starts_run = np.ones(flat.shape, bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=flat.size)
    ordered_scores = np.repeat(_score_by_half_rank(size)[2 * (starts % size) + lengths - 1], lengths)
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, ordered_scores.reshape(flat.shape), axis=1)
    return scores.reshape(halves.shape)


@lru_cache(maxsize=2)
def _score_by_half_rank(size: int) -> Array:
    """For the ranks 1, 1.5, 2, ..., size."""
    levels = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, levels.tolist())))
