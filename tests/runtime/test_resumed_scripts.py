"""`Context(checkpoint=)`. A script is stopped by an error in its driver, and then run again."""

import os
import random
from pathlib import Path

import pytest
from sequential import note, notes, output, write_files

from mapducer import Context, counter


class Stopped(Exception):
    pass


def stop_if_told():
    if os.path.exists("stop"):
        raise Stopped


def stopped(script, *arguments):
    Path("stop").touch()
    with pytest.raises(Stopped):
        script(*arguments)
    os.unlink("stop")
    Path("ran").write_text("")


def noted(value):
    note("ran", value)
    counter("seen").add()
    return value


@pytest.mark.parametrize(("first", "second"), [(1, 1), (2, 1), pytest.param(1, 3, marks=pytest.mark.slow)])
def test_finished_actions_and_saves_are_not_redone_and_count_once(first, second):
    def script(ranks):
        with Context(ranks, checkpoint="kept") as sc:
            total = sc.accumulator(0)
            numbers = sc.textFile("in").map(int).map(noted)
            numbers.foreach(total.add)
            assert sc.reports[-1].counters == {"seen": 6}
            pairs = numbers.map(lambda number: (number % 2, number)).reduceByKey(max).cache()
            results = numbers.count(), numbers.take(2), sorted(pairs.collect()), numbers.sortBy(lambda n: -n).first()
            numbers.saveAsTextFile("out")
            stop_if_told()
            return *results, total.value, pairs.values().sum()

    write_files(6)
    stopped(script, first)
    assert script(second) == (6, [0, 1], [(0, 4), (1, 5)], 5, 15, 9)
    assert not notes("ran")
    assert output() == list("012345")


def test_a_script_that_ends_well_removes_its_checkpoint_and_one_that_fails_does_not(either):
    script = """
import os, mapducer
sc = mapducer.Context(2, checkpoint="kept")
print(sc.range(10).map(lambda number: print("mapped") or number).sum())
pairs = sc.range(10).map(lambda number: print("mapped") or (number % 2, number)).reduceByKey(max)
print(pairs.count())
assert not os.path.exists("fail")
print(pairs.values().sum())
"""
    Path("fail").touch()
    assert "mapped" in either.script(2, script).fail().out
    os.unlink("fail")
    assert either.script(2, script).succeed().out.split() == ["45", "2", "17"]
    assert not os.listdir("kept")


def disk_use():
    return sum(path.stat().st_size for path in Path("kept").rglob("*") if path.is_file())


def test_a_long_loop_is_soon_back_where_it_stopped_and_its_disk_use_is_flat():
    def script(sizes):
        with Context(1, checkpoint="kept") as sc:
            state = sc.range(40, numSlices=2).map(lambda key: (key, random.Random(key).randbytes(10_000)))
            for step in range(30):
                moved = state.map(lambda pair, step=step: ((pair[0] + 1) % 40, noted(step) * b"" + pair[1]))
                state = moved.reduceByKey(max, 2).cache()
                assert state.count() == 40
                sizes.append(disk_use())
                if step == 24:
                    stop_if_told()
            return dict(state.collect())

    sizes = []
    stopped(script, sizes)
    assert sizes[24] < 1.3 * sizes[9]
    assert script([]) == {(key + 30) % 40: random.Random(key).randbytes(10_000) for key in range(40)}
    assert sorted(notes("ran")) == [str(step) for step in range(25, 30) for _ in range(40)]


def test_a_file_that_the_driver_rewrites_for_each_round_loses_nothing():
    def script():
        with Context(1, checkpoint="kept") as sc:
            total = 1
            for step in range(4):
                Path("factor").write_text(str(total))
                total = sc.range(3).map(lambda number: noted(number) * int(Path("factor").read_text())).sum()
                if step == 2:
                    stop_if_told()
            return total

    stopped(script)
    assert script() == 81
    assert len(notes("ran")) == 3


