"""The Readers of files: a format's records, whole files, and the pairs of a mapfunc."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from itertools import chain, islice
from types import ModuleType
from typing import TYPE_CHECKING, Any

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import KIB
from mapducer.io.filesystems import is_url
from mapducer.io.formats.base import Format
from mapducer.io.formats.text import Text, lines_in
from mapducer.io.opening import SplitReader, plain_text
from mapducer.io.source import Decoding, Source
from mapducer.io.splits import FileSplit, Piece
from mapducer.io.versions import close_whole
from mapducer.plan.interfaces import Code, Form, Reader, Task
from mapducer.runtime import observed
from mapducer.storage.batches import Batch

if TYPE_CHECKING:
    import pyarrow as pa

    from mapducer.storage.pairs import Pairs

_SMALL_FILE = 64 * KIB


@contextmanager
def sources(
    split: FileSplit, task: Task, decoding: Decoding, members: bool = True
) -> Iterator[tuple[Iterator[Source], Callable[[], None]]]:
    """A split's Sources, and a function to call between batches."""

    def wanted(piece: Piece) -> bool:
        if piece.file.path in task.skipped:
            return False
        task.reading(piece.file.path, piece.start)
        observed.note_input(piece.file.absolute)
        return True

    reader = SplitReader(decoding, members)
    with reader.each(split, wanted) as opened:
        yield opened, lambda: task.space.tick(reader.position)


def _small_text(split: FileSplit, task: Task, decoding: Decoding) -> io.BufferedReader | None:
    """A handle, if the split is one small file of plain text. `sources` would cost more than reading it."""
    file, start, end, _ = split.pieces[0]
    if not (end - start == file.size < _SMALL_FILE and len(split.pieces) == 1 and decoding.is_utf8):
        return None
    if file.path in task.skipped or is_url(file.path):
        return None
    task.reading(file.path, 0)
    observed.note_input(file.absolute)
    task.space.tick()
    return plain_text(file)


class RecordReader(Reader):
    """A format's records, for a dataset."""

    def __init__(self, format: Format, decoding: Decoding) -> None:
        self.format, self.decoding = format, format.decoding(decoding)
        self.form = Form.COLUMNS if format.reads_batches else Form.RECORDS
        self._is_lines = type(format) is Text and not format.binary

    def read(self, split: FileSplit, task: Task) -> Iterable[Any]:
        if self._is_lines and (handle := _small_text(split, task, self.decoding)):
            with handle:
                return lines_in(handle.peek().decode())
        chunks = self._chunks(split, task)
        return map(_as_column, chunks) if self.form is Form.COLUMNS else chain.from_iterable(map(_as_list, chunks))

    def _chunks(self, split: FileSplit, task: Task) -> Iterator[Any]:
        with sources(split, task, self.decoding) as (opened, tick):
            for source in opened:
                for chunk in _chunks_of(self.format, source):
                    yield chunk
                    tick()


class WholeFileReader(Reader):
    """Each file's path and contents: text, or with no encoding, bytes."""

    def __init__(self, decoding: Decoding) -> None:
        self.decoding = decoding

    def read(self, split: FileSplit, task: Task) -> Iterator[tuple[str, Any]]:
        with sources(split, task, self.decoding, members=bool(self.decoding.encoding)) as (opened, tick):
            for source in opened:
                yield source.path, (source.text() if self.decoding.encoding else source.binary()).read()
                tick()


