"""The steps of a `mapducer()` job, as ranks run them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from mapducer.base import tally
from mapducer.plan.interfaces import Code, Task

if TYPE_CHECKING:
    from mapducer.shuffle.aggregate import Aggregator
    from mapducer.shuffle.group import Groups
    from mapducer.storage.pairs import Pairs


def counted(batches: Iterable["Pairs"], _: Task) -> Iterator["Pairs"]:
    for pairs in batches:
        tally.current().stats["records_in"] += len(pairs)
        yield pairs


def builtin(name: str) -> "Aggregator":
    from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS

    return BUILTIN_REDUCERS[name]()


def combining(combiner: Code[Any]) -> "Aggregator":
    from mapducer.shuffle.aggregate import Combiner

    return Combiner(combiner.open())


def reduced_lines(reducefunc: Code[Any], form: Code[Any], groups: Iterable["Groups"], task: Task) -> Iterator["Pairs"]:
    from mapducer.io.lines import lines_of

    for keys, (values,) in groups:
        yield from lines_of(task.open(form), keys, values, task.open(reducefunc))


def lines(form: Code[Any], batches: Iterable["Pairs"], task: Task) -> Iterator["Pairs"]:
    from mapducer.io.lines import pairs_to_lines

    for pairs in batches:
        yield from pairs_to_lines(task.open(form), pairs)
