"""Operations on (key, value) pairs, and those that make pairs in order to shuffle."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Self

from mapducer.api.dataset.aggregators import Binary, Combining, Reducing
from mapducer.api.dataset.core import Core
from mapducer.api.dataset.narrow import Function, Narrow
from mapducer.api.dataset.nodes import Partitioner, SortedWithin
from mapducer.api.dataset.shared import Sealed
from mapducer.api.dataset.shuffles import Aggregated, Grouped, Partitioned, Sorted
from mapducer.shuffle.aggregate import Distinct
from mapducer.storage.columns import IMMUTABLE

Count = int | None
Routing = Callable[[Any], int] | None
_NOTHING = (None,)


class Keyed(Narrow):
    def keys(self) -> Self:
        return self._then("keys", lambda _, pairs: (pair[0] for pair in pairs))

    def values(self) -> Self:
        return self._then("values", lambda _, pairs: (pair[1] for pair in pairs))

    def mapValues(self, f: Function) -> Self:
        return self._then("mapValues", lambda _, pairs: ((pair[0], f(pair[1])) for pair in pairs), True)

    def flatMapValues(self, f: Function) -> Self:
        return self._then("flatMapValues", lambda _, pairs: ((pair[0], x) for pair in pairs for x in f(pair[1])), True)

    def _partitioner(self, numPartitions: Count, function: Routing, others: Sequence[Core] = ()) -> Partitioner:
        """Unless told otherwise, stay partitioned as an input already is, so that it need not move."""
        sides = sorted([self, *others], key=lambda side: -side.getNumPartitions())
        for side in sides:
            if side.partitioner and not function and numPartitions in (None, side.partitioner.partitions):
                return side.partitioner
        return Partitioner(sides[0]._count_for(numPartitions), Sealed(function) if function else None)

    def partitionBy(self, numPartitions: Count, partitionFunc: Routing = None) -> Self:
        partitioner = Partitioner(self._count_for(numPartitions), Sealed(partitionFunc) if partitionFunc else None)
        if partitioner == self.partitioner:
            return self
        return self._of(Partitioned("partitionBy", [self._sealed()], partitioner, self._ranks))

    def _aggregated(self, name: str, make: Callable[[], Any], numPartitions: Count, function: Routing) -> Self:
        return self._of(Aggregated(name, self._sealed(), self._partitioner(numPartitions, function), self._ranks, make))

    def reduceByKey(self, func: Binary, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        return self._aggregated("reduceByKey", partial(Reducing, func), numPartitions, partitionFunc)

    def combineByKey(
        self,
        createCombiner: Function,
        mergeValue: Binary,
        mergeCombiners: Binary,
        numPartitions: Count = None,
        partitionFunc: Routing = None,
    ) -> Self:
        make = partial(Combining, createCombiner, mergeValue, mergeCombiners)
        return self._aggregated("combineByKey", make, numPartitions, partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: Any,
        seqFunc: Binary,
        combFunc: Binary,
        numPartitions: Count = None,
        partitionFunc: Routing = None,
    ) -> Self:
        def create(value: Any) -> Any:
            return seqFunc(zeroValue if type(zeroValue) in IMMUTABLE else copy.deepcopy(zeroValue), value)

        return self.combineByKey(create, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self, zeroValue: Any, func: Binary, numPartitions: Count = None, partitionFunc: Routing = None
    ) -> Self:
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def distinct(self, numPartitions: Count = None) -> Self:
        return self._as_keys()._aggregated("distinct", Distinct, numPartitions, None).keys()

    def _as_keys(self) -> Self:
        return self._then("as keys", lambda _, xs: zip(xs, repeat(None)))

    def _grouped(self, name: str, others: Sequence[Core], numPartitions: Count, function: Routing = None) -> Self:
        """Records of (key, my values, the first other's values, ...)."""
        parents = [self._sealed(), *map(self._sibling, others)]
        return self._of(Grouped(name, parents, self._partitioner(numPartitions, function, others), self._ranks))

    def groupByKey(self, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        return self._grouped("groupByKey", [], numPartitions, partitionFunc)

    def groupBy(self, f: Function, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def cogroup(self, other: Core, numPartitions: Count = None) -> Self:
        return self._grouped("cogroup", [other], numPartitions)._nested()

    def groupWith(self, other: Core, *others: Core) -> Self:
        return self._grouped("groupWith", [other, *others], None)._nested()

    def _nested(self) -> Self:
        return self._then("cogroup", lambda _, groups: ((group[0], group[1:]) for group in groups), True)

    def _joined(
        self, name: str, other: Core, numPartitions: Count, no_left: Sequence[None], no_right: Sequence[None]
    ) -> Self:
        """`no_left` and `no_right` stand in for a side that lacks the key."""
        return self._grouped(name, [other], numPartitions)._then(
            name,
            lambda _, groups: (
                (key, (left, right))
                for key, lefts, rights in groups
                for left in lefts or no_left
                for right in rights or no_right
            ),
            True,
        )

    def join(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("join", other, numPartitions, (), ())

    def leftOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("leftOuterJoin", other, numPartitions, (), _NOTHING)

    def rightOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("rightOuterJoin", other, numPartitions, _NOTHING, ())

    def fullOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("fullOuterJoin", other, numPartitions, _NOTHING, _NOTHING)

    def subtractByKey(self, other: Core, numPartitions: Count = None) -> Self:
        return self._grouped("subtractByKey", [other], numPartitions)._then(
            "subtractByKey",
            lambda _, groups: ((key, value) for key, mine, theirs in groups if not theirs for value in mine),
            True,
        )

    def subtract(self, other: "Keyed", numPartitions: Count = None) -> Self:
        self._check_sibling(other)
        return self._as_keys().subtractByKey(other._as_keys(), numPartitions).keys()

    def intersection(self, other: "Keyed") -> Self:
        self._check_sibling(other)
        return self._as_keys()._grouped("intersection", [other._as_keys()], None).filter(lambda g: g[1] and g[2]).keys()

    def sortBy(self, keyfunc: Function, ascending: bool = True, numPartitions: Count = None) -> Self:
        return self.keyBy(keyfunc)._sorted("sortBy", ascending, numPartitions, keyed=False)

    def sort(self, ascending: bool = True, numPartitions: Count = None) -> Self:
        """Not in PySpark: `sortBy(lambda x: x)`, without holding each record twice."""
        return self._as_keys()._sorted("sort", ascending, numPartitions, keyed=True).keys()

    def sortByKey(self, ascending: bool = True, numPartitions: Count = None, keyfunc: Function | None = None) -> Self:
        if keyfunc:
            return self.sortBy(lambda pair: keyfunc(pair[0]), ascending, numPartitions)
        return self._sorted("sortByKey", ascending, numPartitions, keyed=True)

    def _sorted(self, name: str, ascending: bool, numPartitions: Count, keyed: bool) -> Self:
        return self._of(Sorted(name, self._sealed(), self._count_for(numPartitions), self._ranks, not ascending, keyed))

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: Count = None,
        partitionFunc: Routing = None,
        ascending: bool = True,
        keyfunc: Function = lambda key: key,
    ) -> Self:
        partitioned = self.partitionBy(numPartitions, partitionFunc)
        node = SortedWithin(partitioned.keyBy(lambda pair: keyfunc(pair[0]))._sealed(), not ascending)
        node.partitioner = partitioned.partitioner
        return self._of(node)
