"""A fit as the figures see it: a name, a colour, and records that are read when first needed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, zip_longest
from typing import TypeVar

from pipeline.records.parameters import axis_labels, parameter_names, twins
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Array, Posterior
from pipeline.records.report import ClassCheck, PredictiveCheck, Report

Check = TypeVar("Check")


@dataclass(kw_only=True, eq=False)
class Fit:
    """Each reader raises PyrometerError if its file is missing or damaged."""

    name: str
    colour: str
    method: str
    read_posterior: Callable[[], Posterior]
    read_report: Callable[[], Report]
    read_pictures: Callable[[], Pictures]
    settings: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)  # with seconds_compile and seconds_run
    model: str = ""  # two fits with equal `model` and `data` aim at one posterior
    data: str = ""
    batch: str = ""  # equal for the fits of one command, which were compared when they ran

    @cached_property
    def posterior(self) -> Posterior:
        return self.read_posterior()

    @cached_property
    def report(self) -> Report:
        return self.read_report()

    @cached_property
    def pictures(self) -> Pictures:
        return self.read_pictures()

    @cached_property
    def places(self) -> dict[str, tuple[str, int]]:
        """Each parameter's site, and its position in the flattened site; latent sites first."""
        draws, labels = self.posterior.draws, axis_labels(self.posterior)
        return {
            name: (site, position)
            for site in sorted(draws, key=lambda site: site not in self.posterior.latent)
            for position, name in enumerate(parameter_names(site, draws[site].shape[2:], labels))
        }

    @cached_property
    def rows(self) -> dict[str, int]:
        """Each parameter's row in the report's summary, without the scaled twins."""
        names = self.report.parameters.names
        hidden = twins(names)
        return {name: row for row, name in enumerate(names) if name not in hidden}

    def draws(self, parameter: str) -> Array:
        """[chain, draw]"""
        return self.element(self.posterior.draws, parameter, leading=2)

    def element(self, sites: Mapping[str, Array], parameter: str, *, leading: int) -> Array:
        site, position = self.places[parameter]
        values = sites[site]
        return values.reshape(*values.shape[:leading], -1)[..., position].astype(float)

    @property
    def check(self) -> tuple[str, PredictiveCheck] | None:
        """The predictive check on the test rows, else on the training rows, with the rows' name."""
        return _preferred(self.report.checks)

    @property
    def class_check(self) -> tuple[str, ClassCheck] | None:
        return _preferred(self.report.class_checks)


def _preferred[Check](checks: Mapping[str, Check]) -> tuple[str, Check] | None:
    return next(((rows, checks[rows]) for rows in ("test", "train") if rows in checks), None)


def shared_parameters(names: Sequence[Sequence[str]]) -> list[str]:
    """The parameters that at least two of the fits have; all of them, if there is one fit."""
    counts = Counter(chain.from_iterable(names))
    return [name for name, count in counts.items() if count >= min(2, len(names))]


def representative(parameters: Sequence[str], most: int) -> list[str]:
    """A few parameters, taken from each site in turn and kept in their order."""
    sites: dict[str, list[str]] = {}
    for name in parameters:
        sites.setdefault(name.partition("[")[0], []).append(name)
    turns = zip_longest(*(names[:most] for names in sites.values()))
    chosen = set([name for name in chain.from_iterable(turns) if name is not None][:most])
    return [name for name in parameters if name in chosen]
