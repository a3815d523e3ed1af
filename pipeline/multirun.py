"""`python -m pipeline -m`: hands a sweep's jobs to a launcher of Hydra's, which never sees their secrets."""

import json
import math
import os
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from pipeline.composition import (
    build_job,
    compose_job,
    compose_secrets,
    get_unresolved,
    install_redacting_loader,
    list_choices,
    make_origin,
    uses_table_reader,
)
from pipeline.config_secrets import ConfigSecrets
from pipeline.errors import PyrometerError
from pipeline.failures import describe_failure, hushed, stop_on_signals
from pipeline.jobs.job import Job, Origin
from pipeline.names import encode_text
from pipeline.overrides import (
    CommandLine,
    depends_on_reader,
    get_override_key,
    parse,
    parse_override,
    quoted,
    redact_override,
    translate_override,
)
from pipeline.redaction import MASK, Secrets, use_secrets
from pipeline.sweeps.launchers import prepared
from pipeline.sweeps.outcomes import Outcome, conclude
from pipeline.sweeps.processes import Sweep, run_apart, stop_workers

if TYPE_CHECKING:
    from hydra._internal.hydra import Hydra

HIDDEN_OVERRIDES_VARIABLE = "PYROMETER_HIDDEN_OVERRIDES"
MAX_SWEPT_VALUE_LENGTH = 200


@dataclass(frozen=True)
class SweepContext:
    """What a launcher passes to each job. It may write this to a file, so it holds no secret."""

    sweep: Sweep
    line: CommandLine  # without its overrides
    loader: ConfigLoader  # composes the config with its secrets


def run_sweep(app: Hydra, config: DictConfig, line: CommandLine) -> None:
    with tempfile.TemporaryDirectory(prefix="pyrometer-") as scratch:
        own_overrides = [f"hydra.sweep.dir={quoted(scratch)}", "hydra.mode=MULTIRUN"]
        line, overrides = _add_sweeper_params(app, config, line)
        choices = list_choices(app, overrides)
        example_overrides = [values[0] for values in choices.values()]
        try:  # a mistake that all jobs share is reported once, before any is launched
            example = compose_job(app, example_overrides, line)
        except PyrometerError:
            example_overrides = [values[-1] for values in choices.values()]
            example = compose_job(app, example_overrides, line)
        config_secrets = compose_secrets(app, example_overrides)
        tracking_uris = _list_tracking_uris(app, choices, example, example_overrides, line)
        overrides, hidden_overrides = _hide_overrides(overrides, choices, config_secrets)
        config = app.compose_config("config", [*own_overrides, *line.overrides], RunMode.MULTIRUN)
        HydraConfig.instance().set_config(config)
        launcher: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        HydraConfig.instance().cfg = None  # launchers pickle it
        job_count = math.prod(map(len, choices.values()))
        private_environment = {HIDDEN_OVERRIDES_VARIABLE: json.dumps(hidden_overrides)}
        preparation = prepared(launcher, example, job_count, Path(scratch), private_environment)
        with preparation as (sweep, for_launcher):
            context = SweepContext(sweep, replace(line, overrides=[]), app.config_loader)
            install_redacting_loader(app, config_secrets)
            try:
                with hushed(), stop_on_signals(first=stop_workers):
                    task = partial(_run_in_sweep, context=context)
                    batches = app.multirun("config", task, [*own_overrides, *overrides, *for_launcher])
            except HydraException:
                raise
            except Exception as error:
                sys.exit(f"Error: The launcher failed: {describe_failure(error)}")
            finally:
                stop_workers()
    outcomes = [result.return_value for batch in batches for result in batch]
    if not conclude(outcomes, sweep.id, tracking_uris):
        sys.exit(1)


def _get_sweeper_params(config: DictConfig) -> dict[str, str]:
    return get_unresolved(config.hydra.sweeper).get("params") or {}


