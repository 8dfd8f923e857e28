"""The driver's own data as an input."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from mapducer.plan.code import Sealed
from mapducer.plan.identity import content_digest
from mapducer.plan.interfaces import Reader, Task
from mapducer.storage.weights import RUN_ROWS


class Slice(NamedTuple):
    """One partition of `parallelize`. Only the rank that reads it is sent it."""

    records: Sealed[Sequence[Any]]
    size: int
    paths: Sequence[str] = ()

    @staticmethod
    def of(records: Sequence[Any]) -> "Slice":
        sealed = Sealed(records)
        return Slice(sealed, max(len(sealed.parcel), 8 * len(records)))

    @property
    def identity(self) -> object:
        return content_digest(self.records)


class SliceReader(Reader):
    def read(self, split: Slice, task: Task) -> Iterator[Any]:
        def runs() -> Iterator[Sequence[Any]]:
            records = split.records.open()
            for start in range(0, len(records), RUN_ROWS):
                yield records[start : start + RUN_ROWS]
                task.space.tick()

        return chain.from_iterable(runs())
