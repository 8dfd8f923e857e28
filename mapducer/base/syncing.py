"""`fsync` for ranks. On a busy filesystem it can take minutes, in which the rank must not seem stuck."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGN_OF_LIFE_SECONDS = 0.1

_rank = threading.local()


@contextmanager
def showing_life(sign: Callable[[], None]) -> Iterator[None]:
    """Have this thread call `sign` now and then while it waits in `fsync`."""
    before, _rank.sign = getattr(_rank, "sign", None), sign
    try:
        yield
    finally:
        _rank.sign = before


def fsync(descriptor: int) -> None:
    """As `os.fsync`."""
    sign = getattr(_rank, "sign", None)
    if sign is None:
        return os.fsync(descriptor)
    errors: list[BaseException] = []

    def sync(copy: int) -> None:
        try:
            os.fsync(copy)
        except BaseException as error:
            errors.append(error)
        finally:
            os.close(copy)

    # A copy, because a signal may make the caller close its descriptor meanwhile.
    thread = threading.Thread(target=sync, args=(os.dup(descriptor),), daemon=True)
    thread.start()
    thread.join(_SIGN_OF_LIFE_SECONDS)
    while thread.is_alive():
        sign()
        thread.join(_SIGN_OF_LIFE_SECONDS)
    if errors:
        raise errors[0]
