"""What a task has counted. A failed attempt's tally is dropped, so each task counts once."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from mapducer.base.errors import UsageError

T = TypeVar("T")

HEAVIEST_KEPT = 10


@dataclass
class Tally:
    stats: Counter[str] = field(default_factory=Counter)  # named as the report's fields
    counters: Counter[str] = field(default_factory=Counter)
    heaviest: list[tuple[str, int]] = field(default_factory=list)  # a key's repr, and its number of values
    accumulated: dict[int, tuple[Any, Callable[[Any, Any], Any]]] = field(default_factory=dict)  # total, how to add

    def absorb(self, other: "Tally") -> None:
        for name, (total, add) in other.accumulated.items():
            self.accumulated[name] = add(self.accumulated[name][0], total) if name in self.accumulated else total, add
        self.stats.update(other.stats)
        self.counters.update(other.counters)
        self.weigh(other.heaviest)

    def weigh(self, keys: list[tuple[str, int]]) -> None:
        self.heaviest = sorted(self.heaviest + keys, key=lambda key: (-key[1], key[0]))[:HEAVIEST_KEPT]


_current = Tally()  # outside a task, as when a test calls a mapper directly, nothing reads it


def current() -> Tally:
    return _current


@contextmanager
def counting_in(counted: Tally) -> Iterator[Tally]:
    global _current
    before, _current = _current, counted
    try:
        yield counted
    finally:
        _current = before


def apart(counted: Tally, items: Iterator[T]) -> Iterator[T]:
    """The items, with what is counted while they are made going to `counted`."""
    while True:
        with counting_in(counted):
            made = list(islice(items, 1))
        if not made:
            return
        yield made.pop()


class counter:
    """A named count that user functions add to. Totals are in `report.counters`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if type(name) is not str:
            raise UsageError(f"a counter's name must be a str, not {name!r}")
        self.name = name

    def add(self, amount: Any = 1) -> None:
        if type(amount) is not int:
            amount = float(amount) if isinstance(amount, float) else operator.index(amount)
        _current.counters[self.name] += amount
