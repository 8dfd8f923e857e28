"""The actions, which complete the dataset class."""

import copy
import functools
import heapq
import math
import operator
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from typing import Any

from mapducer.api.dataset import statistics
from mapducer.api.dataset.aggregators import Binary
from mapducer.api.dataset.core import BadValue, count
from mapducer.api.dataset.narrow import Function
from mapducer.api.dataset.saving import Saving


class RDD(Saving):
    """A lazy, partitioned collection, with the names, signatures and meanings of PySpark's."""

    def collect(self) -> list[Any]:
        return self._fetch("collect")

    def collectAsMap(self) -> dict[Any, Any]:
        return dict(self.collect())

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[Any]:
        sealed = self._of(self._sealed())
        return chain.from_iterable(
            sealed._fetch("toLocalIterator", range(at, at + 1)) for at in range(self._partitions)
        )

    def take(self, num: int) -> list[Any]:
        taken: list[Any] = []
        done = 0
        while len(taken) < num and done < self._partitions:
            batch = range(done, min(self._partitions, max(1, 4 * done)))
            taken += self._head(num - len(taken))._fetch("take", batch)
            done = batch.stop
        return taken[:num]

    def _head(self, size: int) -> "RDD":
        return self._then("take", lambda xs, _: islice(xs, size))

    def first(self) -> Any:
        return _one(self.take(1), "first")

    def isEmpty(self) -> bool:
        return not self.take(1)

    def lookup(self, key: Any) -> list[Any]:
        return self.filter(lambda pair: pair[0] == key).values().collect()

    def top(self, num: int, key: Function | None = None) -> list[Any]:
        return self._best("top", functools.partial(heapq.nlargest, num, key=key))

    def takeOrdered(self, num: int, key: Function | None = None) -> list[Any]:
        return self._best("takeOrdered", functools.partial(heapq.nsmallest, num, key=key))

    def _best(self, name: str, choose: Callable[[Iterable[Any]], list[Any]]) -> list[Any]:
        return choose(chain.from_iterable(self._run(name, choose)))

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[Any]:
        if num < 0:
            raise BadValue(f"the sample size must be 0 or more, not {num}")
        starts = list(accumulate(self._counts("takeSample"), initial=0))
        draw, rows = random.Random(self.context.seed_or_random(seed)), range(starts[-1])
        chosen = draw.choices(rows, k=num) if withReplacement and rows else draw.sample(rows, min(num, len(rows)))
        wanted = set(chosen)
        picked = self._then(
            "takeSample", lambda xs, task: (p for p in enumerate(xs, starts[task.partition]) if p[0] in wanted)
        )
        return list(map(picked.collectAsMap().__getitem__, chosen))

    def count(self) -> int:
        return sum(self._anywhere()._counts("count"))

    def countByValue(self) -> dict[Any, int]:
        totals: Counter[Any] = Counter()
        for counts in self._anywhere()._run("countByValue", Counter):
            totals.update(counts)
        return defaultdict(int, totals)

    def countByKey(self) -> dict[Any, int]:
        return self.keys().countByValue()

    def reduce(self, f: Binary) -> Any:
        def reduced(xs: Iterator[Any]) -> list[Any]:
            return [functools.reduce(f, xs, first) for first in islice(xs, 1)]

        return _one(reduced(chain.from_iterable(self._run("reduce", reduced))), "reduce")

    def treeReduce(self, f: Binary, depth: int = 2) -> Any:
        return self.reduce(f)

    def aggregate(self, zeroValue: Any, seqOp: Binary, combOp: Binary) -> Any:
        partials = self._run("aggregate", lambda xs: functools.reduce(seqOp, xs, zeroValue))
        return functools.reduce(combOp, partials, copy.deepcopy(zeroValue))

    def treeAggregate(self, zeroValue: Any, seqOp: Binary, combOp: Binary, depth: int = 2) -> Any:
        partials = self._run("treeAggregate", lambda xs: functools.reduce(seqOp, xs, zeroValue))
        return functools.reduce(combOp, partials or [zeroValue])

    def fold(self, zeroValue: Any, op: Binary) -> Any:
        return self.aggregate(zeroValue, op, op)

    def sum(self) -> Any:
        return sum(self._anywhere()._run("sum", sum))

    def min(self, key: Function | None = None) -> Any:
        return _one(self.takeOrdered(1, key), "min")

    def max(self, key: Function | None = None) -> Any:
        return _one(self.top(1, key), "max")

    def _moments(self) -> statistics.Moments:
        return functools.reduce(operator.add, self._run("statistics", statistics.Moments.of), statistics.Moments())

    def mean(self) -> Any:
        return self._moments().mean

    def variance(self) -> Any:
        moments = self._moments()
        return moments.squares / moments.size if moments.size else math.nan

    def stdev(self) -> Any:
        return self.variance() ** 0.5

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        known = self.filter(lambda x: x is not None and x == x)
        if isinstance(buckets, int):
            ends = known._run("histogram", statistics.extremes)
            edges = statistics.even_edges(buckets, statistics.extremes(chain.from_iterable(ends)))
        else:
            edges = statistics.checked_edges(buckets)
        inside = known.filter(lambda x: edges[0] <= x <= edges[-1])
        counts = inside.map(lambda x: bisect_right(edges, x, hi=len(edges) - 1) - 1).countByValue()
        return edges, [counts[at] for at in range(len(edges) - 1)]

    def foreach(self, f: Function) -> None:
        self.map(f)._run("foreach", count)

    def foreachPartition(self, f: Function) -> None:
        def run(xs: Iterator[Any]) -> None:
            if isinstance(result := f(xs), Iterator):  # a generator does nothing until it is read
                count(result)

        self._run("foreachPartition", run)


def _one(results: list[Any], action: str) -> Any:
    if not results:
        raise BadValue(f"cannot take the {action} of an empty dataset")
    return results[0]
