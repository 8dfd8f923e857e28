"""Operations that compute a dataset, and give the driver a result."""

import copy
import functools
import heapq
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, islice
from typing import Any, Self

from mapducer.api.dataset.aggregators import Binary
from mapducer.api.dataset.core import BadValue, T, count
from mapducer.api.dataset.saving import Saving
from mapducer.plan.steps import Step


class Actions(Saving[T]):
    def collect(self) -> list[T]:
        """All the records, as a list in the driver's memory."""
        return self._fetch("collect")

    def collectAsMap(self) -> dict[Any, Any]:
        """All the pairs, as a dict. A key that repeats keeps its last value."""
        return dict(self._fetch("collect"))

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[T]:
        """All the records, fetched a partition at a time. `prefetchPartitions` has no effect."""
        sealed = self._of(self._sealed())
        if self.context._runner.settings.max_errors:
            sealed.cache()  # a later split of a file may fail
        return chain.from_iterable(
            sealed._fetch("toLocalIterator", range(at, at + 1)) for at in range(self._partitions)
        )

    def take(self, num: int) -> list[T]:
        """The first `num` records. Only the first few partitions are computed, if those hold enough."""
        taken: list[Any] = []
        done = 0
        while len(taken) < num and done < self._partitions:
            batch = range(done, min(self._partitions, max(1, 4 * done)))
            taken += self._head(num - len(taken))._fetch("take", batch)
            done = batch.stop
        return taken[:num]

    def _head(self, size: int) -> Self:
        return self._then("take", lambda xs, _: islice(xs, size))

    def first(self) -> T:
        """The first record. An empty dataset raises ValueError."""
        return _one(self.take(1), "first")

    def isEmpty(self) -> bool:
        """Whether there are no records."""
        return not self.take(1)

    def lookup(self, key: Any) -> list[Any]:
        """The values of the pairs that have this `key`."""
        return self._each("filter", lambda pair: pair[0] == key)._side("values").collect()

    def top(self, num: int, key: Callable[[T], Any] | None = None) -> list[T]:
        """The `num` biggest records, biggest first. `key` is as in `sorted`."""
        return self._best("top", functools.partial(heapq.nlargest, num, key=key))

    def takeOrdered(self, num: int, key: Callable[[T], Any] | None = None) -> list[T]:
        """The `num` smallest records, smallest first. `key` is as in `sorted`."""
        return self._best("takeOrdered", functools.partial(heapq.nsmallest, num, key=key))

    def _best(self, name: str, choose: Callable[[Iterable[Any]], list[Any]]) -> list[Any]:
        return choose(chain.from_iterable(self._run(name, choose)))

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[T]:
        """`num` random records, which may repeat if `withReplacement`. The same `seed` gives the same ones."""
        if num < 0:
            raise BadValue(f"the sample size must be 0 or more, not {num}")
        starts = list(accumulate(self._counts("takeSample"), initial=0))
        draw, rows = random.Random(self.context._seed_or_random(seed)), range(starts[-1])
        chosen = draw.choices(rows, k=num) if withReplacement and rows else draw.sample(rows, min(num, len(rows)))
        wanted = set(chosen)
        picked = self._then(
            "takeSample", lambda xs, task: (p for p in enumerate(xs, starts[task.partition]) if p[0] in wanted)
        )
        return list(map(picked.collectAsMap().__getitem__, chosen))

    def count(self) -> int:
        """The number of records."""
        return sum(self._anywhere()._counts("count"))

    def countByValue(self) -> dict[T, int]:
        """A dict of how often each record occurs."""
        totals: Counter[Any] = Counter()
        for counts in self._anywhere()._run("countByValue", Counter):
            totals.update(counts)
        return defaultdict(int, totals)

    def countByKey(self) -> dict[Any, int]:
        """A dict of how many pairs each key has."""
        return self._side("keys").countByValue()

    def reduce(self, f: Callable[[T, T], T]) -> T:
        """All the records merged, in order, by the associative `f`. An empty dataset raises ValueError."""
        return _one(self._merged("reduce", f), "reduce")

    def treeReduce(self, f: Callable[[T, T], T], depth: int = 2) -> T:
        """As `reduce(f)`, but in up to `depth` rounds, so that the driver merges only a few results."""
        return _one(self._tree(f, depth)._merged("treeReduce", f), "reduce")

    def treeAggregate(self, zeroValue: Any, seqOp: Binary, combOp: Binary, depth: int = 2) -> Any:
        """As `aggregate(zeroValue, seqOp, combOp)`, but in up to `depth` rounds, so that the driver merges little."""
        partials = self._then("treeAggregate", lambda xs, _: [functools.reduce(seqOp, xs, copy.deepcopy(zeroValue))])
        return [*partials._tree(combOp, depth)._merged("treeAggregate", combOp), zeroValue][0]

    def _merged(self, name: str, f: Binary) -> list[T]:
        return _reduced(f, chain.from_iterable(self._run(name, functools.partial(_reduced, f))))

    def _tree(self, f: Binary, depth: int) -> Self:
        """All rounds but the driver's. Only neighbours meet, so the partitions keep their order."""
        if depth < 1:
            raise BadValue(f"depth must be 1 or more, not {depth!r}")
        level, width = self, max(2, math.ceil(self._partitions ** (1 / depth)))
        while level._partitions > width:
            step = Step("tree", lambda xs, task: [(task.partition // width, x) for x in _reduced(f, xs)])
            level = level._moved("tree", -(-level._partitions // width), step)
        return level

    def reduceByKeyLocally(self, func: Binary) -> dict[Any, Any]:
        """A dict of each key with its values merged by `func`. There is no shuffle, so the keys must be few."""

        def merged(pairs: Iterable[Any]) -> list[tuple[Any, Any]]:
            totals: dict[Any, Any] = {}
            for key, value in pairs:
                totals[key] = func(totals[key], value) if key in totals else value
            return list(totals.items())

        return dict(merged(chain.from_iterable(self._run("reduceByKeyLocally", merged))))

    def aggregate(self, zeroValue: Any, seqOp: Binary, combOp: Binary) -> Any:
        """One result, which may be of another type than the records.

        Each partition starts from a copy of `zeroValue`, and adds its records with `seqOp(result, record)`. The driver
        starts from another, and adds those results in order with `combOp(result, other)`.
        """
        partials = self._run("aggregate", lambda xs: functools.reduce(seqOp, xs, zeroValue))
        return functools.reduce(combOp, partials, copy.deepcopy(zeroValue))

    def fold(self, zeroValue: Any, op: Binary) -> Any:
        """The records merged by `op`. Each partition starts from `zeroValue`, and so does the driver."""
        return self.aggregate(zeroValue, op, op)

    def sum(self) -> Any:
        """The sum of the records, or 0 if there are none."""
        return sum(self._anywhere()._run("sum", sum))

    def min(self, key: Callable[[T], Any] | None = None) -> T:
        """The smallest record. `key` is as in `sorted`."""
        return _one(self.takeOrdered(1, key), "min")

    def max(self, key: Callable[[T], Any] | None = None) -> T:
        """The biggest record. `key` is as in `sorted`."""
        return _one(self.top(1, key), "max")

    def foreach(self, f: Callable[[T], object]) -> None:
        """Call `f(record)` for each record, on the ranks. Only accumulators and counters tell the driver of it."""
        self._each("map", f)._run("foreach", count)

    def foreachPartition(self, f: Callable[[Iterator[T]], object]) -> None:
        """Call `f(records)` once for each partition, on the ranks."""

        def run(xs: Iterator[Any]) -> None:
            if isinstance(result := f(xs), Iterator):  # a generator does nothing until it is read
                count(result)

        self._run("foreachPartition", run)


def _reduced(f: Binary, records: Iterable[Any]) -> list[Any]:
    """The records merged into one, or nothing."""
    rest = iter(records)
    return [functools.reduce(f, rest, first) for first in islice(rest, 1)]


def _one(results: list[T], action: str) -> T:
    if not results:
        raise BadValue(f"cannot take the {action} of an empty dataset")
    return results[0]
