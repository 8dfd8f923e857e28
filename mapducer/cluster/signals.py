"""USR1, TERM and INT stop a job at a safe point: inside a task at once, elsewhere at the next check."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class Stop(BaseException):
    """Carries a signal out of user code, past any `except Exception` there."""

    def __init__(self, number: int) -> None:
        self.number = number


_pending: int | None = None
_interruptible = False
ever_received = False


def _handle(number: int, _frame: object) -> None:
    global _pending, _interruptible, ever_received
    _pending, ever_received = number, True
    if _interruptible:
        _interruptible = False  # a second signal must not cut the clean-up short
        raise Stop(number)


def pending() -> int | None:
    return _pending


def check() -> None:
    if _pending is not None:
        raise Stop(_pending)


def forget() -> None:
    global _pending
    _pending = None


@contextmanager
def caught() -> Iterator[None]:
    """Own the stop signals. One that comes too late to stop the job is delivered again afterwards."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _handle:
        yield
        return
    before = {number: signal.signal(number, _handle) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        late = _pending
        forget()
    if late is not None:
        os.kill(os.getpid(), late)


@contextmanager
def interruptible(allowed: bool = True) -> Iterator[None]:
    """Say whether a signal may end this stretch at any moment. One that talks to other ranks must not be."""
    global _interruptible
    before, _interruptible = _interruptible, allowed
    try:
        check()
        yield
    finally:
        _interruptible = before and _pending is None
