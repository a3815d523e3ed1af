"""From a command line as people type it to overrides in Hydra's grammar, and back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from pipeline.errors import PyrometerError
from pipeline.failures import PACKAGE
from pipeline.inference.settings import require_choice
from pipeline.jobs.job import unknown_key
from pipeline.redaction import INTERPOLATION, MASK, find_secrets, redact_setting
from pipeline.table_settings import get_text_settings

CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"  # a wheel, or a checkout

GROUPS = ("experiment", "data", "model", "launcher")
# Their values are taken as typed: Hydra's grammar would reject `data (1).csv` and round `1.50`.
# So are the other text settings of the table reader, whose names may mean numbers to another function.
TEXT_KEYS = (
    *(f"data.{key}" for key in ("path", "test_path", "target", "group", "time")),
    *("model.path", "name", "out", "tracking.uri"),
)
# Our configs of Hydra's launchers stand in for the stock ones.
READY_LAUNCHERS = {
    "hydra/launcher=ray": "launcher=ray",
    "hydra/launcher=submitit_slurm": "launcher=slurm",
    "hydra/launcher=submitit_local": "launcher=submitit_local",
}
OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>\w[^=]*)=(?P<value>.*)", re.DOTALL)
QUOTED = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
# Up to a comma that is outside quotes, brackets, interpolations and a URI's password.
ITEM = re.compile(
    rf"\s*(?:{QUOTED})\s*(?=,|\Z)|(?:\[(?:{QUOTED}|\[[^\[\]]*\]|[^\]])*\]|\([^()]*\)|{INTERPOLATION.pattern}"
    r"|://[^/:@]*:(?:(?!://).)*@|[^,])*",
    re.DOTALL,
)
SWEEP_FUNCTION = re.compile(r"(range|interval|glob|sort|shuffle|tag)\(.*\)")
CHOICE_FUNCTION = re.compile(r"choice\((.*)\)", re.DOTALL)
RedactValue = Callable[[str, Any], Any]


@dataclass(frozen=True)
class CommandLine:
    flags: list[str]  # such as --help; neither -m nor --config-dir
    overrides: list[str]
    config_dir: Path | None
    sweeping: bool
    swept: list[str]  # the keys that a sweep varies
    reads_table: bool  # whether data.function is the table reader


def parse(arguments: Sequence[str], reads_table: bool = False) -> CommandLine:
    flags, given, config_dir = [], [], None
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous in ("--config-dir", "-cd") or argument.startswith("--config-dir="):
            config_dir = Path(argument.removeprefix("--config-dir=")).resolve()
            if not config_dir.is_dir():
                raise PyrometerError(f"--config-dir: there is no folder {config_dir}.")
        elif OVERRIDE.fullmatch(argument) or argument.startswith("~"):
            given.append(argument)
        elif not argument.startswith("-") and previous in ("", "-m", "--multirun", *given):
            # It may be the rest of a password that has a space.
            culprit = repr(argument) if _redact_typed(previous) == previous else "An argument after a secret"
            raise PyrometerError(f"{culprit} is not key=value. Put quotes around a value that has spaces.")
        elif argument not in ("-m", "--multirun", "--config-dir", "-cd"):
            flags.append(argument)
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})
    overrides = [translate_override(override, sweeping, config_dir, reads_table) for override in given]
    swept = []
    for typed, override in zip(given, overrides, strict=True):
        try:
            parsed = parse_override(override)
        except HydraException as error:
            raise PyrometerError(
                f"Cannot read {_redact_typed(typed)}. Text with brackets, spaces or accents needs inner "
                "quotes, as in \"data.drop=['Price (EUR)',id]\"."
            ) from error
        if parsed.is_sweep_override() or (sweeping and CHOICE_FUNCTION.fullmatch(typed.partition("=")[2])):
            if not sweeping:
                key, _, values = _redact_typed(typed).partition("=")
                raise PyrometerError(
                    f"{key}={values} has several values. Add -m to sweep, or write '{key}=[{values}]'."
                )
            swept.append(parsed.key_or_group)
        elif parsed.key_or_group in GROUPS and not any("searchpath" in other for other in given):
            _require_option(parsed.key_or_group, str(parsed.value()), config_dir)
    return CommandLine(flags, overrides, config_dir, sweeping, swept, reads_table)


def parse_override(override: str) -> Override:
    return OverridesParser.create().parse_overrides([override])[0]


def get_override_key(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def depends_on_reader(argument: str) -> bool:
    """Whether the override `argument` is text only if data.function is the table reader."""
    key = get_override_key(argument)
    return key.startswith("data.") and key not in TEXT_KEYS and key in get_text_settings()


def translate_override(override: str, sweeping: bool, config_dir: Path | None, reads_table: bool) -> str:
    """Let Hydra take any key, so that make_job can name the nearest known one."""
    match = OVERRIDE.fullmatch(READY_LAUNCHERS.get(override, override))
    if not match or re.match(r"hydra[./]", match["key"]):
        return override
    key, value = match["key"], match["value"]
    if key == "method":  # a folder of conf/, which Hydra would take it for
        raise unknown_key(key, ["methods"])
    if key in GROUPS:
        return f"+{key}={value}" if key in ("experiment", "launcher") else f"{key}={value}"
    if "/" in key or "@" in key or (config_dir and (config_dir / key).is_dir()):
        return override
    text_settings = dict.fromkeys(TEXT_KEYS, False) | (get_text_settings() if reads_table else {})
    is_uri_with_secret = re.match(r"[\w+]+://", value) and find_secrets("", value)
    if key in text_settings or is_uri_with_secret:
        value = _quote_text(value, sweeping, accepts_list=text_settings.get(key, False))
    return f"++{key}={value}"


def _quote_text(value: str, sweeping: bool, *, accepts_list: bool) -> str:
    """Quote each text in `value`: the value itself, a sweep's choices, and the items of lists."""

    def quote_item(item: str) -> str:
        return item if re.fullmatch(QUOTED, item.strip(), re.DOTALL) else quoted(item)

    def quote_choice(choice: str) -> str:
        if accepts_list and choice.startswith("[") and choice.endswith("]"):
            items = _split_items(choice[1:-1]) if choice[1:-1].strip() else []
            return f"[{','.join(quote_item(item.strip()) for item in items)}]"
        return choice if choice == "null" else quote_item(choice)

    if sweeping and SWEEP_FUNCTION.fullmatch(value):
        return value
    # Hydra's choice() drops the quotes of its arguments, so it becomes a plain list of choices.
    if match := sweeping and CHOICE_FUNCTION.fullmatch(value):
        value = match[1]
    if match or accepts_list:
        return ",".join(quote_choice(choice.strip()) for choice in _split_items(value))
    return ",".join(map(quote_choice, _split_items(value) if sweeping else [value]))


