"""The dataset class. Its bases hold the operations that keep the records' type, and the actions."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from mapducer.api.dataset.batched import batch_step
from mapducer.api.dataset.core import T
from mapducer.api.dataset.keyed import Count, Routing
from mapducer.api.dataset.summaries import Summaries

K = TypeVar("K")
U = TypeVar("U")
V = TypeVar("V")


class RDD(Summaries[T]):
    """A lazy, partitioned collection, with the names, signatures and meanings of PySpark's. A `Context` makes it."""

    @property
    def _untyped(self) -> "RDD[Any]":
        return self

    def _seen_in_partitions(self) -> "RDD[Any]":
        """This dataset, for an operation whose result shows which records share a partition."""
        return self

    def map(self, f: Callable[[T], U], preservesPartitioning: bool = False) -> "RDD[U]":
        """`f(record)` for each record.

        `preservesPartitioning` promises that `f` leaves the keys of pairs as they are, which can save a shuffle.
        """
        return self._untyped._each("map", f, preservesPartitioning)

    def flatMap(self, f: Callable[[T], Iterable[U]], preservesPartitioning: bool = False) -> "RDD[U]":
        """All that `f(record)` returns or yields, for each record.

        `preservesPartitioning` promises that `f` leaves the keys of pairs as they are, which can save a shuffle.
        """
        return self._untyped._each("flatMap", f, preservesPartitioning)

    def mapPartitions(self, f: Callable[[Iterator[T]], Iterable[U]], preservesPartitioning: bool = False) -> "RDD[U]":
        """All that `f(records)` returns or yields, for each partition.

        `preservesPartitioning` promises that `f` leaves the keys of pairs as they are, which can save a shuffle.
        """
        return self._seen_in_partitions()._then("mapPartitions", lambda xs, _: f(xs), preservesPartitioning)

    def mapPartitionsWithIndex(
        self, f: Callable[[int, Iterator[T]], Iterable[U]], preservesPartitioning: bool = False
    ) -> "RDD[U]":
        """All that `f(number, records)` returns or yields, for each partition.

        `preservesPartitioning` promises that `f` leaves the keys of pairs as they are, which can save a shuffle.
        """
        return self._seen_in_partitions()._then(
            "mapPartitionsWithIndex", lambda xs, task: f(task.partition, xs), preservesPartitioning
        )

    mapPartitionsWithSplit = mapPartitionsWithIndex

    def mapBatches(
        self, f: Callable[[Any], Any], rows: int | None = None, preservesPartitioning: bool = False
    ) -> "RDD[Any]":
        """Not in PySpark: the records that `f` makes of each batch, with no Python object for a record.

        Args:
            f: is given a `pyarrow.RecordBatch` if the records are dicts, a `Batch` of Arrow arrays if they are
                pairs, and otherwise an Arrow array or a tuple of them. It returns or yields any of these, a numpy
                array, or a pandas or Polars DataFrame.
            rows: how many records each batch has, but for the last of a partition. By default, about a megabyte.
            preservesPartitioning: promises that `f` leaves the keys as they are.
        """
        return self._with(batch_step(f, rows), preservesPartitioning)

    def glom(self) -> "RDD[list[T]]":
        """Each partition as one record: a list."""
        return self._seen_in_partitions()._then("glom", lambda xs, _: [list(xs)])

    def pipe(self, command: str, env: dict[str, str] | None = None, checkCode: bool = False) -> "RDD[str]":
        """The lines that `command` prints when it is given a partition, a line for each record.

        No shell reads the command. `env` adds to its environment. With `checkCode`, a status other than 0 fails the
        job.
        """
        return self._seen_in_partitions()._pipe(command, env, checkCode)

    def union(self, other: "RDD[U]") -> "RDD[T | U]":
        """This dataset's records and then those of `other`. Repeats are kept."""
        return self._untyped._union([other])

    __add__ = union

    def zip(self, other: "RDD[U]") -> "RDD[tuple[T, U]]":
        """Each record with the one in the same place in `other`, whose partitions must be of the same sizes."""
        return self._untyped._zip(other)

    def zipWithIndex(self) -> "RDD[tuple[T, int]]":
        """Each record with its place, from 0. The partitions are counted at once."""
        counts = self._counts("zipWithIndex", range(self._partitions - 1)) if self._partitions > 1 else []
        starts = list(itertools.accumulate(counts, initial=0))
        return self._untyped._then("zipWithIndex", lambda xs, task: zip(xs, itertools.count(starts[task.partition])))

    def zipWithUniqueId(self) -> "RDD[tuple[T, int]]":
        """Each record with a number of its own. The numbers have gaps, but nothing needs counting."""
        partitions = self._partitions
        return self._untyped._then(
            "zipWithUniqueId", lambda xs, task: zip(xs, itertools.count(task.partition, partitions))
        )

    def cartesian(self, other: "RDD[U]") -> "RDD[tuple[T, U]]":
        """Each record paired with each record of `other`."""
        return self._untyped._cartesian(other)

    def keyBy(self, f: Callable[[T], K]) -> "RDD[tuple[K, T]]":
        """The pair `(f(record), record)` for each record."""
        return self._untyped._each("keyBy", f)

    def keys(self: "RDD[tuple[K, V]]") -> "RDD[K]":
        """The first item of each pair."""
        return self._untyped._side("keys")

    def values(self: "RDD[tuple[K, V]]") -> "RDD[V]":
        """The second item of each pair."""
        return self._untyped._side("values")

    def mapValues(self: "RDD[tuple[K, V]]", f: Callable[[V], U]) -> "RDD[tuple[K, U]]":
        """The pair `(key, f(value))` for each pair."""
        return self._untyped._each("mapValues", f, True)

    def flatMapValues(self: "RDD[tuple[K, V]]", f: Callable[[V], Iterable[U]]) -> "RDD[tuple[K, U]]":
        """A pair of the key and each item of `f(value)`, for each pair."""
        return self._untyped._each("flatMapValues", f, True)

    def combineByKey(
        self: "RDD[tuple[K, V]]",
        createCombiner: Callable[[V], U],
        mergeValue: Callable[[U, V], U],
        mergeCombiners: Callable[[U, U], U],
        numPartitions: Count = None,
        partitionFunc: Routing = None,
    ) -> "RDD[tuple[K, U]]":
        """Each key with a result that may be of another type than its values.

        `createCombiner(value)` starts a result, `mergeValue(result, value)` adds to one, and `mergeCombiners(result,
        other)` joins two. The result has `numPartitions` partitions, and a key goes to number `partitionFunc(key) %
        numPartitions`. By default the count is this dataset's, and the function is a hash.
        """
        return self._untyped._combined(createCombiner, mergeValue, mergeCombiners, numPartitions, partitionFunc)

    def aggregateByKey(
        self: "RDD[tuple[K, V]]",
        zeroValue: U,
        seqFunc: Callable[[U, V], U],
        combFunc: Callable[[U, U], U],
        numPartitions: Count = None,
        partitionFunc: Routing = None,
    ) -> "RDD[tuple[K, U]]":
        """Each key with a result that starts from a copy of `zeroValue`.

        `seqFunc(result, value)` adds to a result, and `combFunc(result, other)` joins two. The result has
        `numPartitions` partitions, and a key goes to number `partitionFunc(key) % numPartitions`. By default the count
        is this dataset's, and the function is a hash.
        """
        return self._untyped._folded(zeroValue, seqFunc, combFunc, numPartitions, partitionFunc)

    def groupByKey(
        self: "RDD[tuple[K, V]]", numPartitions: Count = None, partitionFunc: Routing = None
    ) -> "RDD[tuple[K, list[V]]]":
        """Each key with a list of its values, in input order. To merge them, `reduceByKey` moves less data.

        The result has `numPartitions` partitions, and a key goes to number `partitionFunc(key) % numPartitions`. By
        default the count is this dataset's, and the function is a hash.
        """
        return self._untyped._grouped("groupByKey", [], numPartitions, partitionFunc)

    def groupBy(
        self, f: Callable[[T], K], numPartitions: Count = None, partitionFunc: Routing = None
    ) -> "RDD[tuple[K, list[T]]]":
        """Each distinct `f(record)` with a list of its records, in input order.

        The result has `numPartitions` partitions, and a key goes to number `partitionFunc(key) % numPartitions`. By
        default the count is this dataset's, and the function is a hash.
        """
        return self.keyBy(f)._untyped.groupByKey(numPartitions, partitionFunc)

    def cogroup(
        self: "RDD[tuple[K, V]]", other: "RDD[tuple[K, U]]", numPartitions: Count = None
    ) -> "RDD[tuple[K, tuple[list[V], list[U]]]]":
        """Each key of either dataset, with a list of its values here and a list of those in `other`.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._untyped._grouped("cogroup", [other], numPartitions)._nested()

    def groupWith(
        self: "RDD[tuple[K, V]]", other: "RDD[Any]", *others: "RDD[Any]"
    ) -> "RDD[tuple[K, tuple[list[Any], ...]]]":
        """As `cogroup`, with a list for this dataset, for `other` and for each of `others`."""
        return self._untyped._grouped("groupWith", [other, *others], None)._nested()

    def join(
        self: "RDD[tuple[K, V]]", other: "RDD[tuple[K, U]]", numPartitions: Count = None
    ) -> "RDD[tuple[K, tuple[V, U]]]":
        """`(key, (mine, theirs))` for each pair here and each pair of `other` that have the same key.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._untyped._joined("join", other, numPartitions, False, False)

    def leftOuterJoin(
        self: "RDD[tuple[K, V]]", other: "RDD[tuple[K, U]]", numPartitions: Count = None
    ) -> "RDD[tuple[K, tuple[V, U | None]]]":
        """As `join`, and `(key, (mine, None))` where `other` lacks the key.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._untyped._joined("leftOuterJoin", other, numPartitions, True, False)

    def rightOuterJoin(
        self: "RDD[tuple[K, V]]", other: "RDD[tuple[K, U]]", numPartitions: Count = None
    ) -> "RDD[tuple[K, tuple[V | None, U]]]":
        """As `join`, and `(key, (None, theirs))` where only `other` has the key.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._untyped._joined("rightOuterJoin", other, numPartitions, False, True)

    def fullOuterJoin(
        self: "RDD[tuple[K, V]]", other: "RDD[tuple[K, U]]", numPartitions: Count = None
    ) -> "RDD[tuple[K, tuple[V | None, U | None]]]":
        """As `join`, with None for this dataset or for `other`, whichever lacks the key.

        The result has `numPartitions` partitions: by default, as many as the bigger input.
        """
        return self._untyped._joined("fullOuterJoin", other, numPartitions, True, True)
