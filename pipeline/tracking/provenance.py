"""Who ran what, with which code."""

import getpass
import platform
import subprocess
from contextlib import suppress
from importlib import metadata

PACKAGES = ("pyrometer", "pyro-ppl", "torch", "numpy", "numba", "llvmlite", "scipy", "mlflow")


def versions() -> dict[str, str]:
    found = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[f"version.{package}"] = metadata.version(package)
    return found


def provenance() -> dict[str, str]:
    tags = {**versions(), "mlflow.source.name": "python -m pipeline"}
    with suppress(OSError, KeyError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    with suppress(OSError, subprocess.SubprocessError):  # no git, or no repository in the working directory
        tags["mlflow.source.git.commit"] = _git("rev-parse", "HEAD")
        tags["git_dirty"] = str(bool(_git("status", "--porcelain", "--untracked-files=no"))).lower()
    return tags


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
