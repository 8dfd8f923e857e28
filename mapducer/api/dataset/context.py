"""`Context`: where datasets come from."""

import atexit
import builtins
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self, TypeVar

from mapducer.api.dataset import pickle_files, readers
from mapducer.api.dataset.csv_reader import csv_rows
from mapducer.api.dataset.driver import Driver
from mapducer.api.dataset.nodes import Kept, Source
from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.shared import Accumulator, AccumulatorParam, Broadcast, Sealed
from mapducer.base import leases
from mapducer.base.errors import UsageError
from mapducer.base.units import MIB, parse_count
from mapducer.io import splits
from mapducer.io.listing import Listing
from mapducer.runtime.report import Report
from mapducer.runtime.settings import PathLike, Settings, parse_path, parse_paths
from mapducer.storage.pairs import RUN_ROWS

T = TypeVar("T")
Paths = PathLike | Iterable[PathLike]

_BIGGEST_SPLIT = 32 * MIB
_SENT_WITH_EVERY_STAGE = MIB  # more of the driver's data than this is sent once, and kept by the ranks
_CHECKPOINT_PREFIX = "mapducer-datasets-"


class Context:
    """Stands in for PySpark's SparkContext. From here on only rank 0 runs the script; see docs/datasets.md."""

    def __init__(
        self,
        numkids: int | None = None,
        *,
        memory: str | int | None = None,
        usedb: bool = False,
        scratch: PathLike | None = None,
        retries: int = 0,
        progress: bool = True,
    ) -> None:
        self.driver = Driver(partial(Settings.parse, numkids, usedb, memory, scratch, retries, progress))
        self._checkpoints: list[leases.Lease] = []
        atexit.register(self.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __reduce__(self) -> Any:
        raise UsageError("the Context cannot be used inside a dataset's function; only the driver makes datasets")

    def stop(self) -> None:
        atexit.unregister(self.stop)
        try:
            self.driver.stop()
        finally:
            for lease in self._checkpoints:
                lease.release()

    @property
    def defaultParallelism(self) -> int:
        return self.driver.ranks

    @property
    def reports(self) -> list[Report]:
        """One for each stage that the last action ran."""
        return self.driver.reports

    def setLogLevel(self, logLevel: str) -> None:
        """There is no log to quieten, but most PySpark scripts call this."""

    def broadcast(self, value: T) -> Broadcast[T]:
        broadcast = Broadcast(value)
        self.driver.broadcasts[broadcast.id] = broadcast
        return broadcast

    def accumulator(self, value: T, accum_param: AccumulatorParam[T] | None = None) -> Accumulator[T]:
        accumulator = Accumulator(value, accum_param)
        self.driver.accumulators[accumulator.id] = accumulator
        return accumulator

    def setCheckpointDir(self, dirName: PathLike) -> None:
        """Checkpoints go in a private subfolder, which `stop` removes."""
        folder = os.path.abspath(parse_path("dirName", dirName))
        try:
            os.makedirs(folder, exist_ok=True)
            leases.sweep(folder, _CHECKPOINT_PREFIX)
            self._checkpoints.append(leases.Lease(folder, _CHECKPOINT_PREFIX))
        except OSError as error:
            raise UsageError(f"cannot keep checkpoints in {folder!r}: {error.strerror}") from None

    def checkpoint_folder(self) -> str:
        if not self._checkpoints:
            raise UsageError("checkpoint() needs a folder: call setCheckpointDir first, or use localCheckpoint()")
        return self._checkpoints[-1].path

    def parallelize(self, c: Iterable[Any], numSlices: int | None = None) -> RDD:
        count = self.defaultParallelism if numSlices is None else parse_count("numSlices", numSlices, 1)
        items = c if isinstance(c, builtins.range) else list(c)
        # PySpark deals a list out in batches, and scripts can see its boundaries.
        batch = 1 if isinstance(items, builtins.range) else max(1, min(len(items) // count, 1024))
        batches = -(-len(items) // batch)
        bounds = [at * batches // count * batch for at in builtins.range(count + 1)]
        slices = [items[start:end] for start, end in pairwise(bounds)]
        pieces = list(map(Sealed, slices))
        sizes = [max(len(piece.parcel), 8 * len(some)) for piece, some in zip(pieces, slices)]
        source = Source("parallelize", pieces, sizes, _runs)
        is_big = sum(len(piece.parcel) for piece in pieces) > _SENT_WITH_EVERY_STAGE
        return RDD(self, Kept("the driver's data", source, self.defaultParallelism) if is_big else source)

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD:
        return self.parallelize(
            builtins.range(0, start, step) if end is None else builtins.range(start, end, step), numSlices
        )

    def emptyRDD(self) -> RDD:
        return RDD(self, Source("emptyRDD", [], [], _runs))

    def union(self, rdds: Sequence[RDD]) -> RDD:
        return rdds[0]._union(rdds[1:]) if rdds else self.emptyRDD()

    def textFile(
        self, name: Paths, minPartitions: int | None = None, use_unicode: bool = True, encoding: str = "utf-8"
    ) -> RDD:
        reader = readers.lines if use_unicode else readers.byte_lines
        return self._files("textFile", name, minPartitions, reader, encoding if use_unicode else "latin-1", cut=True)

    def jsonFile(self, name: Paths, minPartitions: int | None = None, encoding: str = "utf-8") -> RDD:
        """JSON Lines: a value for each line that is not blank."""
        return self._files("jsonFile", name, minPartitions, readers.json_lines, encoding, cut=True)

    def csvFile(
        self, name: Paths, minPartitions: int | None = None, sep: str = ",", skip: int = 0, encoding: str = "utf-8"
    ) -> RDD:
        """Rows as dicts of strings. Each file has a header, after `skip` lines, and is read whole by one task."""
        if not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n':
            raise UsageError(f'sep must be one character, such as ";" or "\\t", not {sep!r}')
        reader = partial(csv_rows, sep, parse_count("skip", skip, 0))
        return self._files("csvFile", name, minPartitions, reader, encoding)

    def wholeTextFiles(
        self, path: Paths, minPartitions: int | None = None, use_unicode: bool = True, encoding: str = "utf-8"
    ) -> RDD:
        return self._files("wholeTextFiles", path, minPartitions, readers.whole, encoding if use_unicode else None)

    def binaryFiles(self, path: Paths, minPartitions: int | None = None) -> RDD:
        return self._files("binaryFiles", path, minPartitions, readers.whole, None)

    def pickleFile(self, name: Paths, minPartitions: int | None = None) -> RDD:
        return self._files("pickleFile", name, minPartitions, lambda _, handle: pickle_files.decode(handle), None)

    def _files(
        self,
        name: str,
        paths: Paths,
        least: int | None,
        reader: readers.Reader,
        encoding: str | None,
        cut: bool = False,
    ) -> RDD:
        least = self.defaultParallelism if least is None else max(1, parse_count("minPartitions", least, 0))
        encoding = splits.parse_encoding(encoding)
        listing = Listing(part.removeprefix("file://") for path in parse_paths("path", paths) for part in _listed(path))
        size = min(_BIGGEST_SPLIT, -(-sum(file.size for file in listing.files) // least))
        # A file is cut only if it is well over its share, so that no task gets a crumb.
        pieces = [
            split
            for file in listing.files
            for split in splits.cut([file], size if cut and file.size > 1.2 * size else None, encoding)
        ]
        tasks = splits.bundle(pieces, max(least, self.defaultParallelism))
        source = Source(
            name, [task.work for task in tasks], [task.size for task in tasks], partial(readers.read, reader, encoding)
        )
        source.listing = listing
        return RDD(self, source)


def _listed(path: str) -> list[str]:
    """PySpark takes several paths joined by commas."""
    return [path] if os.path.lexists(path) else path.split(",")


def _runs(piece: Sealed) -> Iterator[Any]:
    items = piece.open()
    return (items[start : start + RUN_ROWS] for start in range(0, len(items), RUN_ROWS))
