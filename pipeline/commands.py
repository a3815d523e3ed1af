"""`pyrometer`: look at the runs in ./mlflow.db, or at MLFLOW_TRACKING_URI."""

import argparse
import os
import socket
import sys
from collections.abc import Sequence
from datetime import datetime
from importlib import metadata, util
from pathlib import Path
from typing import NoReturn

from pipeline import predict_command
from pipeline.errors import PyrometerError
from pipeline.failures import describe_failure
from pipeline.redaction import Secrets, find_secrets, redact_error, use_secrets
from pipeline.tracking.store import (
    ENVIRONMENT,
    artifact_root,
    connect,
    database_file,
    describe,
    find_store_secrets,
    resolve_uri,
)

LOOPBACK = "127.0.0.1"
FIRST_RUN = "python -m pipeline +experiment=linreg"


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if given[:1] == ["run"]:
        from pipeline.cli import main as run

        return run(given[1:])
    with use_secrets(Secrets(find_secrets("arguments", given)) | find_store_secrets()):
        _run_command(given)


def _run_command(arguments: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        return parser.print_help()
    try:
        uri = resolve_uri(options.tracking_uri)
        if options.command == "runs":
            list_runs(uri, options.experiment, options.limit or None)
        elif options.command == "predict":
            predict_command.predict(options, uri)
        elif options.command == "rank":
            predict_command.rank(options, uri)
        elif options.command == "log":
            from pipeline.jobs.backlog import log_all

            log_all(options.out, options.tracking_uri)
        elif options.command == "dashboard":
            start_dashboard(uri, options.port)
        else:
            start_ui(uri, options.port)
    except PyrometerError as error:
        sys.exit(f"Error: {describe_failure(error)}")
    except BrokenPipeError:  # as from `runs | head`
        sys.exit(1)


def list_runs(uri: str, experiment: str | None, limit: int | None) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from pipeline.inference.settings import require_choice
    from pipeline.tracking.reader import Store

    store = Store(uri)
    if experiment and (known := store.experiments()):
        require_choice("--experiment", experiment, known)
    runs = store.runs(experiment=experiment, kind="fit", limit=limit and limit + 1)
    if not runs:
        return print(f"There are no runs in {describe(uri)}. Start with: {FIRST_RUN}")
    table = Table(box=None, pad_edge=False)
    for title in ("run", "started", "experiment", "fit", "status", "verdict", "engine", "rmse", "overrides"):
        table.add_column(title, no_wrap=title != "overrides")
    for run in runs[:limit]:
        table.add_row(
            run.id[:8],
            f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}",
            *map(
                Text,
                (
                    run.experiment,
                    run.name,
                    run.status,
                    run.tags.get("verdict", ""),
                    run.tags.get("engine", ""),
                ),
            ),
            f"{run.metrics['rmse']:.4g}" if "rmse" in run.metrics else "",
            # Runs of format 1 may hold passwords.
            Text(redact_error(run.reason.splitlines()[-1] if run.reason else " ".join(run.overrides))),
        )
    console = Console()
    console.width = max(console.width, 120) if console.is_terminal else 1000
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
    if limit and len(runs) > limit:
        print(f"These are the newest {limit}. --limit 0 lists all.")


def start_dashboard(uri: str, port: int | None) -> NoReturn:
    package = util.find_spec("dashboard")
    assert package and package.origin
    options = {
        "server.address": LOOPBACK,
        "server.port": _free_port(port, 8501),
        "server.showEmailPrompt": "false",
        "browser.gatherUsageStats": "false",
    }
    script = str(Path(package.origin).with_name("app.py"))
    _become(["streamlit", "run", script, *(f"--{name}={value}" for name, value in options.items())], uri)


def start_ui(uri: str, port: int | None) -> None:
    if uri.startswith(("http://", "https://")):
        return print(f"That server has MLflow's UI already: {describe(uri)}")
    database = database_file(uri)
    if database and not database.exists():
        raise PyrometerError(f"There is no store at {database}. Start with: {FIRST_RUN}")
    port = _free_port(port, 5000)
    connect(uri)  # names what is wrong with the store, and repairs one that has moved
    print(f"MLflow's UI for {describe(uri)} is starting at http://{LOOPBACK}:{port}", flush=True)
    # By default it starts sixteen processes. The URI stays out of the arguments, which all users can read.
    os.environ |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    artifacts = ["--default-artifact-root", artifact_root(database).as_uri()] if database else []
    server = [
        "--host",
        LOOPBACK,
        "--port",
        str(port),
        "--workers",
        "1",
        "--uvicorn-opts",
        "--log-level warning",
    ]
    _become(["mlflow", "server", *server, *artifacts], uri)


def _become(module: list[str], uri: str) -> NoReturn:
    """Replace this process, so that a signal reaches the server itself and nothing outlives it."""
    # -P: a dashboard.py or mlflow.py in the working directory must not stand in for the package.
    environment = {**ENVIRONMENT, **os.environ, "MLFLOW_TRACKING_URI": uri}
    os.execve(sys.executable, [sys.executable, "-P", "-m", *module], environment)


def _free_port(chosen: int | None, usual: int) -> int:
    if chosen is not None and not 0 < chosen < 65536:
        raise PyrometerError(f"--port must be from 1 to 65535, not {chosen}.")
    for port in [chosen] if chosen else range(usual, usual + 100):
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            continue
        return port
    raise PyrometerError(f"Port {chosen or usual} is not free. Choose another with --port.")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pyrometer", description=__doc__)
    parser.add_argument("--version", action="version", version=metadata.version("pyrometer"))
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("run", help="the same as python -m pipeline")
    dashboard = commands.add_parser("dashboard", help="compare runs in the browser")
    ui = commands.add_parser("ui", help="open MLflow's own UI")
    runs = commands.add_parser("runs", help="list the newest fits")
    predict = commands.add_parser("predict", help="predict new rows from a run")
    predict_command.add_arguments(predict)
    rank = commands.add_parser("rank", help="rank runs by leave-one-out score")
    predict_command.add_rank_arguments(rank)
    log = commands.add_parser("log", help="log finished runs that the store missed")
    log.add_argument("out", type=Path, help="a run's out, or a folder above several")
    log.add_argument("--tracking-uri", help="default: the store that the run was meant for")
    for command in (dashboard, ui):
        command.add_argument("--port", type=int)
    runs.add_argument("--experiment")
    runs.add_argument("--limit", type=_count, default=50, help="0 for all (default: 50)")
    for command in (dashboard, ui, runs, predict, rank):
        command.add_argument("--tracking-uri", help="default: MLFLOW_TRACKING_URI, else ./mlflow.db")
    return parser
