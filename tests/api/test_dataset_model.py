"""Seeded random chains of operations, against the same operations on plain lists."""

import operator
import random
from collections import Counter
from functools import reduce

import pytest

from mapducer import Context


def grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def by_key(function):
    return lambda pairs, other: [(key, function(values)) for key, values in grouped(pairs).items()]


def joined(keep_left, keep_right):
    def model(pairs, other):
        lefts, rights = grouped(pairs), grouped(other)
        return [
            flat((key, (left, right)))
            for key in {**lefts, **rights}
            for left in lefts.get(key, [None] * keep_right)
            for right in rights.get(key, [None] * keep_left)
        ]

    return model


def flat(pair):
    return pair[0], (pair[1][0] or -1) * 3 + (pair[1][1] or -2)


def rekey(pair):
    return (pair[1] * 7 + 1) % 23, pair[0]


def fan_out(pair):
    return [pair] * (pair[1] % 3)


def appended(values, value):
    values.append(value)
    return values


# name: (on a dataset, with another and a number of partitions; on lists; what it does to the order)
KEEPS, LOSES, SETS = "keeps", "loses", "sets"
OPERATIONS = {
    "map": (lambda d, o, n: d.map(rekey), lambda p, o: list(map(rekey, p)), KEEPS),
    "flatMap": (lambda d, o, n: d.flatMap(fan_out), lambda p, o: [y for x in p for y in fan_out(x)], KEEPS),
    "filter": (lambda d, o, n: d.filter(lambda p: p[1] % 4), lambda p, o: [x for x in p if x[1] % 4], KEEPS),
    "mapValues": (lambda d, o, n: d.mapValues(abs), lambda p, o: [(k, abs(v)) for k, v in p], KEEPS),
    "glom": (lambda d, o, n: d.glom().flatMap(iter), lambda p, o: p, KEEPS),
    "cache": (lambda d, o, n: d.cache(), lambda p, o: p, KEEPS),
    "unpersist": (lambda d, o, n: (d.cache().take(3), d.unpersist())[1], lambda p, o: p, KEEPS),
    "checkpoint": (lambda d, o, n: (d.checkpoint(), d)[1], lambda p, o: p, KEEPS),
    "localCheckpoint": (lambda d, o, n: (d.localCheckpoint(), d)[1], lambda p, o: p, KEEPS),
    "coalesce": (lambda d, o, n: d.coalesce(n), lambda p, o: p, KEEPS),
    "zip": (lambda d, o, n: d.keys().zip(d.values().cache()), lambda p, o: p, KEEPS),
    "union": (lambda d, o, n: d + o, lambda p, o: p + o, LOSES),
    "repartition": (lambda d, o, n: d.repartition(n), lambda p, o: p, LOSES),
    "partitionBy": (lambda d, o, n: d.partitionBy(n, abs if n % 2 else None), lambda p, o: p, LOSES),
    "sortWithin": (lambda d, o, n: d.repartitionAndSortWithinPartitions(n), lambda p, o: p, LOSES),
    "distinct": (lambda d, o, n: d.distinct(n), lambda p, o: list(set(p)), LOSES),
    "reduceByKey": (lambda d, o, n: d.reduceByKey(lambda a, b: a + b, n), by_key(sum), LOSES),
    "max": (lambda d, o, n: d.reduceByKey(max), by_key(max), LOSES),
    "foldByKey": (lambda d, o, n: d.foldByKey(0, operator.xor), by_key(lambda v: reduce(operator.xor, v)), LOSES),
    "aggregateByKey": (
        lambda d, o, n: d.aggregateByKey([], appended, operator.add, n).mapValues(len),
        by_key(len),
        LOSES,
    ),
    "groupByKey": (lambda d, o, n: d.groupByKey(n).mapValues(min), by_key(min), LOSES),
    "join": (lambda d, o, n: d.join(o).map(flat), joined(False, False), LOSES),
    "leftOuterJoin": (lambda d, o, n: d.leftOuterJoin(o, n).map(flat), joined(True, False), LOSES),
    "rightOuterJoin": (lambda d, o, n: d.rightOuterJoin(o).map(flat), joined(False, True), LOSES),
    "fullOuterJoin": (lambda d, o, n: d.fullOuterJoin(o, n).map(flat), joined(True, True), LOSES),
    "intersection": (lambda d, o, n: d.intersection(o), lambda p, o: list(set(p) & set(o)), LOSES),
    "subtract": (lambda d, o, n: d.subtract(o, n), lambda p, o: [x for x in p if x not in set(o)], LOSES),
    "subtractByKey": (lambda d, o, n: d.subtractByKey(o), lambda p, o: [x for x in p if x[0] not in dict(o)], LOSES),
    "cartesian": (
        lambda d, o, n: (
            d.coalesce(2).cartesian(o.keys().filter(lambda k: k < 2).coalesce(2)).map(lambda c: (c[1], c[0][1]))
        ),
        lambda p, o: [(k, v) for _, v in p for k, _ in o if k < 2],
        LOSES,
    ),
    "sortBy": (lambda d, o, n: d.sortBy(lambda p: p, n % 2 == 0, n), None, SETS),
    "sortByKey": (lambda d, o, n: d.sortByKey(n % 2 == 0, n), None, KEEPS),
}


def check_chain(sc, seed):
    draw = random.Random(seed)

    def source(size):
        pairs = [(int(draw.paretovariate(0.6)) % 50, draw.randrange(-9, 30)) for _ in range(size)]
        return sc.parallelize(pairs, draw.randint(1, 5)), pairs

    (dataset, pairs), ordered, names = source(draw.choice([0, 3, 200, 2000])), True, []
    others = [source(25)]
    for _ in range(draw.randint(1, 6)):
        name, count = draw.choice(list(OPERATIONS)), draw.randint(1, 5)
        operation, model, order = OPERATIONS[name]
        other, other_pairs = draw.choice(others)
        names.append((name, count))
        dataset = operation(dataset, other, count)
        sort_key = operator.itemgetter(0) if name == "sortByKey" else None
        pairs = model(pairs, other_pairs) if model else sorted(pairs, key=sort_key, reverse=count % 2 == 1)
        ordered = order == SETS or (ordered and order == KEEPS)
        if len(pairs) < 40:
            others.append((dataset, pairs))
        if len(pairs) > 20_000:
            break
        if draw.random() < 0.3:
            assert dataset.count() == len(pairs), (seed, names)
    result = dataset.collect()
    assert Counter(result) == Counter(pairs), (seed, names)
    assert not ordered or result == pairs, (seed, names)
    assert dataset.take(7) == result[:7], (seed, names)


@pytest.mark.parametrize(("ranks", "options"), [(1, {"memory": "8k"}), (2, {}), (3, {"memory": "64k", "usedb": True})])
@pytest.mark.parametrize("chains", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_random_chains(launcher, ranks, options, chains):
    first_seed = 1000 * (ranks + 10 * len(launcher.name))

    def script():
        with Context(launcher.numkids(ranks), **options) as sc:
            sc.setCheckpointDir("kept")
            for seed in range(first_seed, first_seed + chains):
                check_chain(sc, seed)
            return sc.defaultParallelism

    assert launcher.returned(ranks, script, 600) == [ranks]
