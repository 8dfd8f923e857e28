"""Pieces as tasks, for the doors that do not yet build plans."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from mapducer.base.units import MIB
from mapducer.io import compression, opening, versions
from mapducer.io.file_table import InputFile
from mapducer.io.source import Decoding, parse_encoding
from mapducer.io.splits import FileSplit, Piece
from mapducer.runtime import schedule

__all__ = ["Split", "SplitReader", "bundle", "cut", "parse_encoding", "unpacked_size"]
Split = Piece


def unpacked_size(files: Iterable[InputFile]) -> int:
    return sum(file.size * (4 if compression.by_name(file.path) else 1) for file in files)


def cut(files: Sequence[InputFile], size: int | None, encoding: str | None = None) -> list[Piece]:
    pieces = []
    for file in files:
        step = size if size and Decoding(encoding).is_splittable and not compression.by_name(file.path) else file.size
        starts = range(0, file.size, step) if file.size else [0]
        pieces += [Piece(file, start, min(start + step, file.size)) for start in starts]
    return pieces


def bundle(splits: Sequence[Piece], ranks: int) -> list[Any]:
    most = max(1, len(splits) // (ranks * 32))
    tasks: list[Any] = []
    for split in splits:
        if tasks and len(tasks[-1].work) < most and tasks[-1].size + split.size <= 4 * MIB:
            tasks[-1].work.append(split)
            tasks[-1] = tasks[-1]._replace(size=tasks[-1].size + split.size)
        else:
            tasks.append(schedule.Task(len(tasks), [split], split.size))
    return tasks


class SplitReader:
    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._reader = opening.SplitReader(Decoding(encoding), members=bool(encoding))
        self.position = self._reader.position

    @contextmanager
    def each(self, splits: Iterable[Piece]) -> Iterator[Iterator[tuple[str, IO[Any]]]]:
        with self._reader.each(FileSplit(tuple(splits), versions.Origin.now())) as sources:
            yield ((one.path, one.text() if self._encoding else one.binary()) for one in sources)
