"""What a flow needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from mapducer.runtime.schedule import Task
from mapducer.runtime.sink import Sink
from mapducer.runtime.worker import Worker
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile


class RowSource(ABC):
    """Made on the leader, where it looks at the database. Each rank gets a copy."""

    scale = 0  # values come as ints, this many decimal places too big
    example: tuple[Any, Any] = ("", 0)  # a row with the types of the real ones
    keys_may_be_null = False

    @abstractmethod
    def tasks(self, worker: Worker) -> list[Task]:
        """Collective."""

    @abstractmethod
    def read(self, worker: Worker, task: Task) -> Iterator[Pairs]: ...

    def finish(self, worker: Worker) -> None:  # noqa: B027
        """Collective, once every task is done."""


class RowSink(Sink):
    @abstractmethod
    def load(self, worker: Worker, results: Pile, example: Pairs) -> None:
        """Collective, once the whole result is known. `example` shows its types in case it is empty."""