def _add_sweeper_params(app: Hydra, config: DictConfig, line: CommandLine) -> tuple[CommandLine, list[str]]:
    """Return `line` with the keys of hydra.sweeper.params as swept, and the overrides of both."""
    params = [f"{key}={value}" for key, value in _get_sweeper_params(config).items()]
    if any(map(depends_on_reader, params)) and not line.reads_table:
        others = parse(["-m", *(param for param in params if not depends_on_reader(param))]).overrides
        line = replace(line, reads_table=uses_table_reader(app, [*others, *line.overrides]))
    translated = [translate_override(param, True, line.config_dir, line.reads_table) for param in params]
    by_key = {get_override_key(override): override for override in [*translated, *line.overrides]}
    return replace(line, swept=[*map(get_override_key, params), *line.swept]), list(by_key.values())


def _list_tracking_uris(
    app: Hydra, choices: dict[str, list[str]], example: Job, example_overrides: list[str], line: CommandLine
) -> list[str]:
    swept_uris = choices["tracking.uri"] if "tracking.uri" in line.swept else []
    jobs = [example, *(compose_job(app, [*example_overrides, uri], line) for uri in swept_uris)]
    return [job.tracking_uri for job in jobs if job.tracking_uri]


def _hide_overrides(
    overrides: list[str], choices: dict[str, list[str]], config_secrets: ConfigSecrets
) -> tuple[list[str], dict[str, str]]:
    """Return `overrides` with a placeholder for each value that holds a secret, and what each stands for.

    Hydra saves a sweep's overrides, and submitit pickles them.
    """
    visible_overrides = []
    hidden_overrides: dict[str, str] = {}
    for override in overrides:
        key = override.partition("=")[0]
        values = choices[key.lstrip("+")]
        if not parse_override(override).is_hydra_override() and any(
            redact_override(value, config_secrets.redact_value) != value for value in values
        ):
            placeholders = [quoted(f"{MASK}{number}") for number in range(1, len(values) + 1)]
            hidden_overrides |= {
                f"{key}={placeholder}": value for placeholder, value in zip(placeholders, values, strict=True)
            }
            override = f"{key}={','.join(placeholders)}"
        visible_overrides.append(override)
    return visible_overrides, hidden_overrides


def _run_in_sweep(redacted_config: DictConfig, context: SweepContext) -> Outcome:
    """Called in a launcher's worker."""
    launched_config: Any = HydraConfig.instance().cfg
    visible_overrides = get_unresolved(launched_config.hydra.overrides.task)
    add_sweep = partial(_add_sweep_to_origin, context=context, visible_overrides=visible_overrides)
    with use_secrets(Secrets()):
        try:
            with context.sweep.entered():
                hidden_overrides = json.loads(os.environ.get(HIDDEN_OVERRIDES_VARIABLE, "{}"))
                overrides = [_reveal_override(override, hidden_overrides) for override in visible_overrides]
                config = context.loader.load_sweep_config(launched_config, overrides)
                return run_apart(build_job(config, context.line, add_sweep), context.sweep)
        except PyrometerError as error:
            label = add_sweep(make_origin(visible_overrides, context.line)).label
            return Outcome(label=label, status="failed", reason=describe_failure(error))


def _add_sweep_to_origin(origin: Origin, context: SweepContext, visible_overrides: list[str]) -> Origin:
    """Swept secrets are told apart by their placeholders' numbers, as in `data.password=***#2`."""
    numbers = {
        get_override_key(override): _get_placeholder_number(override) for override in visible_overrides
    }
    varied = {}
    for override in origin.overrides:
        key, value = get_override_key(override), override.partition("=")[2]
        if key in context.line.swept:
            suffix = f"#{numbers[key]}" if numbers.get(key) and MASK in value else ""
            varied[key] = encode_text(value, MAX_SWEPT_VALUE_LENGTH) + suffix
    return replace(origin, sweep=context.sweep.id, varied=varied)


def _reveal_override(override: str, hidden_overrides: dict[str, str]) -> str:
    if override not in hidden_overrides and _get_placeholder_number(override):
        raise PyrometerError(
            f"{get_override_key(override)} is a secret, which jobs inherit in the environment "
            f"variable {HIDDEN_OVERRIDES_VARIABLE}. Let the scheduler export the environment."
        )
    return hidden_overrides.get(override, override)


def _get_placeholder_number(override: str) -> str | None:
    match = re.fullmatch(rf"[^=]+='{re.escape(MASK)}(\d+)'", override)
    return match[1] if match else None
