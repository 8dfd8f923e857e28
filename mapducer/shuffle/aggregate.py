"""Combining a key's values before they move."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from mapducer.base import tally
from mapducer.base.errors import blame, brief
from mapducer.base.units import KIB
from mapducer.shuffle.group import group_in_memory, pieces
from mapducer.shuffle.key_codes import first_rows
from mapducer.shuffle.stored_values import StoredValues
from mapducer.storage import columns
from mapducer.storage.columns import Column
from mapducer.storage.drain import encoded
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Pile
from mapducer.storage.workspace import Workspace

_USEFUL_SHRINK = 0.5
_WINDOWS_SKIPPED = 7
_WIDE_ROW = 256  # bytes
_SMALL_WINDOW, _FEW_KEYS = 700 * KIB, 20


class Aggregator(ABC):
    """Values become partial results (`lift`), which `merge` shrinks at will and `finish` turns into results."""

    _skip = 0  # bytes to pass on unmerged
    _window = _SMALL_WINDOW

    def lift(self, pairs: Pairs) -> Pairs:
        return pairs

    @abstractmethod
    def merge(self, partials: Pairs) -> Pairs: ...

    @abstractmethod
    def finish(self, partials: Pairs) -> Pairs:
        """One row for each key."""

    def merging(self, space: Workspace, partials: Pairs, final: bool) -> Iterable[Pairs]:
        """`merge` or, if `final`, `finish`. An aggregator whose results may outgrow its input gives them in pieces."""
        return [self.finish(partials) if final else self.merge(partials)]

    def combine(self, space: Workspace, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        """The map side. While keys hardly repeat, merging costs more than it saves and is only tried now and then."""
        for chunk in rechunk(batches, lambda: min(_SMALL_WINDOW if self._skip else self._window, space.budget.window)):
            partials = self.lift(chunk)
            if self._skip:
                self._skip = max(0, self._skip - chunk.nbytes)
                yield partials
                continue
            rows = 0
            for merged in self.merging(space, partials, final=False):
                rows += len(merged)
                yield merged
            if rows > len(chunk) * _USEFUL_SHRINK and len(chunk) > 10_000 and self._window > _SMALL_WINDOW:
                self._skip = _WINDOWS_SKIPPED * chunk.nbytes
            # With very few keys a small window shrinks the rows as well, and stays in the processor's cache.
            self._window = (
                _SMALL_WINDOW if rows * _FEW_KEYS < len(chunk) * _SMALL_WINDOW / chunk.nbytes else sys.maxsize
            )

    def go_on_from(self, earlier: "Aggregator") -> None:
        """Take over what the aggregator of this rank's last task learned of how often keys repeat."""
        self._skip, self._window = earlier._skip, earlier._window

    def merged(self, space: Workspace, pile: Pile) -> Iterator[Pairs]:
        """The results for one bucket."""
        for piece in pieces(space, [pile]):
            batches = iter(piece.piles[0])
            if piece.one_key:
                partials = next(batches)
                for chunk in rechunk(batches, space.budget.chunk):
                    partials = Pairs.concat(self.merging(space, Pairs.concat([partials, chunk]), final=False))
            else:
                partials = Pairs.concat(batches)
            yield from self.merging(space, partials, final=True)
            space.tick()

    def results(self, space: Workspace, pile: Pile) -> Iterator[Pairs]:
        """The reduce side: the same, counted as the job's keys."""
        for results in self.merged(space, pile):
            tally.current().stats["keys"] += len(results)
            yield results


class First(Aggregator):
    """Each key's first value in input order, of any type."""

    def merge(self, partials: Pairs) -> Pairs:
        rows = first_rows(partials.keys)
        return partials if len(rows) == len(partials) else partials.take(rows)

    finish = merge

    def combine(self, space: Workspace, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        """Copying wide rows costs more than sending a few repeats, so they are looked at in small chunks."""
        batches = iter(batches)
        head = list(islice(batches, 1))
        is_wide = bool(head) and head[0].nbytes > _WIDE_ROW * len(head[0])
        batches = chain((head.pop() for _ in range(len(head))), batches)
        if is_wide:
            return map(self._thinned, rechunk(batches, min(space.budget.chunk, space.budget.window)))
        return super().combine(space, batches)

    def _thinned(self, chunk: Pairs) -> Pairs:
        rows = first_rows(chunk.keys)
        return chunk if len(rows) > len(chunk) * _USEFUL_SHRINK else chunk.take(rows)


class Combiner(Aggregator):
    """A function from a key and some of its values to one value."""

    def __init__(self, function: Callable[[Any, Sequence[Any]], Any], needs_lists: bool = True) -> None:
        """With `needs_lists`, values that are too many for one list are combined a run at a time, and then again."""
        self._function, self._needs_lists = function, needs_lists

    def merge(self, partials: Pairs) -> Pairs:
        return Pairs.concat(self._combined(partials, math.inf))

    finish = merge

    def merging(self, space: Workspace, partials: Pairs, final: bool) -> Iterator[Pairs]:
        for results in self._combined(partials, space.budget.objects):
            yield results
            space.tick()

    def _combined(self, partials: Pairs, room: float) -> Iterator[Pairs]:
        for keys, (lists,) in group_in_memory([partials], room=room):
            done = 0
            for results in encoded(self._results(keys, lists), lambda: None, len(keys)):
                yield Pairs(keys[done : done + len(results)], results)
                done += len(results)

    def _results(self, keys: Column, lists: Iterable[Sequence[Any]]) -> Iterator[Any]:
        function = self._function
        for key, values in zip(columns.decode(keys), lists):
            try:
                if type(values) is StoredValues and self._needs_lists:
                    values = [function(key, run) for run in values.runs()]
                result = function(key, values)
            except BaseException as error:
                blame(error, f"key {brief(key)}")
                raise
            yield result
