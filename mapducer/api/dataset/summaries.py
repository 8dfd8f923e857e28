"""Actions that describe a dataset of numbers."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import reduce
from itertools import chain
from typing import Any

from mapducer.api.dataset import statistics
from mapducer.api.dataset.actions import Actions
from mapducer.api.dataset.core import BadValue, T
from mapducer.api.dataset.statistics import BoundedFloat, Moments, StatCounter


class Summaries(Actions[T]):
    def stats(self) -> StatCounter:
        """The count, mean, variance, minimum and maximum, from one pass."""
        return reduce(StatCounter.mergeStats, self._run("statistics", StatCounter), StatCounter())

    def _moments(self) -> Moments:
        return sum(self._run("statistics", Moments.of), Moments())

    def mean(self) -> Any:
        """The mean of the numbers or numpy arrays, or 0.0 if there are none."""
        return self._moments().mean

    def variance(self) -> Any:
        """The variance, dividing by the count."""
        return self._moments().variance(0)

    def sampleVariance(self) -> Any:
        """The variance, dividing by the count less one."""
        return self._moments().variance(1)

    def stdev(self) -> Any:
        """The square root of `variance`."""
        return self.variance() ** 0.5

    def sampleStdev(self) -> Any:
        """The square root of `sampleVariance`."""
        return self.sampleVariance() ** 0.5

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        """The buckets' edges, and how many records each bucket holds. None and NaN are left out.

        `buckets` is a number of equal buckets, or their rising edges. Only the last bucket includes its upper edge.
        """
        known = self._each("filter", lambda x: x is not None and x == x)
        if isinstance(buckets, int):
            ends = known._run("histogram", statistics.extremes)
            edges = statistics.even_edges(buckets, statistics.extremes(chain.from_iterable(ends)))
        else:
            edges = statistics.checked_edges(buckets)
        inside = known._each("filter", lambda x: edges[0] <= x <= edges[-1])
        places: Actions[Any] = inside._each("map", lambda x: bisect_right(edges, x, hi=len(edges) - 1) - 1)
        counts = places.countByValue()
        return edges, [counts[at] for at in range(len(edges) - 1)]

    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        """The exact `count`, however long it takes. `timeout` and `confidence` have no effect."""
        return self.count()

    def sumApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        """The exact `sum`, however long it takes. `timeout` and `confidence` have no effect."""
        return BoundedFloat(self.sum())

    def meanApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        """The exact `mean`, however long it takes. `timeout` and `confidence` have no effect."""
        return BoundedFloat(self.mean())

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        """The exact number of distinct records, which meets any positive `relativeSD`."""
        if not relativeSD > 0:
            raise BadValue(f"relativeSD must be more than 0, not {relativeSD!r}")
        return self.distinct().count()
