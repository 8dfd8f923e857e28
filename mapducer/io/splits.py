"""Cutting input files into splits."""

from array import array
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import compress
from typing import NamedTuple, overload

from mapducer.base.units import KIB, MIB
from mapducer.io import compression, versions
from mapducer.io.file_table import FileTable, InputFile
from mapducer.io.filesystems import is_url
from mapducer.io.formats.base import Format
from mapducer.io.source import Decoding

_BIGGEST_SPLIT = 32 * MIB
_SMALLEST_SPLIT = 2 * MIB
_SMALLEST_SAMPLED = 64 * KIB
_SAMPLED_SPLITS = 16
_ARCHIVES = (".tar", ".tgz", ".zip")
_new = tuple.__new__  # makes a NamedTuple in half the time, which counts when each file is tiny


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
    """One partition: a file or a piece of one. Only a streaming mapper's has several."""

    pieces: tuple[Piece, ...]
    origin: versions.Origin

    @property
    def size(self) -> int:
        total = 0
        for _, start, end, _ in self.pieces:
            total += end - start
        return total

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

    A file is cut into pieces of `size` bytes if it is more than `slack` times that.
    """

    def __init__(self, files: FileTable, size: int | None = None, slack: float = 1) -> None:
        self._files, self._origin = files, versions.Origin.now()
        self._samples: dict[int, int | None] = {}
        self._owners, self._starts, self.sizes = array("I"), array("q"), array("q")
        if not size or max(files.sizes, default=0) <= slack * size:  # no file is cut
            self._owners.extend(range(len(files)))
            self._starts, self.sizes = array("q", [0]) * len(files), files.sizes[:]
            return
        for at, length in enumerate(files.sizes):
            step = length or 1
            if length > slack * size and not _is_packed(files[at].path):
                step, self._samples[at] = size, versions.sample(files[at])
            for start in range(0, length or 1, step):
                self._owners.append(at)
                self._starts.append(start)
                self.sizes.append(min(step, length - start))

    @staticmethod
    def for_mapper(
        files: FileTable, format: Format | None, decoding: Decoding, size: int | None, sample: float | None = None
    ) -> "Splits":
        """For `mapducer()`. They do not depend on the number of ranks, so that a job can resume on any."""
        if not can_cut(format, decoding):
            return Splits(files)
        if size or not format:
            return Splits(files, size)
        # A power of two stays the same when the input changes a little, and with it most tasks' identities.
        size = max(_SMALLEST_SPLIT, 1 << (sum(files.sizes) // 256).bit_length())
        return Splits(files, min(size, _most(files, sample)), slack=1.2)

    @staticmethod
    def for_dataset(files: FileTable, can_be_cut: bool, least: int, sample: float | None = None) -> "Splits":
        """At least `least` of them, if the files allow it. A file is cut only if it is well over its share."""
        return Splits(files, min(_most(files, sample), -(-sum(files.sizes) // least)) if can_be_cut else None, 1.2)

    def unpacked_size(self) -> int:
        """A guess at the bytes that reading the files gives."""
        is_packed = map(compression.by_name, self.paths())
        return sum(self.sizes) + 3 * sum(compress(self._files.sizes, is_packed))

    def paths(self) -> Iterator[str]:
        """The files' paths, without making each split."""
        return self._files.paths()

    def _piece(self, at: int) -> Piece:
        owner, start = self._owners[at], self._starts[at]
        return _new(Piece, (self._files.file(owner), start, start + self.sizes[at], self._samples.get(owner)))

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, at: int) -> FileSplit: ...
    @overload
    def __getitem__(self, at: slice) -> "Splits": ...
    def __getitem__(self, at: int | slice) -> "FileSplit | Splits":
        if not isinstance(at, slice):
            return _new(FileSplit, ((self._piece(at),), self._origin))
        owners = self._owners[at]
        first = min(owners, default=0)
        some = copy(self)
        some._files = self._files[first : max(owners, default=-1) + 1]
        some._samples = {owner - first: self._samples[owner] for owner in self._samples.keys() & set(owners)}
        some._owners = array("I", (owner - first for owner in owners))
        some._starts, some.sizes = self._starts[at], self.sizes[at]
        return some


def _most(files: FileTable, sample: float | None) -> int:
    """The biggest split. A sample is made of whole splits, so it needs smaller ones."""
    if not sample:
        return _BIGGEST_SPLIT
    return min(_BIGGEST_SPLIT, max(_SMALLEST_SAMPLED, int(sum(files.sizes) * sample) // _SAMPLED_SPLITS))


def can_cut(format: Format | None, decoding: Decoding) -> bool:
    """Whether a plain file may be read from its middle, as lines or in the format."""
    return (format.splittable and format.decoding(decoding).is_splittable) if format else decoding.is_splittable


def _is_packed(path: str) -> bool:
    return bool(compression.by_name(path)) or path.lower().endswith(_ARCHIVES)
