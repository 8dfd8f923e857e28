"""Values that each process makes once, such as a loaded model."""

import atexit
import inspect
import threading
import uuid
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from mapducer.base.errors import UsageError, brief

T = TypeVar("T")

_results: dict[str, Any] = {}
_locks: dict[str, threading.RLock] = {}
atexit.register(_results.clear)  # while Python can still close their files in the right order


def per_rank(function: Callable[[], T]) -> Callable[[], T]:
    """Make a function with no arguments run once in each process, at its first use.

    Every later call in that process, from any task or stage, gives the same result. The result is never
    pickled, so it may be a model, a connection or anything else. A call that raises is tried again.

        @per_rank
        def model():
            return load_model("weights.bin")

        lines.map(lambda line: model().predict(line))
    """
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise UsageError(f"per_rank needs a function that takes no arguments, not {brief(function)}") from None
    except ValueError:  # some built-ins have no signature
        pass
    name = PerRankName(uuid.uuid4().hex)

    @wraps(function)
    def once() -> T:
        return result_of(name.text, function)

    return once


class PerRankName:
    """Travels with each copy of a function, and tells them to be one. It is no part of a job's identity."""

    def __init__(self, text: str) -> None:
        self.text = text


def result_of(name: str, function: Callable[[], T]) -> T:
    if name not in _results:
        with _locks.setdefault(name, threading.RLock()):
            if name not in _results:
                _results[name] = function()
    return _results[name]  # type: ignore[no-any-return]
