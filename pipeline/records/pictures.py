"""The arrays behind the pictures that need the model or its data, kept small enough to draw."""

from dataclasses import dataclass, field

from pipeline.records.posterior import Array, Sites


@dataclass(frozen=True, kw_only=True)
class Landscape:
    """The target density of a model with two scalar latent sites."""

    x_name: str
    y_name: str
    x: Array  # [column]
    y: Array  # [row]
    log_density: Array  # [row, column], unnormalised


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """Some of the training rows."""

    features: tuple[str, ...]
    target: str
    x: Array  # [row, feature]
    y: Array  # [row]
    classes: tuple[str, ...] = ()  # the label of each code, if y is a class


@dataclass(frozen=True, kw_only=True)
class Functions:
    """What a model with one input column predicts along that input."""

    grid: Array  # [point]
    before: Array  # [function, point], from SVI's first guide; no functions for MCMC
    after: Array  # [function, point]
    median: Array  # [point], of the predictive draws
    levels: tuple[float, ...]
    lower: Array  # [level, point], central predictive intervals
    upper: Array
    of_new_group: bool = False


@dataclass(frozen=True, kw_only=True)
class ClassCurves:
    """The classes' probabilities along the one input column."""

    grid: Array  # [point]
    quantiles: Array  # [2.5%, 50% and 97.5%, point, class]


@dataclass(frozen=True, kw_only=True)
class GroupMeans:
    """The target's mean in some of the groups, on the test rows if there are any."""

    labels: tuple[str, ...]
    rows: Array  # [group]: how many each has
    observed: Array
    quantiles: Array  # [2.5%, 50% and 97.5%, group], of the replicated means


@dataclass(frozen=True, kw_only=True)
class Predictive:
    """Predictive draws of one observed site, on the test rows if there are any."""

    site: str
    observed: Array  # [row]
    replicates: Array  # [replicate, row]
    shown_rows: tuple[int, ...]  # a few rows, as positions in the flattened site
    shown_observed: Array  # [shown row]
    shown_draws: Array  # [draw, shown row]


@dataclass(frozen=True, kw_only=True)
class Pictures:
    landscape: Landscape | None = None
    scatter: Scatter | None = None
    functions: Functions | None = None
    class_curves: ClassCurves | None = None
    group_means: GroupMeans | None = None
    predictive: Predictive | None = None
    training_error: Array | None = None  # mean squared error at the guide's mean, [snapshot]
    truth: Sites = field(default_factory=dict)  # the values that made synthetic data
    omitted: dict[str, str] = field(default_factory=dict)  # by field, why a picture that applies is missing
