import ast
import functools
import math
import operator
import os
import random
import signal
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from launchers import ROOT, is_running, wait_for
from sequential import add, expected, leftovers, note, notes, output, parts, words, write_prose
from test_keys_and_values import CASES, shown

from mapducer import AccumulatorParam, Context, MapducerError, mapducer


def test_only_rank_0_runs_the_script_and_a_failure_leaves_the_context_usable(launcher):
    write_prose()

    def script():
        try:
            with Context(launcher.numkids(3)) as sc:
                print("once")
                secret = random.random()
                seen = sc.range(3).map(lambda _: (secret, os.getpid())).collect()
                with pytest.raises(MapducerError, match=r"(?s)partition 2 .*ZeroDivisionError"):
                    sc.range(3).map(lambda n: (1 / (n - 2), n)).groupByKey().count()
                assert {value for value, _ in seen} == {secret}
                assert (os.getpid() in dict(map(reversed, seen))) == bool(launcher.mpiexec)
            with Context(2) as sc:
                assert sc.range(100).map(lambda n: (n % 2, n)).reduceByKey(max).collectAsMap() == {0: 98, 1: 99}
            mapducer(lambda path, handle: words(path, handle), add, "in", "out", launcher.numkids(3))
        finally:
            print("finally")
        return len({pid for _, pid in seen})

    assert launcher.call(3, script).succeed().out == "once\nfinally\n"
    assert len(parts()) == 3
    assert output() == expected(words, add)


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise SystemExit(7)", 7), ("1 / 0", 1), ("bad.count()", 1)])
def test_the_job_ends_with_the_driver(launcher, ending, status):
    source = f"""
from mapducer import Context
sc = Context({launcher.numkids(2)}, usedb=True)
bad = sc.range(9).cache().map(lambda n: 1 / n)
assert sc.range(9999).cache().count() == 9999
{ending}
"""
    run = launcher.script(2, source).finish()
    assert (run.returncode, run.err.count("ZeroDivisionError")) == (status, int(status == 1))
    assert ending == "1 / 0" or not leftovers()


def test_the_scripts_classes_travel_and_keep_their_globals(either):
    source = f"""
from dataclasses import dataclass
from mapducer import Context
FACTOR = 1

@dataclass(frozen=True)
class Point:
    x: int
    def scaled(self):
        return self.x * FACTOR

with Context({either.numkids(2)}) as sc:
    points = sc.range(6).map(lambda n: Point(n % 2)).distinct().collect()
    FACTOR = 10
    print(sorted(point.scaled() for point in points), type(points[0]) is Point)
"""
    assert either.script(2, source).succeed().out == "[0, 10] True\n"


def test_what_cannot_be_pickled_is_named(sc):
    lock, numbers = threading.Lock(), sc.range(3)
    for function, message in [(lambda n: lock, "cannot send <unlocked _thread.lock"), (lambda n: numbers, "a dataset")]:
        with pytest.raises(MapducerError, match=message):
            numbers.map(function).count()


@pytest.mark.parametrize("case", CASES)
def test_keys_and_values(sc, case):
    files, wanted = CASES[case], {}
    for key, value in (pair for file in files for pair in file):
        wanted.setdefault(key, []).append(value)
    pairs = sc.parallelize(files, len(files)).flatMap(iter).cache()
    for groups in (pairs.groupByKey(), pairs.mapValues(lambda value: [value]).reduceByKey(operator.add)):
        assert sorted((ascii(k), shown(k, v)) for k, v in groups.collect()) == sorted(
            (ascii(k), shown(k, v)) for k, v in wanted.items()
        )


@pytest.mark.parametrize("step", ["map", "flatMap", "filter", "keyBy", "foreach", "sortBy"])
def test_a_leaked_stop_iteration_is_an_error(solo, step):
    with pytest.raises(MapducerError, match="StopIteration"):
        getattr(solo.range(3), step)(lambda n: next(iter([]))).count()