def _split_items(text: str) -> list[str]:
    items, position = [], 0
    while position <= len(text):
        match = ITEM.match(text, position)
        assert match
        items.append(match[0])
        position = match.end() + 1
    return items


def quoted(text: str) -> str:
    # In Hydra's grammar a backslash escapes only before a quote, the closing one included.
    return "'" + re.sub(r"(\\*)('|$)", lambda found: 2 * found[1] + ("\\'" if found[2] else ""), text) + "'"


def format_override(override: str, reads_table: bool) -> str:
    """Return one job's `override` as a user types it: with no quotes that `parse` would add."""
    override = override.removeprefix("++")
    key, _, value = override.partition("=")
    unquoted = f"{key}={re.sub(r"'([^'\"\\,]+)'", r'\1', value)}"
    return unquoted if translate_override(unquoted, False, None, reads_table) == f"++{override}" else override


def redact_override(override: str, redact_value: RedactValue = redact_setting) -> str:
    """Return one job's `override`, in Hydra's grammar, without its literal secrets."""
    parsed = parse_override(override)
    key, name = parsed.get_key_element(), parsed.key_or_group
    redacted_value = redact_value(name, parsed.value())
    return override if redacted_value == parsed.value() else f"{key}={_format_value(redacted_value)}"


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, str):
        return value if value == MASK else quoted(value)
    return "null" if value is None else str(value)


def _redact_typed(argument: str) -> str:
    """Mask the whole value of an argument that may be malformed, if any part of it can be a secret."""
    key, _, value = argument.partition("=")
    names = [key, *re.findall(r"(\w+)\s*:", value)]
    return f"{key}={MASK}" if any(find_secrets(name, value) for name in names) else argument


def _require_option(group: str, option: str, config_dir: Path | None) -> None:
    shipped, own = (
        {file.relative_to(root / group).with_suffix("").as_posix() for file in (root / group).rglob("*.yaml")}
        for root in (CONF, config_dir or CONF)
    )
    require_choice(group, option, sorted(shipped | own))
    if config_dir not in (None, CONF) and option in shipped & own:  # Hydra would silently take ours
        raise PyrometerError(
            f"{config_dir}/{group}/{option}.yaml has the name of a built-in {group}. Rename it."
        )
