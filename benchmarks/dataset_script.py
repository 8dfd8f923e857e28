"""One script for both systems: `dataset_script.py pyspark|spark-submit|mapducer|dask CASE...`.

The mode `spark-submit` is PySpark's own code, and must be started by `mapducer spark-submit`.
It prints each case's seconds and answer as JSON. The context is started and warmed up before any timing.
"""

import json
import os
import sys
import time
import zlib

import data
import numpy as np


def spark_context():
    from pyspark import SparkConf, SparkContext

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {"driver.host": "127.0.0.1", "driver.memory": "8g", "python.worker.memory": "4g", "ui.enabled": "false"}
    return SparkContext(
        "local[2]", conf=SparkConf().setAll((f"spark.{name}", value) for name, value in settings.items())
    )


def digest(dataset):
    return dataset.map(lambda record: zlib.crc32(repr(record).encode())).sum()


def fields(sc, folder):
    return sc.textFile(str(folder)).map(lambda line: line.split("\t"))


def word_count(sc):
    words = sc.textFile(str(data.words())).flatMap(str.split)
    return words.map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b).top(10, key=lambda pair: pair[1])


def group(sc):
    moments = fields(sc, data.few_events()).map(lambda row: (row[0], int(row[1])))
    return digest(moments.groupByKey().mapValues(lambda times: (len(times), max(times) - min(times))))


def join(sc):
    pages, regions = (
        fields(sc, folder).map(lambda row: (row[0], row[-1])) for folder in (data.few_events(), data.users())
    )
    return digest(pages.join(regions))


def sort(sc):
    ordered = fields(sc, data.few_events()).map(lambda row: (row[1] + row[0], row[2])).sortByKey()
    return ordered.count(), ordered.take(5)


def distinct(sc):
    return sc.textFile(str(data.events())).map(lambda line: line[:8]).distinct().count()


def pagerank(sc):
    def shares(page):
        targets, rank = page[1]
        return [(target, rank / len(targets)) for target in targets]

    links = sc.textFile(str(data.edges())).map(lambda line: tuple(line.split())).groupByKey(2).mapValues(list).cache()
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(10):
        received = links.join(ranks, 2).flatMap(shares).reduceByKey(lambda a, b: a + b, 2)
        ranks = received.mapValues(lambda total: 0.15 + 0.85 * total)
    return [(page, round(rank, 6)) for page, rank in ranks.top(10, key=lambda pair: pair[1])]


def kmeans(sc):
    points = sc.textFile(str(data.points())).map(lambda line: np.array(line.split(), float)).cache()
    centres = np.random.default_rng(0).uniform(0, 1000, (8, 4))
    for _ in range(10):
        nearest = points.map(
            lambda point, centres=centres: (int(np.square(centres - point).sum(1).argmin()), (point, 1))
        )
        totals = nearest.reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1])).collect()
        centres = np.array([total / count for _, (total, count) in sorted(totals)])
    return centres.round(6).tolist()


def tiny_action(sc):
    numbers = sc.parallelize(range(100)).map(lambda n: n + 1)
    return [numbers.sum() for _ in range(TINY_ACTIONS)]


TINY_ACTIONS = 50


def dask_word_count(pool):
    import dask.bag

    words = dask.bag.read_text(f"{data.words()}/*", encoding="utf-8").str.split().flatten()
    return words.frequencies().topk(10, key=1).compute(scheduler="processes", pool=pool)


def measure(context, cases):
    for case in cases:
        started = time.perf_counter()
        answer = globals()[case](context)
        print(json.dumps([case.removeprefix("dask_"), time.perf_counter() - started, answer]), flush=True)


if __name__ == "__main__":
    system, *cases = sys.argv[1:]
    if system == "dask":
        from concurrent.futures import ProcessPoolExecutor

        import dask.bag

        with ProcessPoolExecutor(2) as pool:
            dask.bag.range(4, 4).sum().compute(scheduler="processes", pool=pool)
            measure(pool, ["dask_word_count"])
    else:
        from mapducer import Context

        with Context() if system == "mapducer" else spark_context() as sc:
            sc.parallelize(range(4), 4).map(lambda n: (n, np.ones(1))).reduceByKey(lambda a, b: a + b).count()
            measure(sc, cases)
