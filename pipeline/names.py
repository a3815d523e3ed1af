"""Makes names legal for MLflow and for file systems, so that distinct names stay distinct.

A name that is legal is kept. Any other becomes a readable approximation and a digest of the original.
"""

import hashlib
import re

MAX_KEY_LENGTH = 250  # of MLflow's metrics, params and tags
MAX_DIRECTORY_BYTES = 120
DIGEST_LENGTH = 16
_DIGEST_SUFFIX = re.compile(rf"-[0-9a-f]{{{DIGEST_LENGTH}}}\Z")
_KEY_COMPONENT = re.compile(r"[\w -][\w. -]*")
_INDEXED_NAME = re.compile(r"(?P<site>[^\[\]]+)\[(?P<index>[^\[\]]+)\]")


def encode_key(name: str) -> str:
    """Return the MLflow key of a param or a tag."""
    return name if _is_legal_key(name) else encode_with_digest(name)


def encode_metric_name(name: str) -> str:
    """Return the MLflow key of a metric: `mean/cov[1,2]` is `mean/cov.1.2`."""
    match = _INDEXED_NAME.fullmatch(name)
    site, labels = (match["site"], match["index"].split(",")) if match else (name, [])
    key = ".".join([site, *labels])
    # The site `w.0` would pass for `w[0]`, and `w[1.5]` for `w[1,5]`.
    is_ambiguous = re.search(r"\.\d+\Z", site) or any(re.search(r"\d\.|\.\d|/|^$", label) for label in labels)
    return key if _is_legal_key(key) and not is_ambiguous else encode_with_digest(name)


def encode_with_digest(name: str) -> str:
    """Return a legal MLflow key that no other name has."""
    dotted = re.sub(r"[\[,]", ".", name.replace("]", ""))
    readable = "/".join(re.sub(r"[^\w. -]|^\.|^$", "_", component) for component in dotted.split("/"))
    return _append_digest(readable[: MAX_KEY_LENGTH - DIGEST_LENGTH - 1], name)


def encode_directory_name(name: str) -> str:
    readable = re.sub(r"[^\w.,=+ -]|^\.", "_", name).encode()[:MAX_DIRECTORY_BYTES].decode(errors="ignore")
    return name if name == readable and not _DIGEST_SUFFIX.search(name) else _append_digest(readable, name)


def encode_text(text: str, max_length: int) -> str:
    """Return `text` as valid Unicode of at most `max_length` characters."""
    escaped = escape_surrogates(text)
    if escaped == text and len(text) <= max_length:
        return text
    return _append_digest(escaped[: max_length - DIGEST_LENGTH - 1], text)


def escape_surrogates(text: str) -> str:
    """Python holds the bytes of a file name that is not UTF-8 as surrogates, which no encoder accepts."""
    return text.encode(errors="backslashreplace").decode()


def _is_legal_key(key: str) -> bool:
    is_legal = len(key) <= MAX_KEY_LENGTH and all(map(_KEY_COMPONENT.fullmatch, key.split("/")))
    return is_legal and not _DIGEST_SUFFIX.search(key)


def _append_digest(readable: str, original: str) -> str:
    digest = hashlib.sha256(original.encode(errors="surrogatepass")).hexdigest()
    return f"{readable}-{digest[:DIGEST_LENGTH]}"
