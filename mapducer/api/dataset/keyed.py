"""Operations on (key, value) pairs, and those that make pairs in order to shuffle."""

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Self, cast

from mapducer.api.dataset.aggregators import Binary, Combining, Reducing
from mapducer.api.dataset.core import Core, T
from mapducer.api.dataset.narrow import Function, Narrow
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


class Keyed(Narrow[T]):
    _even_join: tuple[Node, Node] | None = None  # a join's node, and one with its pairs in other partitions

    def _anywhere(self) -> Self:
        """The same records in any partitions and order, so that a join may share its work evenly."""
        steps: list[Step] = []
        base: Any = self
        while base._pending and base._pending[1].spans_partitions:
            base, step = base._pending
            steps.append(step)
        if not base._even_join or base._node is not base._even_join[0]:
            return self
        return reduce(lambda dataset, step: dataset._with(step), reversed(steps), self._of(base._even_join[1]))

    def _side(self, side: str) -> Self:
        if self._form is Form.COLUMNS:
            return self._with(reductions.field_step(side))
        return self._with(reductions.side_step(side) if self._form is Form.PAIRS else Step.of_records(side))

    def _partitioner(self, numPartitions: Count, function: Routing, others: Sequence[Core[Any]] = ()) -> Partitioner:
        """Unless told otherwise, stay partitioned as an input already is, so that it need not move."""
        sides = sorted([self, *others], key=lambda side: -side.getNumPartitions())
        for side in sides:
            if side.partitioner and not function and numPartitions in (None, side.partitioner.partitions):
                return side.partitioner
        return Partitioner(sides[0]._count_for(numPartitions), Sealed(function) if function else None)

    def partitionBy(self, numPartitions: Count, partitionFunc: Routing = None) -> Self:
        """The pairs in `numPartitions` partitions, by key and in input order.

        A key goes to number `partitionFunc(key) % numPartitions`. By default the function is a hash.
        """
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
        columns, and take numbers, numpy arrays and tuples of these. The result has `numPartitions` partitions, and a
        key goes to number `partitionFunc(key) % numPartitions`. By default the count is this dataset's, and the
        function is a hash.
        """
        if isinstance(func, str) and func not in BUILTIN_REDUCERS:
            raise UsageError(f"there is no built-in reducer {func!r}; use a function or one of {(*BUILTIN_REDUCERS,)}")
        make = BUILTIN_REDUCERS[func] if isinstance(func, str) else partial(Reducing, func)
        return self._aggregated("reduceByKey", make, numPartitions, partitionFunc)

    def _combined(self, create: Function, add: Binary, merge: Binary, numPartitions: Count, function: Routing) -> Self:
        return self._aggregated("combineByKey", partial(Combining, create, add, merge), numPartitions, function)

    def _folded(self, zero: Any, add: Binary, merge: Binary, numPartitions: Count, function: Routing) -> Self:
        def create(value: Any) -> Any:
            return add(zero if type(zero) in IMMUTABLE else copy.deepcopy(zero), value)

        return self._combined(create, add, merge, numPartitions, function)

    def foldByKey(
        self, zeroValue: Any, func: Binary, numPartitions: Count = None, partitionFunc: Routing = None
    ) -> Self:
        """Each key with its values merged by `func`, starting from a copy of `zeroValue`.

        `zeroValue` may be used more than once for a key, so it must change nothing, as 0 does in a sum. The result has
        `numPartitions` partitions, and a key goes to number `partitionFunc(key) % numPartitions`. By default the count
        is this dataset's, and the function is a hash.
        """
        return self._folded(zeroValue, func, func, numPartitions, partitionFunc)

    def distinct(self, numPartitions: Count = None) -> Self:
        """Each record once, in `numPartitions` partitions. The records must be dicts, or usable as keys."""
        keyed, unkeyed = reductions.distinct_steps()
        return self._with(keyed)._aggregated("distinct", First, numPartitions, None)._with(unkeyed)

    def _as_keys(self) -> Self:
        return self._with(Step("as keys", lambda batches, _: map(Pairs, batches), Form.COLUMNS, Form.PAIRS, True))

    def _grouped(self, name: str, others: Sequence[Core[Any]], numPartitions: Count, function: Routing = None) -> Self:
        """Records of (key, my values, the first other's values, ...)."""
        return self._of(reductions.grouped(name, self._together(name, others, numPartitions, function)))

    def _together(
        self, name: str, others: Sequence[Core[Any]], numPartitions: Count, function: Routing
    ) -> list[Shuffle]:
        for other in others:
            self._check_sibling(other)
        parents = [side._anywhere()._sealed() for side in cast(list[Keyed[Any]], [self, *others])]
        return self._shuffles(name, parents, self._partitioner(numPartitions, function, others))

    def _nested(self) -> Self:
        return self._then("cogroup", lambda groups, _: ((group[0], group[1:]) for group in groups), True)

    def _joined(self, name: str, other: Core[Any], numPartitions: Count, keep_left: bool, keep_right: bool) -> Self:
        sides = self._together(name, [other], numPartitions, None)
        joined = self._of(node := reductions.joined(name, sides[0], sides[1], keep_left, keep_right))
        may_spread = not self.context._runner.settings.checkpoint
        if even := joins.evenly(name, sides, [keep_left, keep_right], self._ranks, may_spread):
            joined._even_join = node, even
        return joined

    def subtractByKey(self, other: Core[Any], numPartitions: Count = None) -> Self:
        """The pairs whose key is not a key of `other`.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._grouped("subtractByKey", [other], numPartitions)._then(
            "subtractByKey",
            lambda groups, _: ((key, value) for key, mine, theirs in groups if not theirs for value in mine),
            True,
        )

    def subtract(self, other: "Keyed[Any]", numPartitions: Count = None) -> Self:
        """The records that are not in `other`, with their repeats.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        self._check_sibling(other)
        return self._as_keys().subtractByKey(other._as_keys(), numPartitions)._side("keys")

    def intersection(self, other: "Keyed[Any]") -> Self:
        """The records that are also in `other`, each once."""
        self._check_sibling(other)
        return (
            self._as_keys()
            ._grouped("intersection", [other._as_keys()], None)
            ._each("filter", lambda g: g[1] and g[2], True)
            ._side("keys")
        )

    def sortBy(self, keyfunc: Callable[[T], Any], ascending: bool = True, numPartitions: Count = None) -> Self:
        """The records in order of `keyfunc(record)`, in `numPartitions` consecutive ranges.

        The smallest comes first if `ascending`. Ties keep their input order.
        """
        return self._each("keyBy", keyfunc)._sorted("sortBy", ascending, numPartitions, keyed=False)

    def sort(self, ascending: bool = True, numPartitions: Count = None) -> Self:
        """Not in PySpark: `sortBy(lambda x: x, ascending, numPartitions)`, without holding each record twice."""
        return self._as_keys()._sorted("sort", ascending, numPartitions, keyed=True)._side("keys")

    def sortByKey(self, ascending: bool = True, numPartitions: Count = None, keyfunc: Function | None = None) -> Self:
        """The pairs in order of their keys, or of `keyfunc(key)`, in `numPartitions` consecutive ranges.

        The smallest comes first if `ascending`. Ties keep their input order.
        """
        if keyfunc:
            return self._each("keyBy", lambda pair: keyfunc(pair[0]))._sorted("sortBy", ascending, numPartitions, False)
        return self._sorted("sortByKey", ascending, numPartitions, keyed=True)

    def _sorted(self, name: str, ascending: bool, numPartitions: Count, keyed: bool) -> Self:
        node = reductions.sorted_across(
            name, self._sealed(), self._count_for(numPartitions), self._ranks, not ascending
        )
        return self._of(node) if keyed else self._of(node)._side("values")

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: Count = None,
        partitionFunc: Routing = None,
        ascending: bool = True,
        keyfunc: Function = lambda key: key,
    ) -> Self:
        """`partitionBy(numPartitions, partitionFunc)`, and then each partition in order of `keyfunc(key)`.

        The smallest comes first if `ascending`.
        """
        partitioned = self.partitionBy(numPartitions, partitionFunc)
        ordered = (
            partitioned._each("keyBy", lambda pair: keyfunc(pair[0]))
            ._with(reductions.sort_step(not ascending))
            ._side("values")
        )
        ordered.partitioner = partitioned.partitioner
        return ordered
