"""Operations on records of any shape. Those that change the records' type get their public names in rdd.py."""

import itertools
import math
import random
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mapducer.api.dataset.core import BadValue, Core, T
from mapducer.base.errors import notice
from mapducer.base.pickling import pickled
from mapducer.io.child import Child, ChildFailed, whole_lines
from mapducer.io.lines import texts
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import Cache, Combined, Union, coalesced, is_stored
from mapducer.plan.steps import Step
from mapducer.runtime import observed
from mapducer.storage.pairs import Pairs
from mapducer.storage.weights import RUN_BYTES

Function = Callable[[Any], Any]
Opener = Callable[[], Iterator[Any]]

_OBJECT_BYTES = 100


class Narrow(Core[T]):
    def filter(self, f: Callable[[T], object]) -> Self:
        """The records for which `f(record)` is true."""
        return self._each("filter", f, True)

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> Self:
        """A random sample of about `fraction` of the records.

        If `withReplacement`, a record may be drawn several times, and `fraction` may exceed 1. The same `seed` gives
        the same sample.
        """
        _check_fraction(fraction)
        if not withReplacement:
            return self._in_band(0, fraction, self.context._seed_or_random(seed))
        return self._sampled(True, lambda _: fraction, seed)

    def sampleByKey(self, withReplacement: bool, fractions: Mapping[Any, float], seed: int | None = None) -> Self:
        """As `sample` with `withReplacement` and `seed`, but each pair's share is `fractions[key]`."""
        for fraction in fractions.values():
            _check_fraction(fraction)
        return self._sampled(withReplacement, lambda pair: fractions[pair[0]], seed)

    def _sampled(self, repeats: bool, share: Callable[[Any], float], seed: int | None) -> Self:
        drawn = self.context._seed_or_random(seed)

        def once(xs: Iterator[Any], task: Task) -> Iterator[Any]:
            draw = _generator(drawn, task.partition).random
            return (x for x in xs if draw() < share(x))

        def repeatedly(xs: Iterator[Any], task: Task) -> Iterator[Any]:
            gap = _generator(drawn, task.partition).expovariate
            # Arrivals of a Poisson process, with each record covering its share of the time.
            arrival = gap(1)
            for x in xs:
                fraction = share(x)
                while arrival < fraction:
                    yield x
                    arrival += gap(1)
                arrival -= fraction

        return self._then("sample", repeatedly if repeats else once, True)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[Self]:
        """Deal the records at random into a dataset for each of `weights`. The same `seed` gives the same deal."""
        if not (all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf):
            raise BadValue(f"weights must be 0 or more, with a positive sum; got {weights!r}")
        ends, seed = list(itertools.accumulate(weights, initial=0)), self.context._seed_or_random(seed)
        return [self._in_band(low / ends[-1], high / ends[-1], seed) for low, high in itertools.pairwise(ends)]

    def _in_band(self, low: float, high: float, seed: int) -> Self:
        def step(xs: Iterator[Any], task: Task) -> Iterator[Any]:
            draw = _generator(seed, task.partition).random
            return (x for x in xs if low <= draw() < high)

        return self._then("sample", step, True)

    def _union(self, others: Sequence[Core[Any]]) -> Self:
        parents = [self._sealed(), *map(self._sibling, others)]
        if not self.partitioner or any(other.partitioner != self.partitioner for other in others):
            return self._of(Union(parents))
        node = Combined("union", parents, _side_by_side(len(parents), self._partitions))
        node.partitioner = self.partitioner
        return self._of(node)

    def _zip(self, other: Core[Any]) -> Self:
        if other.getNumPartitions() != self._partitions:
            raise BadValue(
                f"zip needs equal numbers of partitions, not {self._partitions} and {other.getNumPartitions()}"
            )
        parents = [self._sealed(), self._sibling(other)]
        return self._of(Combined("zip", parents, _side_by_side(2, self._partitions), _zipped))

    def _cartesian(self, other: Core[Any]) -> Self:
        left, right = self._sealed(), self._sibling(other)
        # The right side is read again for each record of the left, so it is computed once and kept.
        right = right if is_stored(right) else Cache("cartesian", right)
        sources = [
            [(0, range(a, a + 1)), (1, range(b, b + 1))]
            for a in range(left.partitions)
            for b in range(right.partitions)
        ]
        return self._of(Combined("cartesian", [left, right], sources, _product))

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> Self:
        """Join neighbouring partitions until at most `numPartitions` are left. With `shuffle`, it is `repartition`."""
        if shuffle:
            return self.repartition(numPartitions)
        return self._of(coalesced(self._sealed(), min(self._partitions, self._count_for(numPartitions))))

    def repartition(self, numPartitions: int) -> Self:
        """Deal the records evenly into `numPartitions` partitions, through a shuffle."""
        after = self._count_for(numPartitions)
        return self._moved("repartition", after, Step("repartition", partial(_dealt, after), Form.COLUMNS, Form.PAIRS))

    def _pipe(self, command: str, env: dict[str, str] | None, checkCode: bool) -> Self:
        quoted, variables = shlex.join(shlex.split(command)), dict(env or {})

        def step(xs: Iterator[Any], task: Task) -> Iterator[str]:
            observed.note_command(shlex.split(quoted))
            stdin = ("".join(line.rstrip("\n") + "\n" for line in run).encode() for run in texts(xs))
            try:
                for text in whole_lines(
                    Child(f"pipe {task.partition}", quoted, variables).run(stdin, task.space.tick), 0
                ):
                    yield from text.decode().split("\n")[:-1]
            except ChildFailed as error:
                if checkCode or error.status not in range(1, 126):  # it could not start, or was killed
                    raise
                notice(f"{str(error).splitlines()[0]} (ignored, as checkCode is False)")

        return self._then("pipe", step)


def _check_fraction(fraction: float) -> None:
    if not fraction >= 0:
        raise BadValue(f"fraction must be 0 or more, not {fraction!r}")


def _generator(seed: int, partition: int) -> random.Random:
    return random.Random(f"{seed} {partition}")


def _side_by_side(parents: int, partitions: int) -> list[list[tuple[int, range]]]:
    return [[(place, range(at, at + 1)) for place in range(parents)] for at in range(partitions)]


def _dealt(partitions: int, batches: Iterable[Any], task: Task) -> Iterator[Pairs]:
    """Each record with the next partition in turn."""
    row = task.partition
    for column in batches:
        yield Pairs(pa.array(np.arange(row, row + len(column)) % partitions), column)
        row += len(column)


def _zipped(left: Opener, right: Opener) -> Iterator[Any]:
    missing = object()
    for pair in itertools.zip_longest(left(), right(), fillvalue=missing):
        if pair[0] is missing or pair[1] is missing:
            raise BadValue("zip needs equal numbers of records in each partition; use zipWithIndex and join")
        yield pair


def _product(left: Opener, right: Opener) -> Iterator[Any]:
    few, size = [], 0
    for y in right():
        few.append(y)
        if (size := size + len(pickled(y)) + _OBJECT_BYTES) > RUN_BYTES:
            return ((x, y) for x in left() for y in right())
    return ((x, y) for x in left() for y in few)
