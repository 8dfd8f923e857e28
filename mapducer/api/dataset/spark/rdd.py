"""Datasets that also follow PySpark in their partitions."""

import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import reduce
from numbers import Number
from operator import itemgetter
from typing import Any, Self, cast

import numpy as np

from mapducer.api.dataset.core import Core, T
from mapducer.api.dataset.keyed import Count, Routing
from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.spark.unsupported import refused
from mapducer.base.units import MIB
from mapducer.formats import Format
from mapducer.plan.code import Sealed
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import Node, Partitioner, Shuffle
from mapducer.plan.steps import Step
from mapducer.runtime.settings import PathLike
from mapducer.storage import columns, weights

_SMALL_INPUT = MIB  # up to here, a Python call for each key costs nothing that anyone would notice
_FEW_PARTITIONS = 200  # a loop of joins doubles their number, and only the engine's hash lets them share buckets


def portable_hash(key: object) -> int:
    """The number by which PySpark places `key`. It is 0 for a type whose `hash` may differ between processes."""
    if isinstance(key, tuple):
        mixed = reduce(lambda so_far, item: (so_far ^ portable_hash(item)) * 1000003 & sys.maxsize, key, 0x345678)
        return mixed ^ len(key)
    return hash(key) if isinstance(key, (str, int, bytes, Number, date, np.bool_)) else 0


def _like_spark(partitions: int) -> Partitioner:
    return Partitioner(partitions, Sealed(portable_hash))


def _size_of(dataset: Core[Any]) -> int:
    node = dataset._unstacked()[0]._node
    return node.size if node else 0


def _two_fields(batches: Iterator[Any], _: Task) -> Iterator[Any]:
    for records in batches:
        if columns.is_tuples(records) and records.type.num_fields == 2:
            yield records
        else:
            yield from (
                columns.encode(list(map(itemgetter(0, 1), columns.decode(run)))) for run in weights.runs(records)
            )


class SparkRDD(RDD[T]):
    """A big shuffle uses the engine's faster hash, and keys move to PySpark's places only if the script looks."""

    context: Any
    _marks_success = True
    _collected: "tuple[Node | None, SparkRDD[T]] | None" = None
    _placed: "SparkRDD[T] | None" = None

    @property
    def ctx(self) -> Any:
        """The same as `context`."""
        return self.context

    def collect(self) -> list[T]:
        """All the records. A second call runs the functions with the values that they captured at the first."""
        if not self._collected or self._collected[0] is not self._node:
            self._collected = self._node, self._of(self._sealed())
        return self._collected[1]._fetch("collect")

    def _count_for(self, numPartitions: Count) -> int:
        return super()._count_for(self.context._parallelism if numPartitions is None else numPartitions)

    def _partitioner(self, numPartitions: Count, function: Routing, others: Sequence[Core[Any]] = ()) -> Partitioner:
        sides = [self, *others]
        if numPartitions is None and not self.context._parallelism:
            are_alike = self.partitioner and all(side.partitioner == self.partitioner for side in others)
            numPartitions = max(1, self._partitions if are_alike else sum(side._partitions for side in sides))
        count = self._count_for(numPartitions)
        return Partitioner(count, Sealed(function) if function else None)

    def _shuffles(
        self, name: str, parents: list[Node], partitioner: Partitioner, combiner: Any = None, keep_order: bool = False
    ) -> list[Shuffle]:
        is_small = partitioner.partitions <= _FEW_PARTITIONS and sum(node.size for node in parents) <= _SMALL_INPUT
        if is_small and not partitioner.function:
            partitioner = _like_spark(partitioner.partitions)
        return super()._shuffles(name, parents, partitioner, combiner, keep_order)

    def partitionBy(self, numPartitions: Count, partitionFunc: Routing = None) -> Self:
        return super().partitionBy(numPartitions, partitionFunc or portable_hash)

    def _together(
        self, name: str, others: Sequence[Core[Any]], numPartitions: Count, function: Routing
    ) -> list[Shuffle]:
        for other in others:
            self._check_sibling(other)
        first, *rest = (cast(SparkRDD[Any], side)._as_pairs() for side in (self, *others)) if others else [self]
        return RDD._together(first, name, rest, numPartitions, function)

    def _as_pairs(self) -> Self:
        """A join reads a record's first two fields, and drops any others."""
        if self._form is Form.COLUMNS:
            return self._with(Step("pairs", _two_fields, Form.COLUMNS, Form.COLUMNS, spans_partitions=True), True)
        return self._each("map", itemgetter(0, 1), True) if self._form is Form.RECORDS else self

    def _joined(self, name: str, other: Core[Any], numPartitions: Count, keep_left: bool, keep_right: bool) -> Self:
        """The engine's join follows the order of the records, and PySpark's goes key by key."""
        self._check_sibling(other)
        if _size_of(self) + _size_of(other) > _SMALL_INPUT:
            return super()._joined(name, other, numPartitions, keep_left, keep_right)

        def pairs(groups: Iterator[Any], _: Task) -> Iterator[Any]:
            for key, mine, theirs in groups:
                yield from ((key, (x, y)) for x in mine or [None] * keep_right for y in theirs or [None] * keep_left)

        return self._grouped(name, [other], numPartitions)._then(name, pairs, True)

    def _seen_in_partitions(self) -> RDD[Any]:
        base, steps = self._unstacked()
        if not base.partitioner or base.partitioner.function:
            return self
        if not base._placed:
            count = base._partitions
            places = Step("place", lambda records, _: ((portable_hash(x[0]) % count, x) for x in records))
            base._placed = base._moved("partitionBy", count, places)
        placed: RDD[Any] = reduce(lambda dataset, step: dataset._with(step), steps, base._placed)
        return placed

    def zipWithIndex(self) -> RDD[tuple[T, int]]:
        return RDD.zipWithIndex(self._seen_in_partitions())

    def zipWithUniqueId(self) -> RDD[tuple[T, int]]:
        return RDD.zipWithUniqueId(self._seen_in_partitions())

    def foreachPartition(self, f: Callable[[Iterator[T]], object]) -> None:
        RDD.foreachPartition(self._seen_in_partitions(), f)

    def _save(self, name: str, path: PathLike, format: Format, overwrite: bool, parts: int | None = None) -> None:
        super()._save(name, path, format, overwrite or self.context._overwrites, parts)

    def collectWithJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> list[T]:
        """The same as `collect`. `groupId`, `description` and `interruptOnCancel` have no effect."""
        return self.collect()

    toDF = refused("RDD.toDF")
    barrier = refused("RDD.barrier")
    withResources = refused("RDD.withResources")
    getResourceProfile = refused("RDD.getResourceProfile")
    saveAsSequenceFile = refused("RDD.saveAsSequenceFile")
    saveAsHadoopFile = saveAsNewAPIHadoopFile = refused("Hadoop's OutputFormat")
    saveAsHadoopDataset = saveAsNewAPIHadoopDataset = refused("Hadoop's OutputFormat")
