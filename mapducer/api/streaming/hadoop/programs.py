"""Running a command as a Hadoop task does: with no shell, in a folder of its own, beside the shipped files."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from mapducer.api.streaming.hadoop.properties import as_variables, unsupported
from mapducer.base.errors import UsageError
from mapducer.base.leases import Lease
from mapducer.base.units import KIB
from mapducer.io import filesystems
from mapducer.io.child import Child, whole_lines
from mapducer.io.splits import FileSplit
from mapducer.plan.interfaces import Task
from mapducer.runtime import observed
from mapducer.storage import scratch

JOB_ID = "local_0001"

# A quote always ends a word, and a backslash is nothing special.
_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")
_ARCHIVES = {".zip": "zip", ".jar": "zip", ".tar": "tar", ".tgz": "gztar", ".tar.gz": "gztar"}
_MOST_NEIGHBOURS = 1000
_REJOINED_AT_ONCE = 256 * KIB


def words_of(command: str) -> list[str]:
    """A path that leads out of the job's folder is made absolute, as tasks run elsewhere."""
    words = filter(None, map("".join, _WORD.findall(command)))
    return [os.path.abspath(word) if word.startswith("../") and os.path.exists(word) else word for word in words]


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
            raise unsupported(f"shipping the URL {path}", "Copy it to a folder that every node can read")
        if not os.path.exists(path):
            raise UsageError(f"the file to ship, {path!r}, does not exist (looked from {os.getcwd()})")
        path = os.path.abspath(path)
        kind = next((kind for end, kind in _ARCHIVES.items() if unpack and path.lower().endswith(end)), None)
        return Shipped(os.path.basename(name or path), path, kind)

    def files(self) -> list[str]:
        """Itself or, if it is a folder, what it holds."""
        found = (os.path.join(folder, name) for folder, _, names in os.walk(self.path) for name in names)
        return sorted(path for path in found if not path.endswith(".pyc")) or [self.path]


class Site(NamedTuple):
    """What all of a job's programs share."""

    cwd: str
    scratch: str | None
    shipped: tuple[Shipped, ...]
    variables: dict[str, str]
    checks_status: bool


class Command(NamedTuple):
    role: str
    words: list[str]
    site: Site
    watched: list[str]  # shipped files on which its checkpoint depends
    rejoin: Callable[[bytes], bytes] | None = None  # for output that goes to a part

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        stdin = iter(stdin)
        first = [] if split else list(islice(stdin, 1))
        if not (split.pieces if split else first):  # Hadoop keeps nothing from a reducer that has no records
            return
        observed.note_command([*self.words, *self.watched])
        with ExitStack() as stack:
            lease = Lease(scratch.choose(self.site.scratch), scratch.PREFIX)
            stack.callback(lease.release)
            program = self._furnish(folder := os.path.join(lease.path, "work"))
            command = shlex.join([program, *self.words[1:]]) + " || (($? < 126))" * (not self.site.checks_status)
            variables = as_variables(self._properties(task, split)) | self.site.variables
            child = Child(f"{self.role} {task.partition}", command, variables, folder, True, is_shell=False)
            printed = child.run(chain(first, stdin), task.space.tick)
            stack.callback(printed.close)
            yield from map(self.rejoin, whole_lines(printed, _REJOINED_AT_ONCE)) if self.rejoin else printed

    def _properties(self, task: Task, split: FileSplit | None) -> dict[str, str]:
        is_map = self.role != "reducer"
        name = f"{JOB_ID}_{'m' if is_map else 'r'}_{task.partition:06}"
        properties = {
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": f"attempt_{name}_0",
            "mapreduce.task.ismap": str(is_map).lower(),
            "mapreduce.task.partition": str(task.partition),
        }
        for piece in split.pieces if split else ():
            properties["mapreduce.map.input.file"] = url_of(piece.file.absolute)
            properties["mapreduce.map.input.start"] = str(piece.start)
            properties["mapreduce.map.input.length"] = str(piece.size)
        return properties

    def _furnish(self, folder: str) -> str:
        """Fill the working folder. Gives the program, which is looked for there first."""
        os.mkdir(folder)
        program = os.path.normpath(self.words[0])
        for name, path, archive in self.site.shipped:
            if archive:
                _unpack(path, os.path.join(folder, name), archive)
            else:
                os.symlink(path, os.path.join(folder, name))
        # As in Hadoop's local mode, files in the job's folder need not be shipped.
        with os.scandir(self.site.cwd) as entries:
            near = [entry.name for entry in islice(entries, _MOST_NEIGHBOURS)]
        for name in {*near, *(os.path.normpath(word).split(os.sep)[0] for word in self.words)} - {""}:
            if os.path.lexists(path := os.path.join(self.site.cwd, name)):
                with suppress(FileExistsError):
                    os.symlink(path, os.path.join(folder, name))
        if not os.path.isfile(path := os.path.join(folder, program)) or os.path.isabs(program):
            return self.words[0]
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


class Identity(NamedTuple):
    """IdentityMapper or IdentityReducer."""

    rejoin: Callable[[bytes], bytes] | None = None

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        return map(self.rejoin or bytes, stdin)


def url_of(path: str) -> str:
    return path if filesystems.is_url(path) else f"file:{os.path.abspath(path)}"
