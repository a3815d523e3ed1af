"""The calls that write to a store. They take and give plain values, so another process can make them."""

from typing import TYPE_CHECKING

from pipeline.tracking.store import ROOT_TAG, artifact_root, connect, database_file, locked

if TYPE_CHECKING:  # it brings NumPy, which --help does without
    from pipeline.tracking.journal import Point


class Link:
    def open(self, uri: str, name: str, folder_name: str) -> tuple[str, bool]:
        """Finds or creates an experiment, and gives its id and whether it was deleted."""
        self._client = connect(uri)
        with locked(uri):
            if not self._client.get_experiment_by_name(name):
                self._create(uri, name, folder_name)
            experiment = self._client.get_experiment_by_name(name)
        assert experiment
        self._experiment_id = experiment.experiment_id
        return experiment.experiment_id, experiment.lifecycle_stage == "deleted"

    def create_run(self, name: str, started: float, tags: dict[str, str]) -> str:
        return self._client.create_run(self._experiment_id, int(started * 1000), tags, name).info.run_id

    def reopen_runs(self, job: str) -> dict[tuple[str, str], str]:
        """The ids of a job's runs by kind and name, cleared of the reason for which they had ended."""
        found = self._client.search_runs([self._experiment_id], f"tags.job = '{job}'")
        for run in found:
            if "reason" in run.data.tags:
                self._client.delete_tag(run.info.run_id, "reason")
        return {(run.data.tags["kind"], run.info.run_name): run.info.run_id for run in found}

    def log(self, run: str, points: list[Point], tags: dict[str, str], params: dict[str, str]) -> None:
        """In one batch: a call for each point is forty times slower."""
        from mlflow.entities import Metric, Param, RunTag

        self._client.log_batch(
            run,
            [Metric(name, value, int(seconds * 1000), step) for name, value, step, seconds in points],
            [Param(*pair) for pair in params.items()],
            [RunTag(*pair) for pair in tags.items()],
            synchronous=True,  # under MLFLOW_ENABLE_ASYNC_LOGGING, an error would be lost
        )

    def log_file(self, run: str, file: str) -> None:
        self._client.log_artifact(run, file)

    def end_run(self, run: str, status: str) -> None:
        self._client.set_terminated(run, status)

    def _create(self, uri: str, name: str, folder_name: str) -> None:
        from mlflow.exceptions import MlflowException

        location, tags = None, {}
        if database := database_file(uri):  # MLflow's default is under the working directory
            tags[ROOT_TAG] = artifact_root(database).as_uri()
            location = f"{tags[ROOT_TAG]}/{folder_name}"
        try:
            self._client.create_experiment(name, location, tags)
        except MlflowException:  # on a server, another process may have come first
            if not self._client.get_experiment_by_name(name):
                raise
