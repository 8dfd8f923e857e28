"""A PySpark script. Its assertions hold under the real spark-submit too."""

import gzip
import os
import pickle
import sys
from operator import add
from pathlib import Path

import helper
import pyspark
import zipped
from pyspark import SparkConf, SparkContext, SparkFiles, StorageLevel
from pyspark.accumulators import AccumulatorParam
from pyspark.sql import Row, SparkSession

print("once", sys.argv[1:])
spark = SparkSession.builder.config(conf=SparkConf().setExecutorEnv("COLOUR", "red")).getOrCreate()
sc = spark.sparkContext
assert sc is SparkContext.getOrCreate()
assert (sc.master, sc.appName, sc.defaultParallelism, sc.getConf().get("spark.a")) == ("local[3]", "job", 3, "b=c")
assert pyspark.TaskContext.get() is None
assert sc.range(4).map(lambda _: pyspark.TaskContext.get().partitionId()).collect() == [0, 1, 2, 2]
assert sc.range(1).map(lambda _: (helper.looked_up(), zipped.NAME, os.environ["COLOUR"])).first() == ("7", "z", "red")
Path("late.txt").write_text("late")
sc.addFile("late.txt")
assert sc.range(1).map(lambda _: Path(SparkFiles.getRootDirectory(), "late.txt").read_text()).first() == "late"

Path("in").mkdir()
Path("in/a").write_bytes(b"aa\nbb\ncc\ndd\nee\nff\n")
Path("in/b").write_bytes(b"x\xff\r\n")
Path("in/_notes").write_bytes(b"skipped\n")
Path("c.gz").write_bytes(packed := gzip.compress(b"zip\n"))
assert sc.textFile("in/a").glom().collect() == [["aa", "bb", "cc", "dd"], ["ee", "ff"]]
assert sc.textFile("in/a", 5).glom().collect() == [["aa", "bb"], ["cc"], ["dd"], ["ee"], ["ff"], []]
assert sc.textFile("in/b,in/b").collect() == ["x\ufffd"] * 2
Path("in/empty").touch()
assert (sc.textFile("in").count(), sc.textFile("in", 1).getNumPartitions()) == (7, 2)
assert sc.textFile("in/empty").map(lambda line: (line, 1)).reduceByKey(add).sortByKey().collect() == []
assert sc.wholeTextFiles("in/b").collect() == [(f"file:{os.getcwd()}/in/b", "x\ufffd\r\n")]
assert (sc.binaryFiles("c.gz").values().first(), sc.wholeTextFiles("c.gz").values().first()) == (packed, "zip\n")
assert repr(spark.read.text("in/a").rdd.first()) == "Row(value='aa')"
never_read = sc.textFile("missing").map(len)

row = Row("name", "pets")("Ada", [Row(kind="cat")])
assert (row.name, row["name"], row[0], "pets" in row) == ("Ada", "Ada", "Ada", True)
assert pickle.loads(pickle.dumps(row)).asDict(True) == {"name": "Ada", "pets": [{"kind": "cat"}]}
assert sc.parallelize([Row(a=1)] * 3).distinct().persist(StorageLevel.DISK_ONLY).first().a == 1

pairs = sc.parallelize([(5, "a"), (2, "b"), (3, "c"), (5, "d"), (0, "e")], 2)
assert pairs.reduceByKey(add).glom().collect() == [[(2, "b"), (0, "e")], [(5, "ad"), (3, "c")]]
assert pairs.partitionBy(3).keys().glom().collect() == [[3, 0], [], [5, 2, 5]]
letters = sc.parallelize("abcdefg", 1).distinct(3).glom().collect()
assert letters == [[letter for letter in "abcdefg" if hash(letter) % 3 == at] for at in range(3)]
joined = pairs.join(sc.parallelize([(3, "x", "dropped")], 3))
assert (joined.getNumPartitions(), joined.collect()) == (5, [(3, ("c", "x"))])
assert pairs.cache().join(sc.parallelize([(3, "x", "dropped")]).cache()).collect() == [(3, ("c", "x"))]
outer = pairs.fullOuterJoin(sc.parallelize([(9, "y"), (5, "z")]), 1).values().collect()
assert outer == [("a", "z"), ("d", "z"), ("b", None), ("c", None), ("e", None), (None, "y")]
big = sc.range(300_000).map(lambda n: (n % 1000, 1)).reduceByKey(add, 4).keys()
assert big.glom().map(sorted).collect() == [list(range(at, 1000, 4)) for at in range(4)]

step = 1
stepped = sc.range(2).map(lambda n: n + step)
assert stepped.collect() == [1, 2]
step = 10
assert (stepped.collect(), stepped.sum()) == ([1, 2], 21)


class Union(AccumulatorParam):
    def zero(self, value):
        return set()

    def addInPlace(self, value1, value2):
        return value1 | value2


seen = sc.accumulator(set(), Union())
pairs.foreach(lambda pair: seen.add({pair[0]}))
assert seen.value == {0, 2, 3, 5}

pairs.saveAsTextFile("out")
assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["_SUCCESS", "part-00000", "part-00001"]
spark.stop()
with SparkContext("local", "second") as second:
    assert second.parallelize("ab").glom().collect() == [["a", "b"]]
