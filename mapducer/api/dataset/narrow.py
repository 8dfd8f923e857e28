"""Operations on records of any shape."""

import itertools
import math
import random
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Self

from mapducer.api.dataset.core import BadValue, Core
from mapducer.api.dataset.nodes import Combined
from mapducer.base.errors import notice
from mapducer.io.child import Child, ChildFailed, whole_lines
from mapducer.io.lines import texts

Function = Callable[[Any], Any]
Opener = Callable[[], Iterator[Any]]

_SMALL_PARTITION = 1000


# Steps are generator expressions, never `map` or `filter`, which take a leaked StopIteration for the end.
class Narrow(Core):
    def mapPartitionsWithIndex(self, f: Callable[[int, Any], Any], preservesPartitioning: bool = False) -> Self:
        return self._then("mapPartitionsWithIndex", f, preservesPartitioning)

    def mapPartitions(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._then("mapPartitions", lambda _, xs: f(xs), preservesPartitioning)

    def map(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._then("map", lambda _, xs: (f(x) for x in xs), preservesPartitioning)

    def flatMap(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._then("flatMap", lambda _, xs: chain.from_iterable(f(x) for x in xs), preservesPartitioning)

    def filter(self, f: Function) -> Self:
        return self._then("filter", lambda _, xs: (x for x in xs if f(x)), True)

    def keyBy(self, f: Function) -> Self:
        return self._then("keyBy", lambda _, xs: ((f(x), x) for x in xs))

    def glom(self) -> Self:
        return self._then("glom", lambda _, xs: [list(xs)])

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> Self:
        if not fraction >= 0:
            raise BadValue(f"fraction must be 0 or more, not {fraction!r}")
        if not withReplacement:
            return self._in_band(0, fraction, _seed(seed))
        seed = _seed(seed)

        def step(partition: int, xs: Iterator[Any]) -> Iterator[Any]:
            gap = _generator(seed, partition).expovariate
            # Arrivals of a Poisson process, with each record covering `fraction` of its time.
            arrival = gap(1)
            for x in xs:
                while arrival < fraction:
                    yield x
                    arrival += gap(1)
                arrival -= fraction

        return self._then("sample", step, True)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[Self]:
        if not (all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf):
            raise BadValue(f"weights must be 0 or more, with a positive sum; got {weights!r}")
        ends, seed = list(itertools.accumulate(weights, initial=0)), _seed(seed)
        return [self._in_band(low / ends[-1], high / ends[-1], seed) for low, high in itertools.pairwise(ends)]

    def _in_band(self, low: float, high: float, seed: int) -> Self:
        def step(partition: int, xs: Iterator[Any]) -> Iterator[Any]:
            draw = _generator(seed, partition).random
            return (x for x in xs if low <= draw() < high)

        return self._then("sample", step, True)

    def union(self, other: Core) -> Self:
        return self._union([other])

    __add__ = union

    def _union(self, others: Sequence[Core]) -> Self:
        parents = [self._sealed(), *map(self._sibling, others)]
        if self.partitioner and all(other.partitioner == self.partitioner for other in others):
            node = Combined(
                "union", parents, [[(place, at) for place in range(len(parents))] for at in range(self._partitions)]
            )
            node.partitioner = self.partitioner
            if node.is_readable:
                return self._of(node)
        inputs = [[(place, at)] for place, parent in enumerate(parents) for at in range(parent.partitions)]
        return self._of(Combined("union", parents, inputs))

    def zip(self, other: Core) -> Self:
        if other.getNumPartitions() != self._partitions:
            raise BadValue(
                f"zip needs equal numbers of partitions, not {self._partitions} and {other.getNumPartitions()}"
            )
        inputs = [[(0, at), (1, at)] for at in range(self._partitions)]
        node = Combined("zip", [self._sealed(), self._sibling(other)], inputs, _zipped)
        if not node.is_readable:
            homed = [side._moved("zip", self._partitions, _addressed_to(lambda at: at)) for side in (self, other)]
            node = Combined("zip", [side._sealed() for side in homed], inputs, _zipped)
        return self._of(node)

    def zipWithIndex(self) -> Self:
        """As in PySpark, this counts the partitions at once."""
        counts = self._run("zipWithIndex", count, range(self._partitions - 1)) if self._partitions > 1 else []
        starts = list(itertools.accumulate(counts, initial=0))
        return self._then("zipWithIndex", lambda at, xs: zip(xs, itertools.count(starts[at])))

    def zipWithUniqueId(self) -> Self:
        partitions = self._partitions
        return self._then("zipWithUniqueId", lambda at, xs: zip(xs, itertools.count(at, partitions)))

    def cartesian(self, other: Core) -> Self:
        self._check_sibling(other)
        ranks, left, width = self._ranks, self._sealed(), other.getNumPartitions()
        # Every rank gets a copy of the right side: its partition b is partition b × ranks + rank there.
        copies = other._moved(
            "cartesian",
            max(1, width * ranks),
            lambda at, ys: ((at * ranks + rank, y) for y in ys for rank in range(ranks)),
        )
        homes = [at % ranks if home is None else home for at, home in enumerate(left.homes)]
        inputs = [[(0, a), (1, b * ranks + home)] for a, home in enumerate(homes) for b in range(width)]
        return self._of(Combined("cartesian", [left, copies._sealed()], inputs, _product))

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> Self:
        if shuffle:
            return self.repartition(numPartitions)
        before = self._partitions
        after = min(before, self._count_for(numPartitions))
        inputs = [[(0, at) for at in range(new * before // after, (new + 1) * before // after)] for new in range(after)]
        node = Combined("coalesce", [self._sealed()], inputs)
        if node.is_readable:
            return self._of(node)
        return self._moved("coalesce", after, _addressed_to(lambda at: ((at + 1) * after - 1) // before))

    def repartition(self, numPartitions: int) -> Self:
        after = self._count_for(numPartitions)
        return self._moved(
            "repartition", after, lambda at, xs: zip(islice(itertools.cycle(range(after)), at, None), xs)
        )

    def pipe(self, command: str, env: dict[str, str] | None = None, checkCode: bool = False) -> Self:
        """Each partition through a program, a line for each record. As in PySpark, no shell reads the command."""
        quoted, variables = shlex.join(shlex.split(command)), dict(env or {})

        def step(at: int, xs: Iterator[Any]) -> Iterator[str]:
            stdin = ("".join(line.rstrip("\n") + "\n" for line in run).encode() for run in texts(xs))
            try:
                for text in whole_lines(Child(f"pipe {at}", quoted, variables).run(stdin, lambda: None), 0):
                    yield from text.decode().split("\n")[:-1]
            except ChildFailed as error:
                if checkCode or error.status not in range(1, 126):  # it could not start, or was killed
                    raise
                notice(f"{str(error).splitlines()[0]} (ignored, as checkCode is False)")

        return self._then("pipe", step)


def count(records: Iterable[Any]) -> int:
    return sum(1 for _ in records)


def _seed(seed: int | None) -> int:
    return random.SystemRandom().getrandbits(64) if seed is None else seed


def _generator(seed: int, partition: int) -> random.Random:
    return random.Random(f"{seed} {partition}")


def _addressed_to(target: Callable[[int], int]) -> Callable[[int, Iterator[Any]], Iterator[Any]]:
    return lambda at, xs: zip(itertools.repeat(target(at)), xs)


def _zipped(left: Opener, right: Opener) -> Iterator[Any]:
    missing = object()
    for pair in itertools.zip_longest(left(), right(), fillvalue=missing):
        if pair[0] is missing or pair[1] is missing:
            raise BadValue("zip needs equal numbers of records in each partition; use zipWithIndex and join")
        yield pair


def _product(left: Opener, right: Opener) -> Iterator[Any]:
    few = list(islice(right(), _SMALL_PARTITION))
    return ((x, y) for x in left() for y in (few if len(few) < _SMALL_PARTITION else right()))
