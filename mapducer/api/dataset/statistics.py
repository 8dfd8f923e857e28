"""Summaries of numbers that partitions compute apart and the driver merges."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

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

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.size and other.size):
            return self if self.size else other
        size, shift = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * self.size * other.size / size
        return Moments(size, self.mean + shift * other.size / size, squares)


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
