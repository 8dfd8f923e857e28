"""Summaries of numbers that partitions compute apart and the driver merges."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Self

import numpy as np

from mapducer.api.dataset.core import BadValue

_RUN = 1024


@dataclass
class Moments:
    size: int = 0
    mean: Any = 0.0
    squares: Any = 0.0  # of the distances from the mean

    @staticmethod
    def of(numbers: Iterable[Any]) -> "Moments":
        moments, numbers = Moments(), iter(numbers)
        while run := list(islice(numbers, _RUN)):
            # numpy's narrow types would overflow if added as they are.
            is_numpy = any(issubclass(kind, np.generic | np.ndarray) for kind in set(map(type, run)))
            mean = sum(run, np.float64(0) if is_numpy else 0) / len(run)
            moments += Moments(len(run), mean, sum((number - mean) ** 2 for number in run))
        return moments

    def variance(self, lost_degrees: int) -> Any:
        return self.squares / (self.size - lost_degrees) if self.size > lost_degrees else math.nan

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.size and other.size):
            return self if self.size else other
        size, shift = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * self.size * other.size / size
        return Moments(size, self.mean + shift * other.size / size, squares)


class StatCounter:
    """Running statistics of some numbers or numpy arrays, starting with `values`."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self._moments = Moments()
        self._low: Any = math.inf
        self._high: Any = -math.inf
        rest = iter(() if values is None else values)
        while run := list(islice(rest, _RUN)):
            self._add(Moments.of(run), np.min(run, axis=0), np.max(run, axis=0))

    def _add(self, moments: Moments, low: Any, high: Any) -> Self:
        self._moments += moments
        low, high = np.minimum(self._low, low), np.maximum(self._high, high)
        self._low, self._high = (low, high) if np.ndim(low) else (float(low), float(high))
        return self

    def merge(self, value: Any) -> Self:
        """Count one more `value`."""
        return self._add(Moments.of([value]), value, value)

    def mergeStats(self, other: "StatCounter") -> Self:
        """Count all that `other` has counted."""
        return self._add(other._moments, other._low, other._high)

    def copy(self) -> Self:
        """A counter that goes on separately from here."""
        return copy.copy(self)

    def count(self) -> int:
        """How many values there were."""
        return self._moments.size

    def mean(self) -> Any:
        """Their mean, or 0.0 if there were none."""
        return self._moments.mean

    def sum(self) -> Any:
        """The mean times the count."""
        return self.count() * self.mean()

    def min(self) -> Any:
        """The least, as a float."""
        return self._low

    def max(self) -> Any:
        """The greatest, as a float."""
        return self._high

    def variance(self) -> Any:
        """The variance, dividing by the count."""
        return self._moments.variance(0)

    def sampleVariance(self) -> Any:
        """The variance, dividing by the count less one."""
        return self._moments.variance(1)

    def stdev(self) -> Any:
        """The square root of `variance`."""
        return self.variance() ** 0.5

    def sampleStdev(self) -> Any:
        """The square root of `sampleVariance`."""
        return self.sampleVariance() ** 0.5

    def asDict(self, sample: bool = False) -> dict[str, Any]:
        """All the statistics by name. As in PySpark, the variance divides by the count only if `sample` is true."""
        variance = self._moments.variance(0 if sample else 1)
        totals = {name: getattr(self, name)() for name in ("count", "mean", "sum", "min", "max")}
        return totals | {"stdev": variance**0.5, "variance": variance}

    def __repr__(self) -> str:
        names = ("count", "mean", "stdev", "max", "min")
        return f"({', '.join(f'{name}: {getattr(self, name)()}' for name in names)})"


class BoundedFloat(float):
    """A result of the `…Approx` actions. It is exact, so it is its own `low` and `high` bound."""

    confidence = 1.0
    low = high = property(float)


def extremes(values: Iterable[Any]) -> list[Any]:
    """The least and the greatest, or nothing."""
    ends: list[Any] = []
    values = iter(values)
    while run := list(islice(values, _RUN)):
        ends = [min(ends + run), max(ends + run)]
    return ends


def even_edges(buckets: int, ends: list[Any]) -> Sequence[Any]:
    if buckets < 1 or not ends:
        raise BadValue("a histogram needs at least one bucket and one value")
    low, high = ends
    if low == high or buckets == 1:
        return ends
    if not math.isfinite(high - low):
        raise BadValue("cannot cut an infinite range evenly; give the buckets' edges")
    width = (high - low) / buckets
    width = int(width) if int(width) * buckets == high - low else width
    return [*(low + at * width for at in range(buckets)), high]


def checked_edges(edges: Sequence[Any]) -> Sequence[Any]:
    if len(edges) < 2 or None in edges or not all(low < high for low, high in pairwise(edges)):
        raise BadValue(f"buckets must be a number, or at least two rising edges; got {edges!r}")
    return edges
