"""Records as two columns, and the same as a block of bytes. Below the doors there are no single records."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import allocators, buffers, columns, weights
from mapducer.storage.columns import Column, Indices

_MOST_PINNED, _PINNED_ANYWAY = 8, 16 * 1024  # times its own size, and bytes, that a waiting batch may keep alive


class Pairs:
    __slots__ = ("keys", "values")

    def __init__(self, keys: Column, values: Column | None = None) -> None:
        self.keys = keys
        self.values = pa.nulls(len(keys)) if values is None else values

    @staticmethod
    def of_records(records: Column) -> "Pairs":
        """From a column whose rows are (key, value) pairs."""
        if columns.is_tuples(records) and records.type.num_fields == 2:
            return Pairs(*records.flatten())
        objects = columns.decode(records)
        for record in objects:
            if not isinstance(record, tuple | list) or len(record) != 2:
                raise not_a_pair(record)
        return Pairs(columns.encode([pair[0] for pair in objects]), columns.encode([pair[1] for pair in objects]))

    def as_records(self) -> Column:
        """A column whose rows are (key, value) pairs."""
        return columns.tuples([self.keys, self.values])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> "Pairs":
        return Pairs(self.keys[rows], self.values[rows])

    @property
    def nbytes(self) -> int:
        """The columns' size, and a byte a row so that a run of None counts too."""
        return columns.nbytes(self.keys) + columns.nbytes(self.values) + len(self)

    def take(self, rows: Indices) -> "Pairs":
        unmoved = len(rows) <= len(self) < 4 * len(rows) and columns.is_constant(self.values)
        values = self.values[: len(rows)] if unmoved else buffers.take(self.values, rows)
        return Pairs(buffers.take(self.keys, rows), values)

    def detached(self, size: int) -> "Pairs":
        """The same rows, keeping no buffer of over `size` bytes alive."""
        return Pairs(columns.detached(self.keys, size), columns.detached(self.values, size))

    def slices(self, size: int) -> Iterator["Pairs"]:
        """The same rows in runs of about `size` bytes."""
        step = max(1, len(self) * size // max(1, self.nbytes))
        return (self[start : start + step] for start in range(0, len(self), step))

    def runs(self) -> Iterator["Pairs"]:
        """The same rows in runs short enough to turn into Python objects."""
        weight = weights.weight(self.keys) + weights.weight(self.values) if len(self) > 1 else 0
        step = weights.run_rows(len(self), weight)
        return (self[start : start + step] for start in range(0, len(self), step))

    def to_block(self) -> "Block":
        return next(self._blocks([0, len(self)]))

    def _blocks(self, bounds: Sequence[int]) -> Iterator["Block"]:
        batch = pa.RecordBatch.from_arrays([self.keys, self.values], ["keys", "values"])
        schema = batch.schema.serialize().to_pybytes()
        for start, end in itertools.pairwise(bounds):
            yield Block(schema, end - start, batch.slice(start, end - start).serialize())

    def scatter(self, targets: Indices) -> Iterator[tuple[int, "Block"]]:
        """A block for each target that has rows. Rows keep their order."""
        counts = np.bincount(targets)
        used = np.flatnonzero(counts)
        in_order = (targets[1:] >= targets[:-1]).all()
        ordered = self if in_order else self.take(stable_order(targets, len(counts)))
        return zip(used.tolist(), ordered._blocks([0, *np.cumsum(counts[used]).tolist()]))

    @staticmethod
    def concat(batches: Iterable["Pairs"]) -> "Pairs":
        batches = list(batches) or [Pairs(pa.nulls(0))]
        if len(batches) == 1:
            return batches[0]
        keys, values = [pairs.keys for pairs in batches], [pairs.values for pairs in batches]
        return Pairs(columns.concat(keys), columns.concat(values))


class Block(NamedTuple):
    """Pairs as an Arrow IPC message: the one unit that is spooled, spilled, sent and saved."""

    schema: bytes
    rows: int
    body: Any  # bytes, or an Arrow buffer

    def to_pairs(self) -> Pairs:
        batch = pa.ipc.read_record_batch(pa.py_buffer(self.body), _schema(self.schema))
        return Pairs(batch.column(0), batch.column(1))


@lru_cache(maxsize=256)
def _schema(message: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(message))


def stable_order(codes: Indices, limit: int) -> Indices:
    """The rows sorted by code, ties in order, for codes below `limit`."""
    if limit <= 256:
        return np.argsort(codes.astype(np.uint8), kind="stable")
    # A plain sort of (code, row) words is several times quicker than a stable argsort.
    packed = codes.astype(np.int64) << 32
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= 0xFFFFFFFF
    return packed


def rechunk(batches: Iterable[Pairs], size: int | Callable[[], int]) -> Iterator[Pairs]:
    """The same rows in chunks of about `size` bytes, none empty. A function is asked for the size at each batch."""
    held: list[Pairs] = []
    held_size = 0
    for pairs in batches:
        nbytes, wanted = pairs.nbytes, size() if callable(size) else size
        pieces = list(pairs.slices(wanted))[::-1] if nbytes > 2 * wanted else [pairs] if len(pairs) else []
        each = nbytes // max(1, len(pieces)) + 1
        del pairs  # nothing here may keep a batch alive while the next is made, as one record can be huge
        while pieces:
            held.append(pieces.pop())
            held_size += each
            if held_size >= wanted:
                held, held_size = [Pairs.concat(held)], 0
                allocators.trim()
                yield held.pop()
            else:
                held[-1] = held[-1].detached(_MOST_PINNED * each + _PINNED_ANYWAY)
    if held:
        held = [Pairs.concat(held)]
        yield held.pop()


def not_a_pair(item: object) -> UsageError:
    return UsageError(f"expected a (key, value) pair, but got {brief(item)}")
