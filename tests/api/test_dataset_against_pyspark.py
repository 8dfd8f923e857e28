"""Every operation, on real PySpark and here. docs/coming-from.md lists what is meant to differ."""

import os
import sys
from operator import add

import pytest
from launchers import program, require
from sequential import write_files

import mapducer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("pyspark")]

PRELUDE = """
n = sc.parallelize([5, 3, 8, 1, 9, 3, 7, 2, 8, 6, 4], 3)
m = sc.parallelize([3, 3, 4, 40], 2)
p = sc.parallelize([("b", 1), ("a", 2), ("B", 3), ("b", 4), ("c", 5), ("a", 6), ("d", 7)], 3)
q = sc.parallelize([("a", "x"), ("a", "y"), ("c", "z"), ("e", "w")], 2)
empty = sc.emptyRDD()
def lists(rdd): return sorted((k, sorted(v)) for k, v in rdd.collect())
def sides(rdd): return sorted((k, [sorted(s) for s in v]) for k, v in rdd.collect())
def bag(rdd): return sorted(rdd.collect(), key=repr)
def parts(rdd): return rdd.glom().collect()
def first_letter(key): return ord(key[0])
class Longest(AccumulatorParam):
    def zero(self, value): return ""
    def addInPlace(self, a, b): return max(a, b, key=len)
def accumulated(start, action, term, *param):
    total = sc.accumulator(start, *param)
    getattr(n, action)(lambda x: total.add(term(x)))
    return total.value
def checkpointed(method):
    rdd = n.map(str)
    getattr(rdd, method)()
    return rdd.collect(), rdd.isCheckpointed()
def saved(method, reader, name, *options):
    getattr(p, method)(f"{folder}/{name}", *options)
    names = sorted(name for name in os.listdir(f"{folder}/{name}") if name.startswith("part"))
    return bag(getattr(sc, reader)(f"{folder}/{name}")), names
def raises(action):
    try: action()
    except ValueError: return True
"""
EXPRESSIONS = """
sc.defaultParallelism, sc.parallelize([1]).getNumPartitions(), empty.getNumPartitions(), empty.collect()
[parts(sc.parallelize(list(range(size)), slices)) for size, slices in ((0, 2), (2, 4), (10, 4), (23, 5), (5000, 3))]
parts(sc.range(10)), parts(sc.range(20, 3, -3, 4)), parts(sc.parallelize(iter("abc"), 2))
bag(sc.textFile(inputs)), sc.textFile(inputs + "/a.txt", 3, False).collect()
bag(sc.wholeTextFiles(inputs + "/b.txt").values()), bag(sc.binaryFiles(inputs).values())
parts(sc.union([n, m, empty])), parts(n + m), parts(n.union(m))
(lambda shared: n.map(lambda x: shared.value[x % 2]).collect())(sc.broadcast("eo"))
accumulated(1, "foreach", int), accumulated(0.5, "foreachPartition", max)
accumulated("", "foreach", lambda x: "x" * x, Longest())
parts(n.map(str)), parts(n.flatMap(range)), parts(n.filter(lambda x: x > 4)), n.keyBy(str).collect()
n.mapPartitions(lambda xs: [sum(xs)]).collect(), n.mapPartitionsWithIndex(lambda i, xs: [(i, list(xs))]).collect()
p.mapValues(str).collect(), p.flatMapValues(range).collect(), p.keys().collect(), p.values().collect()
n.sample(False, 1.0, 1).collect(), n.sample(False, 0.0).collect(), n.sample(True, 0.0).collect()
round(sc.range(50000).sample(False, 0.3, 1).count(), -3), round(sc.range(20000).sample(True, 1.5, 1).count(), -3)
[round(part.count(), -3) for part in sc.range(20000).randomSplit([1, 3], 5)]
parts(n.zip(n.map(str))), n.zipWithIndex().collect(), n.zipWithUniqueId().collect(), raises(lambda: n.zip(m))
[sorted(part) for part in parts(n.cartesian(m))]
parts(sc.range(14, numSlices=7).coalesce(3)), n.coalesce(9).getNumPartitions(), bag(n.coalesce(5, True))
bag(n.repartition(4)), n.repartition(4).getNumPartitions()
n.pipe("sort -r").collect(), n.pipe("grep 9").collect()
m.pipe("printenv X", {"X": "y", "PATH": "/usr/bin"}).collect()
bag(p.reduceByKey(add)), p.reduceByKey(add).getNumPartitions(), p.reduceByKey(min, 5).getNumPartitions()
bag(p.foldByKey(0, add))
bag(p.aggregateByKey((0, 0), lambda a, v: (a[0] + v, a[1] + 1), lambda a, b: (a[0] + b[0], a[1] + b[1])))
lists(p.combineByKey(lambda v: [v], lambda c, v: c + [v], add, 2))
lists(p.groupByKey()), lists(n.groupBy(lambda x: x % 3, 2)), bag(p.groupByKey(2).mapValues(len))
parts(p.partitionBy(3, first_letter)), bag(p.partitionBy(2))
[sorted(x) for x in parts(p.reduceByKey(add, 2, first_letter))]
parts(p.repartitionAndSortWithinPartitions(2, first_letter))
parts(p.repartitionAndSortWithinPartitions(1, first_letter, False, str.lower))
bag(n.distinct()), n.distinct(2).getNumPartitions()
p.sortByKey().collect(), p.sortByKey(False, 2).collect(), p.sortByKey(keyfunc=str.lower).collect()
n.sortBy(lambda x: -x).collect(), p.sortBy(lambda kv: kv[1] % 3, False, 1).collect()
bag(p.join(q)), bag(p.leftOuterJoin(q)), bag(p.rightOuterJoin(q)), bag(p.fullOuterJoin(q, 2))
p.join(q, 4).getNumPartitions()
sides(p.cogroup(q)), sides(p.groupWith(q, p))
bag(n.intersection(m)), bag(n.subtract(m)), bag(p.subtractByKey(q))
p.collectAsMap(), list(n.toLocalIterator()), n.count(), dict(p.countByKey()), dict(n.countByValue())
n.countByValue()[99]
n.reduce(add), n.treeReduce(max), n.fold(1, add), raises(lambda: empty.reduce(add)), raises(empty.first)
n.aggregate("", lambda a, x: a + str(x), add), n.aggregate(1, add, add), n.treeAggregate(1, add, add)
n.sum(), n.min(), n.max(), n.min(lambda x: -x), n.max(key=str), empty.sum(), m.filter(lambda x: 0).mean()
repr(m.filter(lambda x: 0).variance())
round(n.mean(), 9), round(n.variance(), 9), round(float(n.stdev()), 9)
n.histogram(2), n.histogram(3), n.histogram(1), n.histogram([0, 3, 8]), n.histogram((2, 4, 6))
sc.parallelize([2, 2, None]).histogram(4)
sc.parallelize(["ab", "b", "c"]).histogram(("a", "b", "c")), raises(lambda: n.histogram(0))
raises(lambda: n.histogram([2, 1]))
n.first(), n.take(0), n.take(5), n.take(99), n.top(3), n.top(2, key=lambda x: -x), n.takeOrdered(4)
n.takeOrdered(2, key=lambda x: -x)
sorted(n.takeSample(False, 99, 1)), len(n.takeSample(True, 30, 1)), len(n.takeSample(False, 4))
empty.takeSample(True, 2)
p.lookup("a"), p.lookup("zz"), n.groupBy(lambda x: x % 2).mapValues(sorted).lookup(1), n.isEmpty(), empty.isEmpty()
n.filter(lambda x: 0).isEmpty()
saved("saveAsTextFile", "textFile", "text"), saved("saveAsPickleFile", "pickleFile", "pickled")
saved("saveAsTextFile", "textFile", "zipped", "org.apache.hadoop.io.compress.GzipCodec")
n.map(str).cache().collect(), n.map(str).persist().is_cached, n.map(str).cache().unpersist().is_cached
checkpointed("checkpoint"), checkpointed("localCheckpoint"), type(n.toDebugString())
""".strip().splitlines()


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    program("java")
    try:
        import pyspark
    except ImportError:
        require(None, "pyspark")
    inputs = tmp_path_factory.mktemp("inputs")
    write_files({"a.txt": "é one\r\n\ntwo\rthree", "b.txt": "four\n"}, inputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYTHONHASHSEED", "0")  # PySpark's lookup insists
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = [("spark.ui.enabled", "false"), ("spark.driver.host", "127.0.0.1")]
        spark = pyspark.SparkContext("local[2]", conf=pyspark.SparkConf().setAll(settings))
    with spark, mapducer.Context(2) as ours:
        scopes = []
        for module, sc in ((pyspark, spark), (mapducer, ours)):
            folder = str(tmp_path_factory.mktemp(module.__name__))
            sc.setCheckpointDir(folder)
            scope = {"sc": sc, "add": add, "os": os, "inputs": str(inputs), "folder": folder, "__name__": "__main__"}
            scopes.append(scope | {"AccumulatorParam": module.AccumulatorParam})
            exec(PRELUDE, scopes[-1])
        yield scopes


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda expression: expression[:40])
def test_same_answer(systems, expression):
    theirs, ours = (eval(expression, scope) for scope in systems)
    assert ours == theirs
