"""Hadoop's `-D` properties: their two names, and which of them can change an answer."""

import os
import re
from collections.abc import Iterable

from mapducer.base.errors import UsageError

# Each property that is read or set here, with its name in Hadoop 1.
_OLD_NAMES = {
    "mapreduce.job.reduces": "mapred.reduce.tasks",
    "mapreduce.job.maps": "mapred.map.tasks",
    "mapreduce.job.name": "mapred.job.name",
    "mapreduce.job.id": "mapred.job.id",
    "mapreduce.job.output.key.comparator.class": "mapred.output.key.comparator.class",
    "mapreduce.job.cache.files": "mapred.cache.files",
    "mapreduce.job.cache.archives": "mapred.cache.archives",
    "mapreduce.partition.keycomparator.options": "mapred.text.key.comparator.options",
    "mapreduce.partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "mapreduce.map.output.key.field.separator": "map.output.key.field.separator",
    "mapreduce.map.input.file": "map.input.file",
    "mapreduce.map.input.start": "map.input.start",
    "mapreduce.map.input.length": "map.input.length",
    "mapreduce.task.id": "mapred.tip.id",
    "mapreduce.task.attempt.id": "mapred.task.id",
    "mapreduce.task.ismap": "mapred.task.is.map",
    "mapreduce.task.partition": "mapred.task.partition",
    "mapreduce.input.fileinputformat.inputdir": "mapred.input.dir",
    "mapreduce.input.fileinputformat.split.minsize": "mapred.min.split.size",
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator": "key.value.separator.in.input.line",
    "mapreduce.output.fileoutputformat.outputdir": "mapred.output.dir",
    "mapreduce.output.fileoutputformat.compress": "mapred.output.compress",
    "mapreduce.output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
    "mapreduce.output.textoutputformat.separator": "mapred.textoutputformat.separator",
}
_NEW_NAMES = {old: new for new, old in _OLD_NAMES.items()}

# Any other name is the user's own, and only reaches the environment.
_HADOOPS = re.compile(
    r"(mapred|mapreduce|stream|map|reduce|textinputformat|aggregate|aggregator)\.|fs\.default|tmp(files|archives)$"
)
# These tune a cluster. A job that succeeds gives the same answer whatever they say.
_HARMLESS = re.compile(
    r"memory|\.mb$|java\.opts|\.cpu|vcores|ulimit|queue|priority|capacity|\.pool|timeout|speculat|attempts|slowstart"
    r"|shuffle|io\.sort|merge|buffer|parallel|failures|running\.|ubertask|jvm|\.acl|\.tags$|\.log|profile|job\.?tracker"
    r"|compress\.map\.output|map\.output\.compress|compress(ion)?\.type|classpath|symlink|framework\.name|job\.name"
    r"|user\.name|counters|committer|split\.(max)?size|max\.split\.size|dir\.recursive|truncate\.limit|stream\.tmpdir"
    r"|tasks?\.maximum"
)


class Properties:
    """Knows which properties have been asked for, so that the rest can be refused."""

    def __init__(self, assignments: Iterable[str]) -> None:
        self.values: dict[str, str] = {}
        self._asked: set[str] = set()
        for text in assignments:
            name, value = assignment("-D", text)
            self.values[_NEW_NAMES.get(name, name)] = value

    def text(self, name: str, default: str = "") -> str:
        self._asked.add(name)
        return self.values.get(name, default)

    def count(self, name: str, default: int, least: int = 1) -> int:
        text = self.text(name, str(default)).strip()
        if not text.isdecimal() or int(text) < least:
            raise UsageError(f"{name} must be a whole number, {least} or more, not {text!r}")
        return int(text)

    def flag(self, name: str, default: bool) -> bool:
        text = self.text(name, str(default)).strip().lower()
        if text not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {text!r}")
        return text == "true"

    def separator(self, name: str, may_be_empty: bool = False) -> bytes:
        text = self.text(name, "\t")
        if "\n" in text or "\r" in text or not (text or may_be_empty):
            raise UsageError(f"{name} must be one or more characters within a line, not {text!r}")
        return os.fsencode(text)

    def refuse_the_rest(self) -> None:
        for name in sorted(self.values.keys() - self._asked):
            if _HADOOPS.match(name) and not _HARMLESS.search(name):
                raise unsupported(f"-D {name}", "Leave it out if the job does not need it")


def assignment(option: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise UsageError(f"{option} takes NAME=VALUE, not {text!r}")
    return name.strip(), value


def as_variables(values: dict[str, str]) -> dict[str, str]:
    """Properties as a task's environment has them: under both names, with `_` for each dot."""
    both = {_OLD_NAMES[name]: value for name, value in values.items() if name in _OLD_NAMES} | values
    return {re.sub(r"[^A-Za-z0-9]", "_", name): value for name, value in both.items()}


def java_class(option: str, name: str, *known: str) -> str:
    """The last part of the name of one of Hadoop's own classes."""
    if (short := re.sub(r"^org\.apache\.hadoop\.(\w+\.)+", "", name.strip())) not in known:
        raise unsupported(f"{option} {name}", f"No Java runs here; the choices are {', '.join(known)}")
    return short


def unsupported(what: str, fix: str) -> UsageError:
    return UsageError(f"{what} is not supported, and ignoring it could change the answer. {fix}")
