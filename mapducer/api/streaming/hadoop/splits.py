"""A mapper for each file, or for each piece of a big one."""

import os
from collections.abc import Sequence

from mapducer.api.streaming.hadoop.properties import Properties
from mapducer.base.units import MIB
from mapducer.io.file_table import FileTable
from mapducer.io.splits import FileSplit, Splits
from mapducer.runtime.runner import Runner

_BLOCK = 32 * MIB  # of Hadoop's local filesystem
_SLACK = 1.1


def visible(files: FileTable, patterns: list[str]) -> FileTable:
    """Hadoop passes over every name that starts with `_`, and not only its own markers."""
    named = {part for pattern in patterns for path in pattern.split(",") for part in path.split("/")[:-1]}
    named |= {os.path.basename(path.rstrip("/")) for pattern in patterns for path in pattern.split(",")}

    def is_hidden(path: str) -> bool:
        return "_" in path and any(part[:1] == "_" and part not in named for part in path.split("/"))

    return FileTable(files.cwd, (entry for entry in files.entries() if not is_hidden(entry[0])))


def split_size(files: FileTable, properties: Properties) -> int:
    maps = properties.count("mapreduce.job.maps", 1, least=0)
    goal = sum(files.sizes) // maps if maps > 1 else _BLOCK
    return max(1, properties.count("mapreduce.input.fileinputformat.split.minsize", 1, least=0), min(goal, _BLOCK))


def numbered(runner: Runner, files: FileTable, size: int, paths: list[str]) -> Sequence[FileSplit]:
    """The biggest first, as in Hadoop.

    A mapper is told its number, so on a resume each keeps it: one whose file is gone stays, with nothing to read.
    """
    sample = runner.settings.sample
    if sample and any(files.sizes):
        return Splits.for_dataset(files, True, 1, sample)
    size = runner.remember(f"split size for {paths}", lambda: size)
    splits = sorted(Splits(files, size, _SLACK), key=lambda split: -split.size)
    places: dict[tuple[str, int], list[FileSplit]] = {}  # a path may be named twice
    for split in splits:
        places.setdefault(_place(split), []).append(split)
    first_run = runner.remember(f"splits of {paths}", lambda: list(map(_place, splits)))
    gone = [split._replace(pieces=()) for split in splits[:1]]
    kept = [(places.get(place) or gone.copy()).pop() for place in first_run] if splits else []
    return kept + [split for new in places.values() for split in new]


def _place(split: FileSplit) -> tuple[str, int]:
    return split.pieces[0].file.path, split.pieces[0].start
