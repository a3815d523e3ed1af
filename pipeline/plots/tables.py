"""Tables about fits, and their CSV."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pipeline.plots.fit import Fit
from pipeline.records.report import QUANTILES

# In the order in which tables list them; any other metric follows under its own name.
_PREDICTION = {
    "test_log_likelihood": "test log-likelihood",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "brier": "Brier score",
    "rmse": "RMSE",
    "crps": "CRPS",
    "coverage_50": "50% coverage",
    "coverage_80": "80% coverage",
    "coverage_90": "90% coverage",
    "coverage_95": "95% coverage",
    "width_95": "width of the 95% interval",
    "folds": "folds",
    "folds_trusted": "folds with a trusted fit",
    "test_rows": "rows scored in the folds",
    "elpd_loo": "LOO elpd",
    "elpd_loo_se": "standard error of LOO elpd",
    "p_loo": "effective parameters by LOO",
    "loo_unreliable_rows": "rows where LOO is unreliable",
}
COMPUTATION = {
    "elbo": "ELBO",
    "elbo_se": "standard error of the ELBO",
    "steps": "steps",
    "pareto_k": "Pareto k",
    "rhat_max": "largest R-hat",
    "ess_bulk_min": "smallest bulk ESS",
    "ess_tail_min": "smallest tail ESS",
    "divergences": "divergences",
    "bfmi_min": "smallest E-BFMI",
    "acceptance_rate": "acceptance rate",
    "seconds_compile": "seconds to compile",
    "seconds_run": "seconds to fit",
}
_STUDY = {
    "datasets": "data sets",
    "failed_fits": "failed fits",
    "sbc_p_value": "p-value of the ranks",
    **{f"coverage_{level}_sd": f"sd of a data set's {level}% coverage" for level in (50, 80, 90, 95)},
}
_BY_FOLD = ("test_log_likelihood", "accuracy", "brier", "rmse", "crps", "coverage_95")
METRIC_NAMES = _PREDICTION | COMPUTATION | _STUDY
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def to_csv(table: pd.DataFrame) -> bytes:
    """An apostrophe goes before any text that a spreadsheet would run. The BOM tells Excel the encoding."""
    inert = table.map(_inert).rename(columns=_inert)
    return inert.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")  # so that \r is quoted too


def _inert(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value


def number(value: Any) -> str:
    """A cell for reading: four significant digits, and nothing for a missing value."""
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    whole = abs(value) < 1e9 and (abs(value) >= 999.95 or value == round(value))
    return f"{value:,.0f}" if whole else f"{value:#.4g}"


def metric_name(key: str) -> str:
    """Scores on further held-out rows carry the rows' name, as in gap_rmse."""
    rows, _, score = key.partition("_")
    known = _PREDICTION.get(score) or _PREDICTION.get(f"test_{score}")
    if key in METRIC_NAMES or not known:
        return METRIC_NAMES.get(key, key)
    return f"{rows}: {known.removeprefix('test ')}"


def ordered_metrics(names: set[str]) -> list[str]:
    return [name for name in METRIC_NAMES if name in names] + sorted(names - set(METRIC_NAMES))


def _by_fit(heading: str, keys: Sequence[str], columns: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    rows = [[key, *(values.get(key) for values in columns.values())] for key in keys]
    return pd.DataFrame(rows, columns=[heading, *columns])


def scores(metrics: Mapping[str, Mapping[str, float]]) -> pd.DataFrame | None:
    """A column for each fit."""
    keys = ordered_metrics({key for values in metrics.values() for key in values})
    named = {fit: {metric_name(key): value for key, value in own.items()} for fit, own in metrics.items()}
    return _by_fit("score", [metric_name(key) for key in keys], named) if keys else None


def folds(fits: Sequence[Fit]) -> pd.DataFrame | None:
    """A row for each fold, and one for the scores' sd over them."""
    rows: list[dict[str, Any]] = []
    for fit in fits:
        lines: list[tuple[str, int | None, str, Mapping[str, Any]]] = [
            (str(index), fold.rows, fold.verdict, fold.scores)
            for index, fold in enumerate(fit.report.folds, 1)
        ]
        if lines:
            lines.append(("sd", None, "", {key: fit.report.metrics.get(f"{key}_sd") for key in _BY_FOLD}))
        for label, count, verdict, own in lines:
            shown = {metric_name(key): own.get(key) for key in _BY_FOLD}
            rows.append({"fit": fit.name, "fold": label, "verdict": verdict, "rows": count, **shown})
    return pd.DataFrame(rows).dropna(axis="columns", how="all") if rows else None


def differing_settings(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """The keys whose values differ among the fits that have them: SVI has no number of chains."""
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if len({own[key] for own in settings if key in own}) > 1]


def settings(fits: Sequence[Fit], *, only_differing: bool) -> pd.DataFrame | None:
    given = [fit.settings for fit in fits]
    keys = sorted(differing_settings(given) if only_differing else {key for own in given for key in own})
    if keys == ["method"]:  # the fits' names say as much
        return None
    return _by_fit("setting", keys, {fit.name: fit.settings for fit in fits}) if keys else None


def parameters(fits: Sequence[Fit]) -> pd.DataFrame:
    """A row for each parameter of each fit, with the fits of one parameter next to each other."""
    tables = []
    for fit in fits:
        summary = fit.report.parameters
        columns = {
            "parameter": summary.names,
            "fit": fit.name,
            "mean": summary.mean,
            "sd": summary.sd,
            **{f"{100 * q:g}%": summary.quantiles[:, QUANTILES.index(q)] for q in (0.025, 0.5, 0.975)},
            "MCSE of mean": summary.mcse_mean,
            "R-hat": summary.rhat,
            "bulk ESS": summary.ess_bulk,
            "tail ESS": summary.ess_tail,
        }
        tables.append(pd.DataFrame(columns).iloc[list(fit.rows.values())])
    table = pd.concat(tables, ignore_index=True)
    order = pd.factorize(table["parameter"])[0].argsort(kind="stable")
    return table.iloc[order].dropna(axis="columns", how="all").reset_index(drop=True)