def test_cached_data_comes_back_although_the_driver_has_since_changed_what_it_read():
    def script():
        with Context(1, checkpoint="kept") as sc:
            Path("factor").write_text("2")
            scaled = sc.range(3).map(lambda number: noted(number) * int(Path("factor").read_text())).cache()
            scaled.count()
            Path("factor").write_text("5")
            stop_if_told()
            return scaled.collect()

    stopped(script)
    assert (script(), notes("ran")) == ([0, 2, 4], [])


def test_what_the_driver_hands_over_counts():
    def script(numbers, factor, offset):
        with Context(1, checkpoint="kept") as sc:
            shared = sc.broadcast({"factor": factor})
            total = sc.parallelize(numbers, 1).map(lambda number: noted(number) * shared.value["factor"] + offset).sum()
            stop_if_told()
            return total

    for arguments, total, ran in [(([1], 1, 0), 1, 0), (([2], 1, 0), 2, 1), (([1], 3, 0), 3, 1), (([1], 1, 4), 5, 1)]:
        stopped(script, [1], 1, 0)
        assert (script(*arguments), len(notes("ran"))) == (total, ran)


EVERYTHING = """
import argparse, collections, dataclasses, decimal, enum, functools, logging, operator, os, pathlib, random, re, sys
import numpy as np
import helper
from mapducer import Context, per_rank

@dataclasses.dataclass(frozen=True)
class Word:
    text: str
    tags: frozenset = frozenset("abc")

class Size(enum.Enum):
    SMALL, BIG = 0, 1

@per_rank
def model():
    return {"weights": pathlib.Path("in/000000").read_text(), "process": os.getpid()}

@functools.lru_cache
def shape(text):
    return re.sub("x", "", text)

@functools.singledispatch
def show(value):
    return str(value)

args = argparse.Namespace(ranks=int(sys.argv[1]), factor=2)
STOP, MISSING, log, generator = {"a", "b", "c"}, object(), logging.getLogger("job"), np.random.default_rng()
decimal.getcontext().prec = 5

def describe(text):
    log.info("at %s", text)
    return Word(shape(text)), Size(len(text) > 1), text in STOP, text is MISSING, show(text), model()["weights"]

with Context(args.ranks, checkpoint="kept") as sc:
    def run(name, action):
        action()
        print(name, all(report.tasks_resumed == report.tasks for report in sc.reports))

    lines, shared = sc.textFile("in"), sc.broadcast({"words": STOP, "word": Word("a")})
    pairs = lines.map(lambda line: (int(line) % 2, int(line) * args.factor))
    run("script's values", lines.map(describe).count)
    run("lazy global", lines.map(helper.predict).collect)
    run("lazy global again", lines.map(helper.predict).map(str).collect)
    run("draws", lines.map(lambda _: random.random() + generator.random() + np.random.rand()).sum)
    run("broadcast", lines.filter(lambda line: line in shared.value["words"]).count)
    run("driver's data", sc.parallelize([STOP, Word("a"), Size.BIG]).map(repr).count)
    run("sample", lines.sample(False, 0.5).count)
    run("join", pairs.join(pairs.mapValues(str)).distinct().count)
    run("aggregate", pairs.aggregateByKey(set(), lambda seen, x: seen | {x}, operator.or_).collectAsMap)
    run("sort", lambda: pairs.sortByKey().zipWithIndex().take(2))
    run("layout", pairs.repartition(3).union(pairs).coalesce(2).cartesian(lines).count)
    run("partitioner", pairs.partitionBy(2, abs).glom().collect)
    run("statistics", pairs.values().mean)
    run("pipe", lines.pipe("cat").countByValue)
    sys.exit(os.path.exists("fail"))
"""
HELPER = """
import os
MODEL = None

def predict(line):
    global MODEL
    MODEL = MODEL or {"process": os.getpid()}
    return line
"""


def test_nothing_is_lost_for_nothing(either):
    write_files(4)
    write_files({"helper.py": HELPER, "fail": ""}, ".")
    first = either.script(2, EVERYTHING, 2).fail()
    assert first.out.count("False") == 14, first.err
    os.unlink("fail")
    second = either.start(1, "job.py", 1).succeed()
    assert (second.out, second.err) == (first.out.replace("False", "True"), "")
