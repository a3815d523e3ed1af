"""`python -m pipeline`: Hydra composes the config, and each job goes as a Job to the stages."""

import argparse
import gc
import io
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING
from unittest import mock

from hydra._internal.utils import get_args_parser
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from pipeline.composition import (
    build_job,
    compose_job,
    compose_secrets,
    convert_config_error,
    find_config_secrets,
    initialize_hydra,
    install_redacting_loader,
    list_choices,
    parse_command_line,
)
from pipeline.config_secrets import keep_environment_references
from pipeline.errors import PyrometerError
from pipeline.failures import describe_failure, exit_status, hushed, stop_on_signals
from pipeline.jobs.job import Job
from pipeline.multirun import run_sweep
from pipeline.overrides import CONF, CommandLine, parse_override, redact_override
from pipeline.redaction import Secrets, activate_secrets, use_secrets
from pipeline.tracking.aside import link_aside

if TYPE_CHECKING:
    from hydra._internal.hydra import Hydra

__all__ = ["CONF", "compose", "main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 if a job failed, 2 for a bad command line, and 128 + the signal if it was stopped."""
    if arguments is None:  # the process is ours
        gc.set_threshold(100_000)  # at the usual 700, a tenth of a run goes on collecting during imports
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that lacks a character must not fail the run
    try:
        with use_secrets(Secrets()), _exit_on_error():
            _run_command(sys.argv[1:] if arguments is None else arguments)
    finally:
        if arguments is None:
            gc.freeze()  # spares the exit a second spent collecting torch's and MLflow's objects


def compose(arguments: Sequence[str]) -> Job:
    """The job that a command line describes, without running it."""
    line = parse_command_line(arguments)
    with use_secrets(Secrets()), initialize_hydra(line) as app:
        return compose_job(app, line.overrides, line)


def _run_command(arguments: Sequence[str]) -> None:
    line = parse_command_line(arguments)
    with initialize_hydra(line) as app:
        if line.flags:
            return _show_information(app, line)
        config = app.compose_config("config", line.overrides, RunMode.MULTIRUN)
        if line.sweeping or config.hydra.mode == RunMode.MULTIRUN:
            run_sweep(app, config, line)
        else:
            _run_single_job(app, config, line)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except PyrometerError as error:
        print(f"Error: {describe_failure(error)}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:  # as from `--help | head`
        sys.exit(1)
    except KeyboardInterrupt as stop:
        print(describe_failure(stop), file=sys.stderr)
        sys.exit(exit_status(stop))


def _show_information(app: Hydra, line: CommandLine) -> None:
    """Hydra's own flags: --help, --cfg, --info and the like."""
    # Hydra 1.3 passes a lazy object as one option's help, which this check of Python 3.14 rejects.
    with mock.patch.object(argparse.ArgumentParser, "_check_help"):
        parser = get_args_parser()
    options = parser.parse_args(line.flags)
    if options.shell_completion:
        return app.shell_completion("config", line.overrides)
    if not (options.help or options.hydra_help or options.cfg or options.info):
        raise PyrometerError(f"A run cannot take {shlex.join(line.flags)}. See --help.")
    overrides = [values[0] for values in list_choices(app, line.overrides).values()]
    config_secrets = compose_secrets(app, overrides)
    options.overrides = [redact_override(override, config_secrets.redact_value) for override in overrides]
    install_redacting_loader(app, config_secrets)
    try:
        with keep_environment_references():
            if options.help:
                app.app_help("config", parser, options)
            elif options.hydra_help:
                app.hydra_help("config", parser, options)
            elif options.cfg:
                app.show_cfg("config", options.overrides, options.cfg, options.package, options.resolve)
            else:
                app.show_info(options.info, "config", options.overrides)
    except OmegaConfBaseException as error:
        raise convert_config_error(error) from error


def _run_single_job(app: Hydra, config: DictConfig, line: CommandLine) -> None:
    config_secrets = find_config_secrets(config)
    overrides = [
        override
        if parse_override(override).is_hydra_override()
        else redact_override(override, config_secrets.redact_value)
        for override in line.overrides
    ]
    install_redacting_loader(app, config_secrets)  # hydra.output_subdir makes Hydra save the config
    app.run("config", lambda redacted_config: _run_job(config, line), overrides)


def _run_job(config: DictConfig, line: CommandLine) -> None:
    with _exit_on_error():  # Hydra would add a line of its own
        job = build_job(config, line)
    activate_secrets(job.secrets)
    try:
        with link_aside() if job.stage in ("all", "evaluate") else nullcontext(), hushed(), stop_on_signals():
            from pipeline.stages import run_job

            run_job(job)
    except Exception as error:
        print(f"Error: {describe_failure(error)}", file=sys.stderr)
        sys.exit(1)
