"""What the driver shares with tasks: broadcasts and accumulators."""

import copy
import itertools
import mmap
import os
import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary, finalize, ref

from mapducer.base import tally
from mapducer.base.errors import UsageError
from mapducer.base.units import KIB
from mapducer.cluster.shipping import ship, unship
from mapducer.plan.code import finding_variables, note_variable

T = TypeVar("T")

_KEPT_IN_MEMORY = 16 * KIB

_ids = itertools.count(int.from_bytes(os.urandom(6)) << 16)  # a job inside a task must not reuse the outer job's
_made_here: "WeakValueDictionary[int, Payload]" = WeakValueDictionary()
# On a rank: each broadcast as it arrived.
received: dict[int, "Delivery"] = {}


class Payload:
    """A broadcast's value as it was made. Plans hold on to it, so a big one waits in a file."""

    handle: Callable[[], object]  # gives the Broadcast, for as long as the script has it

    def __init__(self, value: object, folder: Callable[[], str]) -> None:
        self.id = next(_ids)
        self.destroyed = False
        buffers: list[pickle.PickleBuffer] = []
        with finding_variables() as self.variables:
            pieces: list[Any] = [ship(value, buffers=buffers), *(buffer.raw() for buffer in buffers)]
        self._sizes = list(map(len, pieces))
        self._held: Any = pieces[0]
        if sum(self._sizes) > _KEPT_IN_MEMORY:
            self._held = os.path.join(folder(), f"broadcast-{self.id}")
            with open(self._held, "wb") as file:
                file.writelines(pieces)
            finalize(self, _remove, self._held, os.getpid())
        _made_here[self.id] = self

    def pieces(self) -> list[Any]:
        """The pickle and then its big buffers. Rank 0 shares the leader's machine, so it may call this on a copy."""
        if not isinstance(self._held, str):
            return [self._held]
        with open(self._held, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        ends = list(itertools.accumulate(self._sizes, initial=0))
        parcel, *buffers = (data[start:end] for start, end in itertools.pairwise(ends))
        return [bytes(parcel), *map(pickle.PickleBuffer, buffers)]

    @cached_property
    def digests(self) -> dict[str, str]:
        from mapducer.plan.fingerprint import digests

        return digests(Delivery(self.pieces()).value)

    def __getstate__(self) -> dict[str, Any]:
        return {"id": self.id, "_sizes": self._sizes, "_held": self._held}


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner and os.path.exists(path):
        os.unlink(path)


class Delivery:
    """A broadcast on a rank, unpickled when it is first used."""

    def __init__(self, pieces: list[Any]) -> None:
        self._pieces = pieces

    @cached_property
    def value(self) -> Any:
        parcel, *buffers = vars(self).pop("_pieces")
        return unship(parcel, buffers)


class Broadcast(Generic[T]):
    """A read-only value that reaches each rank once, however many tasks use it. Read it as `value`."""

    _never_changes = True  # so one that a module holds is not pickled again for each stage

    def __init__(self, value: T, folder: Callable[[], str]) -> None:
        self.value = value
        self._payload = Payload(value, folder)
        self._payload.handle = ref(self)

    def unpersist(self, blocking: bool = False) -> None:
        """Has no effect, nor has `blocking`: ranks drop their copies by themselves once no stage uses them."""

    def destroy(self, blocking: bool = False) -> None:
        """Forbid any further use. `blocking` has no effect."""
        self._payload.destroyed = True

    def __fingerprint__(self) -> object:
        return self._payload.digests

    def __reduce__(self) -> Any:
        if self._payload.destroyed:
            raise UsageError("this broadcast was destroyed")
        return (_TaskBroadcast, (self._payload.id,)) if note_variable(self._payload) else (_Copy, (self.value,))


class _Copy:
    def __init__(self, value: object) -> None:
        self.value = value


class _TaskBroadcast:
    def __init__(self, broadcast_id: int) -> None:
        self._id = broadcast_id

    @cached_property
    def value(self) -> Any:
        if self._id not in received:
            raise UsageError("this broadcast was destroyed")
        return received[self._id].value

    def __fingerprint__(self) -> object:
        return _made_here[self._id].digests

    def __reduce__(self) -> Any:
        return _TaskBroadcast, (self._id,)


class AccumulatorParam(Generic[T]):
    """How to accumulate values of a type. Subclass it, and pass an instance to `Context.accumulator`."""

    def zero(self, value: T) -> T:
        """A total of nothing, shaped like `value`."""
        raise NotImplementedError

    def addInPlace(self, value1: T, value2: T) -> T:
        """The sum of `value1` and `value2`. It may change and return `value1`."""
        raise NotImplementedError


class _Adding(AccumulatorParam[Any]):
    def zero(self, value: Any) -> Any:
        return type(value)()

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        return value1 + value2


class Accumulator(Generic[T]):
    """A total that tasks add to and the driver reads, as `value`. A task that is retried or resumed counts once."""

    def __init__(self, number: int, value: T, param: AccumulatorParam[T] | None) -> None:
        """`number` is its place among its Context's accumulators, which a resumed script gives it again."""
        if param is None and not isinstance(value, int | float | complex):
            raise UsageError(f"an accumulator of {type(value).__name__} needs an AccumulatorParam")
        self.id, self.value = number, value
        self.accum_param: AccumulatorParam[T] = param or _Adding()

    def add(self, term: T) -> None:
        """Add `term` to the total."""
        self._add(term)  # so that `foreach(total.add)`, which is shipped as this function, reaches the task's copy

    def _add(self, term: T) -> None:
        self.value = self.accum_param.addInPlace(self.value, term)

    def __iadd__(self, term: T) -> "Accumulator[T]":
        self.add(term)
        return self

    def __str__(self) -> str:
        return str(self.value)

    def __fingerprint__(self) -> object:
        return self.id, self.accum_param

    def __reduce__(self) -> Any:
        if not note_variable(self):
            raise pickle.PicklingError("an accumulator works only in its Context's datasets")
        return self._reduce_for_tasks()

    def _reduce_for_tasks(self) -> Any:
        """Also called for an accumulator that one of the user's modules holds."""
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

    _add = add

    def __iadd__(self, term: Any) -> "_TaskAccumulator":
        self.add(term)
        return self
