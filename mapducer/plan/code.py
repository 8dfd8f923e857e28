"""The user's functions on their way to the ranks."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from mapducer.base.code_pickler import match_local_classes
from mapducer.cluster.shipping import ship, unship

T = TypeVar("T")

_own: list["Live[Any]"] = []


class Live(Generic[T]):
    """A value as it is when a stage runs. A rank that runs the script itself uses the object, and not a copy."""

    def __init__(self, value: T) -> None:
        self._value = value

    def open(self) -> T:
        return self._value

    def __fingerprint__(self) -> object:
        return self._value

    def __reduce__(self) -> Any:
        return (_own_code, (_own.index(self),)) if self in _own else (Live, (self._value,))


def _own_code(place: int) -> Live[Any]:
    return _own[place]


def own() -> list[Live[Any]]:
    """The functions that every rank has its own copy of."""
    return _own


@contextmanager
def on_every_rank(code: Sequence[Live[Any]]) -> Iterator[None]:
    """Every rank has made these, so only their places in the list travel, and they need not pickle."""
    match_local_classes([live.open() for live in code])
    before, _own[:] = _own.copy(), code
    try:
        yield
    finally:
        _own[:] = before


class _Sealing(threading.local):
    variables: list[Any] | None = None


_sealing = _Sealing()


def note_variable(variable: object) -> bool:
    """Tell the value being sealed that it uses a broadcast or an accumulator. False if none is being sealed."""
    if _sealing.variables is not None:
        _sealing.variables.append(variable)
    return _sealing.variables is not None


@contextmanager
def finding_variables() -> Iterator[list[Any]]:
    """Gives a list of the broadcasts and accumulators that are pickled meanwhile."""
    before, _sealing.variables = _sealing.variables, []
    try:
        yield _sealing.variables
    finally:
        _sealing.variables = before


class Sealed(Generic[T]):
    """A value as it is now, with all that its functions capture. Each attempt opens a copy of its own."""

    def __init__(self, value: T) -> None:
        with finding_variables() as self.variables:
            self.parcel = ship(value)

    def open(self) -> T:
        return unship(self.parcel)  # type: ignore[no-any-return]

    def __fingerprint__(self) -> object:
        return self.open()

    def __getstate__(self) -> dict[str, Any]:
        for variable in self.variables:
            note_variable(variable)
        return {"parcel": self.parcel, "variables": []}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sealed) and self.parcel == other.parcel

    def __hash__(self) -> int:
        return hash(self.parcel)
