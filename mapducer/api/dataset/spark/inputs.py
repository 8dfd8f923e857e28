"""Files as Hadoop's input formats find, cut and name them for Spark."""

import os
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from mapducer.base.units import MIB
from mapducer.io import versions
from mapducer.io.file_reader import sources
from mapducer.io.file_table import FileTable, InputFile
from mapducer.io.filesystems import is_url
from mapducer.io.listing import Listing
from mapducer.io.source import Decoding
from mapducer.io.splits import FileSplit, Splits
from mapducer.plan.interfaces import Reader, Task

_BLOCK = 32 * MIB
_SLACK = 1.1  # a file's last split may be this much bigger than the others


def listing_of(paths: Sequence[str]) -> Listing:
    """A path that is given twice is read twice. A name that starts with `_` is skipped, unless it was spelt out."""
    listing, spelt = Listing(paths, repeats=True, commas=True), set(re.split("[/,]", "/".join(paths)))
    wanted = (entry for entry in listing.files.entries() if spelt.issuperset(re.findall("(?<![^/])_[^/]*", entry[0])))
    listing.files = FileTable(listing.files.cwd, wanted)
    return listing


class LineSplits(Splits):
    """Each partition gets the lines that it gets in Spark, where an empty file has none."""

    def __init__(self, files: FileTable, least: int) -> None:
        size = max(1, min(_BLOCK, sum(files.sizes) // least))
        super().__init__(files, size, _SLACK)
        even = zip(self._owners, self._starts, self.sizes)
        self._owners, self._starts, self.sizes = array("I"), array("q"), array("q")
        for owner, start, length in even:
            if not length:
                continue
            if start and (files.sizes[owner] - start + size) / size <= _SLACK:
                self.sizes[-1] += length
                continue
            shift = int(start > 0)  # a line that starts just at a cut belongs to the split before it
            if shift:
                self.sizes[-1] += 1
            self._owners.append(owner)
            self._starts.append(start + shift)
            self.sizes.append(length - shift)


class WholeFiles(Reader):
    """Each file's URL and contents, with its line ends as they are. Only text is decompressed."""

    def __init__(self, unpacks: bool, decodes: bool) -> None:
        self.unpacks, self.decodes = unpacks, decodes

    def read(self, split: FileSplit, task: Task) -> Iterator[tuple[str, Any]]:
        file = split.pieces[0].file
        if self.unpacks:
            with sources(split, task, Decoding(None), members=False) as (opened, _):
                contents = [source.binary().read() for source in opened]
        elif file.path in task.skipped:
            contents = []
        else:
            task.reading(file.path)
            with versions.opened(file, split.origin, None) as handle:
                contents = [handle.read()]
        task.space.tick()
        return ((_url(file), data.decode(errors="replace") if self.decodes else data) for data in contents)


def _url(file: InputFile) -> str:
    return file.path if is_url(file.path) else f"file:{os.path.normpath(file.absolute)}"
