"""What evaluation says of a fit, and of a method over many simulated data sets.

A "parameter" is one scalar of a site, named as `weight[0]` or `cov[1,2]`.
"""

from dataclasses import dataclass, field

from pipeline.records.posterior import Array, Sites

STATUSES = ("trust", "caution", "reject")
QUANTILES = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
PIT_BINS = 10


@dataclass(frozen=True, kw_only=True)
class Verdict:
    status: str  # one of STATUSES
    reasons: tuple[str, ...]  # sentences, the gravest first; a trusted fit lists what it passed
    advice: tuple[str, ...] = ()  # overrides to paste on the command line, the most promising first

    def __str__(self) -> str:
        advice = [f"Try: {override}" for override in self.advice]
        return "\n  ".join([self.status, *self.reasons, *advice])


@dataclass(frozen=True, kw_only=True)
class Summary:
    """Each parameter's posterior; every array starts with [parameter]."""

    names: tuple[str, ...]
    mean: Array
    sd: Array
    quantiles: Array  # [parameter, QUANTILES]
    mcse_mean: Array
    # NaN for SVI, whose draws are independent, and for a parameter that is constant.
    rhat: Array
    ess_bulk: Array
    ess_tail: Array


@dataclass(frozen=True, kw_only=True)
class PredictiveCheck:
    """Predictions against observed values. A row is one scalar observation that is not masked."""

    sites: tuple[str, ...]  # the observed sites, whose rows follow each other in this order
    count: int  # of rows
    discrete: bool  # whether the predictions are whole numbers
    # coverage_50, _80, _90, _95, width_95, rmse, crps, test_log_likelihood: means over the rows
    scores: dict[str, float]
    # The calibration curve, [level]: the share of rows inside each central interval.
    levels: Array
    coverage: Array
    width: Array  # the intervals' mean width
    # [row], of at most 10,000 rows
    observed: Array
    mean: Array
    sd: Array
    low: Array  # the central 95% interval
    high: Array
    pit: Array  # the predictive CDF at the observed value; uniform if calibrated, also for counts
    crps: Array

    @property
    def residuals(self) -> Array:
        return self.observed - self.mean


@dataclass(frozen=True, kw_only=True)
class ClassCheck:
    """Predicted probabilities against observed classes, for Bernoulli and Categorical sites."""

    sites: tuple[str, ...]
    count: int  # of rows
    scores: dict[str, float]  # accuracy, log_loss, brier, test_log_likelihood: means over the rows
    confusion: Array  # [observed class, most probable class]: numbers of rows
    # The reliability curve, [bin]: of the second class if there are two, else of the most probable one.
    bin_rows: Array
    bin_expected: Array  # the sum of their probabilities
    bin_hits: Array  # how many of them have that class


@dataclass(frozen=True, kw_only=True)
class Loo:
    """Leave-one-out cross-validation on the training rows, by Pareto-smoothed importance sampling."""

    elpd: float  # summed over the rows, as in ArviZ
    se: float
    p_loo: float
    pointwise: Array  # [row]
    pareto_k: Array  # [row]; NaN where the weights were too even to need smoothing
    k_limit: float  # a row's estimate is unreliable above it
    data_hash: str  # of the observed values: only equal hashes can be compared


@dataclass(frozen=True, kw_only=True)
class ModelRank:
    """One line of a comparison of models by LOO."""

    name: str
    elpd: float
    difference: float  # from the best, so at most 0
    difference_se: float
    unreliable_rows: int


@dataclass(frozen=True, kw_only=True)
class LostCorrelation:
    first: str
    second: str
    reference: float
    fitted: float
    error: float  # Monte Carlo error of the difference


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """SVI against a trusted MCMC fit of the same model; the errors are Monte Carlo standard errors."""

    reference: str  # the name of the MCMC fit
    names: tuple[str, ...]
    shift: Array  # [parameter]: of the mean, in the reference's sds
    shift_error: Array
    sd_ratio: Array  # SVI's over the reference's
    sd_ratio_error: Array
    by_quantiles: Array  # True for a heavy tail: the median and the 5 to 95% range stand for mean and sd
    correlations: tuple[LostCorrelation, ...]  # the largest loss first


@dataclass(frozen=True, kw_only=True)
class MissedMode:
    """A region of the posterior that a fit's draws never reached."""

    centre: Sites  # [1, 1, *site]
    share: float  # of the posterior's mass, among the regions found


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What the model's own density says of a fit's draws."""

    # SVI: draws corrected by importance sampling, [1, draw, *site], and how far those can be relied on.
    reweighted: Sites = field(default_factory=dict)
    effective_draws: float = 0.0
    pareto_k: float = float("nan")
    missed_mode: MissedMode | None = None


@dataclass(frozen=True, kw_only=True)
class Fold:
    """One fit of a cross-validation."""

    rows: int  # that it was scored on
    verdict: str
    scores: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Report:
    method: str
    engine: str
    verdict: Verdict
    # Finite numbers only, under the names of summary.json. The scores of the "test" rows have plain
    # names; those of other held-out rows take a prefix, as in gap_rmse.
    metrics: dict[str, float]
    parameters: Summary
    judged_on: str = "parameters"  # or "predictions", for a network
    checks: dict[str, PredictiveCheck] = field(default_factory=dict)  # "train", "test", ...
    class_checks: dict[str, ClassCheck] = field(default_factory=dict)
    loo: Loo | None = None
    agreement: Agreement | None = None
    folds: tuple[Fold, ...] = ()  # if there are any, the "test" checks pool their rows
    # Only in the copy that a remote store gets, whose checks hold no rows and which has no `loo`.
    rows_withheld: bool = False
    withheld_sites: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """Simulation-based calibration: one method on many data sets drawn from the model's own prior."""

    method: str
    engine: str
    verdict: Verdict  # "trust" if it passed, "reject" if it failed
    # datasets, failed_fits, sbc_p_value, parameter_coverage_95, coverage_95 and coverage_95_sd, ...
    metrics: dict[str, float]
    names: tuple[str, ...]  # the quantities: parameters, then "log_likelihood"
    ranks: Array  # [data set, quantity]: how many of `draws` thinned draws lie below the true value
    draws: int
    # The ranks' ECDF at `grid`, and a band that holds every quantity's whole curve at once
    # in `confidence` of the studies of a right method.
    grid: Array  # [point], in (0, 1)
    ecdf: Array  # [quantity, point]
    band_low: Array  # [point]
    band_high: Array
    confidence: float
    passed: Array  # [quantity]
    levels: Array  # [level]
    parameter_coverage: Array  # [quantity, level]: share of true values inside the central interval
    predictive_coverage: Array  # [data set, level]: on fresh observations from the true parameters
