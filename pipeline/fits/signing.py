"""HMAC signatures under a per-user key, which show that this user saved a fit."""

import hmac
import os
import secrets
from pathlib import Path

from filelock import FileLock

from pipeline.records.filesystem import write_atomically

KEY_BYTES = 32


def get_key_path() -> Path:
    state_directory = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_directory, "pyrometer", "signing.key")


def sign_message(message: bytes) -> str:
    """Return "" if no key can be stored, as in a read-only home directory: a fit must still be saved."""
    try:
        _create_key(get_key_path())
    except OSError:
        return ""
    return _compute_signature(message)


def verify_signature(message: bytes, signature: str) -> bool:
    expected = _compute_signature(message)
    return bool(expected) and hmac.compare_digest(expected.encode(), signature.encode())


def _compute_signature(message: bytes) -> str:
    try:
        key = get_key_path().read_bytes()
    except OSError:
        return ""
    return hmac.new(key, message, "sha256").hexdigest() if len(key) == KEY_BYTES else ""


def _create_key(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # the workers of a sweep may all be first
        if not path.exists():
            with write_atomically(path) as temporary:
                temporary.chmod(0o600)
                temporary.write_bytes(secrets.token_bytes(KEY_BYTES))
