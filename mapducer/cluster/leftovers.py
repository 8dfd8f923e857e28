"""Threads, pools and processes that tasks leave running must not keep a finished job alive."""

import atexit
import gc
import io
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mapducer.base.errors import notice

MARK = "MAPDUCER_KIDS"  # in the environment of a set of kids, and so of all that they start

_PATIENCE_SECONDS = 5.0


def threads_ended() -> bool:
    """Close executors and wait for threads, as Python does at exit, but not for ever."""
    for close_executors in reversed(vars(threading)["_threading_atexits"]):
        with suppress(Exception):
            close_executors()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    others = [thread for thread in threading.enumerate() if not thread.daemon and thread != threading.current_thread()]
    for thread in others:
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in others)


def run_exit_handlers() -> None:
    """For a process that will end without Python's own shutdown. Files that are still open lose nothing."""
    atexit._run_exitfuncs()
    gc.unfreeze()
    kinds = set(_subclasses(io.IOBase.__base__))
    files = [value for value in gc.get_objects() if type(value) in kinds]
    # Text layers first, then compressors, which write their last bytes as they close, then the buffers below.
    for file in sorted(files, key=lambda file: (type(file) is not io.TextIOWrapper, _is_built_in(file))):
        with suppress(Exception):
            file.flush() if _is_built_in(file) or file in (sys.stdout, sys.stderr) else file.close()


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in type.__subclasses__(kind):
        yield subclass
        yield from _subclasses(subclass)


def _is_built_in(file: object) -> bool:
    return type(file).__module__ == "_io"


def end_marked(mark: str) -> None:
    """Kill what dead kids had started. It has lost its parent, and would hold the job's output open."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                process.kill()


def end_children() -> None:
    for child in _children():
        with suppress(Exception):
            child.kill()


def release_launcher() -> None:
    """A launcher waits for every process that holds a rank's output, so those get a little time and are ended."""
    ours = _outputs(os.getpid())
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while holders := [child for child in _children() if _outputs(child.pid) & ours and not _ends_with_us(child)]:
        if time.monotonic() > deadline:
            for child in holders:
                with suppress(Exception):
                    notice(f"ending process {child.pid} ({child.name()}), which was left running")
                    child.kill()
            return
        time.sleep(0.05)


def _children() -> list[Any]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # there are none, and this is far quicker than a search
        return []
    import psutil

    return psutil.Process().children(recursive=True)


def _outputs(process: int) -> set[str]:
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            found.add(os.readlink(f"/proc/{process}/fd/{descriptor}"))
    return found - {os.devnull}


def _ends_with_us(child: Any) -> bool:
    """multiprocessing ends its own workers and helpers."""
    workers = sys.modules["multiprocessing"].active_children() if "multiprocessing" in sys.modules else []
    with suppress(Exception):
        return child.pid in [worker.pid for worker in workers] or "multiprocessing." in " ".join(child.cmdline())
    return True
