"""What many partitions and a hot key cost, and k-means in batches. Run alone, it is the job that is timed."""

import json
import os
import sys
import time

import numpy as np

SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
PAIRS = int(8e6 * SCALE)


def pairs(sc, count):
    return sc.range(count, numSlices=8).map(lambda n: (n * 7919 % (PAIRS // 4), n))


def checksum(pairs):
    return pairs.map(lambda pair: pair[0] * pair[1] % 1009).sum()


def shuffled(sc, case, partitions):
    many, count = pairs(sc, PAIRS), int(partitions)
    if case == "reduceByKey":
        return checksum(many.reduceByKey(lambda a, b: a + b, count))
    if case == "join":
        return checksum(many.join(pairs(sc, PAIRS // 4), count).mapValues(sum))
    return checksum(many.sortByKey(True, count))


def skewed(sc):
    """The pairs that each rank joins, when two fifths of them have one key."""
    import mapducer

    many = sc.range(PAIRS, numSlices=32).map(lambda n: (0 if n % 5 < 2 else n % (PAIRS // 4), n))
    joined = many.join(pairs(sc, PAIRS // 4))
    shares = joined.mapBatches(lambda batch: mapducer.Batch([mapducer.task().rank], len(batch)))
    return list(shares.reduceByKey("sum").collectAsMap().values())


def kmeans(sc):
    """The answer of dataset_script.kmeans."""
    import data
    import pyarrow.compute as pc

    from mapducer import Batch

    def parse(lines):
        return np.from_dlpack(pc.ascii_split_whitespace(lines).flatten().cast("float64")).reshape(len(lines), -1)

    def nearest(points, centres):
        points = np.from_dlpack(points.storage.flatten()).reshape(len(points), -1)
        distances = points @ (-2 * centres.T)
        distances += np.square(centres).sum(1)
        return Batch(distances.argmin(1), points)

    points = sc.textFile(str(data.points())).mapBatches(parse).cache()
    centres = np.random.default_rng(0).uniform(0, 1000, (8, 4))
    for _ in range(10):
        means = points.mapBatches(lambda points, centres=centres: nearest(points, centres)).reduceByKey("mean")
        centres = np.array([mean for _, mean in sorted(means.collect())])
    return centres.round(6).tolist()


def measured(*arguments, ranks=2):
    """The quickest time, the answer and the peak memory. Starting the Context is not counted."""
    import harness

    runs = [
        json.loads(harness.run(harness.launched(__file__, *arguments, ranks=ranks))) for _ in range(harness.repeats)
    ]
    seconds, answer, peak = min(runs)
    return harness.Timed(seconds, answer), f"peak {peak / 1e6:.0f} MB a rank"


def partitions():
    """8 million pairs in 1,000 and 10,000 partitions, beside 2; and a join with a hot key on 8 ranks."""
    from harness import note, row

    for case in ("reduceByKey", "join", "sortByKey"):
        few = {"2 partitions": measured("shuffled", case, 2)[0]}
        for count in (1000, 10_000):
            many, peak = measured("shuffled", case, count)
            row(f"{case}, {count:,} partitions", many, few, notes=peak)
    shares = measured("skewed", ranks=8)[0].answer
    assert sum(shares) == PAIRS
    note(
        "join, 40% on one key",
        "",
        "",
        "",
        "",
        "",
        f"the busiest of 8 ranks joins {max(shares) * 8 / PAIRS:.2f}× the mean",
    )


def batched_kmeans():
    """k-means with mapBatches, beside PySpark's per-record script."""
    import data
    from harness import HERE, PYTHON, Timed, row, run

    data.points()
    _, *spark = json.loads(run([PYTHON, HERE / "dataset_script.py", "pyspark", "kmeans"]))
    row("datasets: kmeans, mapBatches", measured("kmeans")[0], {"PySpark": Timed(*spark)})


if __name__ == "__main__":
    from mapducer import Context

    with Context(memory="256m") as sc:
        sc.parallelize(range(4), 4).map(lambda n: (n, np.ones(1))).reduceByKey(lambda a, b: a + b).count()
        started = time.perf_counter()
        answer = globals()[sys.argv[1]](sc, *sys.argv[2:])
        seconds = time.perf_counter() - started
        print(json.dumps([seconds, answer, max(rank.peak_memory for report in sc.reports for rank in report.per_rank)]))
