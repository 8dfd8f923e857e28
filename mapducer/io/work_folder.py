"""A private working folder for a child process, with the files that were shipped to it."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from mapducer.base.errors import UsageError
from mapducer.base.leases import Lease
from mapducer.io import filesystems
from mapducer.storage import scratch

_ARCHIVES = {".zip": "zip", ".jar": "zip", ".tar": "tar", ".tgz": "gztar", ".tar.gz": "gztar"}
_MOST_NEIGHBOURS = 1000


class Shipped(NamedTuple):
    """A file that tasks find under `name` in their working folder."""

    name: str
    path: str
    archive: str | None  # its format, if it is to be unpacked

    @staticmethod
    def parse(text: str, unpack: bool) -> "Shipped":
        """From `path` or `path#name`."""
        path, _, name = text.strip().partition("#")
        if filesystems.is_url(path := filesystems.resolve(path)):
            raise UsageError(f"cannot ship the URL {path}; copy it to a folder that every node can read")
        if not os.path.exists(path):
            raise UsageError(f"the file to ship, {path!r}, does not exist (looked from {os.getcwd()})")
        path = os.path.abspath(path)
        kind = next((kind for end, kind in _ARCHIVES.items() if unpack and path.lower().endswith(end)), None)
        return Shipped(os.path.basename(name or path), path, kind)

    def files(self) -> list[str]:
        """Itself or, if it is a folder, what it holds."""
        found = (os.path.join(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        return sorted(path for path in found if not path.endswith(".pyc")) or [self.path]


@contextmanager
def work_folder(
    parent: str | None, shipped: Iterable[Shipped], cwd: str, words: list[str]
) -> Iterator[tuple[str, str]]:
    """For the command `words` of a job that was started in `cwd`. Gives the folder, and the program to run."""
    lease = Lease(scratch.choose(parent), scratch.PREFIX)
    try:
        folder = os.path.join(lease.path, "work")
        yield folder, _furnish(folder, shipped, cwd, words)
    finally:
        lease.release()


def _furnish(folder: str, shipped: Iterable[Shipped], cwd: str, words: list[str]) -> str:
    """Fill the working folder. Gives the program, which is looked for there first."""
    os.mkdir(folder)
    program = os.path.normpath(words[0])
    for name, path, archive in shipped:
        if archive:
            _unpack(path, os.path.join(folder, name), archive)
        else:
            os.symlink(path, os.path.join(folder, name))
    # As in Hadoop's local mode, files in the job's folder need not be shipped.
    with os.scandir(cwd) as entries:
        near = [entry.name for entry in islice(entries, _MOST_NEIGHBOURS)]
    for name in {*near, *(os.path.normpath(word).split(os.sep)[0] for word in words)} - {""}:
        if os.path.lexists(path := os.path.join(cwd, name)):
            with suppress(FileExistsError):
                os.symlink(path, os.path.join(folder, name))
    if not os.path.isfile(path := os.path.join(folder, program)):
        return words[0]
    if not os.access(path, os.X_OK):  # Hadoop makes it executable. The user's own file stays as it is
        if not os.path.realpath(path).startswith(os.path.realpath(folder) + os.sep):
            path = shutil.copy(path, os.path.join(folder, f".{os.urandom(4).hex()}-{os.path.basename(program)}"))
        os.chmod(path, 0o700)
    return path


def _unpack(path: str, folder: str, kind: str) -> None:
    try:
        shutil.unpack_archive(path, folder, kind, **({} if kind == "zip" else {"filter": "tar"}))  # type: ignore[arg-type]
    except Exception as error:
        raise UsageError(f"cannot unpack the archive {path!r}: {error}") from None
