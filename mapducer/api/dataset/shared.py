"""What the driver shares with tasks: sealed functions, broadcasts and accumulators."""

import copy
import itertools
import pickle
from typing import Any, Generic, TypeVar

from mapducer.base import tally
from mapducer.base.errors import UsageError
from mapducer.cluster.shipping import ship, unship

T = TypeVar("T")

_ids = itertools.count()
_met: list[list[Any]] = []  # while a value is being sealed, the shared variables found in it


class Sealed:
    """A value as it is now, with all that its functions capture. Each task opens a copy of its own."""

    def __init__(self, value: object) -> None:
        self.variables: list[Any] = []  # keeps them alive for as long as a plan may use them
        _met.append(self.variables)
        try:
            self.parcel = ship(value)
        finally:
            _met.pop()

    def open(self) -> Any:
        return unship(self.parcel)

    def __getstate__(self) -> dict[str, Any]:
        return {"parcel": self.parcel}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sealed) and self.parcel == other.parcel

    def __hash__(self) -> int:
        return hash(self.parcel)


class Broadcast(Generic[T]):
    """A read-only value that reaches each rank once, however many tasks use it."""

    def __init__(self, value: T) -> None:
        self.id = next(_ids)
        self.value = value
        self.sealed: Sealed | None = Sealed(value)

    def unpersist(self, blocking: bool = False) -> None:
        """Ranks drop their copies by themselves once no plan can use them."""

    def destroy(self, blocking: bool = False) -> None:
        self.sealed = None

    def __reduce__(self) -> Any:
        if self.sealed is None:
            raise UsageError("this broadcast was destroyed")
        if not _met:
            return _Received, (self.value,)
        _met[-1].append(self)
        return _received, (self.id,)


class _Received:
    def __init__(self, value: object) -> None:
        self.value = value


# On a rank: each broadcast as it arrived, until it is first used.
broadcasts: dict[int, "Sealed | _Received"] = {}


def _received(broadcast_id: int) -> _Received:
    held = broadcasts.get(broadcast_id)
    if held is None:
        raise UsageError("this broadcast was destroyed, or belongs to another Context")
    if isinstance(held, Sealed):
        held = broadcasts[broadcast_id] = _Received(held.open())
    return held


class AccumulatorParam(Generic[T]):
    """How to accumulate values of a type. Subclass it, and pass an instance to `Context.accumulator`."""

    def zero(self, value: T) -> T:
        raise NotImplementedError

    def addInPlace(self, value1: T, value2: T) -> T:
        raise NotImplementedError


class _Adding(AccumulatorParam[Any]):
    def zero(self, value: Any) -> Any:
        return type(value)()

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        return value1 + value2


class Accumulator(Generic[T]):
    """A total that tasks add to and the driver reads. A task that is retried counts once."""

    def __init__(self, value: T, param: AccumulatorParam[T] | None) -> None:
        if param is None and not isinstance(value, int | float | complex):
            raise UsageError(f"an accumulator of {type(value).__name__} needs an AccumulatorParam")
        self.id = next(_ids)
        self.value = value
        self.accum_param: AccumulatorParam[T] = param or _Adding()

    def add(self, term: T) -> None:
        self.value = self.accum_param.addInPlace(self.value, term)

    def __iadd__(self, term: T) -> "Accumulator[T]":
        self.add(term)
        return self

    def __str__(self) -> str:
        return str(self.value)

    def __reduce__(self) -> Any:
        if not _met:
            raise pickle.PicklingError("an accumulator works only in its Context's datasets")
        _met[-1].append(self)
        return _TaskAccumulator, (self.id, self.accum_param, self.accum_param.zero(self.value))


class _TaskAccumulator:
    def __init__(self, accumulator_id: int, param: AccumulatorParam[Any], zero: object) -> None:
        self._id, self._param, self._zero = accumulator_id, param, zero

    @property
    def value(self) -> Any:
        raise UsageError("an accumulator's value can be read only in the driver")

    def add(self, term: Any) -> None:
        totals = tally.current().accumulated
        total = totals[self._id][0] if self._id in totals else copy.deepcopy(self._zero)
        totals[self._id] = self._param.addInPlace(total, term), self._param.addInPlace

    def __iadd__(self, term: Any) -> "_TaskAccumulator":
        self.add(term)
        return self
