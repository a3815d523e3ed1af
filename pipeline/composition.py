"""From a command line, through Hydra's config, to a Job."""

import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from pipeline.config_secrets import (
    ConfigSecrets,
    RedactingConfigLoader,
    convert_environment_numbers,
)
from pipeline.errors import PyrometerError
from pipeline.jobs.job import Job, Origin, get_builtin_keys, make_job
from pipeline.overrides import (
    CONF,
    TEXT_KEYS,
    CommandLine,
    depends_on_reader,
    format_override,
    parse,
    redact_override,
)
from pipeline.redaction import add_secrets, redact_error
from pipeline.table_settings import TABLE_READER, get_text_settings
from pipeline.tracking.store import find_store_secrets

if TYPE_CHECKING:
    from hydra._internal.hydra import Hydra

EXTRAS = {"ray": "ray", "submitit_slurm": "slurm", "submitit_local": "slurm"}  # by the launcher that needs it


def parse_command_line(arguments: Sequence[str]) -> CommandLine:
    """`data.features=3` is a column's name to the table reader, and a number to any other data.function."""
    line = parse([argument for argument in arguments if not depends_on_reader(argument)])
    if not any(map(depends_on_reader, arguments)):
        return line
    with initialize_hydra(line) as app:
        return parse(arguments, reads_table=uses_table_reader(app, line.overrides))


def uses_table_reader(app: Hydra, overrides: list[str]) -> bool:
    choices = list_choices(app, overrides)
    sources = [values for key, values in choices.items() if key in ("experiment", "data", "data.function")]
    first_choices = [values[0] for values in choices.values()]
    for source in itertools.product(*sources):
        replacements = {override.partition("=")[0]: override for override in source}
        selected = [replacements.get(override.partition("=")[0], override) for override in first_choices]
        config = app.compose_config("config", selected, RunMode.MULTIRUN)
        if _is_table_config(config):
            return True
    return False


@contextmanager
def initialize_hydra(line: CommandLine) -> Iterator[Hydra]:
    """Not through @hydra.main, which discards what a sweep's jobs return."""
    with hydra.initialize_config_dir(str(CONF), job_name="pyrometer", version_base="1.3"):
        app = GlobalHydra.instance().hydra
        assert app
        if line.config_dir:
            loader: Any = app.config_loader
            places = loader.get_search_path()
            places.prepend("command-line", f"file://{line.config_dir}", SearchPathQuery(provider="schema"))
            loader.repository.initialize_sources(places)
        try:
            yield app
        except HydraException as error:
            missing = error.missing_cfg_file if isinstance(error, MissingConfigException) else None
            if extra := EXTRAS.get(str(missing).removeprefix("hydra/launcher/")):
                hint = f"In a clone of Pyrometer: pip install '.[{extra}]'"
                raise PyrometerError(f"That launcher is not installed. {hint}") from error
            raise PyrometerError(str(error).partition("Config search path")[0].strip()) from error


def list_choices(app: Hydra, overrides: list[str]) -> dict[str, list[str]]:
    """Return, by key, an override for each value that `overrides` give it."""
    choices = {}
    for override, parsed in zip(
        overrides, OverridesParser.create(app.config_loader).parse_overrides(overrides), strict=True
    ):
        key = parsed.get_key_element()
        is_swept = parsed.is_sweep_override()
        choices[key.lstrip("+")] = (
            [f"{key}={value}" for value in parsed.sweep_string_iterator()] if is_swept else [override]
        )
    return choices


def install_redacting_loader(app: Hydra, config_secrets: ConfigSecrets) -> None:
    search_path = app.config_loader.get_search_path()
    app.config_loader = RedactingConfigLoader(search_path, config_secrets.get_hidden_keys())


def compose_job(app: Hydra, overrides: list[str], line: CommandLine) -> Job:
    return build_job(app.compose_config("config", overrides, RunMode.MULTIRUN), line)


def compose_secrets(app: Hydra, overrides: list[str]) -> ConfigSecrets:
    return find_config_secrets(app.compose_config("config", overrides, RunMode.MULTIRUN))


