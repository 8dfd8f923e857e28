"""What `mapducer stream` tells its programs, and how it reads their lines."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.io.child import Child
from mapducer.io.splits import FileSplit
from mapducer.plan.interfaces import Task
from mapducer.runtime import observed

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs


class ShellCommand(NamedTuple):
    role: str
    command: str
    mappers: int
    reducers: int
    cwd: str
    reports_counters: bool

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        observed.note_command(self.command)
        variables = {"WORKER_ID": str(task.partition), "MAPPERS": str(self.mappers), "REDUCERS": str(self.reducers)}
        child = Child(f"{self.role} {task.partition}", self.command, variables, self.cwd, self.reports_counters)
        return child.run(stdin, task.space.tick)


class Lines(NamedTuple):
    reducers: int
    key_fields: int | None  # None means that mappers name the reducer

    def parse(self, text: bytes, combined: bool = False) -> "Pairs":
        from mapducer.api.streaming import records

        if self.key_fields:
            return records.by_key(text, self.reducers, self.key_fields)
        return records.by_id(text, self.reducers)

    def text(self, records: "Pairs") -> Iterable[Any]:
        from mapducer.api.streaming.records import as_text

        return [as_text(records)]


def without_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n") if b"\r" in text else text
