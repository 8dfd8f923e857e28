"""Cutting input files into pieces, and putting consecutive pieces together as splits."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple, overload

from mapducer.base.units import MIB
from mapducer.io import compression, versions
from mapducer.io.file_table import FileTable, InputFile
from mapducer.io.filesystems import is_url
from mapducer.io.formats.base import Format
from mapducer.io.source import Decoding

BIGGEST_SPLIT = 32 * MIB
_SMALLEST_SPLIT = 2 * MIB
_MOST_BUNDLED = 4 * MIB
_ARCHIVES = (".tar", ".tgz", ".zip")


class Piece(NamedTuple):
    """The records of a file that start at or after `start` and before `end`."""

    file: InputFile
    start: int
    end: int
    sample: int | None = None  # of a file that is cut; see versions.py

    @property
    def size(self) -> int:
        return self.end - self.start


class FileSplit(NamedTuple):
    """One partition: a piece of a big file, or some small ones."""

    pieces: tuple[Piece, ...]
    origin: versions.Origin

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    @property
    def identity(self) -> object:
        # An inode's number may change when nothing else has, as after a copy to another filesystem.
        return [
            (file.path, file.absolute, file.size, file.version if is_url(file.path) else file.modified, start, end)
            for file, start, end, _ in self.pieces
        ]

    @property
    def paths(self) -> list[str]:
        return [piece.file.path for piece in self.pieces]


class Splits(Sequence[FileSplit]):
    """The splits of some files, each made when it is asked for. A slice pickles with its own files only.

    A file is cut into pieces of `size` bytes if it is more than `slack` times that. Small pieces share a split only
    while there would still be `least` splits.
    """

    def __init__(self, files: FileTable, size: int | None = None, least: int = 4096, slack: float = 1) -> None:
        self._files, self._origin = files, versions.Origin.now()
        self._samples: dict[int, int | None] = {}
        self._owners, self._starts, self._ends = array("I"), array("q"), array("q")  # of each piece
        for at, length in enumerate(files.sizes):
            step = length or 1
            if size and length > slack * size and not _is_packed(files[at].path):
                step, self._samples[at] = size, versions.sample(files[at])
            for start in range(0, length or 1, step):
                self._owners.append(at)
                self._starts.append(start)
                self._ends.append(min(start + step, length))
        self._bundle(max(1, len(self._owners) // least))

    @staticmethod
    def for_mapper(files: FileTable, format: Format | None, decoding: Decoding, size: int | None = None) -> "Splits":
        """For `mapducer()`. They do not depend on the number of ranks, so that a job can resume on any."""
        if not can_cut(format, decoding):
            return Splits(files)
        if size or not format:
            return Splits(files, size)
        # A power of two stays the same when the input changes a little, and with it most tasks' identities.
        size = 1 << (sum(files.sizes) // 256).bit_length()
        return Splits(files, max(_SMALLEST_SPLIT, min(BIGGEST_SPLIT, size)), slack=1.2)

    @staticmethod
    def for_dataset(files: FileTable, can_be_cut: bool, least: int, ranks: int) -> "Splits":
        """At least `least` of them, if the files allow it. No piece is a crumb, and each rank gets many."""
        size = min(BIGGEST_SPLIT, -(-sum(files.sizes) // least)) if can_be_cut else None
        return Splits(files, size, 32 * max(least, ranks), slack=1.2)

    def _bundle(self, most: int) -> None:
        self.sizes, self._bounds = array("q"), array("q")
        for at, (start, end) in enumerate(zip(self._starts, self._ends)):
            if at and at - self._bounds[-1] < most and self.sizes[-1] + end - start <= _MOST_BUNDLED:
                self.sizes[-1] += end - start
            else:
                self.sizes.append(end - start)
                self._bounds.append(at)
        self._bounds.append(len(self._starts))

    def shared_out(self, count: int) -> list[FileSplit]:
        """Exactly `count` splits of about one size, each a consecutive stretch of the input."""
        shares: list[list[Piece]] = [[] for _ in range(count)]
        total, before = sum(self.sizes), 0
        for piece in self._pieces(range(len(self._owners))):
            shares[(before + piece.size // 2) * count // (total + 1)].append(piece)
            before += piece.size
        return [FileSplit(tuple(share), self._origin) for share in shares]

    def unpacked_size(self) -> int:
        """A guess at the bytes that reading the files gives."""
        return sum(size * (4 if compression.by_name(path) else 1) for path, size, *_ in self._files.entries())

    def _pieces(self, places: Iterable[int]) -> Iterator[Piece]:
        for at in places:
            owner = self._owners[at]
            yield Piece(self._files[owner], self._starts[at], self._ends[at], self._samples.get(owner))

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, at: int) -> FileSplit: ...
    @overload
    def __getitem__(self, at: slice) -> Sequence[FileSplit]: ...
    def __getitem__(self, at: int | slice) -> FileSplit | Sequence[FileSplit]:
        if isinstance(at, slice):
            places = range(len(self))[at]
            return self._stretch(places) if places and places.step == 1 else [self[place] for place in places]
        at = range(len(self))[at]
        return FileSplit(tuple(self._pieces(range(*self._bounds[at : at + 2]))), self._origin)

    def _stretch(self, places: range) -> "Splits":
        bounds = self._bounds[places.start : places.stop + 1]
        pieces = slice(bounds[0], bounds[-1])
        owners = self._owners[pieces]
        some = copy(self)
        some._files = self._files[owners[0] : owners[-1] + 1]
        some._samples = {at - owners[0]: self._samples[at] for at in set(owners) if at in self._samples}
        some._owners = array("I", (at - owners[0] for at in owners))
        some._starts, some._ends = self._starts[pieces], self._ends[pieces]
        some._bounds = array("q", (at - bounds[0] for at in bounds))
        some.sizes = self.sizes[places.start : places.stop]
        return some


def can_cut(format: Format | None, decoding: Decoding) -> bool:
    """Whether a plain file may be read from its middle, as lines or in the format."""
    return (format.splittable and format.decoding(decoding).is_splittable) if format else decoding.is_splittable


def _is_packed(path: str) -> bool:
    return bool(compression.by_name(path)) or path.lower().endswith(_ARCHIVES)
