"""The steps of a `mapducer()` job, as ranks run them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from mapducer.base import tally
from mapducer.base.errors import blame, brief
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


def reduced(reducefunc: Code[Any], form: Code[Any] | None, groups: Iterable["Groups"], task: Task) -> Iterator["Pairs"]:
    """Each key with each of its results or, given a `form`, with the line for each."""
    from mapducer.io.lines import lines_of
    from mapducer.storage.drain import drain

    reduce = task.open(reducefunc)
    if form:
        for keys, (values,) in groups:
            yield from lines_of(task.open(form), keys, values, reduce)
    else:
        yield from drain(_results(reduce, groups), task.space.tick)


def _results(reduce: Callable[[Any, Any], Any], groups: Iterable["Groups"]) -> Iterator[tuple[Any, Any]]:
    from mapducer.storage.columns import decode

    for keys, (lists,) in groups:
        for key, values in zip(decode(keys), lists):
            try:
                result = reduce(key, values)
                if type(result) is GeneratorType:
                    yield from zip(repeat(key), result)
                else:
                    yield key, result
            except BaseException as error:
                blame(error, f"key {brief(key)}")
                raise


def lines(form: Code[Any], batches: Iterable["Pairs"], task: Task) -> Iterator["Pairs"]:
    from mapducer.io.lines import pairs_to_lines

    for pairs in batches:
        yield from pairs_to_lines(task.open(form), pairs)
