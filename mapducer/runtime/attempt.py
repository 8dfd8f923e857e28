"""One try at one task, as readers, steps, sinks and `task()` see it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from mapducer.base.errors import blame, brief
from mapducer.base.task_info import TaskInfo
from mapducer.plan.interfaces import Code
from mapducer.plan.steps import record_at_fault
from mapducer.runtime.schedule import Task
from mapducer.runtime.store import Store
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

T = TypeVar("T")


class Attempt(TaskInfo):
    def __init__(
        self, task: Task, space: Workspace, store: Store, adopt: Callable[[Any], None], on_file: Callable[[str], None]
    ) -> None:
        """`adopt` is given each user function before it runs, and `on_file` each input file."""
        self.task, self.space, self.store = task, space, store
        self.max_errors = 0
        self.skipped: frozenset[str] = frozenset()
        self.is_last_try = False  # so stored data that only this stage reads can be freed as it is read
        self.current = task.number  # the partition in hand
        self.asked_for_partition = False
        self.file: str | None = None
        self.failed_file: str | None = None
        self.bytes_behind = 0  # of the splits that have been read
        self.memo: dict[Any, Any] = {}  # what operators keep from one partition to the next
        self._adopt, self._on_file = adopt, on_file
        self._piles: list[Pile] = []
        self._opened: dict[int, tuple[Code[Any], Any]] = {}

    @property
    def partitions(self) -> range:
        return range(self.task.number, self.task.number + self.task.partitions)

    @property
    def partition(self) -> int:
        self.asked_for_partition = True
        return self.current

    def open(self, code: Code[T]) -> T:
        if id(code) not in self._opened:
            self._opened[id(code)] = code, self.fresh(code)
        return self._opened[id(code)][1]  # type: ignore[no-any-return]

    def fresh(self, code: Code[T]) -> T:
        self._adopt(value := code.open())
        return value

    def new_pile(self) -> Pile:
        """A pile that is freed when the attempt ends."""
        self._piles.append(Pile(self.space.spool))
        return self._piles[-1]

    def close(self) -> None:
        for pile in self._piles:
            pile.free()

    def reading(self, path: str, start: int = 0) -> None:
        self.file, self.start = path, start
        self._on_file(path)

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """An error in here is the fault of the record, the file or the partition in hand."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failed_file = self.file
            subject = f"file {self.file!r}" if self.file else f"partition {self.current} of {name}"
            blame(error, subject + "".join(f", at the record {brief(record)}" for record in record_at_fault(error)))
            raise


class AtPartition:
    """The attempt as a step or a sink sees it: its partition stays its own while other nodes' are read."""

    def __init__(self, attempt: Attempt, partition: int) -> None:
        self._attempt, self._partition = attempt, partition

    @property
    def partition(self) -> int:
        self._attempt.asked_for_partition = True
        return self._partition

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attempt, name)
