"""What the runner needs of an input and an output."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from mapducer.storage.workspace import Workspace

T = TypeVar("T")


class Form(Enum):
    """How a stream holds its records. The runner converts between forms only where neighbours differ."""

    RECORDS = "Python objects, one at a time"
    COLUMNS = "columns, in which a row is a record (storage/columns.py)"
    PAIRS = "Pairs: a column of keys and one of values"
    GROUPS = "Groups: some keys, and each input's lists of values"


class Code(Protocol[T]):  # type: ignore[misc]
    """The user's functions, wrapped for their way to the ranks (plan/code.py)."""

    def open(self) -> T:
        """The value, on this rank."""


class Task(Protocol):
    """The attempt that is running, as a reader, a step or a sink sees it."""

    space: "Workspace"
    max_errors: int
    skipped: frozenset[str]  # input files that have failed, and that a reader of several files must pass over

    @property
    def partition(self) -> int:
        """The partition in hand. Asking ties the task's checkpoint to that number."""

    def open(self, code: Code[T]) -> T:
        """The user's functions, opened once for this attempt."""

    def fresh(self, code: Code[T]) -> T:
        """The same, but a copy that no other partition has changed."""

    def reading(self, path: str, start: int = 0) -> None:
        """Say which file is in hand. An error names it, and counts it towards `max_errors`."""


class Split(Protocol):
    """One partition of an input. It must pickle."""

    @property
    def size(self) -> int:
        """A guess at its cost, in bytes if it reads files."""

    @property
    def identity(self) -> object:
        """Plain values whose `repr` changes if the data does, or None if that cannot be known."""

    @property
    def paths(self) -> Sequence[str]:
        """The files that it reads, as errors name them."""


class Reader(ABC):
    """Turns splits into records. Every rank gets a copy, and its attributes are part of a stage's identity."""

    form = Form.RECORDS
    concurrency: int | None = None  # the most ranks that may read at once

    @abstractmethod
    def read(self, split: Any, task: Task) -> Iterable[Any]:
        """One split's records, in `form`. It calls `task.reading` for each file, and `task.space.tick` often."""


class Sink(ABC):
    """Where a plan's result goes. The leader prepares, commits and aborts; ranks write through copies."""

    name: str  # in messages, and it says which checkpoint is this job's
    form = Form.COLUMNS  # what `survey` and `write` are given
    overwrite = False  # the user allows a published result to be replaced
    surveys = False  # it must see all the records before it writes any, as to settle on one schema
    concurrency: int | None = None  # the most ranks that may write at once
    on_leader = False  # only the leader's machine can reach it

    @property
    def identity(self) -> object:
        """Plain values for the options that change what is written."""
        return None

    def prepare(self) -> None:  # noqa: B027
        """Refuse now what could not be committed later, and make a private place to write to."""

    def check(self) -> None:  # noqa: B027
        """On every rank, before any work: can this rank reach that place?"""

    def survey(self, items: Iterator[Any], task: Task) -> Any:  # noqa: B027
        """What `settle` needs to know of one partition."""

    def settle(self, surveys: list[Any]) -> None:  # noqa: B027
        """On the leader, with each partition's survey, before the first `write`."""

    @abstractmethod
    def write(self, items: Iterator[Any], task: Task) -> Any:
        """Write `task.partition`, in place of what an earlier attempt wrote. Gives a receipt that pickles."""

    def next_pass(self, receipts: list[Any]) -> bool:
        """On the leader, for a sink that surveys: should `write` be run over the records again, before the commit?"""
        return False

    @abstractmethod
    def commit(self, receipts: list[Any]) -> None:
        """Replace the old result, if any, by the new one."""

    def close(self) -> None:  # noqa: B027
        """Remove the private place. Called last, whatever happened."""

    def sign(self, note: dict[str, Any]) -> dict[str, Any]:
        """Just before `commit`: attach the note to the result if possible. Gives it, with proof of this result."""
        return note

    def published_note(self, saved: dict[str, Any] | None) -> dict[str, Any] | None:
        """The note, `saved` or attached, of the result that is published now, if that is untouched."""
        return None
