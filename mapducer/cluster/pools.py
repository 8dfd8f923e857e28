"""Lets a task hand the script's functions to a process pool.

multiprocessing pickles a function by its name, but a task holds copies, which no name leads to. So the copies
that arrived together get a number. A forked worker has them in its memory, and a spawned one is sent them all,
so that they share their globals there too.
"""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

Name = tuple[str, str]

_numbers = itertools.count(1)
_last_before_fork = 0


class _Arrival:
    def __init__(self, copies: dict[Name, Any], ship: Callable[[Any], bytes], unship: Callable[[bytes], Any]) -> None:
        self.number = next(_numbers)
        self.copies: WeakValueDictionary[Name, Any] = WeakValueDictionary(copies)
        self._ship, self._unship = ship, unship
        self._parcel = b""

    def reduce(self, name: Name) -> Any:
        if self.number < _last_before_fork:
            return _inherited, (self.number, name)
        self._parcel = self._parcel or self._ship(dict(self.copies))
        return _sent, (self.number, name, self._unship, self._parcel)


_arrivals: "WeakKeyDictionary[Any, tuple[_Arrival, Name]]" = WeakKeyDictionary()
_in_worker: dict[int, dict[Name, Any]] = {}


def admit(copies: dict[Name, Any], ship: Callable[[Any], bytes], unship: Callable[[bytes], Any]) -> None:
    arrival = _Arrival(copies, ship, unship)
    for name, copy in copies.items():
        if not isinstance(copy, type):  # a class has been given its name
            _arrivals[copy] = arrival, name


def _reducer_override(_pickler: ForkingPickler, value: Any) -> Any:
    if callable(value):
        with suppress(KeyError, TypeError):
            arrival, name = _arrivals[value]
            return arrival.reduce(name)
    return NotImplemented


def _inherited(number: int, name: Name) -> Any:
    """A pool that was forked in an earlier task has that task's copy."""
    for copies in [_in_worker.get(number, {}), *reversed(_in_worker.values())]:
        if name in copies:
            return copies[name]
    return _Missing(name)


class _Missing:
    """A worker that failed to unpickle its work would leave the pool waiting, so the call fails instead."""

    def __init__(self, name: Name) -> None:
        self._name = name[1]

    def __call__(self, *_arguments: object, **_options: object) -> None:
        raise RuntimeError(f"the pool was started before {self._name} reached this rank; open it inside the task")


def _sent(number: int, name: Name, unship: Callable[[bytes], Any], parcel: bytes) -> Any:
    if name not in _in_worker.get(number, ()):
        _in_worker[number] = unship(parcel)
    return _in_worker[number][name]


def _note_fork() -> None:
    global _last_before_fork
    _last_before_fork = next(_numbers)


def _keep_copies() -> None:
    for arrival, _ in sorted(_arrivals.values(), key=lambda entry: entry[0].number):
        _in_worker[arrival.number] = dict(arrival.copies.items())


ForkingPickler.reducer_override = _reducer_override  # type: ignore[method-assign, assignment]
os.register_at_fork(before=_note_fork, after_in_child=_keep_copies)
