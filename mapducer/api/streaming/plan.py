"""A streaming job as a graph: lines → mapper → shuffle → sort → reducer."""

import codecs
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

from mapducer.base import tally
from mapducer.base.errors import TaskError, UsageError
from mapducer.base.units import KIB
from mapducer.io.child import whole_lines
from mapducer.io.file_reader import sources
from mapducer.io.source import Decoding
from mapducer.io.splits import FileSplit
from mapducer.plan import reductions
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form, Reader, Task
from mapducer.plan.nodes import ByColumn, Layout, Node, Shuffle, Steps
from mapducer.plan.steps import Step

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_READ_SIZE = 512 * KIB


class Program(Protocol):
    """A mapper, a combiner or a reducer."""

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        """What it prints, in pieces. A mapper's `stdin` comes from `split`."""


class Codec(Protocol):
    """Between lines and pairs of (record, reducer). A reducer gets its records in byte order."""

    @property
    def reducers(self) -> int:
        """How many there are."""

    def parse(self, text: bytes, combined: bool = False) -> "Pairs":
        """Whole lines from a mapper or, if `combined`, from a combiner."""

    def text(self, records: "Pairs") -> Iterable[Any]:
        """The lines for a combiner or a reducer, in buffers of whole lines."""


class Mapper(Reader):
    """Gives the records that a mapper prints or, with no codec, its bytes."""

    def __init__(
        self,
        program: Program,
        codec: Codec | None,
        combiner: Program | None = None,
        clean: Callable[[bytes], bytes] | None = None,
    ) -> None:
        """With `clean`, a BOM is dropped, and that function is given the lines before the program is."""
        self._program, self._codec, self._combiner, self._clean = program, codec, combiner, clean
        self.form = Form.PAIRS if codec else Form.RECORDS

    def read(self, split: FileSplit, task: Task) -> Iterator[Any]:
        lines = _Input(split, task, self._clean)
        try:
            yield from self._mapped(lines, task)
        except (TaskError, UsageError):
            if not lines.has_failed:
                task.reading(self._culprit(split, task))
            raise

    def _culprit(self, split: FileSplit, task: Task) -> str:
        """The file that made the mapper fail, or "". It need not be the one in hand, as pipes hold data back."""
        left = (piece for piece in split.pieces if piece.file.path not in task.skipped)
        files: list[tuple[str, Any]] = [(path, tuple(some)) for path, some in groupby(left, attrgetter("file.path"))]
        if len(files) == 1:
            return files[0][0]
        for path, pieces in files if task.max_errors else ():
            try:
                deque(self._mapped(_Input(split._replace(pieces=pieces), task, self._clean), task), 0)
            except (TaskError, UsageError):
                return path
        return ""

    def _mapped(self, lines: "_Input", task: Task) -> Iterator[Any]:
        with closing(lines.runs):
            printed = self._program.run(lines.runs, task, lines.split)
            yield from self._records(self._codec, printed, task) if self._codec else _counted(printed)

    def _records(self, codec: Codec, printed: Iterable[bytes], task: Task) -> Iterator["Pairs"]:
        from mapducer.shuffle import ordering

        budget = task.space.budget
        for text in whole_lines(printed, budget.window if self._combiner else budget.chunk):
            parsed = codec.parse(text)
            tally.current().stats["records_in"] += _count_lines(text)
            if self._combiner:
                combined = self._combiner.run(codec.text(parsed.take(ordering.order(parsed.keys))), task)
                yield from (codec.parse(text, combined=True) for text in whole_lines(combined, budget.chunk))
            else:
                yield parsed


class _Input:
    """A split's lines. If they are cleaned, each run of them ends at a newline."""

    def __init__(self, split: FileSplit, task: Task, clean: Callable[[bytes], bytes] | None) -> None:
        self.split, self.has_failed = split, False
        self.runs: Any = self._read(task, clean)

    def _read(self, task: Task, clean: Callable[[bytes], bytes] | None) -> Iterator[bytes]:
        try:
            with sources(self.split, task, Decoding(None)) as (opened, tick):
                for source in opened:
                    pieces = iter(partial(source.binary().read, _READ_SIZE), b"")
                    for text in _cleaned(pieces, clean, source.owns(0)) if clean else _ended(pieces):
                        tick()
                        yield text
        except Exception:
            self.has_failed = True
            raise


def _cleaned(pieces: Iterable[bytes], clean: Callable[[bytes], bytes], is_start: bool) -> Iterator[bytes]:
    for at, text in enumerate(whole_lines(pieces, 0)):
        yield clean(text.removeprefix(codecs.BOM_UTF8) if is_start and not at else text)


def _ended(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, uncopied, with a newline at the end."""
    piece = b"\n"
    for piece in pieces:
        yield piece
    if not piece.endswith(b"\n"):
        yield b"\n"


def reduced(mapped: Node, codec: Codec, reducer: Program, ranks: int) -> Node:
    """From the mappers' records to the bytes of each part."""
    shuffle = Shuffle("shuffle", mapped, Layout.of(codec.reducers, ranks), ByColumn("values"), once=True)
    step = Step("reducer", partial(_reduce, codec, reducer), takes=Form.PAIRS)
    return Steps(reductions.sorted_within("sort", shuffle), [step], Live)


def _reduce(codec: Codec, reducer: Program, batches: Iterable["Pairs"], task: Task) -> Iterator[bytes]:
    return _counted(reducer.run(chain.from_iterable(map(codec.text, batches)), task))


def _counted(printed: Iterable[bytes]) -> Iterator[bytes]:
    for text in printed:
        tally.current().stats["records_out"] += _count_lines(text)
        yield text


def _count_lines(text: bytes) -> int:
    import numpy as np

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
