"""The Python calls: fit and compare. The command line's stages go through the same code."""

import dataclasses
import difflib
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.fits.importing import attribute_of
from pipeline.fits.result import Fit, judged_on
from pipeline.inference.settings import METHODS, NUTS, SVI, Data, Execution, Method, Model, require_choice
from pipeline.records.encoding import Encoding
from pipeline.records.parameters import axis_labels
from pipeline.records.progress import Progress, silent
from pipeline.records.report import ModelRank

HIGHER_TARGET_ACCEPT = (0.95, 0.99)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits of one model to the same data."""

    fits: dict[str, Fit]
    best: str | None  # the fit to use; None if none of them can be trusted

    def __repr__(self) -> str:
        from pipeline.evaluation.tables import comparison_text

        return comparison_text({name: fit.report for name, fit in self.fits.items()}, self.best)


class Ranking(tuple[ModelRank, ...]):
    """Models by leave-one-out score, the best first."""

    def __repr__(self) -> str:
        from pipeline.evaluation.tables import as_text, ranking_table

        return as_text(ranking_table(self))


def fit(
    model: Model,
    data: Data | None = None,
    method: str | Method = "nuts",
    *,
    seed: int = 0,
    test: Data | None = None,
    judge: str = "auto",
    progress: Progress = silent,
    **settings: Any,
) -> Fit:
    """Fit `model(**data)` by "nuts", "svi" or "hmc", or by the cheapest that earns trust: "auto".

    `settings` are the method's own, and `engine`, `device` and `cores`. `test` holds the model's
    arguments for rows to score it on.
    """
    return list(_fit_each(model, data, [method], seed, test, judge, progress, settings).values())[-1]


def compare(
    model: Model,
    data: Data | None = None,
    methods: Sequence[str | Method] | Mapping[str, Method] = ("svi", "nuts"),
    *,
    seed: int = 0,
    test: Data | None = None,
    judge: str = "auto",
    progress: Progress = silent,
    **settings: Any,
) -> Comparison:
    """Fit by several methods, each of which takes the settings that it knows."""
    return compare_fits(_fit_each(model, data, methods, seed, test, judge, progress, settings))


def compare_models(fits: Mapping[str, Fit]) -> Ranking:
    """Rank fits of different models to the same observations by PSIS-LOO, the best first."""
    from pipeline.evaluation.loo import rank_models

    return Ranking(rank_models({name: fit.report.loo for name, fit in fits.items()}))


def run_method(
    model: Model,
    data: Data,
    method: Method,
    *,
    seed: int,
    execution: Execution,
    held_out: Mapping[str, Data] | None = None,
    coords: Mapping[str, Sequence[str]] | None = None,
    judge: str = "auto",
    encoding: Encoding | None = None,
    progress: Progress = silent,
) -> Fit:
    from pipeline.inference.run import fit_posterior

    posterior = fit_posterior(model, data, method, seed=seed, execution=execution, progress=progress)
    labels = {dim: tuple(map(str, values)) for dim, values in (coords or {}).items()}
    return Fit(
        posterior=dataclasses.replace(posterior, coords=labels),
        model=model,
        data=data,
        method=method,
        execution=execution,
        seed=seed,
        held_out=held_out or {},
        judge=judge,
        encoding=encoding,
    )


def search(run: Callable[[str, Method], Fit], svi: SVI, nuts: NUTS) -> dict[str, Fit]:
    """`methods=[auto]`: call `run(name, method)` with ever dearer methods until one earns trust."""
    fits: dict[str, Fit] = {}
    for name, method in _ladder(fits, svi, nuts):
        fits[name] = run(name, method)
        if fits[name].verdict.status == "trust":
            break
    return fits


def _ladder(tried: Mapping[str, Fit], svi: SVI, nuts: NUTS) -> Iterator[tuple[str, Method]]:
    """The next method to try, given the fits so far."""
    from pipeline.evaluation.gaussian import FULL_RANK_LIMIT

    yield "svi", svi
    first = tried["svi"]
    size = sum(first.draws[site][0, 0].size for site in first.posterior.latent)
    if svi.guide == "auto_normal" and 1 < size <= FULL_RANK_LIMIT and first.judged_on == "parameters":
        yield "svi_full_rank", dataclasses.replace(svi, guide="full_rank", estimator="plain")
    yield "nuts", nuts
    if tried["nuts"].posterior.centred_sites and not nuts.non_centred:
        nuts = dataclasses.replace(nuts, non_centred=True)
        yield "nuts_non_centred", nuts
    for target in HIGHER_TARGET_ACCEPT:
        diverged = list(tried.values())[-1].posterior.sample_stats["diverging"].any()
        if diverged and target > nuts.target_accept:
            yield f"nuts_accept_{round(100 * target)}", dataclasses.replace(nuts, target_accept=target)


def compare_fits(fits: Mapping[str, Fit]) -> Comparison:
    """Set each SVI fit against a trusted MCMC fit, which overrules its verdict, and pick the one to use."""
    from pipeline.evaluation.agreement import measure_agreement
    from pipeline.evaluation.verdict import overrule

    trusted = {name: fit for name, fit in fits.items() if fit.verdict.status == "trust"}
    sampled = [name for name, fit in trusted.items() if fit.posterior.optimisation is None]
    best = max(sampled, key=lambda name: fits[name].report.metrics.get("ess_bulk_min", 0), default=None)
    ran_nuts = any(fit.posterior.method == "nuts" for fit in fits.values())
    for fit in fits.values():
        if best is not None and fit.posterior.optimisation is not None:
            agreement = measure_agreement(
                fit.judged_draws, fits[best].judged_draws, best, axis_labels(fit.posterior)
            )
            fit.report = overrule(fit.posterior, fit.report, agreement)
            fit.verdict = fit.report.verdict
        elif best is None and ran_nuts and fit.posterior.method != "nuts":  # that advice has been taken
            advice = tuple(item for item in fit.verdict.advice if "methods=" not in item)
            fit.verdict = dataclasses.replace(fit.verdict, advice=advice)
            fit.report = dataclasses.replace(fit.report, verdict=fit.verdict)
    return Comparison(dict(fits), best or next(iter(trusted), None))


def _fit_each(
    model: Model,
    data: Data | None,
    methods: Sequence[str | Method] | Mapping[str, Method],
    seed: int,
    test: Data | None,
    judge: str,
    progress: Progress,
    settings: dict[str, Any],
) -> dict[str, Fit]:
    require_call(model, data, seed)
    if not isinstance(test, Mapping | None):
        raise PyrometerError(f"test must be a dict of the model's arguments, not {type(test).__name__}.")
    judged_on(model, judge)
    named = _name_methods(methods)
    automatic = named.pop("auto", None) is not None
    execution, named = apply_settings(model, {"svi": "svi", "nuts": "nuts"} if automatic else named, settings)
    arguments, held_out = _copied(data or {}), {} if test is None else {"test": _copied(test)}

    def run(name: str, method: Method) -> Fit:
        return run_method(
            model,
            arguments,
            method,
            seed=seed,
            execution=execution,
            held_out=held_out,
            judge=judge,
            progress=progress,
        )

    if automatic:
        return search(run, named["svi"], named["nuts"])
    return {name: run(name, method) for name, method in named.items()}


def _copied(data: Data) -> Data:
    """The verdict is computed later, by when the caller may have refilled its arrays."""

    def copied(value: Any) -> Any:
        if type(value) is dict:
            return _copied(value)
        if isinstance(value, np.ndarray | list) or hasattr(value, "iloc"):
            return value.copy()
        return value.detach().clone() if hasattr(value, "detach") else value

    return {key: copied(value) for key, value in data.items()}


def require_call(model: object, data: object, seed: object) -> None:
    if not callable(model):
        raise PyrometerError(f"The model must be a Pyro function, not {type(model).__name__}.")
    if not isinstance(data, Mapping | None):
        raise PyrometerError(f"data must be a dict of the model's arguments, not {type(data).__name__}.")
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
        raise PyrometerError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")


def _name_methods(methods: Sequence[str | Method] | Mapping[str, Method]) -> dict[str, Any]:
    listed = [methods] if isinstance(methods, str) else methods
    given = list(listed.values() if isinstance(listed, Mapping) else listed)
    for method in given:
        if not isinstance(method, Method):
            require_choice("method", method, (*METHODS, "auto"))
    names = list(listed) if isinstance(listed, Mapping) else [getattr(m, "name", m) for m in given]
    if not names or len(set(names)) < len(names):
        raise PyrometerError("methods must name at least one method, and none twice.")
    if "auto" in names and len(names) > 1:
        raise PyrometerError("auto chooses the methods itself, so it must be the only one in methods.")
    return dict(zip(map(str, names), given, strict=True))


def apply_settings(
    model: Model, methods: Mapping[str, Any], settings: dict[str, Any]
) -> tuple[Execution, dict[str, Any]]:
    """Hand each keyword to the methods that know it; one that none knows is an error."""
    defaults = attribute_of(model, "defaults", {})
    chosen = {
        name: METHODS[m](**defaults.get(m, {})) if isinstance(m, str) else m for name, m in methods.items()
    }
    known = {key for part in (Execution(), *chosen.values()) for key in vars(part)}
    for key in settings.keys() - known:
        raise PyrometerError(_unknown_setting(key, known, [method.name for method in chosen.values()]))

    def applied(part: Any) -> Any:
        return dataclasses.replace(part, **{key: settings[key] for key in settings.keys() & vars(part)})

    return applied(Execution()), {name: applied(method) for name, method in chosen.items()}


def _unknown_setting(key: str, known: set[str], methods: list[str]) -> str:
    if owners := [name for name, kind in METHODS.items() if key in vars(kind())]:
        return f"{key} is a setting of {' and '.join(owners)}, not of {' or '.join(methods)}."
    keywords = sorted({*known, "method", "methods", "seed", "test", "judge", "progress"} - {key})
    nearest = difflib.get_close_matches(key, keywords, n=1, cutoff=0)[0]
    return f"There is no setting {key!r}. The nearest is {nearest!r}."
