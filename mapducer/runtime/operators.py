"""Reading each kind of node, on a rank."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial, singledispatch
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mapducer.plan.interfaces import Form
from mapducer.plan.joins import Probe, Spares
from mapducer.plan.nodes import Cache, Combined, Node, Read, Reduce, Shuffle, Steps
from mapducer.plan.steps import fused
from mapducer.runtime import routing
from mapducer.runtime.attempt import AtPartition, Attempt
from mapducer.runtime.forms import converted
from mapducer.runtime.store import Cursor, Held
from mapducer.shuffle import join
from mapducer.shuffle.aggregate import First
from mapducer.shuffle.sort import sorted_pairs
from mapducer.storage import buffers
from mapducer.storage.pairs import Pairs, rechunk, stable_order
from mapducer.storage.spool import Pile

Stream = tuple[Iterable[Any], Form]

_indexes: WeakKeyDictionary[Pile, join.HashJoin] = WeakKeyDictionary()  # of shared piles, for all tasks of a stage


def read(node: Node, attempt: Attempt, partitions: range, form: Form) -> Iterator[Any]:
    """The records of consecutive partitions, in the form asked for."""
    return converted(*_stream(node, attempt, partitions), form, attempt.space.tick)


def _in_turn(partitions: range, one: Callable[[int], Iterable[Any]]) -> Iterable[Any]:
    return one(partitions.start) if len(partitions) == 1 else chain.from_iterable(one(at) for at in partitions)


def _as_current(attempt: Attempt, partitions: range, one: Callable[[int], Iterable[Any]]) -> Iterable[Any]:
    """As `_in_turn`, and `attempt.partition` is the one that is being read."""

    def begin(at: int) -> Iterable[Any]:
        attempt.current = at
        return one(at)

    return _in_turn(partitions, begin)


@singledispatch
def _stream(node: Node, attempt: Attempt, partitions: range) -> Stream:
    """The inputs, one after another."""
    inputs = node.inputs(partitions)
    return chain.from_iterable(read(parent, attempt, some, node.form) for parent, some in inputs), node.form


@_stream.register
def _read(node: Read, attempt: Attempt, partitions: range) -> Stream:
    def streams() -> Iterator[Iterable[Any]]:
        end = partitions.start
        for at in partitions:
            if at == end:
                first, splits = next(run for run in attempt.task.splits[node.id] if 0 <= at - run[0] < len(run[1]))
                end = first + len(splits)
            split = splits[at - first]
            attempt.current = at
            if not (attempt.skipped and split.paths and attempt.skipped.issuperset(split.paths)):
                attempt.file, attempt.start = None, 0
                yield node.reader.read(split, attempt)
            attempt.bytes_behind += split.size

    return chain.from_iterable(streams()), node.form


@_stream.register
def _steps(node: Steps, attempt: Attempt, partitions: range) -> Stream:
    def run(some: range, steps: Any, task: Any) -> Iterable[Any]:
        items, form = _stream(node.parents[0], attempt, some)
        for step in fused(steps):
            items, form = step.function(converted(items, form, step.takes, attempt.space.tick), task), step.gives
        return items

    def one(at: int) -> Iterable[Any]:
        return run(range(at, at + 1), attempt.fresh(node.code), AtPartition(attempt, at))

    if node.spans_partitions:
        return run(partitions, attempt.open(node.code), attempt), node.form
    return _as_current(attempt, partitions, one), node.form


@_stream.register
def _combined(node: Combined, attempt: Attempt, partitions: range) -> Stream:
    def one(at: int) -> Iterable[Any]:
        openers = [partial(read, parent, attempt, some, node.form) for parent, some in node.inputs(range(at, at + 1))]
        return node.combine(*openers) if node.combine else chain.from_iterable(opener() for opener in openers)

    return _as_current(attempt, partitions, one), node.form


@_stream.register
def _cache(node: Cache, attempt: Attempt, partitions: range) -> Stream:
    if not node.enabled:
        return _stream(node.parents[0], attempt, partitions)
    units = attempt.store.units[node.id]
    firsts = attempt.memo[node.id] = attempt.memo.get(node.id) or sorted(units)

    def batches() -> Iterator[Pairs]:
        at = partitions.start
        while at < partitions.stop:
            first = firsts[bisect_right(firsts, at) - 1]
            end = min(partitions.stop, first + len(units[first].bounds) - 1)
            attempt.current = at
            yield from _rows(attempt, units[first], at - first, end - first, node.once and attempt.is_last_try)
            at = end

    return (batches() if node.form is Form.PAIRS else (pairs.values for pairs in batches())), node.form


def _rows(attempt: Attempt, held: Held, first: int, end: int, consume: bool = False) -> Iterator[Pairs]:
    """The rows of some of the partitions that share a pile."""
    if first == 0 and end == len(held.bounds) - 1:
        yield from _ticking(attempt, held.pile.consume() if consume else held.pile)
        return
    # A cursor is out of the memo while it is in use, as a pile may be read twice at once.
    cursor = attempt.memo.pop(held.pile, None)
    cursor = cursor if cursor and cursor.row <= held.bounds[first] else Cursor(held.pile)
    yield from _ticking(attempt, cursor.read(held.bounds[first], held.bounds[end]))
    attempt.memo[held.pile] = cursor


def _ticking(attempt: Attempt, batches: Iterable[Pairs]) -> Iterator[Pairs]:
    for pairs in batches:
        yield pairs
        attempt.space.tick()


@_stream.register
def _shuffle(node: Shuffle, attempt: Attempt, partitions: range) -> Stream:
    consume = node.once and attempt.is_last_try

    def whole(bucket: int) -> Iterable[Pairs]:
        pile = attempt.store.pile(node.id, bucket)
        return _ticking(attempt, pile.consume() if consume else pile)

    return _by_partition(node.id, node, attempt, partitions, whole), Form.PAIRS


@_stream.register
def _reduce(node: Reduce, attempt: Attempt, partitions: range) -> Stream:
    shuffles: list[Any] = node.parents
    function = attempt.open(node.code)
    consume = attempt.is_last_try and all(shuffle.once for shuffle in shuffles)

    def reduced(piles: list[Pile], consume: bool) -> Iterator[Any]:
        try:
            yield from function(piles, attempt, consume)
        finally:
            for pile in piles if consume else ():
                pile.free()

    def whole(bucket: int) -> Iterable[Any]:
        return reduced([attempt.store.pile(shuffle.id, bucket) for shuffle in shuffles], consume)

    def own_rows(at: int) -> Iterable[Any]:
        piles = [Pile(attempt.space.spool) for _ in shuffles]
        for pile, shuffle in zip(piles, shuffles):
            pile.extend(read(shuffle, attempt, range(at, at + 1), Form.PAIRS))
        return reduced(piles, True)

    if node.form is not Form.PAIRS and shuffles[0].layout.span > 1:
        return _in_turn(partitions, own_rows), node.form
    return _by_partition(node.id, shuffles[0], attempt, partitions, whole), node.form


def _by_partition(
    key: int, shuffle: Shuffle, attempt: Attempt, partitions: range, whole: Callable[[int], Iterable[Any]]
) -> Iterable[Any]:
    """Each partition's share of what `whole` makes of its buckets."""
    layout = shuffle.layout
    if layout.span == 1:
        return _as_current(attempt, partitions, lambda at: _in_turn(layout.buckets_of(at), whole))

    def batches() -> Iterator[Pairs]:
        at = partitions.start
        while at < partitions.stop:
            bucket = at // layout.span
            first, end = bucket * layout.span, min(partitions.stop, (bucket + 1) * layout.span)
            if (key, bucket) not in attempt.memo:
                attempt.memo[key, bucket] = _labelled(attempt, shuffle, first, whole(bucket))
            attempt.current = at
            yield from _rows(attempt, attempt.memo[key, bucket], at - first, end - first)
            at = end

    return batches()


