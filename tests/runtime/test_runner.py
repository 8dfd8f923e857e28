import json
import os
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sequential import add, expected, note, notes, output, words, write_files

from mapducer import Context, MapducerError, mapducer, task
from mapducer.plan import ranges
from mapducer.runtime import executor

MEMORY, PROMISE = 64 * 2**20, 64 * 2**20 + 200e6


def test_task_tells_a_function_where_it_is(either):
    def mapfunc(path, handle):
        here = task()
        return [(here.partition, (here.start, here.attempt, here.rank == here.local_rank < 2, handle.read()))]

    def script():
        mapducer(mapfunc, lambda _, values: values, "in", "out", either.numkids(2), split=4)
        with Context(either.numkids(2)) as sc:
            return sc.range(3, numSlices=3).union(sc.range(1, numSlices=1)).map(lambda _: task().rank).collect()

    write_files({"a": "one\ntwo\n"})
    assert set(either.returned(2, script)[0]) <= {0, 1}
    assert output() == ["0 [(0, 0, True, 'one\\n')]", "1 [(4, 0, True, 'two\\n')]"]
    assert (task().rank, task().partition, task().start) == (0, 0, 0)


def test_a_task_that_went_missing_is_noticed_before_the_commit(monkeypatch):
    scatter = executor.scatter
    monkeypatch.setattr(executor, "scatter", lambda tasks, ranks: scatter(tasks[1:], ranks))
    write_files(3)
    with pytest.raises(MapducerError, match="exactly once"):
        mapducer(words, add, "in", "out", 1)
    assert not os.path.exists("out")


def test_one_report_covers_a_whole_script():
    with Context(1, report="report.json") as sc:
        sc.range(9).keyBy(bool).reduceByKey(max).count()
        sc.range(2).map(lambda _: time.sleep(0.01)).collect()
    stages = json.loads(Path("report.json").read_text())["stages"]
    assert [stage["name"].partition(":")[0] for stage in stages] == ["map", "count", "collect"]
    assert all(stage["seconds"] > 0 for stage in stages)


