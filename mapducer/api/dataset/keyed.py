"""Operations on (key, value) pairs, and those that make pairs in order to shuffle."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Self, cast

from mapducer.api.dataset.aggregators import Binary, Combining, Reducing
from mapducer.api.dataset.batched import Batched
from mapducer.api.dataset.core import Core
from mapducer.api.dataset.narrow import Function
from mapducer.base.errors import UsageError
from mapducer.plan import joins, reductions
from mapducer.plan.code import Sealed
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import ByFunction, ByHash, Layout, Node, Partitioner, Shuffle
from mapducer.plan.steps import Step
from mapducer.shuffle.aggregate import First
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS
from mapducer.storage.columns import IMMUTABLE
from mapducer.storage.pairs import Pairs

Count = int | None
Routing = Callable[[Any], int] | None


class Keyed(Batched):
    _even_join: tuple[Node, Node] | None = None  # a join's node, and one with its pairs in other partitions

    def _anywhere(self) -> Self:
        """The same records in any partitions and order, so that a join may share its work evenly."""
        steps: list[Step] = []
        base: Any = self
        while base._pending and base._pending[1].spans_partitions:
            base, step = base._pending
            steps.append(step)
        if not base._even_join or base.node is not base._even_join[0]:
            return self
        return reduce(lambda dataset, step: dataset._with(step), reversed(steps), self._of(base._even_join[1]))

    def keys(self) -> Self:
        return self._side("keys")

    def values(self) -> Self:
        return self._side("values")

    def _side(self, side: str) -> Self:
        if self._form is Form.COLUMNS:
            return self._with(reductions.field_step(side))
        return self._with(reductions.side_step(side) if self._form is Form.PAIRS else Step.of_records(side))

    def mapValues(self, f: Function) -> Self:
        return self._with(Step.of_records("mapValues", f), True)

    def flatMapValues(self, f: Function) -> Self:
        return self._with(Step.of_records("flatMapValues", f), True)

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
        return self._of(self._shuffles("partitionBy", [self._sealed()], partitioner, keep_order=True)[0])

    def _shuffles(
        self, name: str, parents: list[Node], partitioner: Partitioner, combiner: Any = None, keep_order: bool = False
    ) -> list[Shuffle]:
        """A shuffle of each parent, all laid out alike."""
        size = 0 if keep_order or partitioner.function else sum(parent.size for parent in parents)
        layout = Layout.of(partitioner.partitions, self._ranks, size)
        routing = ByFunction(partitioner.function) if partitioner.function else ByHash()
        shuffles = [Shuffle(name, parent, layout, routing, combiner) for parent in parents]
        for shuffle in shuffles:
            shuffle.partitioner = partitioner
        return shuffles

    def _aggregated(self, name: str, make: Callable[[], Any], numPartitions: Count, function: Routing) -> Self:
        (shuffle,) = self._shuffles(
            name, [self._anywhere()._sealed()], self._partitioner(numPartitions, function), Sealed(make)
        )
        return self._of(reductions.aggregated(name, shuffle))

    def reduceByKey(self, func: Binary | str, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        """Each key with its values merged by `func`, which must be associative.

        `func` may also name a built-in reducer: "sum", "count", "min", "max", "mean" or "first". Those run on whole
        columns, and take numbers, numpy arrays and tuples of these.
        """
        if isinstance(func, str) and func not in BUILTIN_REDUCERS:
            raise UsageError(f"there is no built-in reducer {func!r}; use a function or one of {(*BUILTIN_REDUCERS,)}")
        make = BUILTIN_REDUCERS[func] if isinstance(func, str) else partial(Reducing, func)
        return self._aggregated("reduceByKey", make, numPartitions, partitionFunc)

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
        return self._as_keys()._aggregated("distinct", First, numPartitions, None).keys()

    def _as_keys(self) -> Self:
        return self._with(Step("as keys", lambda batches, _: map(Pairs, batches), Form.COLUMNS, Form.PAIRS, True))

    def _grouped(self, name: str, others: Sequence[Core], numPartitions: Count, function: Routing = None) -> Self:
        """Records of (key, my values, the first other's values, ...)."""
        return self._of(reductions.grouped(name, self._together(name, others, numPartitions, function)))

    def _together(self, name: str, others: Sequence[Core], numPartitions: Count, function: Routing) -> list[Shuffle]:
        for other in others:
            self._check_sibling(other)
        parents = [side._anywhere()._sealed() for side in cast(list[Keyed], [self, *others])]
        return self._shuffles(name, parents, self._partitioner(numPartitions, function, others))

    def groupByKey(self, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        return self._grouped("groupByKey", [], numPartitions, partitionFunc)

    def groupBy(self, f: Function, numPartitions: Count = None, partitionFunc: Routing = None) -> Self:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def cogroup(self, other: Core, numPartitions: Count = None) -> Self:
        return self._grouped("cogroup", [other], numPartitions)._nested()

    def groupWith(self, other: Core, *others: Core) -> Self:
        return self._grouped("groupWith", [other, *others], None)._nested()

    def _nested(self) -> Self:
        return self._then("cogroup", lambda groups, _: ((group[0], group[1:]) for group in groups), True)

    def _joined(self, name: str, other: Core, numPartitions: Count, keep_left: bool, keep_right: bool) -> Self:
        sides = self._together(name, [other], numPartitions, None)
        joined = self._of(node := reductions.joined(name, sides[0], sides[1], keep_left, keep_right))
        may_spread = not self.context.runner.settings.checkpoint
        if even := joins.evenly(name, sides, [keep_left, keep_right], self._ranks, may_spread):
            joined._even_join = node, even
        return joined

    def join(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("join", other, numPartitions, False, False)

    def leftOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("leftOuterJoin", other, numPartitions, True, False)

    def rightOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("rightOuterJoin", other, numPartitions, False, True)

    def fullOuterJoin(self, other: Core, numPartitions: Count = None) -> Self:
        return self._joined("fullOuterJoin", other, numPartitions, True, True)

    def subtractByKey(self, other: Core, numPartitions: Count = None) -> Self:
        return self._grouped("subtractByKey", [other], numPartitions)._then(
            "subtractByKey",
            lambda groups, _: ((key, value) for key, mine, theirs in groups if not theirs for value in mine),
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
        node = reductions.sorted_across(
            name, self._sealed(), self._count_for(numPartitions), self._ranks, not ascending
        )
        return self._of(node) if keyed else self._of(node).values()

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: Count = None,
        partitionFunc: Routing = None,
        ascending: bool = True,
        keyfunc: Function = lambda key: key,
    ) -> Self:
        partitioned = self.partitionBy(numPartitions, partitionFunc)
        ordered = partitioned.keyBy(lambda pair: keyfunc(pair[0]))._with(reductions.sort_step(not ascending)).values()
        ordered.partitioner = partitioned.partitioner
        return ordered
