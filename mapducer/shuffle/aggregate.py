"""Combining a key's values before they move."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from mapducer.base import tally
from mapducer.base.errors import blame, brief
from mapducer.shuffle.group import group_in_memory, pieces
from mapducer.shuffle.key_codes import code_keys
from mapducer.storage import columns
from mapducer.storage.columns import IMMUTABLE, Column, snapshot
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

_USEFUL_SHRINK = 0.5
_CHUNKS_SKIPPED = 7


class Aggregator(ABC):
    """Values become partial results (`lift`), which `merge` shrinks at will and `finish` turns into results."""

    _skip = 0

    def lift(self, pairs: Pairs) -> Pairs:
        return pairs

    @abstractmethod
    def merge(self, partials: Pairs) -> Pairs: ...

    @abstractmethod
    def finish(self, partials: Pairs) -> Pairs:
        """One row for each key."""

    def combine(self, space: Workspace, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        """The map side. While keys hardly repeat, merging costs more than it saves and is only tried now and then."""
        for chunk in rechunk(batches, space.budget.window):
            partials = self.lift(chunk)
            if self._skip:
                self._skip -= 1
            else:
                partials = self.merge(partials)
                if len(partials) > len(chunk) * _USEFUL_SHRINK and len(chunk) > 10_000:
                    self._skip = _CHUNKS_SKIPPED
            yield partials

    def merged(self, space: Workspace, pile: Pile) -> Iterator[Pairs]:
        """The results for one bucket."""
        for piece in pieces(space, [pile]):
            batches = iter(piece.piles[0])
            if piece.one_key:
                partials = next(batches)
                for chunk in rechunk(batches, space.budget.chunk):
                    partials = self.merge(Pairs.concat([partials, chunk]))
            else:
                partials = Pairs.concat(batches)
            yield self.finish(partials)
            space.tick()

    def results(self, space: Workspace, pile: Pile) -> Iterator[Pairs]:
        """The reduce side: the same, counted as the job's keys."""
        for results in self.merged(space, pile):
            tally.current().stats["keys"] += len(results)
            yield results


class Distinct(Aggregator):
    def merge(self, partials: Pairs) -> Pairs:
        return Pairs(code_keys(partials.keys).distinct)

    finish = merge


class Combiner(Aggregator):
    """A function from a key and some of its values to one value."""

    def __init__(self, function: Callable[[Any, Sequence[Any]], Any]) -> None:
        self._function = function

    def merge(self, partials: Pairs) -> Pairs:
        return Pairs.concat(self.apply(sliced.keys, sliced.sides[0]) for sliced in group_in_memory([partials]))

    finish = merge

    def apply(self, keys: Column, lists: list[Sequence[Any]]) -> Pairs:
        function, results = self._function, []
        try:
            for key, values in zip(columns.decode(keys), lists):
                result = function(key, values)
                results.append(result if type(result) in IMMUTABLE else snapshot(result))
        except BaseException as error:
            blame(error, f"key {brief(key)}")
            raise
        return Pairs(keys, columns.encode(results))
