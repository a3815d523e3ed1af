"""The same four questions, put to a SQLite file directly or to any store through MLflow's client.

The direct way spares the dashboard MLflow's import and its object mapping, which take seconds.
"""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from pipeline.tracking.runs import SWEEP_TAG_PREFIX, Run, make_run
from pipeline.tracking.store import connect, follow_move, locked

PAGE_SIZE = 1000
Point = tuple[int, int, float]  # step, milliseconds, value


@dataclass(frozen=True)
class Selection:
    experiments: dict[str, str]  # names by id
    tags: dict[str, str]
    changed_since: int | None = None  # milliseconds
    limit: int | None = None
    sweep: str | None = None


class FileQueries:
    def __init__(self, uri: str, database: Path) -> None:
        self._database = database
        with locked(uri):
            follow_move(database)

    def experiments(self) -> dict[str, str]:
        with self._connect() as connection:
            rows = connection.execute(
                "SELECT experiment_id, name FROM experiments WHERE lifecycle_stage = 'active'"
            )
            return {str(key): name for key, name in rows}

    def runs(self, selection: Selection) -> list[Run]:
        conditions = [
            "runs.lifecycle_stage = 'active'",
            f"experiment_id IN ({_marks(selection.experiments)})",
        ]
        values: list[Any] = list(selection.experiments)
        for tag in selection.tags.items():
            conditions.append(
                "EXISTS (SELECT 1 FROM tags WHERE run_uuid = runs.run_uuid AND key = ? AND value = ?)"
            )
            values += tag
        if selection.sweep:
            conditions.append(
                "EXISTS (SELECT 1 FROM tags WHERE run_uuid = runs.run_uuid "
                "AND (key = 'sweep' AND value = ? OR key = ?))"
            )
            values += [selection.sweep, SWEEP_TAG_PREFIX + selection.sweep]
        if selection.changed_since is not None:
            conditions.append("(status = 'RUNNING' OR end_time >= ?)")
            values.append(selection.changed_since)
        return self._select(" AND ".join(conditions), values, selection.limit)

    def run(self, run_id: str) -> Run | None:
        return next(iter(self._select("run_uuid = ?", [run_id], 1)), None)

    def history(self, run_id: str, metric: str) -> list[Point]:
        query = "SELECT step, timestamp, value, is_nan FROM metrics WHERE run_uuid = ? AND key = ?"
        with self._connect() as connection:
            rows = connection.execute(query, (run_id, metric))
            return [(step, time, math.nan if is_nan else value) for step, time, value, is_nan in rows]

    def _select(self, condition: str, values: list[Any], limit: int | None) -> list[Run]:
        fields = ("id", "name", "experiment", "status", "start_time", "end_time", "artifact_uri")
        with self._connect() as connection:
            rows = connection.execute(
                "SELECT run_uuid, runs.name, experiments.name, status, start_time, end_time, artifact_uri "
                f"FROM runs JOIN experiments USING (experiment_id) WHERE {condition} "
                "ORDER BY start_time DESC, run_uuid LIMIT ?",
                [*values, -1 if limit is None else limit],
            ).fetchall()
            ids = [row[0] for row in rows]
            tags, params = (_pairs(connection, table, "value", ids) for table in ("tags", "params"))
            metrics = _pairs(connection, "latest_metrics", "CASE WHEN is_nan THEN 'nan' ELSE value END", ids)
        return [
            make_run(
                **dict(zip(fields, row, strict=True)),
                tags=tags[row[0]],
                params=params[row[0]],
                metrics={name: float(value) for name, value in metrics[row[0]].items()},
            )
            for row in rows
        ]

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self._database.as_uri()}?mode=rw", uri=True, timeout=20))


class ClientQueries:
    def __init__(self, uri: str) -> None:
        self.client = connect(uri)

    def experiments(self) -> dict[str, str]:
        return {found.experiment_id: found.name for found in _pages(self.client.search_experiments)}

    def runs(self, selection: Selection) -> list[Run]:
        if any(set("'`") & set(value) for value in (*selection.tags.values(), selection.sweep or "")):
            return []  # a filter cannot quote these characters, and no tag has them
        # A filter has no "or", so each combination of these is a search.
        options = [[f"tags.`{tag}` = '{value}'"] for tag, value in selection.tags.items()]
        if selection.changed_since is not None:
            options.append(
                ["attributes.status = 'RUNNING'", f"attributes.end_time >= {selection.changed_since}"]
            )
        if sweep := selection.sweep:
            options.append([f"tags.sweep = '{sweep}'", f"tags.`{SWEEP_TAG_PREFIX}{sweep}` LIKE '%'"])
        found = {}  # by id, as a run that starts meanwhile shifts the pages
        for alternative in product(*options):
            pages = _pages(
                self.client.search_runs,
                list(selection.experiments),
                " and ".join(alternative),
                max_results=min(PAGE_SIZE, selection.limit or PAGE_SIZE),
            )
            for run in islice(pages, selection.limit):
                found[run.info.run_id] = _from_entity(run, selection.experiments[run.info.experiment_id])
        return sorted(found.values(), key=lambda run: (-run.started, run.id))[: selection.limit]

    def run(self, run_id: str) -> Run | None:
        from mlflow.exceptions import MlflowException

        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                return None
            raise
        return _from_entity(run, self.client.get_experiment(run.info.experiment_id).name)

    def history(self, run_id: str, metric: str) -> list[Point]:
        return [
            (point.step, point.timestamp, point.value)
            for point in self.client.get_metric_history(run_id, metric)
        ]


def _marks(values: Any) -> str:
    return ", ".join("?" * len(values))


def _pairs(
    connection: sqlite3.Connection, table: str, value: str, ids: list[str]
) -> dict[str, dict[str, Any]]:
    pairs: dict[str, dict[str, Any]] = defaultdict(dict)
    for start in range(0, len(ids), PAGE_SIZE):
        page = ids[start : start + PAGE_SIZE]
        query = f"SELECT run_uuid, key, {value} FROM {table} WHERE run_uuid IN ({_marks(page)})"
        for run_id, key, item in connection.execute(query, page):
            pairs[run_id][key] = item
    return pairs


def _pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Every result: MLflow's searches stop silently at the end of a page."""
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _from_entity(run: Any, experiment: str) -> Run:
    return make_run(
        id=run.info.run_id,
        name=run.info.run_name,
        experiment=experiment,
        status=run.info.status,
        start_time=run.info.start_time,
        end_time=run.info.end_time,
        artifact_uri=run.info.artifact_uri,
        tags=run.data.tags,
        params=run.data.params,
        metrics=run.data.metrics,
    )
