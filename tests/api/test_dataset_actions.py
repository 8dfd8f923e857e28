import csv
import inspect
import math
import operator
import re
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from mapducer import RDD, Context, MapducerError
from mapducer.api.dataset.storage_level import StorageLevel
from mapducer.plan.shared import Accumulator, Broadcast


@pytest.fixture
def sc():
    with Context(1, progress=False) as context:
        yield context


@pytest.mark.parametrize("kind", [RDD, Context, Broadcast, Accumulator])
def test_every_argument_is_in_its_docstring(kind):
    missing = [
        (name, argument)
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        for argument in list(inspect.signature(method).parameters)[1:]
        if not name.startswith("_") and not re.search(rf"\b{argument}\b", method.__doc__)
    ]
    assert missing == []


@pytest.mark.parametrize(("partitions", "depth", "stages"), [(1, 2, 1), (27, 1, 1), (27, 2, 2), (27, 3, 3), (70, 9, 7)])
def test_a_tree_honours_depth_and_keeps_order(sc, partitions, depth, stages):
    digits = sc.range(50, numSlices=partitions).map(str)
    assert digits.treeReduce(operator.add, depth) == "".join(map(str, range(50)))
    assert len(sc.reports) == stages
    assert digits.treeAggregate([], lambda seen, x: seen.append(x) or seen, operator.iadd, depth) == digits.collect()


def test_trees_of_nothing(sc):
    assert sc.emptyRDD().treeAggregate(7, max, max) == 7
    with pytest.raises(ValueError, match="empty"):
        sc.parallelize([], 9).treeReduce(max)
    with pytest.raises(ValueError, match="depth"):
        sc.range(3).treeReduce(max, 0)


def test_statistics(sc):
    numbers = [n * n % 101 for n in range(3000)]
    data = sc.parallelize(numbers, 7)
    stats = data.stats()
    assert (stats.count(), stats.min(), stats.max()) == (3000, 0, 100)
    assert stats.sum() == pytest.approx(sum(numbers))
    assert [stats.stdev(), data.stdev()] == pytest.approx([statistics.pstdev(numbers)] * 2)
    assert [stats.sampleStdev(), data.sampleStdev()] == pytest.approx([statistics.stdev(numbers)] * 2)
    assert (data.countApprox(1), data.sumApprox(1).high, data.countApproxDistinct()) == (3000, sum(numbers), 51)
    assert str(sc.parallelize([1, 3]).stats()) == "(count: 2, mean: 2.0, stdev: 1.0, max: 3.0, min: 1.0)"
    assert sc.parallelize([np.array([1, 5]), np.array([3, 2])]).stats().max().tolist() == [3, 5]
    assert math.isnan(sc.range(1).sampleVariance())


@pytest.mark.parametrize("repeats", [False, True])
def test_each_key_is_sampled_by_its_own_fraction(sc, repeats):
    sample = sc.range(9000, numSlices=4).keyBy(lambda n: n % 3).sampleByKey(repeats, {0: 0, 1: 0.2, 2: 0.9}, 1)
    assert sample.countByKey() == pytest.approx({1: 600, 2: 2700}, rel=0.15)
    assert (max(Counter(sample.collect()).values()) > 1) == repeats


def test_the_small_operations(sc):
    pairs = sc.parallelize("abcab", 3).zipWithIndex().mapValues(str).setName("letters")
    assert pairs.reduceByKeyLocally(operator.add) == {"a": "03", "b": "14", "c": "2"}
    assert sc.runJob(sc.range(6, numSlices=3), lambda xs: [sum(xs)], [2, 0]) == [9, 1]
    assert (pairs.name(), pairs.keys().name(), pairs.id() != pairs.keys().id()) == ("letters", None, True)
    assert str(pairs.persist(StorageLevel.DISK_ONLY_2).getStorageLevel()) == "Disk Serialized 2x Replicated"
    assert pairs.unpersist().getStorageLevel() == StorageLevel.NONE
    Path("records").write_bytes(b"a\nbcd\r")
    assert sc.binaryRecords("records", 2).collect() == [b"a\n", b"bc", b"d\r"]
    with pytest.raises(MapducerError, match="not a multiple of recordLength=4"):
        sc.binaryRecords("records", 4).count()


def test_each_small_file_is_a_partition(sc):
    Path("in").mkdir()
    for n in range(200):
        Path(f"in/{n:03}.csv").write_text(f"n\n{n}\n")
    assert sc.textFile("in").mapPartitions(csv.DictReader).collect() == [{"n": str(n)} for n in range(200)]


def test_an_iterator_gives_nothing_of_a_failed_file():
    Path("a").write_text("1\n" * 50 + "x\n")
    Path("b").write_text("2\n")
    with Context(1, max_errors=1) as sc:
        assert list(sc.textFile(["a", "b"], 8).map(int).toLocalIterator()) == [2]
