"""Keeps passwords and tokens out of all that is printed or stored.

A secret is recognised by the name of its setting, or by its position in a URI or a connection string.
`Secrets` holds those of a job, so that they are also masked where other text quotes them.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TextIO, cast
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
MIN_SEARCH_LENGTH = 4  # a shorter value would match unrelated text
MIN_SUBSTRING_LENGTH = 7  # a shorter value, or a lower-case word, is masked only as a whole word
INTERPOLATION = re.compile(r"\$\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}")

_PASSWORD_NAME = re.compile(
    r"passw(or)?d|pass ?phrase|passcode|secrets?\b|credential|authorization|\b(pwd?|pass|creds)\b"
    r"|(api|access|private|secret|account|auth|ssh|license|signing|encryption) ?keys?\b"
)
# These also name ordinary numbers, as in `pad_token=0`.
_TOKEN_NAME = re.compile(r"tokens?\b|\b(o?auth|bearer|jwt|cookies?|sig|signature|sas|pat)\b")
_METADATA_NAME = re.compile(r" (file|path|dir|name|col|column|count|length|type|method|mode|env|url|uri)$")
_IDENTIFIER = re.compile(r"[a-z][a-z_.-]{0,19}\d{0,2}")  # a login or a column, unlike a generated key
_SHORT_NUMBER = re.compile(r"[+-]?(\d{1,5}|\d*\.\d+|[\d.]+e[+-]?\d{1,2})")
_USERINFO = re.compile(
    # A password may hold any character, so it runs to the last @ before the query or the next URI.
    r"(?:://|^(?=[\w.-]+:[^/]))(?P<user>[^/:?#\s]*)"
    r"(?::(?P<password>(?:(?!\?\w+=|://).)*|(?!\d+[/?])(?:(?!://).)*))?@",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]+)(?:\s*=|["']:|:(?=\s))\s*(?:(?i:bearer|basic|token)\s+)?"""
    r"""(?:'(?P<single>(?:\\.|''|[^'])*)'|"(?P<double>(?:\\.|""|[^"])*)"|\{(?P<braced>(?:\}\}|[^}])*)\}"""
    r"""|(?P<bare>.*?)(?=[&\s]+[\w.-]+\s*=|;\s*\w[\w ]*=|;?\s*\Z)))""",
    re.DOTALL,
)
_ENVIRONMENT_DEFAULT = re.compile(r"\$\{oc\.env:\s*(?P<name>\w+)\s*,(?P<default>[^}]*)\}")
Span = tuple[int, int]


@dataclass(frozen=True)
class Secrets:
    """The values to mask in free text. Unpickling activates them, so a job's worker process has them too."""

    values: frozenset[str] = field(default=frozenset(), repr=False)
    # By value, the interpolation that read it from the environment. Masked in error messages only.
    references: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        activate_secrets(self)

    def __or__(self, other: Secrets) -> Secrets:
        return Secrets(self.values | other.values, {**self.references, **other.references})

    def mask_values(self, text: str) -> str:
        return self._pattern.sub(MASK, text)

    def mask_error(self, message: str) -> str:
        """Also mask `references`, and the credentials that the user's code did not get from a setting."""
        message = self.mask_values(message)
        for value in sorted(self.references, key=len, reverse=True):
            message = self.references[value].join(_compile_search([value]).split(message))
        return re.sub(r"(?<!\S)\S*(://|=)\S*", lambda word: _mask_word(word[0]), message)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return _compile_search(self.values)


_active_secrets = Secrets()


def activate_secrets(secrets: Secrets) -> None:
    """Make `secrets` those that `redact_text`, `redact_error` and `holds_secret` look for in this process."""
    global _active_secrets
    _active_secrets = secrets


def add_secrets(secrets: Secrets) -> None:
    activate_secrets(_active_secrets | secrets)


def redact_text(text: str) -> str:
    return _active_secrets.mask_values(text)


