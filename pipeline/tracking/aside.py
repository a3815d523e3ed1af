"""A Link in a process of its own, which imports MLflow on another core while the job imports torch."""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, cast

from pipeline.errors import PyrometerError
from pipeline.failures import PACKAGE
from pipeline.tracking.link import Link
from pipeline.tracking.store import import_mlflow, store_errors

_started: list[_Proxy] = []


def new_link() -> Link:
    return cast(Link, _started.pop()) if _started else Link()


@contextmanager
def link_aside() -> Iterator[None]:
    """The next `new_link` in this block is another process's, unless this one has MLflow already."""
    if "mlflow" in sys.modules or os.name != "posix":
        yield
        return
    ours, theirs = Pipe()
    places = [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]  # a clone need not be installed
    with theirs:
        # Its own session keeps Ctrl-C from it: it still has to mark the runs as killed.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, places))},
            start_new_session=True,
        )
    _started.append(_Proxy(ours))
    try:
        yield
    finally:
        _started.clear()
        process.kill()
        process.wait()


class _Proxy:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._turns = ThreadPoolExecutor(1)  # so that no signal comes between a call and its answer

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._turns.submit(self._call, method, arguments).result()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        answer: Any = RuntimeError("the process that writes to it has ended")
        with suppress(EOFError, OSError):
            self._connection.send((method, arguments))
            answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(job: Connection) -> None:
    link, uri = Link(), ""
    while True:
        method, arguments = job.recv()
        uri = arguments[0] if method == "open" else uri
        try:
            with store_errors(uri):
                answer = getattr(link, method)(*arguments)
        except PyrometerError as error:
            answer = error
        job.send(answer)


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGUSR2):  # a scheduler sends them to every process of a job
        signal.signal(number, signal.SIG_IGN)
    gc.set_threshold(100_000)
    import_mlflow("mlflow.store.tracking.sqlalchemy_store")
    with suppress(EOFError, OSError):  # the job's process has ended
        _serve(Connection(0))
