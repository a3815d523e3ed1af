"""Reads runs back. Nothing here creates a store."""

import atexit
import shutil
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.tracking.queries import ClientQueries, FileQueries, Selection
from pipeline.tracking.runs import FORMAT_TAG, History, Run, encode_run_name
from pipeline.tracking.store import connect, database_file, local_path, resolve_uri, store_errors

__all__ = ["History", "Run", "Store"]

FIT_FILES = ("posterior.nc", "report.npz", "model.npz")  # `pipeline.load` reads them from one directory


class Store:
    """The runs that Pyrometer logged to one MLflow store. A store that cannot be read is a PyrometerError."""

    def __init__(self, uri: str | None = None) -> None:
        self.uri = resolve_uri(uri)

    def exists(self) -> bool:
        database = database_file(self.uri)
        return database is None or database.exists()

    def experiments(self) -> list[str]:
        return sorted(name for key, name in self._experiment_names().items() if key != "0")  # 0 is "Default"

    def runs(
        self,
        *,
        experiment: str | None = None,
        kind: str | None = None,
        parent: str | None = None,
        sweep: str | None = None,
        job: str | None = None,
        changed_since: float | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """Runs, newest first: all that match, or the first `limit`.

        `changed_since`, in seconds since the epoch, keeps those that are still open or ended after it.
        `sweep` keeps those that the sweep ran or skipped, with their `sweep_overrides` in that sweep.
        """
        experiment = experiment and encode_run_name(experiment)
        names = {key: name for key, name in self._experiment_names().items() if experiment in (None, name)}
        if not names:
            return []
        tags = {**FORMAT_TAG, "kind": kind, "mlflow.parentRunId": parent, "job": job}
        since = None if changed_since is None else int(changed_since * 1000)
        with store_errors(self.uri):
            runs = self._queries.runs(
                Selection(names, {tag: value for tag, value in tags.items() if value}, since, limit, sweep)
            )
        return [run.view_in_sweep(sweep) for run in runs] if sweep else runs

    def run(self, run_id: str) -> Run:
        with store_errors(self.uri):
            if self.exists() and (run := self._queries.run(run_id)):
                return run
        raise PyrometerError(f"There is no run {run_id} in this store.")

    def history(self, run: Run, metric: str) -> History:
        """Every logged point of a metric, in order of step."""
        with store_errors(self.uri):
            points = sorted(self._queries.history(run.id, metric))
        steps, times, values = np.array(points, dtype=float).reshape(-1, 3).T
        return History(steps=steps.astype(int), seconds=(times - times[:1]) / 1000, values=values)

    def artifact(self, run: Run, name: str) -> Path:
        """A run's file on this machine. Treat it as read-only."""
        folder = local_path(run.artifact_uri)
        path = (folder or self._downloads / run.id / str(run.ended)) / name
        if folder is None and not path.exists():
            self._download(run, name, path)
        if not path.exists():
            raise PyrometerError(f"The run {run.name} ({run.id[:8]}) has no {name}.")
        return path

    def _download(self, run: Run, name: str, target: Path) -> None:
        # Through a scratch folder, so that half a download is never taken for the file.
        with store_errors(self.uri), tempfile.TemporaryDirectory(dir=self._downloads) as scratch:
            client = connect(self.uri)
            names = set(FIT_FILES) if name == "posterior.nc" else {name}
            for found in names & {file.path for file in client.list_artifacts(run.id)}:
                target.parent.mkdir(parents=True, exist_ok=True)
                Path(client.download_artifacts(run.id, found, scratch)).replace(
                    target.with_name(Path(found).name)
                )

    @cached_property
    def _queries(self) -> FileQueries | ClientQueries:
        database = database_file(self.uri)
        return FileQueries(self.uri, database) if database else ClientQueries(self.uri)

    @cached_property
    def _downloads(self) -> Path:
        folder = tempfile.mkdtemp(prefix="pyrometer-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)  # a path may outlive this Store
        return Path(folder)

    def _experiment_names(self) -> dict[str, str]:
        with store_errors(self.uri):
            return self._queries.experiments() if self.exists() else {}
