"""The usual things to do with a bucket, for `Reduce` nodes, and the usual graphs that are made of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from mapducer.plan.code import Live
from mapducer.plan.interfaces import Code, Form, Task
from mapducer.plan.nodes import ByRange, Cache, Layout, Node, Reduce, Shuffle
from mapducer.plan.steps import Step

if TYPE_CHECKING:
    from mapducer.shuffle.group import Groups
    from mapducer.storage.pairs import Pairs
    from mapducer.storage.spool import Pile


def grouped(name: str, parents: Sequence[Shuffle]) -> Reduce:
    """Each key, with each parent's list of values."""
    return Reduce(name, parents, Live(_groups), Form.GROUPS)


def aggregated(name: str, parent: Shuffle) -> Reduce:
    """Each key, with what the shuffle's combiner makes of all its values."""
    assert parent.combiner
    return Reduce(name, [parent], Live(partial(_results, parent.combiner)), Form.PAIRS)


def joined(name: str, left: Shuffle, right: Shuffle, keep_left: bool, keep_right: bool) -> Reduce:
    """Pairs of a key and (left value, right value). A side that is kept has None where the other lacks the key."""
    return Reduce(name, [left, right], Live(partial(_joined, keep_left, keep_right)), Form.PAIRS)


def sorted_within(name: str, parent: Shuffle, descending: bool = False) -> Reduce:
    """Each bucket's pairs by key."""
    return Reduce(name, [parent], Live(partial(_sorted, descending)), Form.PAIRS)


def sorted_across(name: str, parent: Node, partitions: int, ranks: int, descending: bool) -> Reduce:
    """All pairs by key. The ranges come from a sample, so the input is held until all of it has been seen."""
    held = Cache("sample", parent, "map", once=True, form=Form.PAIRS)
    layout = Layout.of(partitions, ranks, parent.size // 2)
    return sorted_within(name, Shuffle(name, held, layout, ByRange(descending), phase="route"), descending)


def sort_step(descending: bool = False) -> Step:
    """Each partition's pairs by key."""
    return Step("sort", partial(_sort_stream, descending), Form.PAIRS, Form.PAIRS)


def side_step(side: str) -> Step:
    """The "keys" or the "values" of pairs, as records."""
    return Step(side, partial(_side, side), Form.PAIRS, Form.COLUMNS, spans_partitions=True)


def field_step(side: str) -> Step:
    """The same for columns of records, which may be longer than pairs."""
    return Step(side, partial(_field, int(side == "values")), Form.COLUMNS, Form.COLUMNS, spans_partitions=True)


def _field(at: int, batches: Iterable[Any], _: Task) -> Iterator[Any]:
    from mapducer.storage import columns, weights

    for records in batches:
        if columns.is_tuples(records) and at < records.type.num_fields:
            yield records.field(at)
        else:
            yield from (columns.encode([record[at] for record in columns.decode(run)]) for run in weights.runs(records))


def distinct_steps() -> tuple[Step, Step]:
    """From records to pairs whose keys are equal if the records are, dicts included; and back."""
    return (
        Step("as keys", _keyed_by_content, Form.COLUMNS, Form.PAIRS, spans_partitions=True),
        Step("keys", _records_of, Form.PAIRS, Form.COLUMNS, spans_partitions=True),
    )


def _keyed_by_content(batches: Iterable[Any], _: Task) -> Iterator["Pairs"]:
    from mapducer.shuffle.dict_keys import keyed

    return map(keyed, batches)


def _records_of(batches: Iterable["Pairs"], _: Task) -> Iterator[Any]:
    from mapducer.shuffle.dict_keys import unkeyed

    return map(unkeyed, batches)


def _side(side: str, batches: Iterable["Pairs"], _: Task) -> Iterator[Any]:
    return (getattr(pairs, side) for pairs in batches)


def _groups(piles: Sequence["Pile"], task: Task, consume: bool) -> Iterator["Groups"]:
    from mapducer.shuffle.group import groups

    return groups(task.space, piles, consume=consume)


def _results(make: Code[Callable[[], Any]], piles: Sequence["Pile"], task: Task, _: bool) -> Iterator["Pairs"]:
    return task.open(make)().results(task.space, piles[0])  # type: ignore[no-any-return]


def _joined(keep_left: bool, keep_right: bool, piles: Sequence["Pile"], task: Task, _: bool) -> Iterator["Pairs"]:
    from mapducer.shuffle import join

    return join.joined(task.space, piles[0], piles[1], keep_left, keep_right)


def _sorted(descending: bool, piles: Sequence["Pile"], task: Task, consume: bool) -> Iterator["Pairs"]:
    from mapducer.shuffle.sort import sorted_pairs

    return sorted_pairs(task.space, piles[0], descending, consume)


def _sort_stream(descending: bool, batches: Iterable["Pairs"], task: Task) -> Iterator["Pairs"]:
    from mapducer.storage.pairs import rechunk
    from mapducer.storage.spool import Pile

    pile = Pile(task.space.spool)
    try:
        pile.extend(rechunk(batches, task.space.budget.chunk))
        yield from _sorted(descending, [pile], task, True)
    finally:
        pile.free()
