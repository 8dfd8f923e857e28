"""Finding input files. Only the leader lists, once."""

import glob
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

from mapducer.base.errors import UsageError
from mapducer.runtime.settings import Settings

_MARKERS = {"_SUCCESS", "_FAILURE", "_temporary"}


class InputFile(NamedTuple):
    path: str  # as the user wrote it
    absolute: str
    size: int
    modified: int


class Listing:
    """The files under some folders, files and globs, sorted by path."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.skipped = 0
        self._folders: set[str] = set()  # the real path of every folder that was read
        self._inodes: dict[tuple[int, int], str] = {}
        self._found: dict[str, InputFile] = {}
        self._cwd = os.getcwd()
        patterns = list(patterns)
        if not patterns:
            raise UsageError("no input was given; name a folder, a file or a glob")
        for pattern in patterns:
            self._add_pattern(pattern)
        self.files = sorted(self._found.values())

    def totals(self) -> dict[str, int]:
        size = sum(file.size for file in self.files)
        return {"files_in": len(self.files), "files_skipped": self.skipped, "bytes_in": size}

    def _add_pattern(self, pattern: str) -> None:
        if os.path.lexists(pattern):  # a name that exists is never a glob, and is read even if hidden
            self._add(pattern, ())
        elif matches := glob.glob(pattern, recursive=True):
            unasked = _MARKERS.difference(pattern.split(os.sep)[:-1])
            for path in sorted(matches):
                if unasked.isdisjoint(path.split(os.sep)[:-1]):
                    self._add_unless_marker(path, ())
        elif glob.has_magic(pattern) or "{" in pattern:
            raise UsageError(f"the input pattern {pattern!r} matches nothing (looked from {self._cwd})")
        else:
            raise UsageError(f"the input {pattern!r} does not exist (looked from {self._cwd})")

    def _add_unless_marker(self, path: str, ancestors: tuple[str, ...]) -> None:
        if os.path.basename(path) in _MARKERS:
            self.skipped += 1
        else:
            self._add(path, ancestors)

    def _add(self, path: str, ancestors: tuple[str, ...]) -> None:
        try:
            status = os.stat(path)
            names = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
        except OSError as error:
            raise UsageError(f"cannot read the input {path!r}: {error.strerror}") from None
        if names is None:
            if not stat.S_ISREG(status.st_mode):
                raise UsageError(f"the input {path!r} is a pipe or a device; save its data to a file first")
            self._inodes[status.st_dev, status.st_ino] = path
            absolute = os.path.join(self._cwd, path)
            self._found.setdefault(
                os.path.normpath(absolute), InputFile(path, absolute, status.st_size, status.st_mtime_ns)
            )
        elif (real := os.path.realpath(path)) not in ancestors:  # else a link leads back up
            self._folders.add(real)
            visible = [name for name in names if not name.startswith(".")]
            self.skipped += len(names) - len(visible)
            for name in visible:
                self._add_unless_marker(os.path.join(path, name), (*ancestors, real))

    def refuse_to_overlap(self, output: str | None, settings: Settings) -> None:
        """A job must neither read what it writes nor replace its own input."""
        written = {"output": output, "checkpoint": settings.checkpoint, "report": settings.report}
        for name, path in written.items():
            if path and (folder := self._folder_that_reads(os.path.realpath(path))):
                raise UsageError(f"the {name} {path!r} is inside the input {folder!r}; choose a place outside it")
        if output and os.path.isdir(output):
            with os.scandir(output) as entries:
                held = {(os.stat(output).st_dev, entry.inode()) for entry in entries}
            for inode in held & self._inodes.keys():
                raise UsageError(
                    f"the output {output!r} holds the input {self._inodes[inode]!r}; choose another folder"
                )

    def _folder_that_reads(self, path: str) -> str | None:
        while path not in self._folders:
            if os.path.basename(path).startswith(".") or path == os.sep:
                return None
            path = os.path.dirname(path)
        return path
