"""From the records that user code yields to columns, a run at a time."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from mapducer.base.errors import UsageError, brief
from mapducer.storage import shapes, weights
from mapducer.storage.batches import Batch
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs, not_a_pair
from mapducer.storage.weights import RUN_BYTES, RUN_ROWS

_FIRST_RUN = 16
_MOST_SECONDS = 0.05
_RUNS_PER_SHAPE = 64  # then it is learned afresh, so that one odd record does not slow all the rest


class Pace:
    """How many records to take next: few at first, then as many as fit in the processor's cache and a moment."""

    def __init__(self, count: int = _FIRST_RUN) -> None:
        self.count = count
        self._started = time.monotonic()

    def took(self, nbytes: int, objects: int) -> None:
        now = time.monotonic()
        fullness = max(nbytes / RUN_BYTES, objects / RUN_ROWS, (now - self._started) / _MOST_SECONDS, 0.25)
        self.count = max(1, min(RUN_ROWS, int(self.count / fullness)))
        self._started = now


def drain(items: Iterable[Any], between_batches: Callable[[], None]) -> Iterator[Pairs]:
    """Pairs and Batches as Pairs. Each value is kept as it was when yielded, whatever happens to it afterwards."""
    return _runs(iter(items), between_batches, Pace(), of_pairs=True)


def encoded(records: Iterable[Any], between_batches: Callable[[], None], count: int = _FIRST_RUN) -> Iterator[Column]:
    """The same for records of any shape. The first run has up to `count` of them."""
    return _runs(iter(records), between_batches, Pace(count), of_pairs=False)


def _runs(records: Iterator[Any], between_batches: Callable[[], None], pace: Pace, of_pairs: bool) -> Iterator[Any]:
    shape: shapes.Shape | None = None
    age = 0
    waiting: list[Any] | None = []  # holds the record that did not fit the last loop, and is None at the end
    while waiting is not None and (waiting := waiting or list(islice(records, 1))):
        if of_pairs and isinstance(waiting[0], Batch):
            yield waiting.pop().to_pairs()
        else:
            own = _shape_of_pair(waiting[0]) if of_pairs else shapes.shape_of(waiting[0])
            shape = shape.either(own) if shape and age % _RUNS_PER_SHAPE else own
            column, waiting = _take(shape, waiting, records, pace)
            age += 1
            ready = [Pairs.of_records(column) if of_pairs else column]
            del column  # it may be huge, and the reader may be done with it before this resumes
            yield ready.pop()
        between_batches()
    between_batches()


def _take(shape: shapes.Shape, first: list[Any], rest: Iterator[Any], pace: Pace) -> tuple[Column, list[Any] | None]:
    """A run of records of one shape, and what is then waiting."""
    loop, count = shapes.loop_for(shape), pace.count
    lists: list[list[Any]] = [[] for _ in range(loop.width)]
    size, misfits = loop.run([first.pop()], *lists)
    if size <= RUN_BYTES:
        size, misfits = loop.run(islice(rest, count - 1), *lists)
    if size > RUN_BYTES:
        weights.refuse_huge(size)
    has_ended = not misfits and size <= RUN_BYTES and len(lists[0]) < count
    column = shape.column(iter(lists), len(lists[0]))
    pace.took(column.get_total_buffer_size(), sum(map(len, lists)))
    return column, None if has_ended else misfits


def _shape_of_pair(item: Any) -> shapes.Shape:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise not_a_pair(item)
    return shapes.shape_of_pair(*item)


def pairs_from(returned: Any) -> Iterable[Any]:
    """What a mapfunc gave, as something to drain."""
    if isinstance(returned, Mapping):
        return returned.items()
    if isinstance(returned, Batch):
        return [returned]
    if not isinstance(returned, Iterable):
        raise UsageError(f"mapfunc returned {brief(returned)}; it must yield (key, value) pairs or return them")
    return returned
