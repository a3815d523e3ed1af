"""Finds the secrets of a Hydra config, and gives the form of it that may be shown and stored."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_search_path import ConfigSearchPath
from omegaconf import DictConfig, ListConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from pipeline.errors import PyrometerError
from pipeline.redaction import Secrets, find_secrets, is_short_number, iterate_leaves, redact_setting

PRIVATE_GROUPS = ("data.", "model.", "tracking.")  # any other setting is a number, a choice, `name` or `out`


@dataclass(frozen=True)
class Setting:
    name: str  # dotted; the items of a list share its name
    template: Any  # unresolved
    value: Any  # None if it cannot be resolved
    environment: dict[str, str]  # the variables that resolving it read

    @property
    def is_interpolated(self) -> bool:
        return isinstance(self.template, str) and "${" in self.template


class ConfigSecrets:
    """The secrets of one job's `config`.

    Pyrometer knows what the settings in `builtin_keys` mean. Any other goes to the user's function, so a
    value that it reads from the environment counts as a secret, whatever it is called.
    """

    def __init__(self, config: DictConfig, builtin_keys: Collection[str]) -> None:
        self._builtin_keys = builtin_keys
        self._tree = _read_settings(config)
        self._settings = list(_iterate_settings(self._tree))
        self.secrets = self._collect_secrets()

    def redact_value(self, name: str, value: Any) -> Any:
        """Return the unresolved `value` of the setting `name` without its secrets."""
        return redact_setting(name, value, () if name in self._builtin_keys else self.secrets.values)

    def get_stored_config(self) -> dict[str, Any]:
        """Return the resolved config, in which a value from the environment or a secret stays unresolved."""
        return self._get_stored_value(self._tree)

    def get_hidden_keys(self) -> frozenset[str]:
        """Return the settings whose literal value is a secret because another one interpolates it."""
        return frozenset(
            setting.name
            for setting in self._settings
            if self.redact_value(setting.name, setting.template)
            != redact_setting(setting.name, setting.template)
        )

    def get_run_secrets(self) -> Secrets:
        """Return `secrets` for a validated job, whose messages may quote its numbers, choices and name."""
        public = self._get_public_values()
        references = {value: text for value, text in self.secrets.references.items() if value not in public}
        return Secrets(self.secrets.values, references)

    def require_public_names(self) -> None:
        for setting in self._settings:
            if setting.name in ("name", "out", "model.name") and (
                find_secrets(setting.name, setting.value)
                or (setting.is_interpolated and self._holds_secret(setting))
            ):
                raise PyrometerError(f"{setting.name} is stored and shown, so it cannot contain a secret.")

    def _collect_secrets(self) -> Secrets:
        values: set[str] = set()
        references, public = {}, self._get_public_values()
        for setting in self._settings:
            values |= find_secrets(setting.name, setting.value)
            for variable, value in setting.environment.items():
                values |= find_secrets(variable, value)
                if _is_ordinary(value):
                    continue
                references[value] = f"${{oc.env:{variable}}}"
                is_part_of_uri = "://" in str(setting.value) and "://" not in value
                if value not in public and (is_part_of_uri or setting.name not in self._builtin_keys):
                    values.add(value)
        return Secrets(frozenset(values), references)

    def _get_public_values(self) -> set[str]:
        public = (setting for setting in self._settings if not setting.name.startswith(PRIVATE_GROUPS))
        return {value for setting in public for value in setting.environment.values()}

    def _holds_secret(self, setting: Setting) -> bool:
        texts = (str(leaf) for _, leaf in iterate_leaves(setting.name, setting.value))
        return bool(find_secrets(setting.name, setting.value)) or any(
            text in self.secrets.values or self.secrets.mask_values(text) != text for text in texts
        )

    def _get_stored_value(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self._get_stored_value(item) for key, item in node.items()}
        if isinstance(node, list):
            return [self._get_stored_value(item) for item in node]
        if not node.name.startswith(PRIVATE_GROUPS):
            return node.value
        if node.is_interpolated and not (node.environment or self._holds_secret(node)):
            return node.value
        return self.redact_value(node.name, node.template)


class RedactingConfigLoader(ConfigLoaderImpl):
    """Composes configs without their literal secrets, for Hydra to print, save or pickle.

    It is pickled itself, so it holds no secret: `hidden_keys` names settings that only a job shows to be one.
    """

    def __init__(self, search_path: ConfigSearchPath, hidden_keys: Collection[str]) -> None:
        super().__init__(search_path)
        self._hidden_keys = hidden_keys

    def load_configuration(self, *arguments: Any, **options: Any) -> DictConfig:
        config = super().load_configuration(*arguments, **options)
        if config.hydra.sweeper.get("params"):  # the command line passes these on as overrides
            config.hydra.sweeper.params = None
        for parent, key, name, template in _iterate_nodes(config):
            redacted = redact_setting(name, template, [str(template)] if name in self._hidden_keys else ())
            if redacted != template:
                with flag_override(parent, "readonly", False):
                    parent[key] = redacted
        return config


@contextmanager
def keep_environment_references() -> Iterator[None]:
    """Resolve `${oc.env:NAME}` to itself."""
    with _replace_environment_resolver(lambda variable, *default: f"${{oc.env:{variable}}}"):
        yield


def convert_environment_numbers(config: DictConfig, numeric_keys: Collection[str]) -> None:
    """Let `seed=${oc.env:SEED}` be a number, although a variable holds text."""
    for parent, key, name, template in _iterate_nodes(config):
        if name in numeric_keys and str(template).startswith("${oc.env:"):
            for number_type in (int, float):
                with suppress(ValueError, TypeError, OmegaConfBaseException):  # make_job reports it
                    parent[key] = number_type(parent[key])
                    break


def _read_settings(node: Any, prefix: str = "") -> Any:
    """Return `node` as plain containers with a Setting for each leaf."""
    children = {
        key: _read_settings(node[key], name)
        if isinstance(template, Mapping | list)
        else _read_setting(node, key, name, template)
        for key, name, template in _list_children(node, prefix)
    }
    return list(children.values()) if isinstance(node, ListConfig) else children


def _iterate_settings(node: Any) -> Iterator[Setting]:
    if isinstance(node, Setting):
        yield node
    else:
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iterate_settings(child)


def _iterate_nodes(node: Any, prefix: str = "") -> Iterator[tuple[Any, Any, str, Any]]:
    """Yield each leaf's parent, key, dotted name and unresolved value. Hydra's own node is left out."""
    for key, name, template in _list_children(node, prefix):
        if name == "hydra":
            continue
        if isinstance(template, Mapping | list):
            yield from _iterate_nodes(node[key], name)
        else:
            yield node, key, name, template


def _list_children(node: Any, prefix: str) -> list[tuple[Any, str, Any]]:
    templates: Any = OmegaConf.to_container(node)
    if isinstance(templates, list):
        return [(index, prefix, template) for index, template in enumerate(templates)]
    return [(key, f"{prefix}.{key}" if prefix else str(key), template) for key, template in templates.items()]


def _read_setting(parent: Any, key: Any, name: str, template: Any) -> Setting:
    if not (isinstance(template, str) and "${" in template):
        return Setting(name, template, template, {})
    environment, value = {}, None

    def read_variable(variable: str, *default: Any) -> str | None:
        if variable in os.environ:
            environment[variable] = os.environ[variable]
        return oc.env(variable, *default)

    # The caller reports a failure, once the secrets that its message may quote are known.
    with _replace_environment_resolver(read_variable), suppress(OmegaConfBaseException):
        node = parent[key]
        value = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
    return Setting(name, template, value, environment)


@contextmanager
def _replace_environment_resolver(resolver: Callable[..., str | None]) -> Iterator[None]:
    OmegaConf.register_new_resolver("oc.env", resolver, replace=True)
    try:
        yield
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)


def _is_ordinary(value: str) -> bool:
    """Whether an environment variable's `value` is evidently no secret: a small number, a flag or a path."""
    is_path = os.path.exists(value) or (len(parent := os.path.dirname(value)) > 1 and os.path.isdir(parent))
    return is_path or is_short_number(value) or value.lower() in ("true", "false", "null", "none")
