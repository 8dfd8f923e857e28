"""From the pairs that user code yields to columns, a few thousand at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from mapducer.base.errors import UsageError, brief
from mapducer.storage.batches import Batch
from mapducer.storage.columns import IMMUTABLE, Column, encode, snapshot
from mapducer.storage.pairs import RUN_BYTES, RUN_ROWS, Pairs, not_a_pair

_MOST_SECONDS = 0.05


class Pace:
    """How many records to take next: few at first, then as many as fit in a megabyte and a moment."""

    def __init__(self) -> None:
        self.count = 16
        self._started = time.monotonic()

    def took(self, nbytes: int) -> None:
        now = time.monotonic()
        fullness = max(nbytes / RUN_BYTES, (now - self._started) / _MOST_SECONDS, 0.25)
        self.count = max(1, min(RUN_ROWS, int(self.count / fullness)))
        self._started = now


def drain(items: Iterable[Any], between_batches: Callable[[], None]) -> Iterator[Pairs]:
    """Each value is kept as it was when yielded, whatever the generator does to it afterwards."""
    items = iter(items)
    pace = Pace()
    while True:
        keys, values, kind, batch = _take(items, pace.count)
        ended = batch is None and len(keys) < pace.count
        if keys:
            pairs = Pairs(encode(keys), encode(values, kind))
            del keys, values
            pace.took(pairs.nbytes)
            yield pairs
        if batch is not None:
            yield batch.to_pairs()
        between_batches()
        if ended:
            return


def _take(items: Iterator[Any], count: int) -> tuple[list[Any], list[Any], type | None, Batch | None]:
    """Up to `count` pairs, the type of the values if they have one immutable type, and a Batch if one came."""
    # The engine's only loop over single records: every test in it costs.
    keys: list[Any] = []
    values: list[Any] = []
    usual: type | None = None
    surprises = 0
    batch = None
    type_of, pair_type = type, tuple
    for item in islice(items, count):
        if type_of(item) is not pair_type:
            if isinstance(item, Batch):
                batch = item
                break
            if not isinstance(item, tuple | list):
                raise not_a_pair(item)
        try:
            key, value = item
        except ValueError:
            raise not_a_pair(item) from None
        if type_of(value) is not usual:
            surprises += 1
            if type_of(value) in IMMUTABLE:
                usual = type_of(value)
            else:
                value = snapshot(value)
        keys.append(key)
        values.append(value)
    return keys, values, usual if surprises == 1 else None, batch


def encoded(records: Iterable[Any], between_batches: Callable[[], None]) -> Iterator[Column]:
    """Records of any shape as columns. Each is kept as it was when yielded."""
    records = iter(records)
    pace = Pace()
    while True:
        count = pace.count
        taken = [record if type(record) in IMMUTABLE else snapshot(record) for record in islice(records, count)]
        ended = len(taken) < count
        if taken:
            column = encode(taken)
            del taken
            pace.took(column.nbytes)
            yield column
        between_batches()
        if ended:
            return


def pairs_from(returned: Any) -> Iterable[Any]:
    """What a mapfunc gave, as something to drain."""
    if isinstance(returned, Mapping):
        return returned.items()
    if isinstance(returned, Batch):
        return [returned]
    if not isinstance(returned, Iterable):
        raise UsageError(f"mapfunc returned {brief(returned)}; it must yield (key, value) pairs or return them")
    return returned
