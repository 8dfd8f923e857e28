"""Listing folders, files and globs on POSIX."""

import glob
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from mapducer.base.errors import UsageError
from mapducer.io import patterns
from mapducer.io.file_table import Entry
from mapducer.io.filesystems import COMMITTING

_THREADS = 32
_PROBES = 32
_SLOW_STAT = 100e-6  # seconds; threads help only where a call waits for a server


class LocalLister:
    def __init__(self) -> None:
        self.skipped = 0
        self.folders: set[str] = set()  # the real path of every folder that was read
        self._checked: set[str] = set()

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def named(self, path: str) -> Iterator[Entry]:
        """A file, or those under a folder."""
        return self._entries([path])

    def matching(self, pattern: str) -> Iterator[Entry] | None:
        """None if nothing matches."""
        matches = glob.iglob(pattern, recursive=True)
        first = next(matches, None)
        return None if first is None else self._entries(self._unmarked(chain([first], matches), pattern))

    def _unmarked(self, matches: Iterable[str], pattern: str) -> Iterator[str]:
        asked = set(pattern.split(os.sep)[:-1])
        last_folder, is_wanted = None, True
        for path in matches:
            folder, _, name = path.rstrip(os.sep).rpartition(os.sep)
            if folder != last_folder:
                last_folder = folder
                is_wanted = not any(patterns.is_marker(part) for part in set(folder.split(os.sep)) - asked)
            if is_wanted and patterns.is_marker(name):
                self.skipped += 1
            elif is_wanted:
                yield path

    def _entries(self, paths: Iterable[str]) -> Iterator[Entry]:
        for path, status in _statuses(paths):
            if stat.S_ISDIR(status.st_mode):
                yield from (_entry(*found) for found in _statuses(self._walk(path, ())))
            else:
                self._check_parent(os.path.dirname(path) or os.curdir)
                yield _entry(path, status)

    def _check_parent(self, folder: str) -> None:
        if folder not in self._checked:
            self._checked.add(folder)
            with suppress(OSError), os.scandir(folder) as entries:  # a file can be read without its folder
                for entry in entries:
                    if entry.name.startswith(COMMITTING):
                        patterns.check_name(folder, entry.name)

    def _walk(self, folder: str, ancestors: tuple[str, ...]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in ancestors:  # a link leads back up
            return
        self.folders.add(real)
        below = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(patterns.REFUSED):
                        patterns.check_name(folder, entry.name)
                    if patterns.is_skipped(entry.name):
                        self.skipped += 1
                    elif entry.is_dir():
                        below.append(entry.path)
                    else:
                        yield entry.path
        except OSError as error:
            raise _unreadable(error.filename or folder, error) from None
        for path in sorted(below):
            yield from self._walk(path, (*ancestors, real))


def _entry(path: str, status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"the input {path!r} is a pipe or a device; save its data to a file first")
    return path, status.st_size, status.st_mtime_ns, status.st_ino


def _statuses(paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    paths = iter(paths)
    while some := list(islice(paths, 4096)):
        waits = []
        for path in some[:_PROBES]:
            started = time.perf_counter()
            status = _stat(path)
            waits.append(time.perf_counter() - started)
            yield path, status
        rest = some[_PROBES:]
        if rest and sorted(waits)[_PROBES // 2] > _SLOW_STAT:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(_THREADS) as pool:
                statuses = list(pool.map(_stat, rest))
        else:
            statuses = list(map(_stat, rest))
        yield from zip(rest, statuses)


def _stat(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str, error: OSError) -> UsageError:
    return UsageError(f"cannot read the input {path!r}: {error.strerror}")
