"""Replaces a set of files in a directory as one transaction.

A run writes its files and their manifest into a staging directory. Renaming that to `.pyrometer/pending`
commits it, and fails while another transaction is pending. Every later step is a rename into or out of the
transaction's own subdirectory, so any process may repeat or finish it, with no lock:

    pending/<id>/manifest.json    becomes .pyrometer/manifest.json
    pending/<id>/new/             the files to install
    pending/<id>/removing/        receives the files to remove, and is renamed once it has them all
"""

import errno
import hashlib
import json
import os
import shutil
import socket
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pipeline.errors import PyrometerError
from pipeline.records.filesystem import copy_permissions, flush_to_disk
from pipeline.records.format import FORMAT, report_damage, require_format

STATE_DIRECTORY = ".pyrometer"
SUMMARY = "summary.json"
_MANIFEST = "manifest.json"


class FileConflictError(PyrometerError):
    """Publishing would replace a file that no manifest lists."""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    id: str | None = None
    files: dict[str, int] = field(default_factory=dict)  # size in bytes, by relative path
    removed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # of the previous manifest's files
    job: str | None = None  # the id of the job's MLflow runs
    fingerprint: str | None = None  # of the job's inputs, if a sweep may skip it


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the files in `directory`, which is empty if there is none."""
    complete_publication(directory)
    return _load_manifest(directory / STATE_DIRECTORY / _MANIFEST)


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory for `publish`, on the file system of `directory`. It is removed afterwards."""
    state = directory / STATE_DIRECTORY
    created = [parent for parent in (state, *state.parents) if not parent.exists()]
    state.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_staging(state)
    root = Path(tempfile.mkdtemp(prefix=f"staging-{_get_host_id()}-{os.getpid()}-", dir=state))
    try:
        staging = root / uuid.uuid4().hex / "new"
        staging.mkdir(parents=True)
        yield staging
    finally:
        shutil.rmtree(root, ignore_errors=True)
        with suppress(OSError):  # not empty
            for parent in created:
                parent.rmdir()


def publish(staging: Path, directory: Path, plan: Callable[[], Manifest]) -> None:
    """Install the files in `staging`. `plan` returns their manifest, given what `directory` holds now."""
    transaction, state = staging.parent, directory / STATE_DIRECTORY

    def prepare() -> Manifest:
        manifest = plan()
        for name in _list_files(staging):
            (directory / name).parent.mkdir(exist_ok=True)
            copy_permissions(directory / name, staging / name)
        return manifest

    is_committed = False
    while not is_committed:
        # All that needs disk space, or can fail, comes before the commit.
        manifest = read_consistently(directory, prepare)
        (transaction / "removing").mkdir(exist_ok=True)
        (transaction / _MANIFEST).write_text(json.dumps({"format": FORMAT, **asdict(manifest)}, indent=2))
        copy_permissions(state, transaction.parent)  # so that any user who may write here can finish it
        for path in (*transaction.rglob("*"), transaction, transaction.parent):
            flush_to_disk(path)
        is_committed = _commit(transaction.parent, state / "pending")
    for path in (state, directory, directory.absolute().parent):
        with suppress(PermissionError):  # an unreadable parent was not created by this run
            flush_to_disk(path)
    complete_publication(directory)


def plan_publication(
    staging: Path, directory: Path, owned: Collection[str], kept: Collection[str] = ()
) -> Manifest:
    """Return the manifest by which `staging` replaces the files `owned` in `directory`, except those `kept`.

    Raises FileConflictError if that would replace another file, or would fail after the commit.
    """
    names = _list_files(staging)
    require_no_conflict(directory, names, owned)
    for parent in filter(
        Path.exists, _get_parents(directory, [*names, *owned]) | {directory / STATE_DIRECTORY}
    ):
        if not (_is_inside(parent, directory) and parent.stat().st_dev == staging.stat().st_dev):
            raise FileConflictError(f"{parent} links outside {directory}, or is on another file system.")
        if not os.access(parent, os.W_OK | os.X_OK):
            raise FileConflictError(f"{parent} is read-only.")
    paths = {name: directory / name for name in kept} | {name: staging / name for name in names}
    return Manifest(
        id=staging.parent.name,
        files={name: path.stat().st_size for name, path in sorted(paths.items())},
        removed=sorted({*owned} - {*kept}),
        kept=sorted({*kept} - {*names}),
    )


def read_consistently[Result](directory: Path, read: Callable[[], Result]) -> Result:
    """Return `read()`, which is repeated if a run was published in `directory` meanwhile."""
    while True:
        before = read_manifest(directory).id
        try:
            result = read()
        except (PyrometerError, FileNotFoundError):
            if read_manifest(directory).id == before:
                raise
        else:
            if read_manifest(directory).id == before:
                return result