def test_each_key_gets_a_fresh_zero(sc):
    pairs = sc.range(30).keyBy(lambda n: n % 3)
    lists = pairs.aggregateByKey([], lambda some, n: some.append(n) or some, operator.iadd).collectAsMap()
    assert lists == {key: list(range(key, 30, 3)) for key in range(3)}
    assert sc.range(6).aggregate([], lambda some, n: some.append(n) or some, operator.iadd) == list(range(6))


def test_a_step_that_mutates_records_does_not_reach_stored_ones(sc):
    def grow(pair):
        pair[1].append(0)
        return pair

    pairs = [(n, [n]) for n in range(5)]
    for stored in (sc.parallelize(pairs), sc.parallelize(pairs).cache(), sc.range(5).groupBy(int)):
        assert (
            sorted(stored.map(grow).collect()) == sorted(stored.map(grow).collect()) == [(n, [n, 0]) for n in range(5)]
        )


@pytest.mark.parametrize(("function", "values"), [(max, [1.0, math.nan]), (operator.add, [1e308, 1e308, -1e308])])
def test_odd_floats_are_reduced_as_the_function_would(solo, function, values):
    pairs = solo.parallelize([(0, value) for value in values])
    assert pairs.reduceByKey(function).collect() == [(0, functools.reduce(function, values))]


