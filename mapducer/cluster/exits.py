"""How a script ends: one printed error, the right status, and no rank left waiting."""

import atexit
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Any, NoReturn

from mapducer.base import environment, supervision
from mapducer.base.errors import KidDied, MapducerError, flush_output, notice
from mapducer.cluster import ending, leftovers, signals

_PATIENCE_SECONDS = 10.0

_process = os.getpid()
_watching = False
_all_ranks_watch = False  # proved by a call that every rank joined
_roll_calls_over = False
_failure: MapducerError | None = None


def on_success(callback: Callable[[], object]) -> None:
    """Call `callback` at exit, unless the script ends by an exception, a non-zero status or a signal."""
    ending.watch()
    at_exit(lambda: ending.status() == 0 and not signals.ever_received and callback())


def at_exit(callback: Callable[[], object]) -> None:
    """As `atexit.register`, but a forked child does not inherit it."""
    process = os.getpid()
    atexit.register(lambda: os.getpid() == process and callback())


def watch_if_launched() -> None:
    """A rank can die before its first call, so under a launcher the watch starts at import."""
    if environment.launcher():
        watch()


def watch() -> None:
    global _watching
    if _watching:
        return
    _watching = True
    ending.watch()
    usual_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, MapducerError):
            status = report(error)
            if not hasattr(sys, "ps1"):
                sys.exit(status)
        else:
            usual_hook(kind, error, trace)
            if not hasattr(sys, "ps1") and (mpi := _running_mpi()):
                supervision.note_end(1)
                mpi.abort(1)

    sys.excepthook = hook
    at_exit(partial(_leave, _launchers_socket()))


def report(error: MapducerError) -> int:
    """Print an error that ends the script, once for the whole job. Gives the exit status."""
    global _failure
    _failure = error
    if isinstance(error, KidDied):
        supervision.note_end(-error.killed_by)
    if not error.silent:
        notice(error)
    elif not _running_mpi():
        time.sleep(2)  # with no MPI to wait on, give rank 0 time to speak before the launcher kills it
    return error.exit_status


def join_call(comm: Any) -> None:
    """Meet the other ranks at the start of a call, or learn that one never will come."""
    from mapducer.cluster import mpi_world

    global _all_ranks_watch, _roll_calls_over
    whole = comm == mpi_world.everyone()
    gone = 0 if whole and _roll_calls_over else mpi_world.roll_call(comm, leaving=False)
    if whole and not _all_ranks_watch:
        _all_ranks_watch = True
        environment.claim_rank()
        mpi_world.unlink_shared_memory()
    if gone != -1:
        _roll_calls_over = True
        error = MapducerError("the script ended on one rank while others began a job; every rank must call it")
        error.silent = comm.rank != (1 if gone == 0 else 0)
        raise error


def end_script() -> NoReturn:
    """End this rank without unwinding, so that no `finally` or `except` of the driver's script runs here."""
    import ctypes

    signals.drop_late()
    leftovers.threads_ended()
    leftovers.run_exit_handlers()
    _running_mpi().finalize()
    # Not os._exit: MPICH signs off from its launcher in a C exit handler, and else the driver is killed.
    ctypes.PyDLL(None).exit(0)
    raise AssertionError


def _running_mpi() -> Any:
    """The MPI module, if the script or a call has started MPI on several ranks."""
    if "mpi4py.MPI" not in sys.modules or os.getpid() != _process:
        return None
    from mapducer.cluster import mpi_world

    return mpi_world if mpi_world.is_up() and mpi_world.everyone().size > 1 else None


def _launchers_socket() -> tuple[int, int] | None:
    """The descriptor and inode of this rank's line to a PMI launcher. A rank's child has the variable alone."""
    with suppress(OSError, ValueError):
        descriptor = int(environment.variable("PMI_FD") or "")
        if stat.S_ISSOCK((found := os.fstat(descriptor)).st_mode):
            return descriptor, found.st_ino
    return None


def _leave_before_mpi(line: tuple[int, int] | None) -> None:
    """The other ranks may be waiting for this one to start MPI, and only Open MPI's launcher would end them."""
    launcher, status = environment.launcher(), ending.status()
    if not launcher or launcher.size == 1 or "Open MPI" in launcher.name or status == 0:
        return
    if environment.variable("PMI_FD") and not (line and line == _launchers_socket()):
        return
    if line and status:
        supervision.note_end(status)
        time.sleep(0.2)  # a launcher drops the output that it has not forwarded yet
        with suppress(OSError):
            os.write(line[0], b"cmd=init pmi_version=1 pmi_subversion=1\n")
            os.read(line[0], 1024)
            os.write(line[0], b"cmd=abort exitcode=%d\n" % status)
    elif line or environment.variable("PMIX_RANK"):
        with suppress(ImportError, RuntimeError):
            from mapducer.cluster import mpi_world

            mpi_world.start()  # to meet them at the roll call


def _leave(line: tuple[int, int] | None) -> None:
    flush_output()
    if "mpi4py.MPI" not in sys.modules:
        _leave_before_mpi(line)
    mpi = _running_mpi()
    if mpi and not _roll_calls_over:
        # Ranks that never imported the package do not answer, nor may those that outlive a failure.
        patience = float("inf") if _all_ranks_watch and not _failure else _PATIENCE_SECONDS
        if mpi.roll_call(mpi.everyone(), leaving=True, patience=patience) is None and _failure:
            supervision.note_end(_failure.exit_status)
            mpi.abort(_failure.exit_status)
    if _all_ranks_watch:
        leftovers.release_launcher()
