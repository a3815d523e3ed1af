"""One run of the command line as typed settings, checked before anything heavy is imported."""

import dataclasses
import difflib
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.errors import PyrometerError
from pipeline.inference.settings import METHODS, Execution, Method, require_choice
from pipeline.names import encode_directory_name
from pipeline.redaction import Secrets
from pipeline.table_settings import TABLE_READER, get_text_settings

Settings = dict[str, Any]
UNSET = "???"  # OmegaConf's mark for a value that the user must give
MAY_BE_ZERO = ("seed", "test_rows", "test_fraction", "noise")


@dataclass(frozen=True)
class Call:
    """A function, as `file.py:name` or `module:name`, and its keyword arguments."""

    path: str
    arguments: Settings


@dataclass(frozen=True, kw_only=True)
class Origin:
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # shared by the job's MLflow runs
    command: str = ""  # runs this job again
    overrides: tuple[str, ...] = ()
    config_dir: Path | None = None
    sweep: str | None = None  # shared by the jobs of one sweep
    varied: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """`seed=0,svi.guide=full_rank`, for a job of a sweep."""
        return ",".join(f"{key}={value}" for key, value in self.varied.items()) or "0"


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    data: Call
    model: Call
    model_name: str
    methods: tuple[str, ...]  # or ("auto",)
    settings: dict[str, Method]  # of every method, used or not
    seed: int
    execution: Execution
    judge: str
    datasets: int | None  # of a calibration study
    stage: str
    out: Path
    tracking_uri: str | None
    log_data: bool  # whether a remote store may receive rows of the data
    config: Settings  # all of the above, to be stored: secrets are masked, and `${oc.env:...}` is unresolved
    secrets: Secrets
    origin: Origin

    def params(self, method: Method | None = None) -> Settings:
        """The flat config of the whole job, or of one fit: it has its own method's settings only."""
        used = [method] if method else [self.settings[name] for name in METHODS if self._may_use(name)]
        left_out = {*METHODS, "stage", "out", "tracking", *(["methods"] if method else [])}
        values = {key: value for key, value in self.config.items() if key not in left_out}
        values |= {settings.name: dataclasses.asdict(settings) for settings in used}
        if self.datasets is None:
            del values["calibration"]
        return dict(flatten({**values, "method": method.name} if method else values))

    def _may_use(self, name: str) -> bool:
        return name in (("svi", "nuts") if self.methods == ("auto",) else self.methods)


def make_job(config: Settings, shipped: Settings, origin: Origin, stored: Settings, secrets: Secrets) -> Job:
    """Validate the resolved `config`, of which `stored` is the form without `secrets`.

    `shipped` is the built-in config with no overrides: it tells which keys there are.
    """
    _require_known_keys(config, shipped)
    if unset := [key for key, value in flatten(config) if value == UNSET]:
        examples = {"model.path": "mine.py:model", "data.path": "houses.csv", "data.target": "price"}
        wanted = " ".join(f"{key}={examples.get(key, '...')}" for key in unset)
        raise PyrometerError(f"Set {' and '.join(unset)}, as in {wanted}")
    _require_number("seed", config["seed"], whole=True)
    require_choice("judge", config["judge"], ("auto", "parameters", "predictions"))
    require_choice("stage", config["stage"], ("all", "data", "fit", "evaluate"))
    if (datasets := config["calibration"]["datasets"]) is not None:
        _require_number("calibration.datasets", datasets, whole=True)
    methods = _methods(config["methods"])
    if methods == ("auto",) and datasets:
        raise PyrometerError("A calibration study tests one method at a time, so methods cannot be [auto].")
    if config["stage"] != "all" and (methods == ("auto",) or datasets):
        raise PyrometerError(
            "methods=[auto] and calibration studies fit and evaluate by turns. Use stage=all."
        )

    name, uri = str(config["name"]), config["tracking"]["uri"]
    if not name.strip() or config["out"] == "":
        raise PyrometerError("name and out cannot be empty.")
    out = Path(str(config["out"] or f"results/{name}")).expanduser()
    if origin.sweep:
        out /= encode_directory_name(origin.label)
    model = _model_section(config["model"], shipped["model"], origin)
    if not isinstance(log_data := config["tracking"]["log_data"], bool):
        raise PyrometerError(f"tracking.log_data must be true or false, not {log_data!r}.")
    stored_model = {key: stored["model"].get(key) for key in model} | {"name": model["name"]}
    return Job(
        name=name,
        data=_call("data", config["data"], "function", shipped["data"]),
        model=_call("model", {key: model[key] for key in model if key != "name"}, "path", shipped["model"]),
        model_name=model["name"],
        methods=methods,
        settings={name: kind(**config[name]) for name, kind in METHODS.items()},
        seed=config["seed"],
        execution=Execution(**{key: config[key] for key in ("engine", "device", "precision", "cores")}),
        judge=config["judge"],
        datasets=datasets,
        stage=config["stage"],
        out=out,
        tracking_uri=uri,
        log_data=log_data,
        config={**stored, "model": stored_model, "out": str(out)},
        secrets=secrets,
        origin=origin,
    )


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if "." in str(key) and str(key).partition(".")[0] in values:  # it could pass for a nested key
            key = repr(key)
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unknown_key(key: str, known: Collection[str]) -> PyrometerError:
    same_ending = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0)
    hint = f" The nearest is {' or '.join(nearest)}." if nearest else ""
    return PyrometerError(f"There is no setting {key}.{hint}")


