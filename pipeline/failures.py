"""Why a run stopped, in a few lines."""

import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from pipeline.errors import PyrometerError
from pipeline.fingerprint import is_user_file
from pipeline.names import escape_surrogates
from pipeline.redaction import redact_error, redact_streams

PACKAGE = Path(__file__).parent
# Slurm announces a job's time limit or preemption with SIGUSR2, to every process of the job.
STOP_SIGNALS = [
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)
]
_stops: list[KeyboardInterrupt] = []


class Terminated(KeyboardInterrupt):
    """Stopped by a signal other than Ctrl-C, and handled in the same way."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


@contextmanager
def stop_on_signals(first: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Unwind on any of STOP_SIGNALS, most of which by default end the process with its runs left open."""

    def stop(number: int, frame: FrameType | None) -> None:
        if _stops and number != signal.SIGINT:  # it would cut short the closing of the runs
            return
        _stops.append(KeyboardInterrupt() if number == signal.SIGINT else Terminated(number))
        first()
        raise _stops[-1]

    numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    try:
        with handle_signals(numbers, stop):
            yield
    finally:
        _stops.clear()


def raise_if_stopped() -> None:
    """A signal that arrives inside a finaliser or a library's callback has its exception swallowed there."""
    if _stops:
        raise _stops[-1]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Defer STOP_SIGNALS until the block has ended."""
    held: list[int] = []
    with handle_signals(STOP_SIGNALS, lambda number, frame: held.append(number)):
        yield
    if held:
        signal.raise_signal(held[0])


@contextmanager
def handle_signals(numbers: list[signal.Signals], handler: signal._HANDLER) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # the only one that may set a handler
        numbers = []
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def exit_status(stop: KeyboardInterrupt) -> int:
    return 128 + (stop.signal if isinstance(stop, Terminated) else signal.SIGINT)


@contextmanager
def hushed() -> Iterator[None]:
    """Hide secrets and libraries' warnings. HYDRA_FULL_ERROR=1 shows the warnings, and whole tracebacks."""
    debugging = os.environ.get("HYDRA_FULL_ERROR") == "1"
    try:
        with warnings.catch_warnings(action=None if debugging else "ignore"), redact_streams():
            yield
    except Exception:
        if debugging:
            print(redact_error(traceback.format_exc()), end="", file=sys.stderr)
        raise


def describe_failure(error: BaseException) -> str:
    """Return the message for `error`, without secrets."""
    return escape_surrogates(redact_error(_format_failure(error)))


def _format_failure(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return f"Stopped by {error.signal.name if isinstance(error, Terminated) else 'Ctrl-C'}."
    if isinstance(error, PyrometerError):
        return str(error)
    # Pyro appends a long table of every site's shape. A secret must be masked before it is cut or reflowed.
    message = " ".join(redact_error(str(error)).partition("Trace Shapes:")[0].split())
    summary = f"{type(error).__name__}: {message[:600]}"
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    frames = [frame for frame in _frames(error) if _is_model_code(frame.filename)]
    if frames:
        last = frames[-1]
        return f"{last.filename}, line {last.lineno}, in {last.name}\n    {last.line}\n{summary}"
    if isinstance(error, OSError | MemoryError):
        return summary
    return f"{summary} (HYDRA_FULL_ERROR=1 shows the traceback.)"


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Outermost first, through to the original error where Pyro has raised a copy of it."""
    deeper = _frames(error.__cause__) if error.__cause__ else []
    return [*traceback.extract_tb(error.__traceback__), *deeper]


def _is_model_code(filename: str) -> bool:
    path = Path(filename)
    if path.is_relative_to(PACKAGE / "models"):
        return True
    return path.suffix == ".py" and path.is_file() and is_user_file(filename)
