"""With memory="64m", no shape of records takes a rank past 264 MB."""

import numpy as np
import pytest

from mapducer import Batch, Context, mapducer

pytestmark = pytest.mark.slow

PROMISE = (64 << 20) + 200e6


def call(launcher, tmp_path, mapfunc, reducefunc, **options):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    ranks = launcher.numkids(2)
    (report, *_) = launcher.returned(
        2, lambda: mapducer(mapfunc, reducefunc, "*.txt", "out", numkids=ranks, memory="64m", **options)
    )
    assert max(rank.peak_memory for rank in report.per_rank) < PROMISE
    return report


def script(launcher, action):
    def run():
        with Context(launcher.numkids(2), memory="64m") as sc:
            return action(sc), max(rank.peak_memory for report in sc.reports for rank in report.per_rank)

    result, peak = launcher.returned(2, run)[0]
    assert peak < PROMISE
    return result


def test_tiny_values_and_then_big_ones(mpich, tmp_path):
    def mapfunc(path, handle):
        return ((n, "x" * (1 if n < 20_000 else 150_000)) for n in range(22_000 if "a.txt" in path else 1))

    assert call(mpich, tmp_path, mapfunc, lambda key, values: len(values)).records_out == 22_000


def test_a_big_result_for_each_key(mpich, tmp_path):
    def mapfunc(path, handle):
        return ((n, 1) for n in range(4000))

    assert call(mpich, tmp_path, mapfunc, lambda key, values: "x" * 100_000).records_out == 4000


def test_a_big_zero(mpich):
    def action(sc):
        pairs = sc.range(40_000, numSlices=2).map(lambda n: (n % 30_000, 1))
        return pairs.aggregateByKey(np.zeros(1000), np.add, np.add).values().map(lambda row: row[0]).sum()

    assert script(mpich, action) == 40_000


@pytest.mark.parametrize("kind", ["x", b"x"])
def test_values_of_twenty_megabytes(mpich, tmp_path, kind):
    def mapfunc(path, handle):
        return (((path, n), kind * 20_000_000) for n in range(12))

    assert call(mpich, tmp_path, mapfunc, lambda key, values: len(values[0])).records_out == 24


def test_one_key_with_many_small_dicts(mpich, tmp_path):
    def mapfunc(path, handle):
        return ((0, {"rows": [{"n": at} for at in range(12)]}) for _ in range(52_500))

    call(mpich, tmp_path, mapfunc, lambda key, values: sum(len(value["rows"]) for value in values))
    assert "".join(path.read_text() for path in tmp_path.glob("out/part-*")) == "0 1260000\n"


def test_a_join_whose_result_dwarfs_its_input(mpich):
    def action(sc):
        pairs = sc.range(2000, numSlices=2).map(lambda n: (0, f"{n:100}"))
        return pairs.join(pairs).count()

    assert script(mpich, action) == 4_000_000


def test_several_big_shuffles_in_one_process(mpich):
    def action(sc):
        def make(numbers):
            keys = np.random.default_rng(numbers[0].as_py()).integers(2**22, size=80_000)
            return Batch(keys, np.zeros((80_000, 11)))

        wide = sc.range(50, numSlices=10).mapBatches(make, rows=1)
        narrow = sc.range(50, 100, numSlices=10).mapBatches(make, rows=1).mapBatches(lambda batch: Batch(batch.keys, 1))
        return [pairs.count() for pairs in (wide.sortByKey(), wide.reduceByKey("first"), wide.join(narrow))]

    ordered, distinct, joined = script(mpich, action)
    assert distinct < joined < ordered == 4_000_000
