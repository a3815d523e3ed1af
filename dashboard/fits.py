"""MLflow's runs as the fits that the figures draw."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pipeline.errors import PyrometerError
from pipeline.plots.chart import COLOURS
from pipeline.plots.fit import Fit
from pipeline.plots.tables import differing_settings
from pipeline.records.files import load_record
from pipeline.records.netcdf import load_posterior
from pipeline.records.pictures import Pictures
from pipeline.records.report import Calibration, Report
from pipeline.tracking.reader import Run, Store

# Logged by step, for MLflow's own charts and for the live view: their last values are no scores.
_BY_STEP = ("elbo_trace", "training_error", "progress_done", "progress_total")
_READERS: dict[str, Callable[[Path], Any]] = {
    "posterior.nc": load_posterior,
    "report.npz": partial(load_record, Report),
    "pictures.npz": partial(load_record, Pictures),
    "calibration.npz": partial(load_record, Calibration),
}


def to_fits(store: Store, runs: Sequence[Run], colours: Sequence[str] = COLOURS) -> list[Fit]:
    return [
        Fit(
            name=name,
            colour=colour,
            method=run.tags.get("method", ""),
            read_posterior=partial(read, store, run, "posterior.nc"),
            read_report=partial(read, store, run, "report.npz"),
            read_pictures=partial(read, store, run, "pictures.npz"),
            settings=run.params,
            metrics=scores(run),
            model=run.tags.get("model_hash", ""),
            data=run.tags.get("data_hash", ""),
            batch=run.parent or run.id,
        )
        for run, name, colour in zip(runs, short_names(runs), colours, strict=False)
    ]


def read(store: Store, run: Run, name: str) -> Any:
    path = store.artifact(run, name)
    try:
        status = path.stat()
        return _cached(name)(path, status.st_mtime_ns, status.st_size)
    except PyrometerError:
        raise
    except Exception as error:  # a damaged file can fail in any of the libraries that read it
        raise PyrometerError(f"{name} is damaged ({type(error).__name__}: {error}).") from error


@lru_cache
def _cached(name: str) -> Callable[[Path, int, int], Any]:
    """A reader that remembers a few more files than one page needs, until they change."""
    return lru_cache(maxsize=10)(lambda path, changed, size: _READERS[name](path))


def scores(run: Run) -> dict[str, float]:
    return {key: value for key, value in run.metrics.items() if "/" not in key and key not in _BY_STEP}


def short_names(runs: Sequence[Run]) -> list[str]:
    """Each run's name, with just enough besides to tell it from the others."""
    several = len({run.experiment for run in runs}) > 1
    bases = [f"{run.experiment} {run.name}" if several else run.name for run in runs]
    names = []
    for run, base in zip(runs, bases, strict=True):
        namesakes = [other.params for other, name in zip(runs, bases, strict=True) if name == base]
        keys = [key for key in differing_settings(namesakes) if key in run.params]
        extra = [f"{key.removeprefix(run.name + '.')}={_tail(run.params[key])}" for key in keys[:2]]
        names.append(" ".join([base, *extra]))
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} {run.id[:6]}" for run, name in zip(runs, names, strict=True)
    ]


def _tail(value: str) -> str:
    return value if len(value) <= 16 else f"…{value[-15:]}"


def started(run: Run) -> str:
    return datetime.fromtimestamp(run.started).strftime("%Y-%m-%d %H:%M:%S")


def label(run: Run) -> str:
    """For a list of all runs."""
    name = run.name if run.name == run.experiment else f"{run.experiment} · {run.name}"
    return f"{name} · {started(run)} · {run.id[:8]}"
