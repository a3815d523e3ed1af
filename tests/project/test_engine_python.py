"""The engine must import on Python 3.12. Ruff holds the files that pyproject.toml lists to that version."""

import tomllib
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]
ENGINE = ("compiler", "samplers", "inference", "evaluation", "models", "records")


def test_the_engine_imports_only_files_that_are_linted_for_python_3_12():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]["per-file-target-version"]
    linted = {
        name
        for pattern in patterns
        if pattern.startswith("pipeline/")
        for name in _list_alternatives(pattern)
    }
    graph = grimp.build_graph("pipeline", exclude_type_checking_imports=True, cache_dir=None)
    imported = {
        module.split(".")[1]
        for package in ENGINE
        for module in graph.find_upstream_modules(f"pipeline.{package}", as_package=True)
    }
    assert "errors" in imported and imported | {*ENGINE} <= linted


def _list_alternatives(pattern):
    return pattern.partition("{")[2].partition("}")[0].split(",")
