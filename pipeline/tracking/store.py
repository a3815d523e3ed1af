"""Finds and opens an MLflow store. A local SQLite one is created whole, and repaired when it has moved."""

import importlib
import os
import re
import socket
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from filelock import FileLock

from pipeline.errors import PyrometerError
from pipeline.names import escape_surrogates
from pipeline.redaction import MASK, Secrets, find_secrets, redact_error, redact_text, redact_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"
ROOT_TAG = "pyrometer.artifact_root"  # on an experiment whose artifacts lie beside the database

# MLflow reads these as it is imported. The first two keep it from calling home.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs, with a traceback, the errors that it also raises
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default a server that is down takes minutes to say so.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
FIRST_CONTACT_TIMEOUT_SECONDS = 15  # later requests, uploads among them, have MLflow's own timeout


def named_uri(uri: str | None) -> str | None:
    return uri or os.environ.get("MLFLOW_TRACKING_URI")


def resolve_uri(uri: str | None = None) -> str:
    """The given store, else MLFLOW_TRACKING_URI, else ./mlflow.db; a local one by its absolute path."""
    uri = named_uri(uri) or "mlflow.db"
    if "://" not in uri and uri.endswith((".db", ".sqlite")):
        return _sqlite_uri(Path(uri).expanduser())
    database = database_file(uri)
    return _sqlite_uri(database) if database else uri


def database_file(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))) if uri.startswith(SQLITE) else None


def artifact_root(database: Path) -> Path:
    return database.parent / "mlruns"


def local_path(uri: str) -> Path | None:
    """Where an artifact URI points on this machine, if it does."""
    if uri.startswith("file:"):
        return Path(url2pathname(urlsplit(uri).path))
    return Path(uri) if Path(uri).is_absolute() else None


def describe(uri: str) -> str:
    """A store's name, fit to print: it has no password."""
    return str(database_file(uri) or without_password(uri))


def without_password(uri: str) -> str:
    return redact_text(redact_uri(uri)) if "://" in uri and not database_file(uri) else uri


def find_store_secrets(uri: str | None = None) -> Secrets:
    """Return the credentials in `uri` and in MLflow's environment variables."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_TRACKING_")}
    variables.pop("MLFLOW_TRACKING_AUTH", None)  # the name of a plugin
    return Secrets(find_secrets("store", {"uri": uri, **variables}))


def restore_uri(stored_uri: str | None, known_uris: Iterable[str] = ()) -> str | None:
    """Undo `without_password`: a masked `stored_uri` must match `known_uris` or MLFLOW_TRACKING_URI."""
    if stored_uri is None or MASK not in stored_uri:
        return stored_uri
    pattern = ".+".join(map(re.escape, stored_uri.split(MASK)))
    for uri in (*known_uris, os.environ.get("MLFLOW_TRACKING_URI", "")):
        if re.fullmatch(pattern, uri, re.DOTALL):
            return uri
    raise PyrometerError(f"Set MLFLOW_TRACKING_URI to {stored_uri} with its password.")


def import_mlflow(module: str = "mlflow") -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    importlib.import_module(module)


def connect(uri: str) -> MlflowClient:
    """A client of the store at a resolved URI."""
    import_mlflow()
    import sqlalchemy
    from mlflow import MlflowClient

    with store_errors(uri):
        if database := database_file(uri):
            database.parent.mkdir(parents=True, exist_ok=True)
            with locked(uri):
                if not database.exists():
                    _create(database)
                follow_move(database)
                return MlflowClient(uri)
        if uri.startswith(("postgresql", "mysql", "mssql")):  # MLflow would try for 100 seconds
            sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
        elif uri.startswith(("http://", "https://")):
            _require_reply(uri)
        return MlflowClient(uri)


def _require_reply(uri: str) -> None:
    """Fail soon if the server at `uri` is unresponsive. Any reply will do."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    timeout = int(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", FIRST_CONTACT_TIMEOUT_SECONDS))
    http_request(get_default_host_creds(uri), "/health", "GET", timeout=timeout, raise_on_status=False)


@contextmanager
def locked(uri: str) -> Iterator[None]:
    """Keep other processes out of a local store's set-up, which MLflow does with no lock."""
    if database := database_file(uri):
        with FileLock(f"{database}.lock"):
            yield
    else:
        yield


@contextmanager
def store_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except PyrometerError:
        raise
    except Exception as error:  # each database driver and artifact service has its own kinds
        cause = redact_error(find_store_secrets(uri).mask_values(_cause(error))).strip().partition("\n")[0]
        raise PyrometerError(f"Cannot use the MLflow store at {describe(uri)}: {cause}") from error


def _cause(error: BaseException) -> str:
    """The system's own words, such as "Connection refused", from under the libraries' layers."""
    link: BaseException | None = error
    while link:
        if isinstance(link, ConnectionError | TimeoutError | socket.gaierror):
            return link.strerror or str(link)
        link = link.__context__
    return str(error)


def _sqlite_uri(database: Path) -> str:
    path = database.resolve().as_posix()
    if escape_surrogates(path) != path:
        raise PyrometerError(
            f"MLflow cannot open a store at {escape_surrogates(path)}, as that path is not UTF-8. "
            "Set tracking.uri or MLFLOW_TRACKING_URI to another."
        )
    # Unquoted, a path with ? or % in it silently opens another, empty database.
    return SQLITE + quote(path, safe="/:")


def _create(database: Path) -> None:
    """Build under another name, since a store whose first migration was interrupted never opens again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for stale in database.parent.iterdir():
        if stale.name.startswith(f"{database.name}.new-"):
            stale.unlink()
    # MLflow keeps an engine for each URI, so the name must be new to this process.
    unfinished = database.with_name(f"{database.name}.new-{os.urandom(4).hex()}")
    SqlAlchemyStore(_sqlite_uri(unfinished), artifact_root(database).as_uri()).engine.dispose()
    os.replace(unfinished, database)


def follow_move(database: Path) -> None:
    """Point artifact addresses, which MLflow keeps absolute, at the mlruns folder beside the database."""
    here = artifact_root(database).as_uri()
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
            return
        moved = connection.execute(
            "SELECT experiment_id, value FROM experiment_tags WHERE key = ? AND value != ?", (ROOT_TAG, here)
        ).fetchall()
        for experiment, before in moved:
            names = {"id": experiment, "before": before, "here": here, "tag": ROOT_TAG}
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1) "
                    f"WHERE experiment_id = :id AND substr({column}, 1, length(:before)) = :before",
                    names,
                )
            connection.execute(
                "UPDATE experiment_tags SET value = :here WHERE experiment_id = :id AND key = :tag", names
            )