def redact_error(message: str) -> str:
    return _active_secrets.mask_error(message)


def holds_secret(name: str, value: Any) -> bool:
    """Whether the setting `name` must not be stored: `value` has, at any depth, a password or a token."""
    return bool(find_secrets(name, value)) or any(
        redact_text(str(leaf)) != str(leaf) for _, leaf in iterate_leaves(name, value)
    )


def insert_references(value: Any) -> Any:
    """Return `value` with `${oc.env:NAME}` in place of each text that the job read from the environment."""
    references = _active_secrets.references
    pattern = "|".join(map(re.escape, sorted(filter(None, references), key=len, reverse=True))) or "(?!)"
    return _substitute(value, pattern, lambda match: references[match[0]])


def resolve_references(value: Any) -> Any:
    """Undo `insert_references`. Raises KeyError for a variable that is not set."""
    return _substitute(value, r"\$\{oc\.env:(\w+)\}", lambda match: os.environ[match[1]])


def _substitute(value: Any, pattern: str, replace: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(item, pattern, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_substitute(item, pattern, replace) for item in value]
    return re.sub(pattern, replace, value) if isinstance(value, str) else value


def find_secrets(name: str, value: Any) -> frozenset[str]:
    """Return the passwords and tokens in the setting `name`, whose `value` is resolved."""
    secrets = set()
    for key, leaf in iterate_leaves(name, value):
        text = leaf.decode(errors="replace") if isinstance(leaf, bytes) else str(leaf)
        embedded = [text[start:end] for start, end in _find_credentials(text)]
        # A parser that splits a URI at the wrong delimiter quotes a part of its password.
        secrets |= {*embedded, *(part for secret in embedded for part in re.split(r"[@/:?#&;\s]", secret))}
        if is_secret_setting(key, text):
            secrets |= {text, *re.findall(r"^(?i:bearer|basic|token) (.+)", text)}
    return frozenset(secrets - {""})


def redact_setting(name: str, value: Any, known_secrets: Collection[str] = ()) -> Any:
    """Return the unresolved `value` with its literal secrets masked, and its interpolations kept."""
    if isinstance(value, Mapping):
        return {key: redact_setting(f"{name}.{key}", item, known_secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_setting(name, item, known_secrets) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    # Blanked, so that the colon of `${oc.env:NAME}` is no delimiter.
    blanked = INTERPOLATION.sub(lambda match: "_" * len(match[0]), text)
    is_secret = is_secret_setting(name, text) or (text in known_secrets and len(text) >= MIN_SEARCH_LENGTH)
    spans = [(0, len(text))] if is_secret else _find_credentials(blanked)
    for start, end in reversed(spans):
        text = text[:start] + _mask_literals(text[start:end]) + text[end:]
    text = _ENVIRONMENT_DEFAULT.sub(lambda match: _redact_default(match["name"], match), text)
    return value if text == str(value) else text


def redact_uri(uri: str) -> str:
    """Return a resolved URI or connection string without its credentials."""
    for start, end in reversed(_find_credentials(uri)):
        uri = uri[:start] + MASK + uri[end:]
    return uri


def is_secret_setting(name: str, text: str) -> bool:
    """Whether a component of the dotted `name` says that its whole value, `text`, is a secret."""
    if text in ("", "???"):
        return False
    components = [_split_words(component) for component in name.split(".")]
    if _METADATA_NAME.search(components[-1]):
        return False
    return any(
        _PASSWORD_NAME.search(words) or (_TOKEN_NAME.search(words) and not is_short_number(text))
        for words in components
    ) or (
        components[-1].split()[-1:] == ["key"] and not (_IDENTIFIER.fullmatch(text) or is_short_number(text))
    )


def is_short_number(text: str) -> bool:
    return bool(_SHORT_NUMBER.fullmatch(text))


def iterate_leaves(name: str, value: Any) -> Iterator[tuple[str, str | bytes | int | float]]:
    """Yield each string and number in `value`, with its dotted name."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from iterate_leaves(f"{name}.{key}", item)
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from iterate_leaves(name, item)
    elif isinstance(value, str | bytes | int | float) and not isinstance(value, bool):
        yield name, value


@contextmanager
def use_secrets(secrets: Secrets) -> Iterator[None]:
    """Activate `secrets` for a command, and mask the active secrets in stdout and stderr."""
    previous_secrets = _active_secrets
    activate_secrets(secrets)
    try:
        with redact_streams():
            yield
    finally:
        activate_secrets(previous_secrets)


@contextmanager
def redact_streams() -> Iterator[None]:
    """Mask the active secrets in all that Python code writes to stdout and stderr."""
    stdout, stderr = (cast(TextIO, _RedactingStream(stream)) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


class _RedactingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_text(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _find_credentials(text: str) -> list[Span]:
    """Return the sorted, disjoint spans of `text` that are credentials of a URI or a connection string."""
    spans = []
    for match in _USERINFO.finditer(text):
        if match["password"]:
            spans.append(match.span("password"))
        # Over HTTP, a user name with no password is a token.
        is_http = text[: match.start()].lower().endswith(("http", "https"))
        is_http_token = is_http and match["password"] in (None, "", "x-oauth-basic")
        if is_http_token or not _IDENTIFIER.fullmatch(match["user"].partition("@")[0]):
            spans.append(match.span("user"))
    for match in _ASSIGNMENT.finditer(text):
        group = cast(str, match.lastgroup)
        name, value, prefix = match["name"], match[group], text[: match.start()]
        is_query_key = name.lower() == "key" and prefix.endswith(("?", "&"))
        is_encoded = unquote(value) != value and _find_credentials(unquote(value))
        if is_query_key or is_encoded or is_secret_setting(name, value):
            spans.append(match.span(group))
    merged: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(merged.pop()[1], end)
        merged.append((start, end))
    return merged


def _mask_word(word: str) -> str:
    return word if MASK in word or INTERPOLATION.search(word) else redact_uri(word)


def _mask_literals(secret: str) -> str:
    """Mask all of `secret` but its interpolations, which say where the value comes from."""
    literals = [
        literal if literal.lower() in ("", "bearer ", "basic ", "token ") else MASK
        for literal in INTERPOLATION.split(secret)
    ]
    references = [
        _ENVIRONMENT_DEFAULT.sub(lambda match: _redact_default("password", match), reference)
        for reference in INTERPOLATION.findall(secret)
    ]
    return "".join(
        literal + reference for literal, reference in zip(literals, [*references, ""], strict=True)
    )


def _redact_default(name: str, match: re.Match[str]) -> str:
    default = match["default"].strip()
    is_secret = default not in ("null", "''", '""') and find_secrets(name, default)
    return f"${{oc.env:{match['name']},{MASK}}}" if is_secret else match[0]


def _split_words(name: str) -> str:
    """`dbPassword2` as `db password`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _compile_search(values: Iterable[str]) -> re.Pattern[str]:
    """Match each of `values` as it is, and as URIs, `repr` and JSON write it."""
    variants = set()
    for value in values:
        encoded = value.encode(errors="backslashreplace")
        variants |= {value, value.strip(), unquote(value), quote(encoded, safe=""), quote_plus(encoded)}
        variants |= {repr(value)[1:-1], repr(value + '"')[1:-2], repr(encoded)[2:-1], json.dumps(value)[1:-1]}
    alternatives = [
        re.escape(variant)
        if len(variant) >= MIN_SUBSTRING_LENGTH and not (variant.isalpha() and variant.islower())
        else rf"(?<!\w)(?<!\d\.){re.escape(variant)}(?!\w|\.\d)"
        for variant in sorted(variants, key=len, reverse=True)
        if len(variant) >= MIN_SEARCH_LENGTH
    ]
    return re.compile("|".join(alternatives) or "(?!)")
