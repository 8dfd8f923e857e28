"""Rows on their way through an exchange, with a table that says where each run of them goes and came from.

A run is the rows that one chunk of one task gave to one bucket. It is never split, so sorting a bucket's
runs by tag restores the order in which they were written, however they were merged on the way.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mapducer.storage.columns import Indices
from mapducer.storage.pairs import Block, Pairs, stable_order

# A tag is a task's number and then a chunk's. A slot is a bucket's place when buckets are ordered by owner.
_RUN = np.dtype([("tag", "<i8"), ("slot", "<i4"), ("rows", "<i4")])


class Parcel(NamedTuple):
    """Runs as bytes: a block, and then its table."""

    schema: bytes
    rows: int
    runs: int
    body: Any

    @property
    def size(self) -> int:
        """The bytes in its block."""
        return len(self.body) - self.runs * _RUN.itemsize

    def table(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.body, _RUN, self.runs, self.size)

    def to_runs(self) -> "Runs":
        return Runs(Block(self.schema, self.rows, self.body).to_pairs(), self.table(), self.size)


class Runs:
    __slots__ = ("pairs", "size", "table")

    def __init__(self, pairs: Pairs, table: np.ndarray[Any, Any], size: int) -> None:
        self.pairs, self.table, self.size = pairs, table, size

    @staticmethod
    def of_chunk(chunk: Pairs, slots: Indices, slot_count: int, tag: int) -> "Runs":
        """A run for each slot that has rows, in the order of slots."""
        counts = np.bincount(slots)
        used = np.flatnonzero(counts)
        table = np.empty(len(used), _RUN)
        table["tag"], table["slot"], table["rows"] = tag, used, counts[used]
        in_order = (slots[1:] >= slots[:-1]).all()
        return Runs(chunk if in_order else chunk.take(stable_order(slots, slot_count)), table, chunk.nbytes)

    @staticmethod
    def merged(many: Sequence["Runs"]) -> "Runs":
        """All these runs, by slot and then by tag."""
        table = np.concatenate([runs.table.view("V16") for runs in many]).view(_RUN)
        joined = Runs(Pairs.concat(runs.pairs for runs in many), table, sum(runs.size for runs in many))
        order = np.lexsort((table["tag"], table["slot"]))
        return joined if (order[1:] > order[:-1]).all() else joined.take(order)

    @property
    def layout(self) -> object:
        """Runs that agree in this merge without becoming Python objects."""
        return self.pairs.keys.type, self.pairs.values.type

    def row_bounds(self) -> Indices:
        """Where each run starts, and where the last ends."""
        bounds = np.zeros(len(self.table) + 1, np.int64)
        np.cumsum(self.table["rows"], out=bounds[1:])
        return bounds

    def take(self, chosen: Indices) -> "Runs":
        table = self.table.take(chosen)
        lengths = table["rows"]
        rows = np.repeat(self.row_bounds()[chosen] - (np.cumsum(lengths) - lengths), lengths)
        rows += np.arange(len(rows))
        return Runs(self.pairs.take(rows), table, self.size * len(rows) // len(self.pairs))

    def part(self, first: int, last: int) -> "Runs":
        """Some consecutive runs. They keep the memory of all alive."""
        start, end = self.row_bounds()[[first, last]].tolist()
        return Runs(self.pairs[start:end], self.table[first:last], self.size * (end - start) // len(self.pairs))

    def parcels(self, cuts: Sequence[int]) -> Iterator[Parcel]:
        """A parcel of the runs between each two cuts."""
        blocks = self.pairs._blocks(self.row_bounds()[cuts].tolist())
        table = self.table.view(np.uint8).data
        for (first, last), block in zip(pairwise(cuts), blocks):
            body = b"".join([block.body, table[first * _RUN.itemsize : last * _RUN.itemsize]])
            yield Parcel(block.schema, block.rows, last - first, body)

    def to_parcel(self) -> Parcel:
        return next(self.parcels([0, len(self.table)]))

    def blocks(self) -> Iterator[Block]:
        """A block for each run."""
        return self.pairs._blocks(self.row_bounds().tolist())


class Merger:
    """Small runs, waiting until there are enough of them to cut into big blocks."""

    def __init__(self, size: int) -> None:
        self._limit = size
        self._held: dict[object, list[Runs]] = {}
        self._size = 0

    def add(self, runs: Runs) -> list[Runs]:
        """Gives all that it holds, merged, once that is enough."""
        self._held.setdefault(runs.layout, []).append(runs)
        self._size += runs.size + runs.table.nbytes + _OBJECTS_SIZE
        return self.flush() if self._size >= self._limit else []

    def flush(self) -> list[Runs]:
        held, self._held, self._size = self._held, {}, 0
        return [Runs.merged(held.popitem()[1]) for _ in range(len(held))]


_OBJECTS_SIZE = 1024  # what Python and Arrow spend on one Runs, however few its rows