class MapperReader(Reader):
    """The pairs of `mapfunc(path, handle)` or, with a format, of `mapfunc(path, records)`."""

    def __init__(self, mapfunc: Code[Callable[[str, Any], Any]], format: Format | None, decoding: Decoding) -> None:
        self.mapfunc, self.format = mapfunc, format
        self.decoding = format.decoding(decoding) if format else decoding

    def read(self, split: FileSplit, task: Task) -> Iterator[Any]:
        """Pairs and Batches."""
        mapfunc = task.open(self.mapfunc)
        if self.format or not (handle := _small_text(split, task, self.decoding)):
            return self._with_care(mapfunc, split, task)
        given = io.TextIOWrapper(handle, "utf-8", self.decoding.errors) if self.decoding.encoding else handle
        file = split.pieces[0].file
        close = partial(close_whole, handle, file, handle.peek())
        return chain(_drain().pairs_from(mapfunc(file.path, given)), iter(close, None))  # called after the last pair

    def _with_care(self, mapfunc: Callable[[str, Any], Any], split: FileSplit, task: Task) -> Iterator[Any]:
        """The pairs pass through this generator, so that a fault of the file is explained."""
        with sources(split, task, self.decoding, bool(self.format or self.decoding.encoding)) as (opened, tick):
            pairs = chain.from_iterable(chain.from_iterable(self._map(mapfunc, one) for one in opened))
            # Small files share the runner's batches. A big one's are made here, which saves a step for each pair.
            yield from pairs if split.size < _SMALL_FILE else map(_Drained, _drain().drain(pairs, tick))
            tick()

    def _map(self, mapfunc: Callable[[str, Any], Any], source: Source) -> Iterator[Iterable[Any]]:
        """What one call gives, in stretches, so that no code of ours runs for each pair."""
        given: Any
        if self.format:
            given = Records(_chunks_of(self.format, source), self.format)
        else:
            given = source.text() if self.decoding.encoding else source.binary()
        if source.is_whole:
            yield _drain().pairs_from(mapfunc(source.path, given))
        elif not (given.is_empty() if self.format else source.is_empty):
            pairs = iter(_drain().pairs_from(mapfunc(source.path, given)))
            yield (first := list(islice(pairs, 1)))
            yield pairs
            if first and not (given.is_used if self.format else source.is_used):
                raise UsageError(
                    "mapfunc gave pairs without reading its second argument. This file is shared by several calls, "
                    "so opening its path would count it several times. Read the argument, or leave out "
                    + ("inputformat" if self.format else "split")
                )


@cache
def _drain() -> ModuleType:
    """It loads pyarrow, which the leader may not need, and an import statement is too slow for each small file."""
    return import_module("mapducer.storage.drain")


class _Drained(Batch):
    def __init__(self, pairs: "Pairs") -> None:
        self._pairs = pairs

    def to_pairs(self) -> "Pairs":
        return self._pairs


class Records:
    """A mapfunc's second argument, with `inputformat`: an iterator of one file's records, or of a piece's."""

    def __init__(self, chunks: Iterator[Any], format: Format) -> None:
        self.is_used = False
        self._chunks, self._format = chunks, format
        self._rest: Iterator[Any] = iter(())  # of the chunk in hand
        self._records = chain.from_iterable(self._lists())

    def is_empty(self) -> bool:
        first = list(islice(self._chunks, 1))
        self._chunks = chain(first, self._chunks)
        return not first

    def _lists(self) -> Iterator[Iterator[Any]]:
        self.is_used = True
        for chunk in self._chunks:
            self._rest = iter(_as_list(chunk))
            yield self._rest

    def __iter__(self) -> Iterator[Any]:
        return self._records

    def __next__(self) -> Any:
        return next(self._records)

    def batches(self) -> Iterator["pa.RecordBatch"]:
        """The records that are left, as Arrow batches. Dicts are rows, and pairs make the columns `key` and `value`."""
        from mapducer.io.formats.tables import to_batches

        self.is_used = True
        for chunk in chain([list(self._rest)], self._chunks):
            if len(chunk):
                yield from to_batches(chunk, self._format.types()) if isinstance(chunk, list) else [chunk]


def _chunks_of(format: Format, source: Source) -> Iterator[Any]:
    for chunk in format.read(source):
        if not (isinstance(chunk, list) or type(chunk).__name__ == "RecordBatch"):
            raise UsageError(
                f"{type(format).__name__}.read must yield lists of records or RecordBatches, not {brief(chunk)}"
            )
        if len(chunk):
            yield chunk


def _as_list(chunk: Any) -> list[Any]:
    if isinstance(chunk, list):
        return chunk
    from mapducer.io.formats.tables import to_rows

    return to_rows(chunk)


def _as_column(chunk: Any) -> Any:
    from mapducer.storage import columns, foreign

    return columns.encode(chunk) if isinstance(chunk, list) else foreign.from_batch(chunk)
