"""From a bucket's records to each key with its values in input order, within the memory budget."""

import sys
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, overload

import numpy as np

from mapducer.base import tally
from mapducer.base.errors import brief
from mapducer.base.tally import HEAVIEST_KEPT
from mapducer.shuffle.hashing import hash_keys, mix, spread
from mapducer.shuffle.key_codes import code_keys, equal_to
from mapducer.storage import columns
from mapducer.storage.columns import Column, Indices
from mapducer.storage.pairs import RUN_BYTES, RUN_ROWS, Pairs, rechunk, stable_order
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

_MOST_PIECES = 64


class Groups(NamedTuple):
    """Some keys, and for each input side the values of each key."""

    keys: Column
    sides: list[list[Sequence[Any]]]


class Piece(NamedTuple):
    """All the records of some keys, a pile for each input side."""

    piles: Sequence[Pile]
    one_key: bool = False  # the piece is too big to group, but holds a single key


def pieces(space: Workspace, piles: Sequence[Pile], consume: bool = False, salt: int = 1) -> Iterator[Piece]:
    """Split a bucket until each piece can be grouped in memory or has a single key. `consume` may empty the piles."""
    weight = sum(pile.weight for pile in piles)
    if weight <= space.budget.bucket:
        if weight:
            yield Piece(piles)
        return
    count = min(_MOST_PIECES, 2 + 8 * weight // space.budget.bucket)
    hot_key = _commonest_key(piles)
    # The commonest key gets the last piece to itself, so every split makes progress.
    parts = [[Pile(space.spool) for _ in piles] for _ in range(count + 1)]
    try:
        for side, pile in enumerate(piles):
            for chunk in rechunk(pile.consume() if consume else pile, space.budget.chunk):
                targets = np.full(len(chunk), count)
                others = np.flatnonzero(~equal_to(hot_key, chunk.keys))
                if len(others):
                    targets[others] = spread(mix(hash_keys(chunk.keys.take(others)) + np.uint64(salt)), count)
                for target, block in chunk.scatter(targets):
                    parts[target][side].add(block)
                space.tick()
        for part in parts[:-1]:
            yield from pieces(space, part, consume=True, salt=salt + 1)
            _free(part)
        yield Piece(parts[-1], one_key=sum(pile.weight for pile in parts[-1]) > space.budget.bucket)
    finally:
        _free(list(chain.from_iterable(parts)))


def _free(piles: Sequence[Pile]) -> None:
    for pile in piles:
        pile.free()


def _commonest_key(piles: Sequence[Pile]) -> Column:
    """A guess, from the biggest block."""
    pile = max(piles, key=lambda pile: pile.weight)
    coded = code_keys(pile.read(max(pile.entries, key=lambda entry: entry.size)).keys)
    return coded.distinct.take([int(np.bincount(coded.codes).argmax())])


def groups(space: Workspace, piles: Sequence[Pile], counted: bool = True, consume: bool = False) -> Iterator[Groups]:
    """Every key of a bucket once. Use each slice before asking for the next."""
    for piece in pieces(space, piles, consume):
        if piece.one_key:
            key = next(chain.from_iterable(piece.piles)).keys[:1]
            if counted:
                _count(key, np.array([sum(pile.rows for pile in piece.piles)]))
            yield Groups(key, [[_all_values(space, pile)] for pile in piece.piles])
        else:
            for sliced in group_in_memory([Pairs.concat(pile) for pile in piece.piles], counted):
                yield sliced
                space.tick()


def group_in_memory(sides: Sequence[Pairs], counted: bool = False) -> Iterator[Groups]:
    codes, keys = code_keys(columns.concat([side.keys for side in sides]))
    bounds, ordered = [], []
    for side, side_codes in zip(sides, np.split(codes, list(accumulate(map(len, sides[:-1]))))):
        bounds.append(np.concatenate([[0], np.cumsum(np.bincount(side_codes, minlength=len(keys)))]))
        in_order = len(keys) in (1, len(codes)) or columns.is_constant(side.values)
        ordered.append(side.values if in_order else side.values.take(stable_order(side_codes, len(keys))))
    ends = np.sum(bounds, axis=0)
    if counted:
        _count(keys, np.diff(ends))
    step = max(1, min(RUN_ROWS, RUN_BYTES * len(codes) // max(1, sum(side.nbytes for side in sides))))
    del sides, codes
    cuts = sorted({*np.searchsorted(ends, np.arange(0, ends[-1], step)).tolist(), len(keys)})
    for first, last in pairwise(cuts):
        lists = [_lists(values, side_bounds[first : last + 1]) for values, side_bounds in zip(ordered, bounds)]
        yield Groups(keys[first:last], lists)


def _lists(values: Column, bounds: Indices) -> list[Sequence[Any]]:
    values = values[bounds[0] : bounds[-1]]
    if columns.is_constant(values):
        return list(map(columns.decode(values[:1]).__mul__, np.diff(bounds).tolist()))
    objects = columns.decode(values)
    return [objects] if len(bounds) == 2 else columns.runs(objects, bounds)


def _count(keys: Column, sizes: Indices) -> None:
    heaviest = np.argpartition(sizes, max(0, len(sizes) - HEAVIEST_KEPT))[-HEAVIEST_KEPT:]
    counted = tally.current()
    counted.stats["keys"] += len(keys)
    counted.weigh(list(zip(map(brief, columns.decode(keys.take(heaviest))), sizes[heaviest].tolist())))


def _all_values(space: Workspace, pile: Pile) -> Sequence[Any]:
    """A real list if that fits in the budget once the spool has made room."""
    if not pile.entries:
        return []
    sample = columns.decode(pile.read(pile.entries[len(pile.entries) // 2]).values[:64])
    shared = len({id(value) for value in sample}) / len(sample)  # small ints and one-letter strings cost nothing
    size = pile.size + pile.rows * (8 + shared * sum(map(_footprint, sample)) / len(sample))
    if size > space.budget.total * 0.8:
        return StoredValues(pile)
    space.spool.shrink_to(int(space.budget.total * 0.8 - size))
    values: list[Any] = []
    for pairs in pile.consume():
        values += columns.decode(pairs.values)
    return values


def _footprint(value: Any) -> int:
    """The memory that a value takes beyond its encoded bytes, roughly."""
    if isinstance(value, str | bytes | np.ndarray):
        return 112 if isinstance(value, np.ndarray) else 56
    inner = getattr(value, "__dict__", value)
    items = inner.values() if isinstance(inner, dict) else inner if isinstance(inner, list | tuple | set) else ()
    return sys.getsizeof(value) + sum(_footprint(item) if type(item) is tuple else 48 for item in items)


class StoredValues(Sequence[Any]):
    """The values of a key that is too big for memory. Read-only."""

    def __init__(self, pile: Pile) -> None:
        """Takes the pile's blocks, and frees them when it is itself dropped."""
        self._pile = Pile(pile.spool)
        self._pile.entries, pile.entries = sorted(pile.entries), []
        weakref.finalize(self, self._pile.free)
        self._ends = list(accumulate(entry.rows for entry in self._pile.entries))
        self._loaded: tuple[int, Column] = (-1, None)

    def __len__(self) -> int:
        return self._ends[-1]

    def __iter__(self) -> Iterator[Any]:
        values = (self._block(at) for at in range(len(self._ends)))
        runs = (block[at : at + RUN_ROWS] for block in values for at in range(0, len(block), RUN_ROWS))
        return chain.from_iterable(map(columns.decode, runs))

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        at = bisect_right(self._ends, row)
        return columns.decode(self._block(at).slice(row - (self._ends[at - 1] if at else 0), 1))[0]

    def _block(self, at: int) -> Column:
        if self._loaded[0] != at:
            self._loaded = at, self._pile.read(self._pile.entries[at]).values
        return self._loaded[1]

    def __repr__(self) -> str:
        return repr(list(self))  # a result that is the values themselves is written as a list would be

    def __reduce__(self) -> Any:
        return list, (), None, iter(self)
