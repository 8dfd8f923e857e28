"""A sink whose result goes back to the script."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

from mapducer.base.pickling import pickled
from mapducer.plan.interfaces import Code, Form, Sink, Task


class Action(Sink):
    """Gives `function(items, task)` of each partition. Its receipts are its whole effect, so they can be saved."""

    def __init__(self, name: str, code: Code[Callable[[Iterator[Any], Task], Any]], form: Form = Form.RECORDS) -> None:
        self.name, self.code, self.form = name, code, form
        self.results: list[Any] = []
        self._builtin: Callable[[Iterator[Any], Task], Any] | None = None

    def write(self, items: Iterator[Any], task: Task) -> bytes:
        if not (function := self._builtin):
            function = task.fresh(self.code)
            self._builtin = function if _is_builtin(function) else None
        return pickled(function(items, task))

    def commit(self, receipts: list[bytes]) -> None:
        self.results = list(map(pickle.loads, receipts))


def _is_builtin(function: object) -> bool:
    """It holds nothing of the user's, so one copy serves every partition."""
    if isinstance(function, partial):
        return all(map(_is_builtin, [function.func, *function.args, *function.keywords.values()]))
    return type(function) is FunctionType and _is_ours(function)


def _is_ours(function: FunctionType) -> bool:
    return str(function.__module__).startswith("mapducer.") and not (function.__closure__ or function.__defaults__)
