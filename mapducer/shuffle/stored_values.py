"""The values of a key that has too many to be a list."""

import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, overload

from mapducer.storage import columns, weights
from mapducer.storage.columns import Column
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile


class StoredValues(Sequence[Any]):
    """A read-only sequence that makes objects of its values only a run at a time."""

    def __init__(self, load: Callable[[int], Column], lengths: Sequence[int]) -> None:
        """`load` gives each of the columns that hold the values, and `lengths` their lengths."""
        self._load, self._ends = load, list(accumulate(lengths))
        self._loaded: tuple[int, Column] = (-1, None)

    @staticmethod
    def of_column(values: Column) -> "StoredValues":
        return StoredValues(lambda _: values, [len(values)])

    @staticmethod
    def of_pile(pile: Pile) -> "StoredValues":
        """Takes the pile's values, and frees them when it is itself dropped."""
        blocks = []
        for pairs in pile.consume():
            blocks.append(Pile(pile.spool))
            blocks[-1].extend([Pairs(pairs.values)])
        stored = StoredValues(lambda at: Pairs.concat(blocks[at]).keys, [block.rows for block in blocks])
        weakref.finalize(stored, lambda: list(map(Pile.free, blocks)))
        return stored

    def __len__(self) -> int:
        return self._ends[-1]

    def runs(self) -> Iterator[list[Any]]:
        """The values, a list at a time."""
        return (columns.decode(run) for at in range(len(self._ends)) for run in weights.runs(self._block(at)))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.runs())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        at = bisect_right(self._ends, row)
        return columns.decode(self._block(at).slice(row - (self._ends[at - 1] if at else 0), 1))[0]

    def _block(self, at: int) -> Column:
        if self._loaded[0] != at:
            self._loaded = at, self._load(at)
        return self._loaded[1]

    def __repr__(self) -> str:
        return repr(list(self))  # a result that is the values themselves is written as a list would be

    def __reduce__(self) -> Any:
        return list, (), None, iter(self)
