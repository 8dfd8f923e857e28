"""Finding input files. Only the leader lists, once."""

import glob
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from mapducer.base.errors import UsageError
from mapducer.io.file_table import Entry, FileTable, InputFile
from mapducer.io.filesystems import COMMITTING, is_url, resolve
from mapducer.io.local_listing import LocalLister
from mapducer.io.patterns import alternatives, is_skipped, split_at_commas
from mapducer.io.remote_listing import RemoteLister

if TYPE_CHECKING:
    from mapducer.runtime.settings import Settings

__all__ = ["COMMITTING", "InputFile", "Listing"]


class Listing:
    """The files under some folders, files, globs and URLs, sorted by path.

    A file that is named twice is read once. With `repeats`, each pattern's files follow those of the one before,
    as in PySpark. With `commas`, one string may join several paths.
    """

    def __init__(self, patterns: Iterable[str], repeats: bool = False, commas: bool = False) -> None:
        self._local, self._remote = LocalLister(), RemoteLister()
        self._cwd = os.getcwd()
        patterns = [part for pattern in patterns for part in (self._parts(pattern) if commas else [pattern])]
        if not patterns:
            raise UsageError("no input was given; name a folder, a file or a glob")
        found = (self._found(resolve(pattern)) for pattern in patterns)
        if len(patterns) == 1 and not glob.has_magic(patterns[0]) and "{" not in patterns[0]:
            self.files = FileTable.sorted(self._cwd, next(found))
        elif repeats:
            self.files = FileTable(self._cwd, (entry for some in found for entry in self._once(some).entries()))
        else:
            self.files = self._once(entry for some in found for entry in some)

    @property
    def skipped(self) -> int:
        return self._local.skipped + self._remote.skipped

    def totals(self) -> dict[str, int]:
        return {"files_in": len(self.files), "files_skipped": self.skipped, "bytes_in": sum(self.files.sizes)}

    def _lister(self, path: str) -> LocalLister | RemoteLister:
        return self._remote if is_url(path) else self._local

    def _parts(self, pattern: str) -> list[str]:
        whole = resolve(pattern)
        return [pattern] if "," not in whole or self._lister(whole).exists(whole) else split_at_commas(pattern)

    def _found(self, pattern: str) -> Iterator[Entry]:
        lister = self._lister(pattern)
        if lister.exists(pattern):  # a name that exists is never a glob, and is read even if hidden
            yield from lister.named(pattern)
            return
        is_matched = False
        for choice in alternatives(pattern):  # like a character class, braces only have to match something
            if glob.has_magic(choice):
                entries = lister.matching(choice)
            else:
                entries = lister.named(choice) if choice != pattern and lister.exists(choice) else None
            is_matched |= entries is not None
            yield from entries or ()
        if not is_matched:
            where = "" if is_url(pattern) else f" (looked from {self._cwd})"
            if glob.has_magic(pattern) or "{" in pattern:
                raise UsageError(f"the input pattern {pattern!r} matches nothing{where}")
            raise UsageError(f"the input {pattern!r} does not exist{where}")

    def _once(self, entries: Iterable[Entry]) -> FileTable:
        """Sorted, and with each file under the first way in which its folder was written."""
        spellings: dict[str, dict[str, None]] = {}

        def noted() -> Iterator[Entry]:
            for folder, some in groupby(entries, _folder_of):
                real = folder if is_url(folder) else os.path.normpath(os.path.join(self._cwd, folder))
                spellings.setdefault(real, {})[folder] = None
                yield from some

        table = FileTable.sorted(self._cwd, noted())
        aliases = {way: (real, at) for real, ways in spellings.items() if len(ways) > 1 for at, way in enumerate(ways)}
        firsts: dict[tuple[str, str], tuple[int, str]] = {}
        for entry in table.entries() if aliases else ():
            if alias := aliases.get(_folder_of(entry)):
                name, rank = (alias[0], os.path.basename(entry[0])), (alias[1], entry[0])
                firsts[name] = min(firsts.get(name, rank), rank)
        kept = {path for _, path in firsts.values()}
        distinct = (next(same) for _, same in groupby(table.entries(), itemgetter(0)))
        return FileTable(self._cwd, (one for one in distinct if one[0] in kept or _folder_of(one) not in aliases))

    def refuse_to_overlap(self, output: str | None, settings: "Settings") -> None:
        """A job must neither read what it writes nor replace its own input."""
        output = output and resolve(output)
        written = {"output": output, "checkpoint": settings.checkpoint, "report": settings.report}
        for name, path in written.items():
            if path and (folder := self._folder_that_reads(path)):
                raise UsageError(f"the {name} {path!r} is inside the input {folder!r}; choose a place outside it")
        if output and (held := next(self._inputs_in(output), None)):
            raise UsageError(f"the output {output!r} holds the input {held!r}; choose another folder")

    def _folder_that_reads(self, path: str) -> str | None:
        folders = self._lister(path).folders
        path = path.rstrip("/") if is_url(path) else os.path.realpath(path)
        while path not in folders:
            if not (name := os.path.basename(path)) or is_skipped(name) or "/" not in path:
                return None
            path = os.path.dirname(path)
        return path

    def _inputs_in(self, output: str) -> Iterator[str]:
        if is_url(output):
            yield from (path for path, *_ in self.files.entries() if path.startswith(f"{output.rstrip('/')}/"))
        elif os.path.isdir(output):
            with os.scandir(output) as entries:
                held = {entry.inode() for entry in entries}
            suspects = (self.files[at] for at, inode in enumerate(self.files.versions) if inode in held)
            device = os.stat(output).st_dev
            yield from (file.path for file in suspects if os.stat(file.absolute).st_dev == device)


def _folder_of(entry: Entry) -> str:
    return entry[0][: entry[0].rfind("/") + 1]