def _labelled(attempt: Attempt, shuffle: Shuffle, first: int, batches: Iterable[Pairs]) -> Held:
    """A bucket's pairs in order of partition. The pile lasts as long as the attempt."""
    space, labels_of = attempt.space, routing.partitioner(shuffle, attempt, first)
    counts = np.zeros(shuffle.layout.span, np.int64)
    labelled, ordered = attempt.new_pile(), attempt.new_pile()
    chunks = rechunk(batches, space.budget.bucket // 4)
    head = list(islice(chunks, 2))
    fits = len(head) < 2
    for pairs in chain((head.pop(0) for _ in range(len(head))), chunks):
        labels = labels_of(pairs)
        counts += np.bincount(labels, minlength=len(counts))
        if fits:
            ordered.extend([pairs.take(stable_order(labels, len(counts)))])
        else:
            labelled.extend(Pairs(buffers.of_numbers(labels), pairs.as_records()).slices(space.budget.chunk))
    ordered.extend(Pairs.of_records(pairs.values) for pairs in sorted_pairs(space, labelled, consume=True))
    labelled.free()
    return Held(ordered, [0, *np.cumsum(counts).tolist()])


@_stream.register
def _spares(node: Spares, attempt: Attempt, partitions: range) -> Stream:
    shuffle: Any = node.parents[0]
    buckets = (shuffle.layout.buckets_of(some.start).start for _, some in node.inputs(partitions))
    batches = chain.from_iterable(_ticking(attempt, attempt.store.pile(shuffle.id, bucket)) for bucket in buckets)
    if node.only_keys:
        return First().combine(attempt.space, (Pairs(pairs.keys) for pairs in batches)), Form.PAIRS
    return batches, Form.PAIRS


@_stream.register
def _probe(node: Probe, attempt: Attempt, partitions: range) -> Stream:
    space, (big, shared) = attempt.space, node.parents
    pile = attempt.store.pile(shared.id, 0)

    def matches(batches: Iterator[Pairs]) -> Iterator[Pairs]:
        if pile.weight > space.budget.bucket:  # it was not small after all
            (held := attempt.new_pile()).extend(rechunk(batches, space.budget.chunk))
            yield from join.joined(space, held, pile, node.keep_big, False)
            held.free()
        else:
            if pile not in _indexes:
                _indexes[pile] = join.HashJoin(space, Pairs.concat(pile))
            yield from _indexes[pile].joined(batches, node.keep_big, False)

    if node.how == "filter":
        if not pile.rows:
            return (), Form.PAIRS
        pile = attempt.memo.get(shared.id) or _distinct(attempt, pile)
        attempt.memo[shared.id] = pile
        found = matches(read(big, attempt, partitions, Form.PAIRS))
        return (Pairs(pairs.keys, pairs.values.field(0)) for pairs in found), Form.PAIRS
    found = matches(read(big, attempt, partitions, Form.PAIRS))
    return (found if node.how == "left" else map(join.swapped, found)), Form.PAIRS


def _distinct(attempt: Attempt, pile: Pile) -> Pile:
    (distinct := attempt.new_pile()).extend(First().merged(attempt.space, pile))
    return distinct
