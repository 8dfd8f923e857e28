"""Joining two piles by key, within the memory budget. No record becomes a Python object."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mapducer.shuffle.group import pieces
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
    if right.weight <= space.budget.bucket:
        yield from hash_join(space, left, Pairs.concat(right), keep_left, keep_right)
        return
    for piece in pieces(space, [left, right]):
        lefts, rights = piece.piles
        if not piece.one_key or rights.weight <= space.budget.bucket:
            yield from hash_join(space, lefts, Pairs.concat(rights), keep_left, keep_right)
        elif lefts.rows:
            yield from _nested_loops(space, lefts, rights)
        elif keep_right:
            yield from (_paired(pairs.keys, pa.nulls(len(pairs)), pairs.values) for pairs in rights)


def hash_join(
    space: Workspace, left: Iterable[Pairs], right: Pairs, keep_left: bool, keep_right: bool
) -> Iterator[Pairs]:
    """The same for a right side that is in memory. The left one streams past it."""
    codes, distinct = code_keys(right.keys)
    index = KeyIndex(distinct)
    is_unique = len(distinct) == len(right)
    by_key = np.arange(len(right)) if is_unique else stable_order(codes, len(distinct))
    # One more entry, at -1, stands for a key that is not there.
    counts = np.append(np.bincount(codes, minlength=len(distinct)), int(keep_left))
    starts, by_key = np.cumsum(counts) - counts, np.append(by_key, -1)
    is_matched = np.zeros(len(counts), bool)
    for chunk in rechunk(left, max(space.budget.chunk, distinct.nbytes)):
        found = index.find(chunk.keys)
        if keep_right:
            is_matched[found] = True
        step = max(1, int(space.budget.chunk / (chunk.nbytes / len(chunk) + right.nbytes / max(1, len(right)))))
        if is_unique:
            if not keep_left and found.min() < 0:
                rows = np.flatnonzero(found >= 0)
                chunk, found = chunk.take(rows), found[rows]
            matches = ((chunk[at : at + step], found[at : at + step]) for at in range(0, len(found), step))
        else:
            matches = (
                (chunk.take(rows), by_key[starts[found[rows]] + nth]) for rows, nth in _repeats(counts[found], step)
            )
        for lefts, rights in matches:
            taken = right.values.take(buffers.of_numbers(rights, present=rights >= 0 if keep_left else None))
            yield _paired(lefts.keys, lefts.values, taken)
            space.tick()
    if keep_right and len(rows := np.flatnonzero(~is_matched[codes])):
        for pairs in right.take(rows).slices(space.budget.chunk):
            yield _paired(pairs.keys, pa.nulls(len(pairs)), pairs.values)


def _repeats(counts: Indices, step: int) -> Iterator[tuple[Indices, Indices]]:
    """Row i `counts[i]` times, and the number of each repeat, `step` at a time."""
    ends = np.cumsum(counts)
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