def complete_publication(directory: Path) -> None:
    """Finish the committed transaction of `directory`, if there is one."""
    pending = directory / STATE_DIRECTORY / "pending"
    if not os.path.isdir(pending):
        return
    try:
        for transaction in _list_transactions(pending):
            _require_inside(transaction, directory)
            _remove_old_files(transaction, directory)
            _install_new_files(transaction, directory)
            shutil.rmtree(transaction, onexc=_ignore_missing)
    except OSError as error:
        raise PyrometerError(
            f"A run was interrupted while it published its results in {directory}, and they cannot be moved "
            f"into place ({error}). Open them once with write access, or open a copy of the directory."
        ) from error
    with suppress(OSError):  # the next transaction is there already
        pending.rmdir()


def require_no_conflict(directory: Path, names: Iterable[str], owned: Collection[str]) -> None:
    """Raise FileConflictError unless each of `names` is absent from `directory`, or is a file in `owned`."""
    for name in names:
        path = directory / name
        if os.path.lexists(path.parent) and not path.parent.is_dir():
            path = path.parent
        elif not os.path.lexists(path) or (name in owned and not path.is_dir()):
            continue
        raise FileConflictError(f"{path} would be replaced, and is not Pyrometer's.")


def _list_transactions(pending: Path) -> list[Path]:
    try:
        return list(pending.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _commit(root: Path, pending: Path) -> bool:
    try:
        os.rename(root, pending)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _remove_old_files(transaction: Path, directory: Path) -> None:
    removing, installed = transaction / "removing", directory / STATE_DIRECTORY / _MANIFEST
    if not removing.exists():
        return
    manifest = _load_manifest(transaction / _MANIFEST)
    # Another run may have published since `removed` was listed.
    names = {*manifest.removed, *_load_manifest(installed).files} - {*manifest.kept}
    for name in sorted(names, key=lambda name: name != SUMMARY):
        if not (directory / name).is_dir():
            _move_if_present(directory / name, removing / uuid.uuid4().hex, directory)
    for parent in _get_parents(directory, names) - _get_parents(directory, manifest.files):
        with suppress(OSError):  # it holds the user's files
            parent.rmdir()
    _flush_directories([removing, *_get_parents(directory, names)])
    _move_if_present(removing, transaction / "removed", directory)
    _flush_directories([transaction])


def _install_new_files(transaction: Path, directory: Path) -> None:
    _move_if_present(transaction / _MANIFEST, directory / STATE_DIRECTORY / _MANIFEST, directory)
    names = _list_files(transaction / "new")
    # For other programs: a directory that has a summary holds one whole run.
    for name in sorted(names, key=lambda name: name == SUMMARY):
        (directory / name).parent.mkdir(exist_ok=True)
        _move_if_present(transaction / "new" / name, directory / name, directory)
    _flush_directories([directory / STATE_DIRECTORY, *_get_parents(directory, names)])


def _load_manifest(path: Path) -> Manifest:
    with report_damage(path):
        try:
            values = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Manifest()
        require_format(values.pop("format"), path)
        return Manifest(**values)


def _list_files(directory: Path) -> list[str]:
    walk = directory.walk()  # skips a directory that another process removes meanwhile
    return [(parent / name).relative_to(directory).as_posix() for parent, _, names in walk for name in names]


def _get_parents(directory: Path, names: Iterable[str]) -> set[Path]:
    return {directory, *((directory / name).parent for name in names)}


def _is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


def _require_inside(path: Path, directory: Path) -> None:
    """Reading a directory that someone else made must not move files outside it."""
    if not _is_inside(path, directory):
        raise PyrometerError(f"The pending publication in {directory} names {path}, which is outside it.")


def _move_if_present(source: Path, target: Path, directory: Path) -> None:
    for path in (source, target):
        _require_inside(path.parent, directory)
    with suppress(FileNotFoundError):  # another process has done this step
        os.replace(source, target)


def _flush_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(FileNotFoundError):
            flush_to_disk(directory)


def _ignore_missing(function: object, path: str, error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _get_host_id() -> str:
    """Return an id that is shared by the processes whose process ids are comparable."""
    namespace = Path("/proc/self/ns/pid")
    identity = (socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def _remove_abandoned_staging(state: Path) -> None:
    """Remove what dead processes of this host staged. A lock is no evidence, as NFS may keep it local."""
    import psutil

    for root in state.glob(f"staging-{_get_host_id()}-*-*"):
        if (process_id := root.name.split("-")[2]).isdecimal() and not psutil.pid_exists(int(process_id)):
            shutil.rmtree(root, ignore_errors=True)
