import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pipeline.errors import PyrometerError
from pipeline.jobs import output
from pipeline.records import publication
from pipeline.records.files import readable
from pipeline.records.filesystem import write_atomically

OLD = {"summary.json": "old", "dataset.npz": "old", "svi/posterior.nc": "old", "nuts/posterior.nc": "old"}
NEW = {"summary.json": "new", "dataset.npz": "new", "hmc/posterior.nc": "new", "nuts/posterior.nc": "new"}
USER = {"notes.txt": "user", "nuts/predictive_2025.npz": "user"}
# Publishes NEW, or reads, in a forked process that kills itself before the file operation numbered argv[2].
KILL_AT_OPERATION = """
import os, signal, sys
from pathlib import Path
from tests.records.test_publication import NEW, publish_files, read_run

def run_until(operation_index, action):
    remaining = [operation_index]
    def count(event, arguments):
        if event == "open" or event.startswith(("os.", "shutil.")) and event != "os.kill":
            remaining[0] -= 1
            if remaining[0] < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)
    action()

import psutil
for line in sys.stdin:
    action, directory, operation_index = line.split()
    if not (child := os.fork()):
        actions = {"publish": lambda out: publish_files(out, NEW), "read": read_run}
        run_until(int(operation_index), lambda: actions[action](Path(directory)))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def publish_files(out, files):
    with output.stage_results(out, files) as results:
        write_files(results.directory, files)
        results.publish()
    return results


def list_contents(out):
    files = (file for file in out.rglob("*") if file.is_file() and ".pyrometer" not in file.parts)
    return {file.relative_to(out).as_posix(): file.read_text() for file in files}


def read_run(out):
    with readable(out / "nuts" / "posterior.nc"):
        return list_contents(out)


@pytest.fixture
def out(tmp_path):
    publish_files(tmp_path / "out", OLD)
    write_files(tmp_path / "out", USER)
    return tmp_path / "out"


@pytest.fixture
def run_killed(pytestconfig):
    """Returns whether the action was killed before its end."""
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "cwd": pytestconfig.rootpath,
    }
    with subprocess.Popen([sys.executable, "-c", KILL_AT_OPERATION], **options) as process:

        def run(action, directory, operation_index):
            print(action, directory, operation_index, file=process.stdin, flush=True)
            status = int(process.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return bool(status)

        yield run


def test_a_kill_at_each_file_operation_leaves_one_whole_run(out, run_killed):
    versions = []
    for index in itertools.count():
        copy = shutil.copytree(out, out.with_name(f"copy{index}"))
        was_killed = run_killed("publish", copy, index)
        if (copy / "summary.json").exists():  # as another program sees it
            assert list_contents(copy) in (OLD | USER, NEW | USER)
        versions.append([OLD | USER, NEW | USER].index(read_run(copy)))
        publish_files(copy, OLD)
        assert list_contents(copy) == OLD | USER
        assert [path.name for path in (copy / ".pyrometer").iterdir()] == ["manifest.json"]
        if not was_killed:
            break
    assert versions == sorted(versions) and min(versions.count(0), versions.count(1)) > 10


def test_a_reader_that_is_killed_while_it_completes_a_run_loses_nothing(out, run_killed):
    for index in itertools.count():
        assert run_killed("publish", out, index)
        if (out / ".pyrometer" / "pending").exists():
            break
    for index in itertools.count():
        copy = shutil.copytree(out, out.with_name(f"copy{index}"))
        was_killed = run_killed("read", copy, index)
        assert read_run(copy) == NEW | USER
        if not was_killed:
            break
    assert index > 10


def test_files_are_flushed_before_the_commit_and_directories_before_the_cleanup(out, monkeypatch):
    events = []

    def record(name, describe):
        function = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *values: events.append(describe(*values)) or function(*values))

    record("fsync", lambda descriptor: os.fstat(descriptor).st_ino)
    record("rename", lambda source, target: "commit")
    record("replace", lambda source, target: "move")
    publish_files(out, NEW)
    commit, first_move = events.index("commit"), events.index("move")
    last_move = len(events) - events[::-1].index("move")
    assert {(out / name).stat().st_ino for name in (*NEW, ".pyrometer/manifest.json")} <= {*events[:commit]}
    assert (out / ".pyrometer").stat().st_ino in events[commit:first_move]
    assert {(out / name).parent.stat().st_ino for name in NEW} <= {*events[last_move:]}


def test_concurrent_runs_and_readers_leave_one_whole_run(out):
    runs = [{name: str(index) for name in (OLD, NEW)[index % 2]} for index in range(40)]

    def publish_and_read(files):
        assert publish_files(out, files).out == out
        publication.complete_publication(out)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish_and_read, runs))
    assert read_run(out) in [files | USER for files in runs]


def test_a_rerun_replaces_the_listed_files_and_no_others(out):
    publish_files(out / "seed=0", {"svi/posterior.nc": "sweep"})
    publish_files(out, NEW)
    assert list_contents(out) == NEW | USER | {"seed=0/svi/posterior.nc": "sweep"}
    assert not (out / "svi").exists()


def test_a_failed_run_changes_nothing(out, tmp_path):
    for directory in (out, tmp_path / "new" / "deep"):
        with pytest.raises(ZeroDivisionError), output.stage_results(directory, NEW) as results:
            write_files(results.directory, NEW)
            raise ZeroDivisionError
    assert list_contents(out) == OLD | USER and not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["hmc/posterior.nc", "hmc"])
def test_a_file_of_the_user_is_never_replaced_and_costs_no_result(out, name):
    with output.stage_results(out, NEW) as results:
        write_files(out, {name: "user"})
        write_files(results.directory, NEW)
        results.publish()
    assert list_contents(results.out) == NEW and name in results.relocation_reason
    shutil.rmtree(results.out)
    with pytest.raises(PyrometerError, match=f"{name} would be replaced"):
        publish_files(out, NEW)
    assert list_contents(out) == OLD | USER | {name: "user"}


def test_replacing_a_file_keeps_its_permissions(out):
    paths = [out / "dataset.npz", out / "nuts" / "posterior.nc", out / "notes.txt"]
    for path in paths:
        path.chmod(0o640)
    (out / "nuts").chmod(0o710)
    publish_files(out, NEW)
    with write_atomically(out / "notes.txt") as temporary:
        assert temporary.stat().st_mode & 0o777 == 0o600
    assert [path.stat().st_mode & 0o777 for path in (*paths, out / "nuts")] == [0o640] * 3 + [0o710]


def test_staging_is_removed_only_if_its_process_is_known_to_be_dead(out, monkeypatch):
    with subprocess.Popen(["true"]) as ended:
        pass
    with output.stage_results(out, NEW) as live:
        host = live.directory.parents[1].name.split("-")[1]
        dead, remote = (out / ".pyrometer" / f"staging-{name}-{ended.pid}-x" for name in (host, "otherhost"))
        for directory in (dead, remote):
            directory.mkdir()
        publish_files(out, NEW)
        assert live.directory.exists() and remote.exists() and not dead.exists()


def test_a_file_system_without_locks_works(out, monkeypatch):
    def refuse_lock(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse_lock)
    with output.lock_backlog(out):
        publish_files(out, NEW)
    assert list_contents(out) == NEW | USER


@pytest.mark.parametrize("name", ["../outside/file", "link/file"])
def test_a_pending_publication_cannot_move_files_outside_its_directory(out, name):
    write_files(out.parent, {"outside/file": "user"})
    (out / "link").symlink_to(out.parent / "outside")
    transaction = out / ".pyrometer" / "pending" / "id"
    (transaction / "removing").mkdir(parents=True)
    (transaction / "manifest.json").write_text(json.dumps({"format": 2, "removed": [name]}))
    with pytest.raises(PyrometerError, match="outside"):
        read_run(out)
    assert Path(out.parent, "outside/file").read_text() == "user"
