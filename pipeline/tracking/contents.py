"""Which of a fit's numbers become MLflow metrics. All of them are in its files."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.records.parameters import axis_labels, flatten, without_twins
from pipeline.records.pictures import Pictures
from pipeline.records.posterior import Posterior
from pipeline.records.report import Calibration, Report
from pipeline.redaction import redact_text
from pipeline.tracking.writer import OpenRun

PARAMETERS_LOGGED = 20
SNAPSHOTS_LOGGED = 30


def log_result(run: OpenRun, result: Report | Calibration) -> None:
    # The verdict is a tag because a NaN diagnostic matches no numeric filter.
    verdict = {"verdict": result.verdict.status, "verdict_reasons": " ".join(result.verdict.reasons)}
    run.log(result.metrics, tags={**verdict, "engine": result.engine, "phase": "done"})


def log_fit(run: OpenRun, posterior: Posterior, report: Report, pictures: Pictures) -> None:
    metrics = {f"seconds_{phase}": seconds for phase, seconds in posterior.seconds.items()}
    summary = report.parameters
    for name, index in _logged(summary.names):
        metrics |= {f"posterior_mean/{name}": summary.mean[index], f"posterior_sd/{name}": summary.sd[index]}
    tags = {"fallback_reason": redact_text(posterior.fallback_reason)} if posterior.fallback_reason else {}
    run.log(metrics, series=_over_steps(posterior, pictures), tags=tags)
    log_result(run, report)


def _logged(names: Sequence[str]) -> list[tuple[str, int]]:
    return [(name, names.index(name)) for name in without_twins(names)[:PARAMETERS_LOGGED]]


def _over_steps(posterior: Posterior, pictures: Pictures) -> Mapping[str, list[tuple[int, float]]]:
    if not (path := posterior.optimisation):
        return {}
    kept = np.unique(np.linspace(0, len(path.snapshot_steps) - 1, SNAPSHOTS_LOGGED).round().astype(int))
    series = {}
    for kind, sites in (("guide_mean", path.snapshot_mean), ("guide_sd", path.snapshot_sd)):
        names, values = flatten(
            {site: values[kept] for site, values in sites.items()}, 1, axis_labels(posterior)
        )
        for name, index in _logged(names):
            series[f"{kind}/{name}"] = list(zip(path.snapshot_steps[kept], values[:, index], strict=True))
    if pictures.training_error is not None:
        series["training_error"] = list(zip(path.snapshot_steps, pictures.training_error, strict=True))
    return series