def find_config_secrets(config: DictConfig) -> ConfigSecrets:
    return _find_secrets(_get_task_config(config), config)


def _find_secrets(task: DictConfig, config: DictConfig) -> ConfigSecrets:
    """Return the secrets of `task`, which is `config` without Hydra's node, and mask them from here on."""
    config_secrets = ConfigSecrets(task, get_builtin_keys(get_unresolved(task), _load_shipped(config)))
    add_secrets(config_secrets.secrets)
    return config_secrets


def make_origin(overrides: Sequence[str], line: CommandLine) -> Origin:
    """`overrides` are those of one job, without their secrets."""
    typed_overrides = [
        format_override(override, line.reads_table)
        for override in overrides
        if not override.lstrip("+").startswith(("stage=", "launcher=", "hydra/"))
    ]
    directory_flag = ["--config-dir", str(line.config_dir)] if line.config_dir else []
    arguments = ["python", "-m", "pipeline", *typed_overrides, *directory_flag]
    return Origin(
        command=" ".join(map(_quote_argument, arguments)),
        overrides=tuple(typed_overrides),
        config_dir=line.config_dir,
    )


def _quote_argument(argument: str) -> str:
    """Quote for the shell, with the bytes of a file name that are not UTF-8 as `$'\\xe9'`."""
    return re.sub(r"[\udc80-\udcff]", lambda byte: rf"'$'\x{ord(byte[0]) & 0xFF:x}''", shlex.quote(argument))


def build_job(
    config: DictConfig, line: CommandLine, extend_origin: Callable[[Origin], Origin] = replace
) -> Job:
    """`config` is whole: it has its secrets, and Hydra's node."""
    experiment, shipped = config.hydra.runtime.choices.get("experiment"), _load_shipped(config)
    overrides = get_unresolved(config.hydra.overrides.task)
    is_unnamed = get_unresolved(config).get("name") is None
    if is_unnamed and not (experiment or overrides):
        options = ", ".join(sorted(file.stem for file in (CONF / "experiment").glob("*.yaml")))
        raise PyrometerError(
            f"Choose an experiment, as in +experiment=bnn. There are: {options}. See --help."
        )
    if is_unnamed:
        with open_dict(config):
            config.name = experiment or "custom"
    builtin_keys = get_builtin_keys(get_unresolved(config), shipped)
    text_keys = {*TEXT_KEYS, *(get_text_settings() if _is_table_config(config) else ())}
    convert_environment_numbers(config, builtin_keys - text_keys)
    task = _get_task_config(config)
    config_secrets = _find_secrets(task, config)
    try:
        values: Any = OmegaConf.to_container(task, resolve=True)
    except OmegaConfBaseException as error:
        raise convert_config_error(error) from error
    config_secrets.require_public_names()
    overrides = [redact_override(override, config_secrets.redact_value) for override in overrides]
    origin = extend_origin(make_origin(overrides, line))
    secrets = config_secrets.get_run_secrets() | find_store_secrets()
    return make_job(values, shipped, origin, config_secrets.get_stored_config(), secrets)


def _is_table_config(config: DictConfig) -> bool:
    return OmegaConf.select(config, "data.function", throw_on_resolution_failure=False) == TABLE_READER


def convert_config_error(error: OmegaConfBaseException) -> PyrometerError:
    return PyrometerError(f"{error.full_key}: {redact_error(str(error)).splitlines()[0]}")


def _get_task_config(config: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _load_shipped(config: DictConfig) -> dict[str, Any]:
    """Return the built-in config with no overrides, for the data and the model that `config` chose."""
    groups = {
        group: _load_option(group, config.hydra.runtime.choices.get(group)) for group in ("data", "model")
    }
    return {**_load_file(CONF / "config.yaml"), **groups}


def _load_option(group: str, option: str | None) -> dict[str, Any]:
    """A built-in option's own keys; none for the user's."""
    file = CONF / group / f"{option}.yaml"
    values = _load_file(file) if file.exists() else {}
    return values.get(group, values)


@cache
def _load_file(file: Path) -> Any:
    return get_unresolved(OmegaConf.load(file))


def get_unresolved(config: Any) -> Any:
    return OmegaConf.to_container(config)
