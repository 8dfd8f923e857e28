"""The errors users see, and how any other exception becomes one."""

import contextlib
import functools
import os
import reprlib
import signal
import socket
import sys
import traceback
from contextlib import suppress

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = (_PACKAGE, contextlib.__file__, functools.__file__)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120
brief = _short.repr


class MapducerError(Exception):
    """A job was refused or failed. Raised on every rank."""

    exit_status = 1
    located = False  # the message already says where it happened
    silent = False  # another rank raises this error too, and prints it if it goes uncaught


class UsageError(MapducerError):
    """Bad arguments or input. The message names the cause and the fix."""

    exit_status = 2


class TaskError(MapducerError):
    """User code failed. The message holds its traceback."""


class KidDied(MapducerError):
    """A local worker process ended without answering."""

    killed_by = signal.SIGKILL.value


class JobInterrupted(MapducerError):
    """The job stopped cleanly on USR1, TERM or INT."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)
        self.exit_status = 128 + number
        self.located = True

    def __str__(self) -> str:
        return f"stopped by {self.signal.name}; nothing was published"


def blame(error: BaseException, subject: str) -> None:
    """Note the file, key or task in hand. The innermost note wins."""
    error.__dict__.setdefault("mapducer_subject", subject)


def describe(error: BaseException, phase: str | None, rank: int) -> MapducerError:
    """A picklable error that says what went wrong and, once work has begun, where."""
    if isinstance(error, MapducerError) and (error.located or phase is None):
        return error
    if isinstance(error.__cause__, StopIteration) and "mapducer_subject" in error.__cause__.__dict__:
        error = error.__cause__  # user code leaked it, and one of our generators wrapped it
    place = f"{phase or 'set-up'} failed on rank {rank} (host {socket.gethostname()})"
    if subject := error.__dict__.get("mapducer_subject"):
        place += f", {subject}"
    described = type(error)(f"{place}: {error}") if isinstance(error, MapducerError) else _with_traceback(error, place)
    described.located = True
    described.__cause__ = error  # so that in this process a debugger opens at the frame that failed
    return described.with_traceback(error.__traceback__)


def _with_traceback(error: BaseException, place: str) -> MapducerError:
    trace = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in trace.stack if not frame.filename.startswith(_PLUMBING)]
    if isinstance(error, OSError) and not theirs:
        return MapducerError(f"{place}: {error}")
    if theirs:
        trace.stack[:] = theirs
    return TaskError(f"{place}:\n{''.join(trace.format()).rstrip()}")


def notice(message: object) -> None:
    """One write to stderr, so that ranks' lines do not interleave."""
    with suppress(OSError, ValueError, AttributeError):  # a closed or full log must not fail the job
        sys.stderr.write(f"mapducer: {message}\n")
        sys.stderr.flush()


def write_whole_lines() -> None:
    """Unbuffered, `print` writes a line in pieces, and those of ranks that share stdout would be spliced."""
    if getattr(sys.stdout, "write_through", False) and not sys.stdout.closed:
        sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]


def flush_output() -> None:
    """Flush stdout and stderr, either of which the user's code may have closed or taken away."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
