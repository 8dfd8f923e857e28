"""Joins that spread a hot key over the ranks, or send a small side to all of them."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from simulated_world import Network

import mapducer
from mapducer import Batch, Context
from mapducer.plan import joins
from mapducer.runtime.store import Held, Store
from mapducer.storage.budget import Budget
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile, Spool
from mapducer.storage.workspace import Workspace

KINDS = {"join": (0, 0), "leftOuterJoin": (1, 0), "rightOuterJoin": (0, 1), "fullOuterJoin": (1, 1)}
BIG = [("hot" if n % 5 < 2 else "lonely" if n % 5 == 2 else n % 701, n % 3) for n in range(2400)]
OTHER = [(n, -n) for n in range(300, 900)] + [("hot", "a"), ("hot", "b"), (400, None)]


@pytest.fixture(scope="module")
def sc():
    with Context(numkids=3) as context:
        yield context


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(joins, "_WORTH_SPREADING", 0)


def plainly(left, right, keep_left, keep_right):
    sides = defaultdict(lambda: ([], []))
    for at, pairs in enumerate((left, right)):
        for key, value in pairs:
            sides[key][at].append(value)
    return Counter(
        (key, (mine, theirs))
        for key, (lefts, rights) in sides.items()
        for mine in lefts or [None] * keep_right
        for theirs in rights or [None] * keep_left
    )


@pytest.mark.parametrize(
    "other, partitions, kinds",
    [(OTHER, 4, KINDS), (OTHER, 100, ["fullOuterJoin"]), (OTHER[-40:], 4, KINDS), ([], 4, ["leftOuterJoin"])],
)
def test_results_are_those_of_a_plain_join(sc, other, partitions, kinds):
    for kind in kinds:
        for left, right in [(BIG, other), (other, BIG)]:
            joined = getattr(sc.parallelize(left, 2), kind)(sc.parallelize(right, 2), partitions)
            counted = joined.map(lambda pair: (pair, 1)).reduceByKey("sum", 3)
            assert counted.collectAsMap() == plainly(left, right, *KINDS[kind])


def test_a_reader_of_partitions_finds_each_key_in_one(sc):
    joined = sc.parallelize(BIG, 2).join(sc.parallelize(OTHER, 2), 4)
    homes = joined.mapPartitionsWithIndex(lambda at, pairs: {(key, at) for key, _ in pairs}).countByKey()
    assert set(homes.values()) == {1}
    assert joined.count() == joined.cache().count() == plainly(BIG, OTHER, 0, 0).total()


def pairs_by_rank(joined):
    return joined.mapBatches(lambda batch: Batch([mapducer.task().rank], len(batch))).reduceByKey("sum").collectAsMap()


def skewed(sc):
    def make(numbers):
        numbers = numbers.to_numpy()
        return Batch(np.where(numbers % 5 < 2, 7, numbers % 20_000), numbers)

    return sc.range(120_000, numSlices=6).mapBatches(make)


def test_a_key_with_two_fifths_of_the_rows_is_shared(sc):
    shares = pairs_by_rank(skewed(sc).join(sc.range(20_000).map(lambda n: (n, n))))
    assert sum(shares.values()) == 120_000 and max(shares.values()) < 1.25 * 40_000


def test_a_small_side_spares_the_big_one_its_shuffle(sc):
    shares = pairs_by_rank(skewed(sc).leftOuterJoin(sc.parallelize([(7, "seven")])))
    assert sum(shares.values()) == 120_000 and len(shares) > 1
    assert sum(report.bytes_shuffled for report in sc.reports) < 10_000


@pytest.mark.parametrize("ranks, memory", [(1, "1m"), (3, "1m"), (3, "64m")])
def test_a_side_that_is_not_small_after_all(ranks, memory):
    with Context(numkids=ranks, memory=memory) as sc:
        wide = sc.range(10).map(lambda n: (n, str(n) * 300_000))
        joined = sc.range(200).map(lambda n: (n % 20, n)).join(wide)
        assert joined.map(lambda pair: pair[1][1].count(str(pair[0]))).sum() == 100 * 300_000


def test_a_small_side_crosses_the_network_once_for_each_node():
    network, side = Network.of(4, 4), Pairs(pa.array(np.arange(200_000)))

    def work(world):
        store = Store(space := Workspace(Budget(1 << 30), Spool(1 << 30, None)))
        if not world.rank:
            store.units[7][0] = Held(Pile(space.spool))
            store.pile(7, 0).extend([side])
        with store.sharing(world, 7):
            is_whole = Pairs.concat(store.pile(7, 0)).keys.equals(side.keys)
        return is_whole, store.pile(7, 0).rows

    assert network.run(work) == [(True, len(side))] + [(True, 0)] * 15
    assert network.bytes_between_nodes() < 3.1 * side.keys.nbytes
