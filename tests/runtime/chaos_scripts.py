"""`chaos_scripts.py NAME RANKS` runs a job and writes its answer. Each piece of work says when it starts."""

import sys
import time
from collections import Counter
from pathlib import Path

from sequential import expected, listed, note, output

from mapducer import Context, counter, mapducer

ROUNDS = 20
POINTS = [(number * 37 % 101, number * 53 % 103) for number in range(120)]


def starting(name):
    """The name goes to a file at once, and to the counters, which are sealed with the task."""
    note("started", name)
    counter(name).add()
    time.sleep(0.004)


def noting(stage):
    def step(index, records):
        starting(f"{stage} {index}")
        return records

    return step


def positions(path, handle):
    return ((word, (path, number)) for number, line in enumerate(handle) for word in line.split())


def noted_positions(path, handle):
    starting(path)
    return positions(path, handle)


def one_call(ranks):
    mapducer(noted_positions, listed, "in", "out", ranks, memory="64k", checkpoint="kept", overwrite=True)
    return output()


def three_shuffles(ranks):
    with Context(ranks, memory="256k", checkpoint="kept") as sc:
        seen = sc.accumulator(0)
        words = sc.textFile("in").mapPartitionsWithIndex(noting("read")).flatMap(str.split)
        counts = words.map(lambda word: seen.add(1) or (word, 1)).reduceByKey(int.__add__, 5)
        by_count = counts.mapPartitionsWithIndex(noting("count")).map(lambda pair: pair[::-1]).groupByKey(4)
        ordered = by_count.mapPartitionsWithIndex(noting("group")).mapValues(sorted).sortByKey(numPartitions=3)
        return ordered.mapPartitionsWithIndex(noting("sort")).collect(), seen.value


def plain_shuffles():
    counts = Counter(word for path in Path("in").iterdir() for word in path.read_text().split())
    words = {count: sorted(word for word in counts if counts[word] == count) for count in set(counts.values())}
    return sorted(words.items()), counts.total()


def nearest(centres, point):
    return min(centres, key=lambda centre: (centre[0] - point[0]) ** 2 + (centre[1] - point[1]) ** 2), (*point, 1)


def added(one, other):
    return tuple(map(sum, zip(one, other)))


def means(totals, step):
    """They are pushed aside a little, so that every round has other centres."""
    return sorted((x / count + step, y / count) for _, (x, y, count) in totals)


def kmeans(ranks):
    with Context(ranks, checkpoint="kept") as sc:
        points, centres = sc.parallelize(POINTS, 3).mapPartitionsWithIndex(noting("load")).cache(), POINTS[:4]
        for step in range(ROUNDS):
            assigned = points.mapPartitionsWithIndex(noting(step)).map(lambda point, at=centres: nearest(at, point))
            centres = means(assigned.reduceByKey(added, 2).collect(), step)
        return centres


def plain_kmeans():
    centres = POINTS[:4]
    for step in range(ROUNDS):
        totals = {}
        for centre, term in (nearest(centres, point) for point in POINTS):
            totals[centre] = added(totals.get(centre, (0, 0, 0)), term)
        centres = means(totals.items(), step)
    return centres


# Each job, the plain program that it must agree with, and about how many pieces of work it has.
JOBS = {
    "one call": (one_call, lambda: expected(positions, listed), 12),
    "three shuffles": (three_shuffles, plain_shuffles, 24),
    "k-means": (kmeans, plain_kmeans, 63),
}

if __name__ == "__main__":
    answer = repr(JOBS[sys.argv[1]][0](int(sys.argv[2])))
    note("answers", answer)
