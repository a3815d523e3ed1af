"""Decides whether the code that a model.npz stores or names may run, and imports it."""

import importlib
import importlib.util
import inspect
import pkgutil
import sys
import sysconfig
import warnings
from pathlib import Path

from pipeline import models
from pipeline.errors import PyrometerError
from pipeline.fingerprint import is_user_file
from pipeline.fits import importing
from pipeline.fits.definitions import defines_model, list_module_files
from pipeline.fits.recipe import NAME_IT, PredictionWarning, Recipe, hash_source, is_signed_by_user
from pipeline.inference.settings import Model


def authorize_code(recipe: Recipe, fit_directory: Path, *, trust_code: bool) -> str | None:
    """Return the notice to show before the code runs, or None for a built-in model. Runs none of it."""
    if _get_builtin_model(recipe):
        return None
    if not recipe.name or (recipe.module == "__main__" and recipe.name not in vars(sys.modules["__main__"])):
        raise PyrometerError(f"This fit's model was made in a script, notebook or function. {NAME_IT}")
    # repr, because a sender's text could hold terminal escape sequences.
    subject = f"the code that this fit {'names' if recipe.module else 'stores'}, "
    subject += repr(f"{recipe.module or recipe.file}:{recipe.name}")
    if is_signed_by_user(recipe):
        return f"Running {subject}: you saved it."
    if trust_code:
        return f"Running {subject}: --trust-code was given."
    if objection := _find_objection(recipe, fit_directory):
        raise PyrometerError(
            f"Refusing to run {subject}: the fit is not signed with your key, and {objection}. "
            f"If you trust its author, add --trust-code, or pipeline.load(..., trust_code=True). {NAME_IT}"
        )
    return f"Running {subject}: it equals the file on this machine."


def import_model(recipe: Recipe) -> Model:
    """Call `authorize_code` first."""
    if builtin := _get_builtin_model(recipe):
        return builtin
    file, shown_as = Path(recipe.file), None
    if recipe.module:
        directories = [_get_import_root(recipe), Path.cwd()] if recipe.file else []
        module = importing.import_module(recipe.module, directories)
        return importing.function_in(module, recipe.name, recipe.module)
    if not (file.is_file() and importing.read_source(file) == recipe.source):
        message = (
            f"{file} has changed or moved, so the code that runs is the copy that was saved with the fit."
        )
        warnings.warn(message, PredictionWarning, stacklevel=1)
        shown_as = f"<the saved copy of {file.name}>"
    try:
        module = importing.run_source(recipe.source, file, shown_as)
    except (ImportError, OSError) as error:
        raise PyrometerError(f"Cannot import the model's file {file.name} ({error}). {NAME_IT}") from error
    return importing.function_in(module, recipe.name, file.name)


def _get_builtin_model(recipe: Recipe) -> Model | None:
    """Ignores `recipe.file`, so that a built-in model adds nothing to sys.path."""
    modules = {module.name for module in pkgutil.iter_modules(models.__path__, f"{models.__name__}.")}
    if recipe.module not in modules:
        return None
    function = vars(importlib.import_module(recipe.module)).get(recipe.name)
    return function if inspect.isfunction(function) and function.__module__ == recipe.module else None


def _find_objection(recipe: Recipe, fit_directory: Path) -> str | None:
    """Why an unsigned recipe does not name a model in an unchanged file of this user's, if it does not."""
    file, import_root = Path(recipe.file), _get_import_root(recipe)
    if is_script := recipe.module == "__main__":
        file = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
        import_root = file.parent
    # Only resolved paths are saved. A relative path or a symlink could lead to the sender's files.
    if not (file.suffix == ".py" and file.is_file() and file == file.resolve()):
        return "its file is not on this machine"
    if not is_user_file(str(file)) or file.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return "its file belongs to an installed library"
    fit_directory = fit_directory.resolve()
    is_in_run = (fit_directory.parent / "summary.json").exists()
    if not is_script and file.is_relative_to(fit_directory.parent if is_in_run else fit_directory):
        return "its file is in the fit's own directory, so it may have come with the fit"
    if recipe.module and not (is_script or _imports_from_file(recipe.module, file, import_root)):
        return "its module would be imported from another file"
    source = importing.read_source(file)
    if not (hash_source(source) == recipe.source_hash if recipe.module else source == recipe.source):
        return "its file has changed since the fit"
    return None if defines_model(file, recipe.name, import_root) else "its file defines no such Pyro model"


def _get_import_root(recipe: Recipe) -> Path:
    """The sys.path entry under which `recipe.file` has the name `recipe.module`."""
    file = Path(recipe.file)
    depth = recipe.module.count(".") + (file.stem == "__init__") if recipe.module else 0
    return next(iter(file.parents[depth:]), file.parent)


def _imports_from_file(module: str, file: Path, import_root: Path) -> bool:
    package, *submodules = module.split(".")
    if not package.isidentifier() or file not in list_module_files(
        import_root.joinpath(package, *submodules)
    ):
        return False
    spec = importlib.util.find_spec(package)  # for a top-level name, this imports nothing
    locations = [Path(location).resolve() for location in (spec and spec.submodule_search_locations) or ()]
    return spec is None or locations[:1] == [import_root / package]
