"""Decides from a file's syntax tree, without running it, whether a name in it defines a Pyro model."""

import ast
from collections import defaultdict
from pathlib import Path

MODEL_PACKAGES = ("pyro.", "pipeline.models.")


def defines_model(file: Path, qualified_name: str, import_root: Path) -> bool:
    """Whether `file` itself binds `qualified_name`, to code that refers to Pyro directly or indirectly."""
    bindings = _index_bindings(ast.parse(file.read_bytes()).body)
    first, *attributes = qualified_name.split(".")
    pending = list(bindings.get(first, ()))
    for attribute in attributes:
        members = [member for node in pending if isinstance(node, ast.ClassDef) for member in node.body]
        pending = _index_bindings(members).get(attribute, [])

    model_imports = _find_model_imports(file, import_root, {})
    visited: set[str] = set()
    while pending:
        names = {node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)} - visited
        if names & model_imports:
            return True
        visited |= names
        pending += [statement for name in names for statement in bindings.get(name, ())]
    return False


def _index_bindings(statements: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """The definitions and assignments of each name in one scope. Imports are not included."""
    bindings: dict[str, list[ast.stmt]] = defaultdict(list)
    pending: list[ast.AST] = list(statements)
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bindings[name].append(node)
            case ast.Assign() | ast.AnnAssign():
                for target in ast.walk(node):
                    if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
                        bindings[target.id].append(node)
            case _:
                pending += ast.iter_child_nodes(node)
    return bindings


def _find_model_imports(file: Path, import_root: Path, cache: dict[Path, set[str]]) -> set[str]:
    """The names that `file` imports from Pyro, or from a module of its project that does so in turn."""
    if file in cache:
        return cache[file]
    names = cache[file] = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, parent = getattr(node, "level", 0), getattr(node, "module", None) or ""
        directory = file.parents[level - 1] if level else import_root
        for alias in node.names:
            module = f"{parent}.{alias.name}".lstrip(".")
            paths = [directory.joinpath(*name.split(".")) for name in (module, parent)]
            files = {found for path in paths for found in list_module_files(path) if found.is_file()}
            if f"{module}.".startswith(MODEL_PACKAGES) or any(
                _find_model_imports(imported, import_root, cache) for imported in files
            ):
                names.add(alias.asname or alias.name.partition(".")[0])
    return names | ({"sample"} if "*" in names else set())  # from pyro import *


def list_module_files(path: Path) -> tuple[Path, Path]:
    """The two files that can hold the module at `path`, which has no suffix."""
    return Path(f"{path}.py"), path / "__init__.py"
