"""From a bucket's records to each key with its values in input order, within the memory budget."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from mapducer.base import tally
from mapducer.base.errors import brief
from mapducer.base.tally import HEAVIEST_KEPT
from mapducer.shuffle.hashing import hash_keys, mix, spread
from mapducer.shuffle.key_codes import code_keys, equal_to
from mapducer.shuffle.stored_values import StoredValues
from mapducer.storage import buffers, columns, weights
from mapducer.storage.columns import Column, Indices
from mapducer.storage.pairs import Pairs, rechunk, stable_order
from mapducer.storage.spool import Pile
from mapducer.storage.weights import RUN_BYTES
from mapducer.storage.workspace import Workspace

_MOST_PIECES = 64
_SAMPLED_BLOCKS = 8
_SPLITS_BY_STABLE_HASH = 2


class Groups(NamedTuple):
    """Some keys, and for each input side the values of each key."""

    keys: Column
    sides: list[Iterable[Sequence[Any]]]  # to be read once


class Piece(NamedTuple):
    """All the records of some keys, a pile for each input side."""

    piles: Sequence[Pile]
    one_key: bool = False  # the piece is too big to group, but holds a single key


def pieces(space: Workspace, piles: Sequence[Pile], consume: bool = False, salt: int = 1) -> Iterator[Piece]:
    """Split a bucket until each piece can be grouped in memory or has a single key. `consume` may empty the piles."""
    weight = sum(pile.weight for pile in piles)
    if weight <= space.budget.bucket or sum(pile.rows for pile in piles) == 1:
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
                    targets[others] = spread(mix(_hashes(chunk.keys, salt)[others] + np.uint64(salt)), count)
                for target, block in chunk.scatter(targets):
                    parts[target][side].add(block)
                del chunk, block
                space.tick()
        for part in parts[:-1]:
            yield from pieces(space, part, consume=True, salt=salt + 1)
            _free(part)
        yield Piece(parts[-1], one_key=sum(pile.weight for pile in parts[-1]) > space.budget.bucket)
    finally:
        _free(list(chain.from_iterable(parts)))


def _hashes(keys: Column, salt: int) -> Indices:
    """Keys that splitting has not parted may share their stable hash, as huge ints that lie close together do."""
    if salt <= _SPLITS_BY_STABLE_HASH:
        return hash_keys(keys)
    own = chain.from_iterable(map(hash, columns.decode(run)) for run in weights.runs(keys))
    return np.fromiter(own, np.int64, len(keys)).view(np.uint64)


def _free(piles: Sequence[Pile]) -> None:
    for pile in piles:
        pile.free()


def _commonest_key(piles: Sequence[Pile]) -> Column:
    """A guess, from the biggest of a few blocks."""
    pile = max(piles, key=lambda pile: pile.weight)
    coded = code_keys(max((columns.detached(pairs.keys, 0) for pairs in pile.sample(_SAMPLED_BLOCKS)), key=len))
    return buffers.take(coded.distinct, [int(np.bincount(coded.codes).argmax())])


def groups(space: Workspace, piles: Sequence[Pile], counted: bool = True, consume: bool = False) -> Iterator[Groups]:
    """Every key of a bucket once. Use each slice before asking for the next."""
    for piece in pieces(space, piles, consume):
        if piece.one_key:
            key = buffers.take(next(chain.from_iterable(piece.piles)).keys, [0])
            if counted:
                _count(key, np.array([sum(pile.rows for pile in piece.piles)]))
            yield Groups(key, [[_all_values(space, pile)] for pile in piece.piles])
        else:
            for sliced in group_in_memory([Pairs.concat(pile) for pile in piece.piles], counted, space.budget.objects):
                yield sliced
                del sliced
                space.tick()


def group_in_memory(sides: Sequence[Pairs], counted: bool = False, room: float = math.inf) -> Iterator[Groups]:
    """A key whose values would take more than `room` bytes as objects gets StoredValues in place of a list."""
    codes, keys = code_keys(columns.concat([side.keys for side in sides]))
    bounds, ordered = [], []
    for side, side_codes in zip(sides, np.split(codes, list(accumulate(map(len, sides[:-1]))))):
        bounds.append(np.concatenate([[0], np.cumsum(np.bincount(side_codes, minlength=len(keys)))]))
        in_order = len(keys) in (1, len(codes)) or columns.is_constant(side.values)
        ordered.append(side.values if in_order else buffers.take(side.values, stable_order(side_codes, len(keys))))
    ends = np.sum(bounds, axis=0)
    if counted:
        _count(keys, np.diff(ends))
    weight = weights.weight(keys) + sum(map(weights.weight, ordered))
    step = weights.run_rows(len(codes), weight)
    del sides, codes
    cuts = sorted({*np.searchsorted(ends, np.arange(0, ends[-1], step)).tolist(), len(keys)})
    for first, last in pairwise(cuts):
        limit = room if weight > room and ends[last] - ends[first] > 2 * step else math.inf
        lists = [_lists(values, side_bounds[first : last + 1], limit) for values, side_bounds in zip(ordered, bounds)]
        yield Groups(columns.detached(keys[first:last], RUN_BYTES), lists)
        del lists


def _lists(values: Column, bounds: Indices, room: float) -> Iterable[Sequence[Any]]:
    """Each list is made as it is needed, so it costs the garbage collector nothing. Only the last can be heavy."""
    if room < math.inf and weights.weight(last := values[bounds[-2] : bounds[-1]]) > room:
        return [*_lists(values, bounds[:-1], math.inf), StoredValues.of_column(last)]
    values = values[bounds[0] : bounds[-1]]
    if columns.is_constant(values):
        return map(columns.decode(values[:1]).__mul__, np.diff(bounds).tolist())
    objects = columns.decode(values)
    if len(bounds) == 2:
        return [objects]
    if (np.diff(bounds) == 1).all():
        return ([value] for value in objects)
    return (objects[start:end] for start, end in pairwise((bounds - bounds[0]).tolist()))


def _count(keys: Column, sizes: Indices) -> None:
    heaviest = np.argpartition(sizes, max(0, len(sizes) - HEAVIEST_KEPT))[-HEAVIEST_KEPT:]
    counted = tally.current()
    counted.stats["keys"] += len(keys)
    counted.weigh(list(zip(map(brief, columns.decode(buffers.take(keys, heaviest))), sizes[heaviest].tolist())))


def _all_values(space: Workspace, pile: Pile) -> Sequence[Any]:
    """A real list if that fits in the budget once the spool has made room."""
    if not pile.rows:
        return []
    sampled, weight = np.sum([(len(pairs), weights.weight(pairs.values)) for pairs in pile.sample(_SAMPLED_BLOCKS)], 0)
    room = int(space.budget.total * 0.8 - weight / sampled * pile.rows)
    if room < 0:
        return StoredValues.of_pile(pile)
    space.spool.shrink_to(room)
    values: list[Any] = []
    for pairs in pile.consume():
        values += columns.decode(pairs.values)
    return values