def test_stored_partitions_meet_wherever_they_lie(sc):
    left = sc.range(70, numSlices=7).keyBy(int).partitionBy(7, lambda key: key // 10).keys()
    right = sc.range(70, numSlices=7).map(str).cache()
    assert left.zip(right).collect() == [(n, str(n)) for n in range(70)]
    assert (left + right).coalesce(2).glom().collect() == [list(range(70)), list(map(str, range(70)))]
    assert sorted(left.cartesian(right).collect()) == sorted((a, str(b)) for a in range(70) for b in range(70))


@pytest.mark.parametrize("partitions", [97, 1000])
def test_partitions_that_share_buckets_and_tasks_keep_their_own_records(sc, partitions):
    pairs = sc.range(5000, numSlices=partitions).map(lambda n: (n % 1500, n)).cache()
    homes = dict(
        pairs.partitionBy(partitions).mapPartitionsWithIndex(lambda at, xs: [(k, at) for k, _ in xs]).collect()
    )
    groups = {key: list(range(key, 5000, 1500)) for key in range(1500)}
    for result, wanted in [
        (pairs.groupByKey(), groups),
        (pairs.reduceByKey(max), {key: values[-1] for key, values in groups.items()}),
        (pairs.reduceByKey(min).join(pairs.reduceByKey(max)), {k: (v[0], v[-1]) for k, v in groups.items()}),
    ]:
        held = result.glom().collect()
        assert {key: at for at, some in enumerate(held) for key, _ in some} == homes
        assert result.collect() == [pair for some in held for pair in some]
        assert result.collectAsMap() == wanted
    assert pairs.sortByKey().collect() == sorted(pairs.collect(), key=lambda pair: pair[0])
    assert sc.reports[-1].tasks < 200


def test_a_cache_that_is_filled_bit_by_bit_computes_each_record_once(solo):
    numbers = solo.range(400, numSlices=200).map(lambda n: note("computed") or n).cache()
    assert (numbers.first(), numbers.take(9), numbers.count()) == (0, list(range(9)), 400)
    assert (list(numbers.toLocalIterator()), len(notes("computed"))) == (list(range(400)), 400)


def test_an_error_shows_the_record(solo):
    with pytest.raises(MapducerError, match=r"(?s)at the record \('b', 0\).*ZeroDivisionError"):
        solo.parallelize(["a1", "b0"]).map(lambda x: (x[0], int(x[1]))).mapValues(lambda n: 1 / n).count()


SETS = st.lists(st.builds(range, st.integers(0, 20), st.integers(0, 20))).map(ranges.merged)


@given(SETS, SETS)
def test_ranges_behave_as_sets(some, others):
    def members(found):
        assert found == ranges.merged(found)
        return {number for stretch in found for number in stretch}

    assert members(ranges.without(some, others)) == members(some) - members(others)
    assert members(ranges.shared(some, others)) == members(some) & members(others)


def test_a_loop_of_unions_and_an_iterator_do_work_that_follows_their_size(solo, monkeypatch):
    united = solo.range(1)
    for _ in range(3000):
        united += solo.range(1)
    assert (united.count(), len(solo.reports)) == (3001, 1)
    sent, scatter = [], executor.scatter
    monkeypatch.setattr(executor, "scatter", lambda tasks, ranks: sent.extend(tasks) or scatter(tasks, ranks))
    assert list(solo.parallelize(list(range(40)), 40).toLocalIterator()) == list(range(40))
    assert sum(len(splits) for one in sent for runs in one.splits.values() for _, splits in runs) == 40


def test_a_loop_of_broadcasts_runs_in_flat_memory(solo):
    numbers, sizes = solo.range(4).cache(), []
    for turn in range(150):
        table = solo.broadcast(os.urandom(1_000_000))
        numbers, before = numbers.map(lambda n, table=table: n + len(table.value)).cache(), numbers
        assert numbers.max() == 3 + (turn + 1) * 1_000_000
        before.unpersist()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[30] < 30e6


def peaks(sc):
    return [max(report.per_rank[rank].peak_memory for report in sc.reports) for rank in range(sc.defaultParallelism)]


@pytest.mark.slow
def test_parallelize_sends_a_rank_only_its_slices(either):
    def script():
        with Context(either.numkids(4), memory=MEMORY) as sc:
            return sc.parallelize([os.urandom(1500) for _ in range(100_000)], 16).count(), peaks(sc)

    ((count, (_, *others)),) = either.returned(4, script)
    assert count == 100_000
    assert max(others) < PROMISE


@pytest.mark.slow
def test_a_product_of_big_records_stays_within_the_budget(mpich):
    def script():
        with Context(memory=MEMORY) as sc:
            big = sc.range(900, numSlices=1).map(lambda n: os.urandom(500_000))
            return sc.range(2).cartesian(big).map(lambda pair: len(pair[1])).sum(), peaks(sc)

    ((size, peak),) = mpich.returned(2, script)
    assert size == 2 * 900 * 500_000
    assert max(peak) < PROMISE


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_million_files_stay_within_the_budget(mpich):
    write_files({f"{number:03}": f"w{number % 7}" for number in range(1000)}, "seed")
    for folder in range(1000):
        os.makedirs(f"in/{folder:03}")
        for name in os.listdir("seed"):
            os.link(f"seed/{name}", f"in/{folder:03}/{name}")
    report = mpich.returned(8, lambda: mapducer(words, add, "in", "out", memory=MEMORY), timeout=3000)[0]
    assert output() == [line + "000" for line in expected(words, add, "seed")]
    assert report.files_in == 1_000_000
    assert max(rank.peak_memory for rank in report.per_rank) < PROMISE


def test_an_accumulators_method_is_a_function_like_any_other(sc):
    total = sc.accumulator(0)
    sc.range(10).foreach(total.add)
    assert total.value == 45
