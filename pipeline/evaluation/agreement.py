"""One set of draws against better ones: how far the means, sds and correlations differ."""

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.evaluation.blocks import by_blocks, sorted_quantiles
from pipeline.evaluation.summary import ROUNDING
from pipeline.records.parameters import Labels, flatten, without_twins
from pipeline.records.posterior import Array, Sites
from pipeline.records.report import Agreement, LostCorrelation

BATCHES = 20  # the spread of a statistic over runs of successive draws gives its Monte Carlo error
NORMAL_90_RANGE = 3.2897  # from the 5% to the 95% quantile, in sds
HEAVY_TAIL = 1.5  # an sd this many times what the quantiles suggest is set by a few draws
CORRELATED_CANDIDATES = 300
CORRELATIONS_SHOWN = 5


def measure_agreement(
    draws: Sites, reference: Sites, reference_name: str, labels: Labels | None = None
) -> Agreement:
    """On the parameters that both have, apart from those that are constant in the reference."""
    shared = [
        site for site, v in draws.items() if site in reference and reference[site].shape[2:] == v.shape[2:]
    ]
    names, ours = _pooled({site: draws[site] for site in shared}, labels)
    _, theirs = _pooled({site: reference[site] for site in shared})
    if not names:
        raise PyrometerError(f"The fit has no parameter in common with {reference_name}.")

    with np.errstate(all="ignore"):
        (fitted, fitted_error), (true, true_error) = by_blocks(_measure, ours), by_blocks(_measure, theirs)
        heavy = (true[:, 0, 1] > HEAVY_TAIL * true[:, 1, 1]) & (true[:, 1, 1] > 0)
        varies = np.flatnonzero(~(true[:, 0, 1] <= ROUNDING * np.abs(true[:, 0, 0])))
        chosen = varies, heavy[varies].astype(int)
        (centre, spread), (true_centre, true_spread) = fitted[chosen].T, true[chosen].T
        (centre_error, spread_error), true_errors = fitted_error[chosen].T, true_error[chosen].T
        shift, ratio = (centre - true_centre) / true_spread, spread / true_spread
        # A guide that loses a correlation is too narrow in both parameters, so look among the narrowest.
        by_ratio, shown = varies[np.argsort(ratio)], np.isin(names, without_twins(names))
        narrowest = np.sort(by_ratio[shown[by_ratio]][:CORRELATED_CANDIDATES])
        return Agreement(
            reference=reference_name,
            names=tuple(names[index] for index in varies),
            shift=shift,
            shift_error=np.hypot(centre_error, true_errors[0]) / true_spread,
            sd_ratio=ratio,
            sd_ratio_error=np.hypot(spread_error, ratio * true_errors[1]) / true_spread,
            by_quantiles=heavy[varies],
            correlations=_lost_correlations(
                [names[index] for index in narrowest], ours[:, narrowest], theirs[:, narrowest]
            ),
        )


def _pooled(draws: Sites, labels: Labels | None = None) -> tuple[tuple[str, ...], Array]:
    names, values = flatten(draws, labels=labels)
    return names, values.reshape(values.shape[0] * values.shape[1], len(names))


def _batches(draws: Array) -> Array:
    """[..., draw] as [..., batch, draw]."""
    count = min(BATCHES, draws.shape[-1] // 2)
    return draws[..., : draws.shape[-1] // count * count].reshape(*draws.shape[:-1], count, -1)


def _error(per_batch: Array, axis: int) -> Array:
    return per_batch.std(axis=axis, ddof=1) / np.sqrt(per_batch.shape[axis])


def _measure(draws: Array) -> list[Array]:
    """Estimates and their errors, each [parameter, by moments or by quantiles, centre or spread]."""
    estimates, per_batch = _centre_and_spread(draws), _centre_and_spread(_batches(draws))
    errors = _error(per_batch, axis=1)
    # A batch's own sd misses how far its mean strays, which matters for slow chains.
    variances = _batches((draws - estimates[:, 0, :1]) ** 2).mean(axis=-1)
    errors[:, 0, 1] = np.nan_to_num(_error(variances, axis=1) / (2 * estimates[:, 0, 1]))
    return [estimates, errors]


def _centre_and_spread(draws: Array) -> Array:
    low, median, high = np.moveaxis(sorted_quantiles(np.sort(draws), (0.05, 0.5, 0.95)), -1, 0)
    moments = np.stack([draws.mean(axis=-1), draws.std(axis=-1, ddof=1)], axis=-1)
    return np.stack([moments, np.stack([median, (high - low) / NORMAL_90_RANGE], axis=-1)], axis=-2)


def _lost_correlations(names: list[str], ours: Array, theirs: Array) -> tuple[LostCorrelation, ...]:
    if len(names) < 2:
        return ()
    fitted, true = np.nan_to_num(np.corrcoef(ours.T)), np.corrcoef(theirs.T)
    first, second = np.triu_indices(len(names), 1)
    largest = np.argsort(-np.abs(true - fitted)[first, second])[:CORRELATIONS_SHOWN]
    return tuple(
        LostCorrelation(
            first=names[i],
            second=names[j],
            reference=float(true[i, j]),
            fitted=float(fitted[i, j]),
            error=float(np.hypot(_correlation_error(ours[:, [i, j]]), _correlation_error(theirs[:, [i, j]]))),
        )
        for i, j in zip(first[largest], second[largest], strict=True)
    )


def _correlation_error(pair: Array) -> Array:
    per_batch = [np.corrcoef(a, b)[0, 1] for a, b in zip(*_batches(pair.T), strict=True)]
    return _error(np.nan_to_num(per_batch), axis=0)
