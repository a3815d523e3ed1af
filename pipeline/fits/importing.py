"""From a name such as `mine.py:model` to a function, and from a function to its source and signature."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeline.data.files import require_file
from pipeline.errors import PyrometerError

USER_MODULE = "pyrometer_user_"  # a file called model.py or random.py must not replace another module


def find_function(path: str, folders: Sequence[Path] = ()) -> Callable[..., Any]:
    """`file.py:name` or `module:name`. A file that the working directory lacks is sought in `folders`."""
    source, _, name = path.rpartition(":")
    if not source:
        raise PyrometerError(f"Name a function as file.py:function or module:function, not as {path!r}.")
    if not source.endswith(".py"):
        return function_in(import_module(source, [Path.cwd(), *folders]), name, source)
    given = Path(source).expanduser()
    file = next((place for place in (given, *(f / given for f in folders)) if place.exists()), given)
    require_file(file)
    # Not through the bytecode cache, which misses an edit made within the second.
    return function_in(run_source(read_source(file), file.resolve()), name, source)


def function_in(module: ModuleType, name: str, source: str) -> Callable[..., Any]:
    try:
        function = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise PyrometerError(
            f"{source} has no {name!r}. It defines: {', '.join(own) or 'nothing'}."
        ) from None
    if not callable(function) or inspect.isclass(function):
        raise PyrometerError(f"{source}:{name} must be a function, or an instance that can be called.")
    return function


def import_module(name: str, folders: Sequence[Path]) -> ModuleType:
    """An installed module, or else one in `folders`."""
    _search_last(folders)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not name.startswith(error.name or ""):
            raise
        raise PyrometerError(f"There is no module {name}. For a file, write {name}.py:function.") from None


def read_source(file: Path) -> str:
    return importlib.util.decode_source(file.read_bytes())


def run_source(source: str, file: Path, shown_as: str | None = None) -> ModuleType:
    """A module made of `source`, as if it stood in `file`. Tracebacks call it `shown_as`."""
    spec = importlib.util.spec_from_file_location(USER_MODULE + file.stem.replace(".", "_"), file)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module)["__source__"] = source  # the file may be edited while a fit runs
    _search_last([file.parent])  # for the files beside it
    exec(compile(source, shown_as or file, "exec"), vars(module))
    return module


def _search_last(folders: Sequence[Path]) -> None:
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)


def home_of(function: Callable[..., Any]) -> tuple[ModuleType | None, str]:
    """The module that holds a function, and its name there: empty if it has none, as for a closure."""
    own = sys.modules.get(definition(function).__module__)
    qualified = getattr(function, "__qualname__", "")
    with suppress(AttributeError):
        if reduce(getattr, qualified.split("."), own) == function:
            return own, qualified
    # A user's file may have had it made elsewhere, as by one of Pyro's handlers.
    files = [module for name, module in list(sys.modules.items()) if name.startswith(USER_MODULE)]
    for module in filter(None, [own, *files]):
        for name, value in vars(module).items():
            if value is function:
                return module, name
    return own, ""


def source_of(module: ModuleType | None) -> str:
    """Empty where there is none, as in a notebook."""
    try:
        return getattr(module, "__source__", None) or inspect.getsource(module)  # type: ignore[arg-type]
    except OSError, TypeError:
        return ""


def definition(function: Callable[..., Any]) -> Any:
    """The function under any decorators and partials, or an instance's class."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return definition(function.func)
    return function if inspect.isroutine(function) else type(function)


def attribute_of(model: Any, name: str, default: Any) -> Any:
    while isinstance(model, partial) and not hasattr(model, name):
        model = model.func
    return getattr(model, name, default)


def parameters_of(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The keyword arguments that a function names, and whether it takes any other too."""
    if isinstance(function, partial) and not function.args:
        return parameters_of(function.func)
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    named = {
        item.name: item for item in parameters if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
    }
    return named, any(item.kind is item.VAR_KEYWORD for item in parameters)
