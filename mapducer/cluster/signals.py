"""USR1, TERM and INT stop a job at a safe point: inside a task at once, elsewhere at the next check."""

import atexit
import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from mapducer.base import environment
from mapducer.base.errors import flush_output, notice

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_SECONDS_TO_END = 2.0


class Stop(BaseException):
    """Carries a signal out of user code, past any `except Exception` there."""

    def __init__(self, number: int) -> None:
        self.number = number


_pending: int | None = None
_interruptible = False
_usual_handlers: dict[signal.Signals, Any] = {}  # the script's own, while ours stand in
_countdown: threading.Timer | None = None
_forking = threading.local()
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


def postpone(number: int | None) -> None:
    """Keep a signal that came too late to stop the job, for `caught` to deliver."""
    global _pending
    _pending = number or _pending


@contextmanager
def caught() -> Iterator[None]:
    """Own the stop signals. One that comes too late to stop the job is delivered again afterwards."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _handle:
        yield
        return
    announced = _stop_countdown()
    _usual_handlers.update({number: signal.signal(number, _handle) for number in STOP_SIGNALS})
    try:
        yield
    finally:
        _restore_handlers()
        late = _pending
        forget()
    if late is not None:
        launcher = environment.launcher()
        if not announced and not (launcher and launcher.rank):
            notice(f"{signal.Signals(late).name} came too late to stop the job, which has finished")
        _deliver(late)


def _deliver(number: int) -> None:
    """A script that ends with its job should succeed, so a deadly signal waits a moment. It stops any next job."""
    global _countdown
    if signal.getsignal(number) != signal.SIG_DFL:
        os.kill(os.getpid(), number)
        return
    postpone(number)
    _countdown = threading.Timer(_SECONDS_TO_END, os.kill, (os.getpid(), number))
    _countdown.daemon = True
    _countdown.start()
    atexit.register(drop_late)


def _stop_countdown() -> bool:
    global _countdown
    countdown, _countdown = _countdown, None
    if countdown:
        countdown.cancel()
    return bool(countdown)


def drop_late() -> None:
    """The script is ending anyway."""
    _stop_countdown()
    forget()


@contextmanager
def interruptible(allowed: bool = True) -> Iterator[None]:
    """Say whether a signal may end this stretch at any moment. One that talks to other ranks must not be."""
    global _interruptible
    on_main = threading.current_thread() is threading.main_thread()  # the only thread that a handler can interrupt
    before, process = _interruptible, os.getpid()
    if on_main:
        _interruptible = allowed
    try:
        check()
        yield
    except BaseException as error:
        if os.getpid() != process:
            _end_fork(error)
        raise
    finally:
        if on_main:
            _interruptible = before and _pending is None
    if os.getpid() != process:
        _end_fork(SystemExit())


def _end_fork(error: BaseException) -> NoReturn:
    """A child that user code forked must not go on as a second copy of this rank."""
    status = error.code if isinstance(error, SystemExit) else 1
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
    flush_output()
    os._exit(status if isinstance(status, int) else int(status is not None))


def _restore_handlers() -> None:
    while _usual_handlers:
        number, handler = _usual_handlers.popitem()
        if signal.getsignal(number) is _handle:  # or else user code has set its own
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _before_fork() -> None:
    # A signal that reached the child before its handlers were back would be lost, and a pool would wait for ever.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_forked_child() -> None:
    _restore_handlers()
    forget()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child)
