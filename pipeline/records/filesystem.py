"""Replaces files so that a kill or a power cut leaves the old or the new contents, and the permissions."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path = Path(os.path.realpath(path))  # a symbolic link keeps pointing at the new contents
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(0o600 if path.exists() else 0o666)
        yield temporary
        flush_to_disk(temporary)
        copy_permissions(path, temporary)
        os.replace(temporary, path)
        flush_to_disk(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Wait until a file's contents, or a directory's entries, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot flush a directory
            raise
    finally:
        os.close(descriptor)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the owner, group, mode and access control list of `source`, if `source` exists."""
    try:
        source_status = source.stat()
    except FileNotFoundError:
        return
    target_status = target.stat()
    for owner_id in (-1, source_status.st_uid):  # only root may change the owner
        with suppress(OSError):
            os.chown(target, owner_id, source_status.st_gid)
    with suppress(PermissionError):  # FAT and SMB mounts have one mode for all files
        shutil.copystat(source, target)
        os.utime(target, ns=(target_status.st_atime_ns, target_status.st_mtime_ns))
        if target.stat().st_gid != source_status.st_gid:  # another group must not inherit the access
            target.chmod(source_status.st_mode & ~stat.S_IRWXG)
