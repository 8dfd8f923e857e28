"""What a task has counted. A failed attempt's tally is dropped, so each task counts once."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mapducer.base.errors import UsageError

HEAVIEST_KEPT = 10
_OF_THE_RUN = ("tasks_moved", "tasks_retried", "bytes_shuffled", "bytes_spilled")


@dataclass
class Tally:
    stats: Counter[str] = field(default_factory=Counter)  # named as the report's fields
    counters: Counter[str] = field(default_factory=Counter)
    heaviest: list[tuple[str, int]] = field(default_factory=list)  # a key's repr, and its number of values
    accumulated: dict[int, tuple[Any, Callable[[Any, Any], Any]]] = field(default_factory=dict)  # total, how to add
    failed: dict[str, str] = field(default_factory=dict)  # files that were left out, each with its error
    facts: set[Any] = field(default_factory=set)  # what user code read of its surroundings (runtime/observed.py)
    slowest: list[tuple[float, str]] = field(default_factory=list)  # seconds, and the task's files
    samples: Counter[Any] = field(default_factory=Counter)  # the profiler's

    def absorb(self, other: "Tally") -> None:
        for name, (total, add) in other.accumulated.items():
            self.accumulated[name] = add(self.accumulated[name][0], total) if name in self.accumulated else total, add
        self.stats.update(other.stats)
        self.counters.update(other.counters)
        self.samples.update(other.samples)
        self.failed = other.failed | self.failed
        self.facts |= other.facts
        self.slowest = sorted(self.slowest + other.slowest, reverse=True)[:HEAVIEST_KEPT]
        self.weigh(other.heaviest)

    def resumed(self) -> "Tally":
        """What counts when the work is taken from a checkpoint: not the retries, moves and bytes of that run."""
        stats = Counter({name: count for name, count in self.stats.items() if name not in _OF_THE_RUN})
        stats["tasks_resumed"] = stats["tasks"]
        return replace(self, stats=stats)

    def weigh(self, keys: list[tuple[str, int]]) -> None:
        self.heaviest = sorted(self.heaviest + keys, key=lambda key: (-key[1], key[0]))[:HEAVIEST_KEPT]


# One for the process, so that threads which a task starts count towards it. Runs take turns.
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


class counter:
    """A count called `name` that user functions add to. Totals are in `report.counters`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if type(name) is not str:
            raise UsageError(f"a counter's name must be a str, not {name!r}")
        self.name = name

    def add(self, amount: Any = 1) -> None:
        """Add `amount`, an int or a float. Outside a job it has no effect."""
        if type(amount) is not int:
            amount = float(amount) if isinstance(amount, float) else operator.index(amount)
        _current.counters[self.name] += amount
