"""A list of input files that takes some tens of bytes for each."""

import heapq
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, overload

from mapducer.io.filesystems import is_url

_PAGE = 512
_SORTED_AT_ONCE = 64 * _PAGE

Entry = tuple[str, int, int, int]  # path, size, modified, version


class InputFile(NamedTuple):
    path: str  # as the user wrote it
    absolute: str
    size: int
    modified: int  # nanoseconds
    version: int  # the inode's number, or a digest of an object's ETag


class FileTable(Sequence[InputFile]):
    """Numbers are kept in arrays, and paths in compressed pages."""

    def __init__(self, cwd: str, entries: Iterable[Entry]) -> None:
        self.cwd = cwd
        self.sizes, self._modified, self.versions = array("q"), array("q"), array("Q")
        self._pages: list[bytes] = []
        self._open_page: tuple[int, list[str]] = -1, []
        entries = iter(entries)
        while page := list(islice(entries, _PAGE)):
            paths, sizes, modified, versions = zip(*page)
            self._pages.append(zlib.compress("\0".join(paths).encode(errors="surrogatepass"), 1))
            self.sizes.extend(sizes)
            self._modified.extend(modified)
            self.versions.extend(versions)

    @staticmethod
    def sorted(cwd: str, entries: Iterable[Entry]) -> "FileTable":
        entries = iter(entries)
        runs = []
        while run := sorted(islice(entries, _SORTED_AT_ONCE)):
            runs.append(FileTable(cwd, run))
        if len(runs) == 1:
            return runs[0]
        in_order = all(before[-1].path <= after[0].path for before, after in pairwise(runs))
        return FileTable(cwd, (chain if in_order else heapq.merge)(*(run.entries() for run in runs)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open_page": (-1, [])}

    def __len__(self) -> int:
        return len(self.sizes)

    def _entry(self, at: int) -> Entry:
        number, paths = self._open_page
        if number != at // _PAGE:
            paths = _unpacked(self._pages[at // _PAGE])
            self._open_page = at // _PAGE, paths
        return paths[at % _PAGE], self.sizes[at], self._modified[at], self.versions[at]

    def paths(self) -> Iterator[str]:
        return chain.from_iterable(map(_unpacked, self._pages))

    def entries(self) -> Iterator[Entry]:
        return zip(self.paths(), self.sizes, self._modified, self.versions)

    @overload
    def __getitem__(self, at: int) -> InputFile: ...
    @overload
    def __getitem__(self, at: slice) -> "FileTable": ...
    def __getitem__(self, at: int | slice) -> "InputFile | FileTable":
        if isinstance(at, slice):
            return FileTable(self.cwd, map(self._entry, range(len(self))[at]))
        return self.file(range(len(self))[at])

    def file(self, at: int) -> InputFile:
        path, size, modified, version = self._entry(at)
        absolute = path if path[0] == "/" or is_url(path) else f"{self.cwd.rstrip('/')}/{path}"
        return tuple.__new__(InputFile, (path, absolute, size, modified, version))


def _unpacked(page: bytes) -> list[str]:
    return zlib.decompress(page).decode(errors="surrogatepass").split("\0")
