"""Where a rank's time goes, and where it was if it crashes."""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import FrameType, FunctionType
from typing import TypeVar

from mapducer.base.tally import Tally
from mapducer.base.user_code import is_users_file

T = TypeVar("T")

# A sample's key is one of these, or a user's (file, line, function). Its count is in microseconds.
ENGINE, WAITING, COMMANDS = "engine", "waiting", "commands"
Place = str | tuple[str, int, str]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CPU_SECONDS = 0.005
_IDLE_SECONDS = 0.02


@contextmanager
def sampling(tally: Tally) -> Iterator[None]:
    """Add the calling thread's time to `tally.samples`.

    A sampling thread gets the GIL mostly when the engine lets go of it, and would blame the engine for the
    user's loops. So a timer signal samples the time on the processor, and a thread only the time off it.
    """
    on_cpu: Counter[Place] = Counter()
    off_cpu: Counter[Place] = Counter()
    try:
        with ExitStack() as stack:
            by_signal = (
                threading.current_thread() is threading.main_thread()
                and hasattr(time, "pthread_getcpuclockid")
                and signal.getsignal(signal.SIGPROF) in (signal.SIG_DFL, signal.SIG_IGN)
            )
            if by_signal:
                stack.enter_context(_sampling_by_signal(on_cpu))
            stack.enter_context(_sampling_by_thread(off_cpu, by_signal))
            yield
    finally:
        tally.samples.update(on_cpu + off_cpu)


@contextmanager
def _sampling_by_signal(samples: Counter[Place]) -> Iterator[None]:
    last = time.thread_time_ns()

    def sample(_number: int, frame: FrameType | None) -> None:
        nonlocal last
        before, last = last, time.thread_time_ns()
        samples[_place(frame, idle=False)] += (last - before) // 1000

    signal.signal(signal.SIGPROF, sample)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)  # by default, one that is still on its way would kill us


@contextmanager
def _sampling_by_thread(samples: Counter[Place], off_cpu_only: bool) -> Iterator[None]:
    target, stopped = threading.get_ident(), threading.Event()

    def clock() -> int:
        return time.monotonic_ns() - (time.clock_gettime_ns(time.pthread_getcpuclockid(target)) if off_cpu_only else 0)

    def sample() -> None:
        last = clock()
        while not stopped.wait(_IDLE_SECONDS):
            before, last = last, clock()
            samples[_place(sys._current_frames().get(target), idle=True)] += (last - before) // 1000

    thread = threading.Thread(target=sample, name="mapducer profiler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _place(frame: FrameType | None, idle: bool) -> Place:
    """The innermost frame that is the user's or the engine's. A library's time goes to its caller."""
    while frame:
        code = frame.f_code
        if code.co_filename.startswith(_PACKAGE):
            if code.co_filename != __file__:
                return _part_of_engine(code.co_filename, code.co_name, idle)
        elif _is_users(code.co_filename):
            return code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name
        frame = frame.f_back
    return ENGINE


def _part_of_engine(path: str, function: str, idle: bool) -> str:
    name = os.path.basename(path)
    if name.endswith("world.py") and function != "run":
        return WAITING
    return COMMANDS if idle and name == "child.py" else ENGINE


@cache
def _is_users(path: str) -> bool:
    return path.startswith(("<stdin", "<ipython", "<python-input")) if path.startswith("<") else is_users_file(path)


def call_named(label: str, function: Callable[[], T]) -> T:
    """Call `function` so that a segfault in it prints the Python lines and `label`.

    A crashed process can run no Python, and faulthandler prints only frames. So the label is a frame's name.
    """
    if not faulthandler.is_enabled():
        with suppress(OSError, RuntimeError):
            faulthandler.enable(2, all_threads=False)
    return FunctionType(_call.__code__.replace(co_name=f"the task for {label}"), {})(function)  # type: ignore[no-any-return]


def _call(function: Callable[[], T]) -> T:
    return function()