def test_statistics_of_narrow_numpy_numbers(sc):
    numbers = sc.parallelize(np.array([100, 200] * 50, np.uint8))
    assert (numbers.mean(), numbers.stdev()) == pytest.approx((150, 50))


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["sort", "join", "group"])
def test_ten_times_the_budget_stays_within_it(mpich, operation):
    budget, rows = 64 * 2**20, 12_000_000  # each rank's share of these 112-byte rows is ten budgets

    def script():
        with Context(memory=budget) as sc:
            pairs = sc.range(rows, numSlices=8).map(lambda n: (n * 7919 % rows // 3, f"{n:0100}"))
            others = sc.range(rows // 3).map(lambda n: (n, n))
            result = {"sort": pairs.sortByKey(), "join": pairs.join(others), "group": pairs.groupByKey()}[operation]
            return result.count(), max(rank.peak_memory for report in sc.reports for rank in report.per_rank)

    ((count, peak),) = mpich.returned(2, script, timeout=600)
    assert count == (rows // 3 if operation == "group" else rows)
    assert peak < budget + 200e6


def test_ints_join_equal_floats(sc):
    assert sc.range(10).keyBy(int).join(sc.range(10).keyBy(float)).count() == 10


def test_sums_of_floats_do_not_depend_on_the_partitions(sc):
    values = [random.Random(n).uniform(-1e9, 1e9) for n in range(9000)]
    for slices in (1, 7):
        totals = sc.parallelize(values, slices).keyBy(lambda _: 0).reduceByKey(lambda a, b: a + b)
        assert totals.collect() == [(0, math.fsum(values))]


@pytest.mark.parametrize(("replace", "fraction"), [(False, 0.3), (True, 0.3), (True, 2.5)])
def test_seeded_samples_repeat_and_differ_between_partitions(sc, replace, fraction):
    twins = sc.parallelize([*range(4000)] * 2, 2).glom().flatMap(lambda some: range(4000))
    first, second = twins.sample(replace, fraction, 7).glom().collect()
    assert [first, second] == twins.sample(replace, fraction, 7).glom().collect()
    assert first != second
    assert len(first) == pytest.approx(4000 * fraction, rel=0.1)
    assert (len(set(first)) < len(first)) == replace


def test_random_split_and_take_sample(sc):
    numbers = sc.range(3000)
    small, big = (part.collect() for part in numbers.randomSplit([1, 2]))
    assert sorted(small + big) == list(range(3000))
    assert 800 < len(small) < 1200
    assert numbers.takeSample(False, 9, 1) == numbers.takeSample(False, 9, 1) != numbers.takeSample(False, 9, 2)
    assert sorted(numbers.takeSample(False, 9999)) == list(range(3000))
    assert len(sc.range(2).takeSample(True, 50)) == 50


def test_accumulators_count_each_task_once_under_retries():
    class Union(AccumulatorParam):
        def zero(self, value):
            return set()

        def addInPlace(self, left, right):
            return left | right

    with Context(2, retries=1) as sc:
        total, seen, weights = sc.accumulator(100), sc.accumulator({"start"}, Union()), sc.broadcast({"n": 2})

        def tally(n):
            total.add(weights.value["n"])
            seen.add({n % 2})
            if n % 10 == 9 and not notes(f"failed{n}"):
                note(f"failed{n}")
                raise OSError
            return n, n

        grouped = sc.range(40, numSlices=4).map(tally).groupByKey()
        assert grouped.count() == grouped.count() == 40
        assert (total.value, seen.value) == (180, {"start", 0, 1})
        with pytest.raises(MapducerError, match="only in the driver"):
            sc.range(1).foreach(lambda n: total.value)


def test_a_shuffle_keeps_the_values_that_its_functions_captured(sc):
    pairs = sc.parallelize([(0, 0)])
    for step in range(4):
        shared = sc.broadcast(step)
        pairs = pairs.mapValues(lambda total: total + step + shared.value).reduceByKey(max)  # noqa: B023
    shared = None
    assert pairs.collect() == [(0, 12)]


def test_plans_are_lazy_and_take_reads_only_what_it_needs(solo):
    numbers = solo.range(10**12, numSlices=100).map(lambda n: note("read") or n)
    numbers.keyBy(str).sortByKey().join(numbers.keyBy(str)).cache()
    assert not notes("read")
    assert numbers.take(3) == [0, 1, 2]
    assert len(notes("read")) == 3


def test_shuffles_and_caches_are_reused_then_freed():
    def disk_used():
        return sum(path.stat().st_size for path in Path("scratch").rglob("*.mdb"))

    with Context(1, usedb=True) as sc:
        pairs = sc.range(50).map(lambda n: note("computed") or (n, "x" * 200_000))
        grouped = pairs.groupByKey()
        assert grouped.count() == grouped.mapValues(len).count() == 50
        assert len(notes("computed")) == 50
        assert b"+-(1) groupByKey [stored]\n   | (1) map" in grouped.toDebugString()
        del grouped
        assert disk_used() > 5e6
        assert sc.range(1).count() == 1
        assert disk_used() == 0
        assert pairs.cache().count() == pairs.count() == pairs.unpersist().count() == 50
        assert len(notes("computed")) == 150
        assert disk_used() == 0


@pytest.mark.parametrize("function", [None, abs])
def test_a_join_of_data_partitioned_alike_moves_nothing(sc, function):
    left, right = (sc.range(999).keyBy(int).partitionBy(5, function).cache() for _ in range(2))
    assert left.count() == right.count()
    assert sum(report.bytes_shuffled for report in sc.reports) > 0
    assert left.mapValues(str).join(right).reduceByKey(max).count() == 999
    assert sum(report.bytes_shuffled for report in sc.reports) == 0


def test_sorts_are_range_partitioned_and_external(sc):
    ordered = sc.range(300_000).map(lambda n: f"{n * 7919 % 300_000:06}").sortBy(str, numPartitions=4)
    sizes = ordered.mapPartitions(lambda some: [sum(1 for _ in some)]).collect()
    assert sum(report.bytes_spilled for report in sc.reports) > 0
    assert all(50_000 < size < 100_000 for size in sizes)
    assert ordered.collect() == [f"{n:06}" for n in range(300_000)]


def test_a_hot_keys_values_outlive_their_turn(sc):
    groups = sc.range(200_000).groupBy(lambda n: min(n, 3), 1).glom()
    assert groups.map(lambda some: {key: len(list(values)) for key, values in some}).first()[3] == 199_997


def test_numpy_arrays_are_values(sc):
    arrays = sc.range(90).map(lambda n: (n % 2, np.full((2, 2), n, np.float32))).cache()
    assert np.array_equal(arrays.reduceByKey(operator.add).lookup(1)[0], np.full((2, 2), 45**2, np.float32))
    assert np.allclose(arrays.values().mean(), 44.5)


@pytest.mark.parametrize("acts", [True, False])
def test_1000_iterations_of_map_and_cache(solo, acts):
    numbers, sizes = solo.parallelize(["x" * 300_000]), []
    for _ in range(1000):
        numbers = numbers.map(lambda text: text + "y").cache()
        if acts:
            numbers.count()
            sizes.append(psutil.Process().memory_info().rss)
    assert numbers.map(len).collect() == numbers.unpersist().map(len).collect() == [301_000]
    assert not acts or sizes[-1] - sizes[100] < 50e6


def test_long_chains_of_steps_and_unions(solo):
    numbers = united = solo.range(2)
    for _ in range(2000):
        numbers = numbers.map(lambda n: n + 1)
    for _ in range(300):
        united += solo.range(1)
    assert (numbers.collect(), united.count()) == ([2000, 2001], 302)


def test_a_checkpoint_cuts_the_lineage_and_outlives_a_killed_kid():
    def die_once(n):
        if n == 3 and not notes("died"):
            note("died", os.getpid())
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    with Context(2, retries=1) as sc:
        with pytest.raises(MapducerError, match="setCheckpointDir"):
            sc.range(1).checkpoint()
        sc.setCheckpointDir("kept")
        saved, local = sc.range(8).map(lambda n: note("computed") or n), sc.range(8)
        saved.checkpoint()
        local.localCheckpoint()
        assert saved.count() == local.count() == 8
        assert saved.isCheckpointed()
        assert b"map" not in saved.toDebugString()
        assert saved.cache().map(die_once).sum() == 28
        assert len(notes("computed")) == 8
        with pytest.raises(MapducerError, match="lost with a worker"):
            local.count()
        pids = sc.range(2).map(lambda _: os.getpid()).collect()
    wait_for(lambda: not any(map(is_running, pids)))
    assert not os.listdir("kept")
    with pytest.raises(MapducerError, match="stopped"):
        saved.count()


def test_pipe(sc):
    assert sc.range(3).pipe("sed 's/^/$HOME /'").collect() == ["$HOME 0", "$HOME 1", "$HOME 2"]
    assert sc.range(3).pipe("grep 1").collect() == ["1"]
    for failing in (sc.range(3).pipe("grep 1", checkCode=True), sc.range(3).pipe("no-such-program")):
        with pytest.raises(MapducerError, match="status 1"):
            failing.collect()


@pytest.mark.parametrize("action", ["first", "min", "max"])
def test_an_empty_dataset_has_no(solo, action):
    with pytest.raises(ValueError, match="empty dataset"):
        getattr(solo.emptyRDD(), action)()


def exact_pagerank():
    links = np.array([[0, 0, 1, 0], [0.5, 0, 0, 0], [0.5, 1, 0, 1], [0, 0, 0, 0]])
    return dict(zip("abcd", np.linalg.solve(np.eye(4) - 0.85 * links, np.full(4, 0.15))))


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("pi", pytest.approx(math.pi, abs=0.01)),
        ("documents", [("the", 4), ("tide", 3), ("out", 2)]),
        ("kmeans", [pytest.approx(centre, abs=0.1) for centre in ([0, 0], [10, 0], [5, 8])]),
        ("logistic_regression", pytest.approx([2, -1, 0.5], abs=0.06)),
        ("pagerank", pytest.approx(exact_pagerank(), abs=0.002)),
        ("csv_join", [("Cork", 480), ("Oban", 2545)]),
    ],
)
def test_examples(either, name, answer):
    assert ast.literal_eval(either.start(3, ROOT / f"examples/{name}.py").succeed().out) == answer
