"""The one test of whether work can be reused: a digest of values, and of all code and state they reach."""

import copyreg
import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import struct
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

_PACKAGE = Path(__file__).parent
_LIBRARY_PREFIXES = (sysconfig.get_path("stdlib"), f"{_PACKAGE}{os.sep}", "<frozen")
_NUMERICAL_LIBRARIES = ("llvmlite", "numba", "numpy", "pyro-ppl", "scipy", "torch")
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec", "__import__"}
# The environment counts by the variables that a function names, and a PyroModule's context is a cache.
_IGNORED_STATE = {("os", "_Environ"), ("pyro.nn.module", "_Context")}
_CLASS_CACHES = {"_abc_impl", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__doc__"}


class _OpaqueStateError(Exception):
    """A value has state that cannot be read."""


def compute_fingerprint(
    *values: Any, include_software: bool = False, include_state: bool = True
) -> str | None:
    """Return a digest of `values`, or None if one has hidden state, such as an open connection.

    The user's functions count with their bytecode, defaults, closures and the globals that they name, and a
    string with the contents of the file that it names. Library code counts by name; `include_software`
    adds its versions and source files, and Pyrometer's own source. Without `include_state`, the digest
    leaves out files, the environment, and the objects of torch and Pyro, which a fit may change.
    """
    hasher = _Hasher(include_state)
    try:
        hasher.add(values)
    except Exception:  # reading an object runs its code, which may refuse in any way
        return None
    if include_software:
        hasher.write("software", [_get_software_digest(), *map(_get_module_digest, sorted(hasher.libraries))])
    return hasher.digest.hexdigest()


def fingerprint_user_modules() -> dict[str, str | None]:
    """Return, by name, the digest of the source file of each of the user's modules that is imported."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    return {name: _get_file_digest(file) for name, file in files.items() if file and is_user_file(str(file))}


def is_user_file(file_name: str) -> bool:
    """Return whether a source file is neither Python's, an installed library's nor Pyrometer's."""
    return not (
        file_name.startswith(_LIBRARY_PREFIXES)
        or "site-packages" in file_name
        or "dist-packages" in file_name
    )


class _Hasher:
    def __init__(self, include_state: bool) -> None:
        self._include_state = include_state
        self.digest = hashlib.sha256()
        self.libraries: set[str] = set()  # the modules that counted by name only
        # By id, with the object, which keeps the id from being reused.
        self._visited: dict[int, tuple[int, Any]] = {}

    def write(self, tag: str, value: Any) -> None:
        self.digest.update(f"{tag}:{value!r};".encode(errors="backslashreplace"))

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, float, complex, bytes):
            return self.write(kind.__name__, value)
        if kind is str or isinstance(value, PurePath):
            return self.write("text", (str(value), self._include_state and _get_file_digest(str(value))))
        if kind in (tuple, frozenset):  # whether two equal constants are one object is arbitrary
            return self._add_collection(value)
        if id(value) in self._visited:
            return self.write("reference", self._visited[id(value)][0])
        self._visited[id(value)] = len(self._visited), value
        # Not imported here, so that --help does without them.
        np, torch = map(sys.modules.get, ("numpy", "torch"))
        if kind in (list, set, dict, types.MappingProxyType):
            self._add_collection(value)
        elif torch and isinstance(value, torch.Tensor):
            self._add_tensor(value)
        elif np and kind is np.ndarray and not value.dtype.hasobject:
            self.write("array", (value.dtype, value.shape))
            self.digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, types.CodeType):
            self.write("code", (value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames))
            self.add((value.co_argcount, value.co_kwonlyargcount, value.co_consts))
        elif isinstance(value, types.FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        else:
            self._add_instance(value)

    def _add_collection(self, collection: Any) -> None:
        self.write(type(collection).__name__, len(collection))
        if isinstance(collection, set | frozenset):  # the order of iteration varies between processes
            digests = [compute_fingerprint(item, include_state=self._include_state) for item in collection]
            if None in digests:
                raise _OpaqueStateError
            return self.write("items", sorted(map(str, digests)))
        if hasattr(collection, "items"):
            collection = collection.items()
        elif collection and {*map(type, collection)} == {float}:
            return self.digest.update(struct.pack(f"{len(collection)}d", *collection))
        for item in collection:
            self.add(item)

    def _add_tensor(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        self.write("tensor", (tensor.dtype, tensor.shape))
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise _OpaqueStateError
        tensor = tensor.detach().cpu()
        if tensor.layout != torch.strided:
            tensor = tensor.to_sparse_coo().coalesce()
            return self.add((tensor.indices(), tensor.values()))
        is_narrow = tensor.is_floating_point() and tensor.itemsize < 4  # NumPy has no bfloat16
        self.add((tensor.float() if is_narrow else tensor).numpy(force=True))

    def _add_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        if _is_model_file(code.co_filename):
            self.add(code)
            self.add(tuple(_read_globals(function, self._include_state)))
        else:
            self._add_library_name(function.__globals__.get("__name__", ""), code.co_qualname)
            # A library's closure may wrap the user's function, as a decorator does.
            if not function.__closure__ or _is_library_attribute(function):
                return
        self.add((function.__defaults__, function.__kwdefaults__, vars(function)))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                self.add(cell.cell_contents)

    def _add_class(self, kind: type) -> None:
        if _is_library_module(sys.modules.get(kind.__module__)):
            # A class made at run time, such as PyroModule[Layer], may derive from the user's.
            self._add_library_name(kind.__module__, kind.__qualname__)
            return self.add(kind.__bases__)
        attributes = {name: value for name, value in vars(kind).items() if name not in _CLASS_CACHES}
        # Generated for dataclasses and annotations, and implied by the rest.
        attributes = {n: v for n, v in attributes.items() if not n.startswith(("__dataclass_", "__annotat"))}
        self.add((kind.__qualname__, kind.__bases__, attributes))

    def _add_module(self, module: types.ModuleType) -> None:
        if _is_library_module(module):
            return self._add_library_name(module.__name__, "")
        self.add({name: value for name, value in vars(module).items() if not name.startswith("__")})

    def _add_instance(self, value: Any) -> None:
        if isinstance(value, weakref.ref):
            return self.add(value())
        if isinstance(value, property):
            return self.add(value.fget)
        if isinstance(value, staticmethod | classmethod):
            return self.add(value.__func__)
        if isinstance(value, types.MethodType):
            return self.add((value.__func__, value.__self__))
        if (type(value).__module__, type(value).__name__) in _IGNORED_STATE:
            return self.add(type(value))
        packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
        if (
            not self._include_state
            and packages & {"torch", "pyro"}
            and not isinstance(value, functools.partial)
        ):
            return self.add(type(value))
        reduced = copyreg.dispatch_table.get(type(value), lambda item: item.__reduce_ex__(4))(value)
        if isinstance(reduced, str):  # a singleton, or a wrapper such as functools.cache
            self.write("global", reduced)
            return self.add(getattr(value, "__wrapped__", None))
        self.add(tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced))

    def _add_library_name(self, module_name: str, name: str) -> None:
        self.write("library", (module_name, name))
        self.libraries.add(module_name)


def _read_globals(function: types.FunctionType, include_environment: bool) -> Iterator[Any]:
    """Yield the globals, the imported modules and the environment variables that `function` names."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        if include_environment and {"environ", "getenv"} & {*code.co_names}:
            yield [
                os.environ.get(name) for name in code.co_consts if isinstance(name, str) and name.isascii()
            ]
        instructions = list(dis.get_instructions(code))
        for index, instruction in enumerate(instructions):
            name = instruction.argval
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in _DYNAMIC_LOOKUPS:
                    raise _OpaqueStateError
                yield function.__globals__.get(name)
            elif instruction.opname == "IMPORT_NAME":
                level, members = (previous.argval for previous in instructions[index - 2 : index])
                yield _import_user_module(name, function.__globals__, members, level)


def _import_user_module(name: str, namespace: dict[str, Any], members: Any, level: Any) -> Any:
    """Return the module that an import inside a function would give, or its name if it is a library's."""
    if not isinstance(level, int):
        raise _OpaqueStateError
    if not level:
        spec = importlib.util.find_spec(name.partition(".")[0])
        locations = [spec.origin] if spec and spec.has_location else spec and spec.submodule_search_locations
        if not any(is_user_file(str(location)) for location in locations or ()):
            return name
    return importlib.__import__(name, namespace, None, members or (), level)


def _is_model_file(file_name: str) -> bool:
    return is_user_file(file_name) or file_name.startswith(str(_PACKAGE / "models"))


def _is_library_module(module: types.ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    locations = [module.__file__] if vars(module).get("__file__") else vars(module).get("__path__", ())
    return not any(_is_model_file(str(location)) for location in locations)


def _is_library_attribute(function: types.FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return _is_library_module(module) and getattr(module, function.__name__, None) is function


def _get_file_digest(file_name: str) -> str | None:
    # Most strings are labels, and cost no system call.
    if not ("." in file_name or os.sep in file_name) or not os.path.isfile(
        path := os.path.expanduser(file_name)
    ):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _get_module_digest(module_name: str) -> tuple[str, str | None]:
    package, module = (sys.modules.get(name) for name in (module_name.partition(".")[0], module_name))
    file_name = getattr(module, "__file__", None) or ""
    source_digest = _get_file_digest(file_name) if file_name.endswith(".py") else None
    return str(getattr(package, "__version__", "")), source_digest


@functools.cache
def _get_software_digest() -> str:
    versions = [sys.version_info[:2], *map(metadata.version, _NUMERICAL_LIBRARIES)]
    digest = hashlib.sha256(repr(versions).encode())
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
