"""Writing a dataset to a folder."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Self

import numpy as np

from mapducer.api.dataset.core import T
from mapducer.api.dataset.keyed import Keyed
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.formats import Format, Pickle, Text
from mapducer.io import sinks
from mapducer.io.contents import for_records
from mapducer.io.formats.names import parse_format
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import Cache, Plan, Read, coalesced, lineage
from mapducer.plan.steps import Step
from mapducer.runtime.settings import PathLike, Settings, parse_flag, parse_path
from mapducer.storage import buffers
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs


class Saving(Keyed[T]):
    _marks_success = False

    def write(
        self, path: PathLike, format: str | Format | type[Format], *, parts: int | None = None, overwrite: bool = False
    ) -> None:
        """Not in PySpark: write the records, in order, as a folder of parts that appears whole or not at all.

        Args:
            path: the folder, or its URL.
            format: "text", "csv", "tsv", "jsonl", "parquet" or "pickle", perhaps ending in ".gz" or ".zst", or a
                format from `mapducer.formats`. Dicts are rows, and pairs make the columns `key` and `value`.
            parts: how many parts to write. By default, one for each partition.
            overwrite: replace an earlier result.
        """
        count = None if parts is None else parse_count("parts", parts, 1)
        self._save("write", path, parse_format("format", format), overwrite, count)

    def saveAsTextFile(self, path: PathLike, compressionCodecClass: str | None = None, overwrite: bool = False) -> None:
        """Write each record's text as a line, in the folder `path`, which appears whole or not at all.

        `compressionCodecClass` may name gzip. `overwrite` replaces an earlier result.
        """
        if compressionCodecClass and "gzip" not in compressionCodecClass.lower():
            raise UsageError(f'the only codec is "gzip", not {compressionCodecClass!r}')
        text = Text(suffix="", compression="gz" if compressionCodecClass else None)
        self._save("saveAsTextFile", path, text, overwrite)

    def saveAsPickleFile(self, path: PathLike, batchSize: int = 10, overwrite: bool = False) -> None:
        """Write the records in the folder `path`, for `pickleFile` to read.

        `overwrite` replaces an earlier result. `batchSize` has no effect.
        """
        self._save("saveAsPickleFile", path, Pickle(suffix=""), overwrite)

    def _save(self, name: str, path: PathLike, format: Format, overwrite: bool, parts: int | None = None) -> None:
        node, contents = self._sealed(), for_records(format, self._form)
        output = sinks.folder(
            parse_path("path", path), contents, parse_flag("overwrite", overwrite), success=self._marks_success
        )
        for source in lineage([node], self.context._runner.is_stored):
            if isinstance(source, Read) and source.listing:
                source.listing.refuse_to_overlap(output.name, Settings())
        if parts and parts > node.partitions:
            node = self._of(Cache(name, node, name))._cut_into(parts)._sealed()
        elif parts and parts < node.partitions:
            settings = self.context._runner.settings
            # Computing the records as a task for each part could leave ranks idle, or be too coarse to resume.
            if parts % self._ranks or contents.surveys or settings.checkpoint or settings.max_errors:
                node = Cache(name, node, name)
            node = coalesced(node, parts)
        self.context._run(Plan(node, output, name))

    def _cut_into(self, parts: int) -> Self:
        """The same records in the same order, in partitions of one size."""
        starts = list(accumulate(self._counts("count"), initial=0))
        return self._moved("parts", parts, Step("parts", partial(_by_place, starts, parts), Form.COLUMNS, Form.PAIRS))


def _by_place(starts: list[int], parts: int, batches: Iterable[Column], task: Task) -> Iterator[Pairs]:
    row = starts[task.partition]
    for column in batches:
        yield Pairs(buffers.of_numbers(np.arange(row, row + len(column)) * parts // starts[-1]), column)
        row += len(column)
