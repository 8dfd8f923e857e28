"""Scripts that go on after an error, an edit or a loss, in ways that strain the leader's books."""

import glob
import os
from pathlib import Path

import pytest
from sequential import notes, output, write_files
from test_resumed_scripts import Stopped, noted, stop_if_told, stopped

from mapducer import Context, MapducerError
from mapducer.cluster.teams import LocalTeam


def test_a_stage_that_never_reached_the_ranks_takes_nothing_from_the_one_before(solo, monkeypatch):
    def run_once(*arguments):
        monkeypatch.setattr(LocalTeam, "run", None)
        return run(*arguments)

    groups, run = solo.range(9).keyBy(bool).groupByKey(), LocalTeam.run
    monkeypatch.setattr(LocalTeam, "run", run_once)
    with pytest.raises((MapducerError, TypeError)):
        groups.count()
    monkeypatch.setattr(LocalTeam, "run", run)
    assert groups.count() == 2


def test_too_many_failed_files_do_not_fail_later_actions():
    write_files({"a": "x\n", "b": "y\n"})
    with Context(1, max_errors=1) as sc:
        assert sc.textFile("in/a").map(int).count() == 0
        with pytest.raises(MapducerError, match="2 files failed"):
            sc.textFile("in/b").map(int).count()
        assert sc.range(3).count() == 3


def test_a_failed_file_gives_nothing_to_a_cache_that_was_peeked_at():
    write_files({"a": "1\n" * 50 + "x\n", "b": "2\n"})
    with Context(1, max_errors=1) as sc:
        numbers = sc.textFile("in", 8).map(int).cache()
        assert numbers.getNumPartitions() > 2
        numbers.first()
        assert numbers.collect() == [2]


def test_a_dataset_that_is_persisted_anew_is_computed_anew(solo):
    Path("factor").write_text("1")
    scaled = solo.range(3).map(lambda number: number * int(Path("factor").read_text())).cache()
    assert scaled.sum() == 3
    Path("factor").write_text("2")
    assert scaled.unpersist().cache().sum() == 6


EDITS = {
    "a shuffle becomes a sort": (lambda a, b: a.groupByKey().keys(), lambda a, b: a.sortByKey().keys()),
    "a shuffle becomes a cache": (lambda a, b: a.groupByKey().keys(), lambda a, b: a.cache().keys()),
    "a sort becomes a cache": (lambda a, b: a.sortByKey().keys(), lambda a, b: a.cache().keys()),
    "a zip becomes a product": (lambda a, b: b.zip(b), lambda a, b: b.cartesian(b)),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("edit", EDITS)
def test_a_stage_is_not_taken_for_one_of_another_kind(edit):
    def script(build, checkpoint="kept"):
        with Context(1, checkpoint=checkpoint) as sc:
            result = build(sc.range(4).map(lambda number: (-number, number)), sc.range(2).cache()).collect()
            stop_if_told()
            return result

    before, after = EDITS[edit]
    stopped(script, before)
    assert script(after) == script(after, None)


def test_an_edit_in_the_middle_of_a_long_loop():
    def script(edited):
        with Context(1, checkpoint="kept") as sc:
            state = sc.range(4).keyBy(int)
            for step in range(16):
                rise = 100 if step == edited else 1
                state = state.mapValues(rise.__add__).partitionBy(1 + step % 2)
                state.count()
            stop_if_told()
            return sorted(state.values().collect())

    stopped(script, None)
    assert script(8) == [115, 116, 117, 118]


@pytest.mark.parametrize("rounds", [2, 8])
def test_a_save_that_a_later_one_replaced_is_there_when_the_script_looks(rounds):
    def script(rounds):
        seen = []
        with Context(1, checkpoint="kept") as sc:
            for step in range(rounds):
                sc.parallelize([step]).map(noted).saveAsTextFile("out", overwrite=step > 0)
                seen += output()
            stop_if_told()
        return seen

    stopped(script, 8)
    assert script(rounds) == list(map(str, range(rounds)))
    assert set(notes("ran")) <= {"0"}


def test_a_loop_that_reads_back_what_it_saved():
    def script():
        with Context(1, checkpoint="kept") as sc:
            numbers = [0]
            for step in range(4):
                sc.parallelize(numbers).saveAsTextFile("state", overwrite=True)
                numbers = sc.textFile("state").map(lambda line: int(line) + 1).collect()
                if step == 2:
                    stop_if_told()
            return numbers

    stopped(script)
    assert script() == [4]


def test_trust_does_not_keep_rounds_that_followed_from_another_input():
    def script():
        with Context(1, checkpoint="kept", trust_checkpoint=True) as sc:
            total = 1
            for _ in range(3):
                total = sc.textFile("in").map(int).map(total.__mul__).sum()
            stop_if_told()
            return total

    write_files({"a": "1\n", "b": "1\n"})
    stopped(script)
    write_files({"b": "20\n"})
    assert script() == 21**3


def test_data_that_a_stage_does_not_read_does_not_cost_it_its_checkpoint():
    def script():
        with Context(1, checkpoint="kept") as sc:
            both = (sc.range(2) + sc.emptyRDD().cache() + sc.range(2).repartition(2)).map(noted).cache()
            both.first()
            total = both.map(noted).sum()
            stop_if_told()
            return total

    stopped(script)
    assert (script(), notes("ran")) == (2, [])


@pytest.mark.slow
def test_a_seeded_script_draws_the_same_after_a_save_that_is_skipped(kids):
    script = """
import os, random, sys, mapducer
random.seed(1)
with mapducer.Context(1, checkpoint="kept") as sc:
    sc.range(2).saveAsTextFile("out", overwrite=True)
    assert not sys.argv[1:]
    print(sc.range(2).map(lambda _: random.random()).collect())
"""
    whole = kids.script(1, script).succeed().out
    kids.script(1, script, "stop").fail()
    assert kids.script(1, script).succeed().out == whole


LOOKS = {
    "exists": lambda: os.path.exists("side/b"),
    "is_file": lambda: Path("side/b").is_file(),
    "access": lambda: os.access("side/b", os.R_OK),
    "glob": lambda: glob.glob("side/*"),
    "a plain glob": lambda: glob.glob("side/b"),
    "getsize": lambda: os.path.getsize("side/a"),
    "stat": lambda: os.stat("side/a").st_size,
    "Path.stat": lambda: Path("side/a").stat().st_size,
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
def test_a_file_that_a_task_only_looks_at_counts(look):
    def script():
        with Context(1, checkpoint="kept") as sc:
            (seen,) = sc.range(1).map(noted).map(lambda _: look()).collect()
            stop_if_told()
            return seen

    write_files({"a": "1"}, "side")
    stopped(script)
    Path("stop").touch()
    with pytest.raises(Stopped):
        script()
    os.unlink("stop")
    assert not notes("ran")
    write_files({"a": "12", "b": ""}, "side")
    assert script() == look()


@pytest.mark.parametrize("allowed", [1, 3])
def test_a_step_that_reads_ahead_does_not_get_good_files_blamed(allowed):
    write_files({"a": "1\n", "b": "x\n", "c": "3\n", "d": "4\n"} | ({"e": "y\n"} if allowed > 1 else {}))
    with Context(1, max_errors=allowed) as sc:
        assert sc.textFile("in").coalesce(1).mapPartitions(list).map(int).collect() == [1, 3, 4]
        assert sorted(failure.path for failure in sc.reports[-1].failed) == ["in/b", "in/e"][:allowed]
