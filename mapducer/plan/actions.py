"""A sink whose result goes back to the script."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any

from mapducer.base.pickling import pickled
from mapducer.plan.interfaces import Code, Form, Sink, Task


class Action(Sink):
    """Gives `function(items, task)` of each partition. Its receipts are its whole effect, so they can be saved."""

    def __init__(self, name: str, code: Code[Callable[[Iterator[Any], Task], Any]], form: Form = Form.RECORDS) -> None:
        self.name, self.code, self.form = name, code, form
        self.results: list[Any] = []

    def write(self, items: Iterator[Any], task: Task) -> bytes:
        return pickled(task.fresh(self.code)(items, task))

    def commit(self, receipts: list[bytes]) -> None:
        self.results = list(map(pickle.loads, receipts))
