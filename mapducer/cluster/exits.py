"""How a script ends: one printed error, the right status, and no rank left waiting."""

import atexit
import os
import signal
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

from mapducer.base import environment
from mapducer.base.errors import MapducerError, notice
from mapducer.cluster import ending, signals

_PATIENCE_SECONDS = 10.0

_watching = False
_all_ranks_watch = False  # proved by a call that every rank joined
_roll_calls_over = False
_failure: MapducerError | None = None


def on_success(callback: Callable[[], object]) -> None:
    """Call `callback` at exit, unless the script ends by an exception, a non-zero status or a signal."""
    ending.watch()
    process = os.getpid()

    def at_exit() -> None:
        if os.getpid() == process and ending.status() == 0 and not signals.ever_received:
            callback()

    atexit.register(at_exit)


def watch_if_launched() -> None:
    """A rank can die before its first call, so under a launcher the watch starts at import."""
    if environment.launcher():
        watch()


def watch() -> None:
    global _watching
    if _watching:
        return
    _watching = True
    usual_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, MapducerError):
            status = report(error)
            if not hasattr(sys, "ps1"):
                sys.exit(status)
        else:
            usual_hook(kind, error, trace)
            if mpi := _running_mpi():
                mpi.abort(1)
            launcher = environment.launcher()
            if launcher and "MPICH" in launcher.name and launcher.size != 1 and "mpi4py.MPI" not in sys.modules:
                # Other ranks may be waiting for this one to start MPI, and only a death by signal ends them.
                sys.stdout.flush()
                os.kill(os.getpid(), signal.SIGKILL)

    sys.excepthook = hook
    atexit.register(_leave)


def report(error: MapducerError) -> int:
    """Print an error that ends the script, once for the whole job. Gives the exit status."""
    global _failure
    _failure = error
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
        mpi_world.unlink_shared_memory()
    if gone != -1:
        _roll_calls_over = True
        error = MapducerError("the script ended on one rank while others began a job; every rank must call it")
        error.silent = comm.rank != (1 if gone == 0 else 0)
        raise error


def end_script() -> NoReturn:
    """End this rank without unwinding, so that no `finally` or `except` of the driver's script runs here."""
    import ctypes

    atexit._run_exitfuncs()
    sys.stdout.flush()
    _running_mpi().finalize()
    # Not os._exit: MPICH signs off from its launcher in a C exit handler, and else the driver is killed.
    ctypes.PyDLL(None).exit(0)
    raise AssertionError


def _running_mpi() -> Any:
    """The MPI module, if the script or a call has started MPI on several ranks."""
    if "mpi4py.MPI" not in sys.modules:
        return None
    from mapducer.cluster import mpi_world

    return mpi_world if mpi_world.is_up() and mpi_world.everyone().size > 1 else None


def _leave() -> None:
    mpi = _running_mpi()
    if mpi and not _roll_calls_over:
        sys.stdout.flush()
        # Ranks that never imported the package do not answer, nor may those that outlive a failure.
        patience = float("inf") if _all_ranks_watch and not _failure else _PATIENCE_SECONDS
        if mpi.roll_call(mpi.everyone(), leaving=True, patience=patience) is None and _failure:
            mpi.abort(_failure.exit_status)
