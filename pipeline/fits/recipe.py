"""What a saved fit needs in order to predict: where its model is, and how to know that it is the same one.

The fingerprint of its code shows an edit to a file that it imports. Its log density at a few draws shows a
change to anything else that it reads, and checks a model that the user names.
"""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.errors import PyrometerError
from pipeline.fingerprint import compute_fingerprint, fingerprint_user_modules
from pipeline.fits import importing, signing
from pipeline.inference.predictive.row_blocks import Table
from pipeline.inference.settings import Execution, Model
from pipeline.records.dataset import Arguments, Packed, pack, unpack
from pipeline.records.encoding import Encoding
from pipeline.records.parameters import spread_rows, thin
from pipeline.records.posterior import Array, Posterior
from pipeline.redaction import (
    holds_secret,
    insert_references,
    redact_setting,
    redact_text,
    resolve_references,
)

if TYPE_CHECKING:
    from pipeline.fits.result import Fit

KEPT_ROWS = 211  # of longer training data; a prime, which no other size in a model is likely to equal
BYTECODE_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
EAGER = Execution(engine="pyro", device="cpu")
NAME_IT = "Name the model that was fitted: --model file.py:function, or pipeline.load(..., model=...)."


class PredictionWarning(UserWarning):
    """What the user should know about the model behind some predictions."""


@dataclass(frozen=True, kw_only=True)
class Redaction:
    """What a fit can still do once `Recipe.data` holds placeholders instead of its data."""

    failure: str = ""  # why it cannot predict at all
    required_arguments: tuple[str, ...] = ()  # arrays that are not per row, and that every prediction needs
    prior_arguments: tuple[str, ...] = ()  # those that only a draw from a prior needs, as for a new group
    local_latents: tuple[str, ...] = ()  # withheld latent sites with a value for each training row
    row_hashes: dict[str, str] = field(default_factory=dict)  # by argument, to recognize the training rows


@dataclass(frozen=True, kw_only=True)
class Recipe:
    module: str  # empty for a file that is in no package
    file: str  # where the user's file or module was
    source: str  # the text of a file that is in no package
    source_hash: str
    name: str  # in the module or file; empty for a model that has none there, such as a closure
    settings: Packed  # the model's keyword arguments that are no data
    data: Packed  # the training arguments, or some of their rows
    withheld: tuple[str, ...]  # those that no file can hold, such as functions
    fingerprint: Array | None  # the log density of `data` at a few draws
    encoding: Encoding | None
    seed: int
    engine: str = "auto"  # each draws its own random numbers
    code_fingerprints: dict[str, str] = field(default_factory=dict)  # by the version of Python's bytecode
    module_digests: dict[str, str | None] = field(default_factory=dict)  # of the files that it may import
    secret_settings: tuple[str, ...] = ()  # left out of `settings`
    signature: str = ""  # of `_serialize_call`, under the key of the user who saved the fit
    redaction: Redaction | None = None  # only in the copy that a remote store gets


def make_recipe(fit: Fit) -> Recipe:
    assert fit.model is not None
    function, settings = fit.model, {}
    if isinstance(function, partial) and not function.args and not _unstorable(function.keywords):
        settings, function = function.keywords, function.func
    module, name = importing.home_of(function)
    source, module_name = importing.source_of(module), module.__name__ if module else ""
    # A script is neither copied nor imported: that would run it again.
    own = bool(name and source) and module_name.partition(".")[0] not in ("__main__", "pipeline")
    lone_file = own and not vars(module)["__package__"]
    withheld = _unstorable(fit.data)
    data, fingerprint = _sample(fit, {key: fit.data[key] for key in fit.data if key not in withheld})
    settings, secret_settings = _remove_secrets(settings)
    is_builtin = module_name.startswith("pipeline.")  # it may change in a later release
    code_fingerprint = None if is_builtin else compute_fingerprint(function, include_state=False)
    recipe = Recipe(
        module="" if lone_file else module_name,
        file=str(Path(vars(module)["__file__"]).resolve()) if own else "",
        source=source if lone_file else "",
        source_hash=hash_source(source),
        name=name,
        settings=pack(settings),
        data=data,
        withheld=withheld,
        fingerprint=None if withheld else fingerprint,
        encoding=fit.encoding,
        seed=fit.seed,
        engine=fit.execution.engine,
        code_fingerprints={BYTECODE_VERSION: code_fingerprint} if code_fingerprint else {},
        module_digests=_fingerprint_imports() if code_fingerprint else {},
        secret_settings=secret_settings,
    )
    return sign_recipe(recipe)


def _fingerprint_imports() -> dict[str, str | None]:
    """Return the digests of the user's modules, but not the script's or those of files named by path."""
    digests = fingerprint_user_modules().items()
    return {name: digest for name, digest in digests if not name.startswith(("__", importing.USER_MODULE))}


def _remove_secrets(settings: Arguments) -> tuple[Arguments, tuple[str, ...]]:
    """Return the settings to store, with references to environment variables, and the names of the others."""
    stored = {}
    for name, value in settings.items():
        if not holds_secret(name, value):
            stored[name] = value
            continue
        template = insert_references(value)
        redacted_text = redact_text(str(redact_setting(name, template)))
        if str(template) != str(value) and str(template) == redacted_text:  # no literal secret remains
            stored[name] = template
    return stored, tuple(name for name in settings if name not in stored)


