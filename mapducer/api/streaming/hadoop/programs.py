"""Running a command as a Hadoop task does: with no shell, in a folder of its own, beside the shipped files."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple

from mapducer.api.streaming.hadoop.properties import as_variables
from mapducer.base.units import KIB
from mapducer.io import filesystems
from mapducer.io.child import Child, whole_lines
from mapducer.io.splits import FileSplit
from mapducer.io.work_folder import Shipped, work_folder
from mapducer.plan.interfaces import Task
from mapducer.runtime import observed

JOB_ID = "local_0001"

# A quote always ends a word, and a backslash is nothing special.
_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")
_REJOINED_AT_ONCE = 256 * KIB


def words_of(command: str) -> list[str]:
    """A path that leads out of the job's folder is made absolute, as tasks run elsewhere."""
    words = filter(None, map("".join, _WORD.findall(command)))
    return [os.path.abspath(word) if word.startswith("../") and os.path.exists(word) else word for word in words]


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
        with work_folder(self.site.scratch, self.site.shipped, self.site.cwd, self.words) as (folder, program):
            command = shlex.join([program, *self.words[1:]]) + " || (($? < 126))" * (not self.site.checks_status)
            variables = as_variables(self._properties(task, split)) | self.site.variables
            child = Child(f"{self.role} {task.partition}", command, variables, folder, True, shlex.join(self.words))
            with closing(child.run(chain(first, stdin), task.space.tick)) as printed:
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


class Identity(NamedTuple):
    """IdentityMapper or IdentityReducer."""

    rejoin: Callable[[bytes], bytes] | None = None

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        return map(self.rejoin or bytes, stdin)


def url_of(path: str) -> str:
    return path if filesystems.is_url(path) else f"file:{os.path.abspath(path)}"