def get_builtin_keys(config: Settings, shipped: Settings) -> set[str]:
    """Return the settings that Pyrometer reads itself, unlike the arguments of the user's functions."""
    user_prefixes = _get_user_prefixes(config, shipped)
    keys = {key for key, _ in flatten(_get_defaults(shipped)) if not key.startswith(user_prefixes)}
    return keys | {"data.function", "model.path", "model.name"}


def _get_defaults(shipped: Settings) -> Settings:
    defaults = {key: value for key, value in shipped.items() if key not in ("defaults", "hydra")}
    return defaults | {name: vars(kind()) for name, kind in METHODS.items()}


def _get_user_prefixes(config: Settings, shipped: Settings) -> tuple[str, ...]:
    return tuple(
        f"{section}."
        for section, key in (("data", "function"), ("model", "path"))
        if not isinstance(config.get(section), dict) or config[section].get(key) != shipped[section].get(key)
    )


def _require_known_keys(config: Settings, shipped: Settings) -> None:
    if "experiment" in config:
        raise PyrometerError("An experiment file must start with the line: # @package _global_")
    known = _get_defaults(shipped)
    for section, value in known.items():
        if section not in config:
            raise PyrometerError(f"The setting {section} cannot be removed.")
        if isinstance(value, dict) and not isinstance(config[section], dict):
            raise PyrometerError(
                f"{section} is a group of settings. Set one, as in {section}.{next(iter(value))}=..."
            )
    names = [key for key, _ in flatten(known)]
    # The keys of the user's own function are checked against its signature, once it is imported.
    own = _get_user_prefixes(config, shipped)
    for key, _ in flatten(config):
        if key not in names and not key.startswith(own):
            raise unknown_key(key, names)


def _methods(value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list) else (value,)
    for name in names:
        require_choice("methods", name, (*METHODS, "auto"))
    if not names or len(set(names)) < len(names) or ("auto" in names and len(names) > 1):
        raise PyrometerError("methods must be [auto], or list some of svi, nuts and hmc, once each.")
    return names


def _model_section(section: Settings, shipped: Settings, origin: Origin) -> Settings:
    """The user's function goes by its own name, and takes none of a built-in model's defaults."""
    if section.get("path") == shipped.get("path"):
        return section
    typed = {override.lstrip("+").partition("=")[0] for override in origin.overrides}
    own = {
        key: value
        for key, value in section.items()
        if (key, value) not in shipped.items() or f"model.{key}" in typed
    }
    return {"name": re.sub(r"\.py:|:", ".", Path(str(section.get("path"))).name), **own}


def _call(group: str, section: Settings, path_key: str, shipped: Settings) -> Call:
    arguments = dict(section)
    path = arguments.pop(path_key, None)
    if not (isinstance(path, str) and re.fullmatch(r".+:[\w.]+", path)):
        raise PyrometerError(f"{group}.{path_key} must be file.py:function or module:function, not {path!r}.")
    if path == shipped.get(path_key):
        for key, value in arguments.items():
            if isinstance(shipped[key], bool):
                if not isinstance(value, bool):
                    raise PyrometerError(f"{group}.{key} must be true or false, not {value!r}.")
            elif isinstance(shipped[key], int | float):
                _require_number(f"{group}.{key}", value, whole=isinstance(shipped[key], int))
    else:  # the user's function need not take a built-in one's empty settings, such as data.path
        arguments = {key: value for key, value in arguments.items() if not (value is None and key in shipped)}
    if path == TABLE_READER:
        for key, value in arguments.items():
            if f"data.{key}" in get_text_settings():
                arguments[key] = _convert_to_text(f"data.{key}", value)
    return Call(path, arguments)


def _convert_to_text(key: str, value: Any) -> Any:
    """A config file's `2024.10` or `no` has lost its text by the time that YAML has read it."""
    if isinstance(value, list):
        return [_convert_to_text(key, item) for item in value]
    if isinstance(value, bool | float):
        raise PyrometerError(f"{key} must be text, but was read as {value!r}. Put quotes around the value.")
    return str(value) if isinstance(value, int) else value


def _require_number(key: str, value: Any, *, whole: bool) -> None:
    zero = key.rpartition(".")[2] in MAY_BE_ZERO
    kinds = (int,) if whole else (int, float)
    if not (type(value) in kinds and 0 <= value < 2**32 and (zero or value > 0)):
        wanted = f"{'a whole' if whole else 'a'} number {'of at least' if zero else 'above'} 0 and below 2^32"
        raise PyrometerError(f"{key} must be {wanted}, not {value!r}.")