def _restore_settings(recipe: Recipe, function: Model) -> tuple[Arguments, str]:
    """Return the model's settings, and a sentence on how to give those that are missing, if any are."""
    given = getattr(function, "keywords", {})
    settings, missing = dict(given), [name for name in recipe.secret_settings if name not in given]
    for name, value in unpack(recipe.settings).items():
        try:
            settings.setdefault(name, resolve_references(value))
        except KeyError as variable:
            missing += [] if name in given else [f"{name} (from the environment variable {variable})"]
    remedy = "pipeline.load(..., model=functools.partial(model, name=value))"
    return settings, f"No secret is saved. Give {', '.join(missing)}, as in {remedy}." if missing else ""


def sign_recipe(recipe: Recipe) -> Recipe:
    return dataclasses.replace(recipe, signature=signing.sign_message(_serialize_call(recipe)))


def is_signed_by_user(recipe: Recipe) -> bool:
    return signing.verify_signature(_serialize_call(recipe), recipe.signature)


def _serialize_call(recipe: Recipe) -> bytes:
    """Every field that determines which code runs, and with which arguments."""
    arguments = [
        [packed.outline, {key: _hash_array(array) for key, array in packed.arrays.items()}]
        for packed in (recipe.settings, recipe.data)
    ]
    return json.dumps([recipe.module, recipe.file, recipe.source, recipe.name, arguments]).encode()


def hash_argument(value: Any) -> str:
    """Equal for equal numbers, whether they are in a list, an array or a tensor."""
    packed = pack({"value": value})
    text = json.dumps(unpack(packed), default=np.ndarray.tolist)
    return hash_source(json.dumps(json.loads(text, parse_int=float)))


def _hash_array(array: Array) -> str:
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()


def bind_model(
    recipe: Recipe, posterior: Posterior, function: Model, *, given: bool
) -> tuple[Model, list[str]]:
    """Bind the settings to `function`, and run it to check it against the fit.

    `given` is whether the user named the function. Returns the model, and notes for the user.
    """
    settings, missing_settings = _restore_settings(recipe, function)
    model, name = partial(function, **settings), importing.definition(function).__name__
    source = importing.source_of(importing.home_of(function)[0])
    is_import_edited = bool(recipe.module_digests) and any(
        recipe.module_digests.get(module, digest) != digest
        for module, digest in _fingerprint_imports().items()
    )
    # The files alone would count a comment as a change, and the code alone a cache that the fit filled.
    unchanged = bool(source) and hash_source(source) == recipe.source_hash and not is_import_edited
    if not unchanged and (expected_code := recipe.code_fingerprints.get(BYTECODE_VERSION)):
        unchanged = compute_fingerprint(function, include_state=False) == expected_code
    if recipe.fingerprint is not None:
        try:
            found = compute_log_densities(model, unpack(recipe.data), posterior)
        except Exception as error:
            raise PyrometerError(
                f"{name} is not the model that was fitted: it fails on the training rows "
                f"({type(error).__name__}: {error}). {missing_settings or NAME_IT}"
            ) from error
        if not np.allclose(found, recipe.fingerprint, rtol=1e-9, atol=1e-9):
            raise PyrometerError(
                f"{name} is not the model that was fitted: it gives the training rows another density. "
                + (missing_settings or "Undo the change to it, or to what it imports, or fit again.")
            )
    elif missing_settings:
        raise PyrometerError(missing_settings)
    # An equal density on the training rows says nothing of a branch that only new rows take.
    if not (unchanged or given) and (is_import_edited or recipe.fingerprint is None):
        raise PyrometerError(
            f"The code of {name}, or what it imports, may have changed since the fit. {NAME_IT}"
        )
    if recipe.fingerprint is None:
        return model, [f"{name} could not be checked against the model that was fitted."]
    if not (unchanged or given):
        return model, [f"{name} may have been edited, but gives the same density as in the fit."]
    return model, []


def _unstorable(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    def storable(value: Any) -> bool:
        with suppress(TypeError, ValueError):
            return bool(pack({"value": value}))
        return False

    return tuple(key for key, value in arguments.items() if not storable(value))


def _sample(fit: Fit, data: Arguments) -> tuple[Packed, Array | None]:
    """As few training rows as the model runs on, and its fingerprint there."""
    assert fit.model is not None
    table, posterior = Table(data), fit.posterior
    observed = any(shape[:1] == (table.rows,) for shape in posterior.observed_shapes.values())
    # Latent values for each row apply only to the training rows themselves, which must then be recognised.
    per_row = any(table.rows in fit.draws[site].shape[2:] for site in posterior.latent)
    choices = [data]
    if table.rows > KEPT_ROWS and observed and not per_row:
        choices.insert(0, dict(table.cut(spread_rows(table.rows, KEPT_ROWS))))
    for packed in map(pack, choices):
        with suppress(Exception):  # whatever the model makes of these arguments, the fit must be saved
            if np.isfinite(fingerprint := compute_log_densities(fit.model, unpack(packed), posterior)).all():
                return packed, fingerprint
    return packed, None


def compute_log_densities(model: Model, data: Arguments, posterior: Posterior) -> Array:
    from pipeline.inference.predictive.prediction import log_joint

    few = dataclasses.replace(posterior, draws=thin(posterior.draws, 2))
    return log_joint(model, data, few, execution=EAGER)


def hash_source(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]
