"""A streaming job as a graph: lines → mapper → shuffle → sort → reducer."""

import codecs
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.base import tally
from mapducer.base.units import KIB, MIB
from mapducer.io.child import Child, whole_lines
from mapducer.io.file_reader import sources
from mapducer.io.file_table import FileTable
from mapducer.io.source import Decoding, Source
from mapducer.io.splits import FileSplit, Splits
from mapducer.plan import reductions
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form, Reader, Task
from mapducer.plan.nodes import ByColumn, Layout, Node, Shuffle, Steps
from mapducer.plan.steps import Step
from mapducer.runtime import observed

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_SMALLEST_CHUNK = MIB
_CHUNKS_PER_MAPPER = 16
_READ_SIZE = 512 * KIB


class Setting(NamedTuple):
    """What every child of a job shares."""

    mappers: int
    reducers: int
    key_fields: int | None  # None means that mappers name the reducer
    cwd: str

    def child(self, role: str, command: str, task: Task) -> Child:
        observed.note_command(command)
        variables = {"WORKER_ID": str(task.partition), "MAPPERS": str(self.mappers), "REDUCERS": str(self.reducers)}
        return Child(f"{role} {task.partition}", command, variables, self.cwd, self.key_fields is not None)


def stretches(files: FileTable, mappers: int) -> list[FileSplit]:
    """Each mapper gets a consecutive stretch of the input, of about the same size."""
    return Splits(files, max(_SMALLEST_CHUNK, sum(files.sizes) // mappers // _CHUNKS_PER_MAPPER)).shared_out(mappers)


class Mapper(Reader):
    """Gives what a mapper prints, in pieces of bytes."""

    def __init__(self, setting: Setting, command: str) -> None:
        self._setting, self._command = setting, command

    def read(self, split: FileSplit, task: Task) -> Iterator[bytes]:
        with sources(split, task, Decoding(None)) as (opened, tick):
            yield from self._setting.child("mapper", self._command, task).run(self._input(opened), tick)

    def _input(self, opened: Iterable[Source]) -> Iterator[bytes]:
        for source in opened:
            for at, text in enumerate(whole_lines(iter(partial(source.binary().read, _READ_SIZE), b""), 0)):
                if self._setting.key_fields:  # Hadoop's scripts never see a BOM or a CRLF; XRT's get every byte
                    text = text.removeprefix(codecs.BOM_UTF8) if not at and source.owns(0) else text
                    text = text.replace(b"\r\n", b"\n") if b"\r" in text else text
                yield text


def graph(setting: Setting, mapped: Node, combiner: str | None, reducer: str | None, ranks: int) -> Node:
    """From the mappers' bytes to those of each part."""
    counting = Step("count", _counted)
    if not reducer:
        return Steps(mapped, [counting], Live)
    parsed = Steps(mapped, [Step("parse", partial(_records, setting, combiner), gives=Form.PAIRS)], Live)
    shuffle = Shuffle("shuffle", parsed, Layout.of(setting.reducers, ranks), ByColumn("values"), once=True)
    reducing = Step("reducer", partial(_reduced, setting, reducer), takes=Form.PAIRS)
    return Steps(reductions.sorted_within("sort", shuffle), [reducing, counting], Live)


def _records(setting: Setting, combiner: str | None, printed: Iterable[bytes], task: Task) -> Iterator["Pairs"]:
    from mapducer.api.streaming import records
    from mapducer.shuffle import ordering

    def parse(text: bytes) -> "Pairs":
        if setting.key_fields:
            return records.by_key(text, setting.reducers, setting.key_fields)
        return records.by_id(text, setting.reducers)

    budget = task.space.budget
    for text in whole_lines(printed, budget.window if combiner else budget.chunk // 2):
        parsed = parse(text)
        tally.current().stats["records_in"] += len(parsed)
        if combiner:
            in_order = records.as_text(parsed.take(ordering.order(parsed.keys)))
            combined = setting.child("combiner", combiner, task).run([in_order], task.space.tick)
            yield from map(parse, whole_lines(combined, budget.chunk))
        else:
            yield parsed


def _reduced(setting: Setting, reducer: str, batches: Iterable["Pairs"], task: Task) -> Iterator[bytes]:
    from mapducer.api.streaming import records

    return setting.child("reducer", reducer, task).run(map(records.as_text, batches), task.space.tick)


def _counted(printed: Iterable[bytes], _: Any) -> Iterator[bytes]:
    import numpy as np

    for text in printed:
        tally.current().stats["records_out"] += int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
        yield text
