"""Joining two piles by key, within the memory budget. No record becomes a Python object."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mapducer.shuffle.group import Piece, pieces
from mapducer.shuffle.key_codes import KeyIndex, code_keys
from mapducer.storage import buffers, columns
from mapducer.storage.columns import Column, Indices
from mapducer.storage.pairs import Pairs, rechunk, stable_order
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace


def joined(space: Workspace, left: Pile, right: Pile, keep_left: bool, keep_right: bool) -> Iterator[Pairs]:
    """Pairs of a key and (left value, right value). A key's pairs are in the order of a nested loop, left outside.

    `keep_left` also gives the left rows that match nothing, with None on the right; `keep_right` likewise.
    """
    is_light = right.weight <= space.budget.bucket // 2  # its index takes as much again
    for (lefts, rights), one_key in [Piece([left, right])] if is_light else pieces(space, [left, right]):
        if not one_key or rights.weight <= space.budget.bucket:
            yield from HashJoin(space, Pairs.concat(rights)).joined(lefts, keep_left, keep_right)
        elif lefts.rows:
            yield from _nested_loops(space, lefts, rights)
        elif keep_right:
            yield from map(_without_left, rights)


class HashJoin:
    """An index of a right side that is in memory, for left sides to stream past."""

    def __init__(self, space: Workspace, right: Pairs) -> None:
        self._space, self._right = space, right
        self._codes, distinct = code_keys(right.keys)
        self._index = KeyIndex(distinct)
        self._is_unique = len(distinct) == len(right)
        self._key_count = len(distinct)
        if not self._is_unique:
            # A last entry, at -1, stands for a key that is not there.
            self._counts = np.bincount(self._codes, minlength=len(distinct) + 1).astype(np.int32)
            self._starts = np.cumsum(self._counts, dtype=np.int32) - self._counts
            self._by_key = np.append(stable_order(self._codes, len(distinct)), -1).astype(np.int32)
        self._chunk = max(space.budget.chunk, columns.nbytes(distinct))

    def joined(self, left: Iterable[Pairs], keep_left: bool, keep_right: bool) -> Iterator[Pairs]:
        """As the function `joined`."""
        right, room = self._right, self._space.budget.chunk
        is_matched = np.zeros(self._key_count + 1, bool)
        for chunk in rechunk(left, self._chunk):
            found = self._index.find(chunk.keys)
            if keep_right:
                is_matched[found] = True
            step = max(1, int(room / (chunk.nbytes / len(chunk) + right.nbytes / max(1, len(right)))))
            for lefts, rows in self._matches(chunk, found, keep_left, step):
                rights = buffers.take(right.values, rows, rows >= 0 if keep_left else None)
                yield _paired(lefts.keys, lefts.values, rights)
                self._space.tick()
        if keep_right and len(rows := np.flatnonzero(~is_matched[self._codes])):
            yield from map(_without_left, right.take(rows).slices(room))

    def _matches(self, left: Pairs, found: Indices, keep_left: bool, step: int) -> Iterator[tuple[Pairs, Indices]]:
        """Left rows, each with the number of a right row or -1, `step` at a time."""
        if not self._is_unique:
            counts = np.maximum(self._counts[found], keep_left)
            return (
                (left.take(rows), self._by_key[self._starts[found[rows]] + nth]) for rows, nth in _repeats(counts, step)
            )
        if not keep_left and found.min() < 0:
            rows = np.flatnonzero(found >= 0)
            left, found = left.take(rows), found[rows]
        return ((left[at : at + step], found[at : at + step]) for at in range(0, len(found), step))


def swapped(pairs: Pairs) -> Pairs:
    """Joined pairs with their two sides exchanged."""
    return _paired(pairs.keys, *pairs.values.flatten()[::-1])


def _repeats(counts: Indices, step: int) -> Iterator[tuple[Indices, Indices]]:
    """Row i `counts[i]` times, and the number of each repeat, `step` at a time."""
    ends = np.cumsum(counts, dtype=np.int64)
    for start in range(0, ends[-1], step):
        stop = min(start + step, ends[-1])
        first, last = np.searchsorted(ends, [start, stop - 1], "right")
        rows = np.repeat(np.arange(first, last + 1), np.diff(np.minimum(ends[first : last + 1], stop), prepend=start))
        yield rows, np.arange(start, stop) - (ends[rows] - counts[rows])


def _nested_loops(space: Workspace, left: Pile, right: Pile) -> Iterator[Pairs]:
    """All rows have one key, and the right side is too big for memory."""
    for lefts in left:
        for row in range(len(lefts)):
            step = max(1, space.budget.chunk // lefts[row : row + 1].nbytes)
            for rights in right:
                for start in range(0, len(rights), step):
                    values = rights.values[start : start + step]
                    repeated = lefts.take(np.full(len(values), row))
                    yield _paired(repeated.keys, repeated.values, values)
                    space.tick()


def _paired(keys: Column, lefts: Column, rights: Column) -> Pairs:
    return Pairs(keys, columns.tuples([lefts, rights]))


def _without_left(rights: Pairs) -> Pairs:
    return _paired(rights.keys, pa.nulls(len(rights)), rights.values)
