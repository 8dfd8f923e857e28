import gzip
from pathlib import Path

import pytest
from sequential import add, expected, note, notes, output, words, write_files

from mapducer import Context, MapducerError, TaskError, counter, mapducer, task

GOOD = {f"good{number}": f"a b{number}\n" * 50 for number in range(4)}


def words_until_poison(path, handle):
    for word, one in words(path, handle):
        counter("words").add()
        if word == "poison":
            raise ValueError("bad word")
        yield word, one


def write_inputs(bad):
    write_files(GOOD, "clean")
    write_files(GOOD | bad)
    return expected(words, add, "clean")


@pytest.mark.parametrize("split", [None, 64])
def test_a_failed_file_contributes_nothing(either, split):
    bad = {"bad": "x y\n" * 200 + "poison\n" + "z\n" * 200, "cut.gz": gzip.compress(b"q r\n" * 9999)[:-30]}
    answer = write_inputs(bad)

    def job():
        return mapducer(
            words_until_poison, add, "in", "out", either.numkids(2), split=split, max_errors=2, memory="32k"
        )

    report = either.returned(2, job)[0]
    assert output() == answer
    assert [failure.path for failure in report.failed] == ["in/bad", "in/cut.gz"]
    assert "ValueError: bad word" in report.failed[0].error
    assert (report.counters, report.records_in) == ({"words": 400}, 400)
    assert "in/bad: ValueError: bad word" in report.summary()


@pytest.mark.parametrize("numkids", [1, 2])
def test_one_more_fails_the_job(numkids):
    write_inputs({"bad1": "poison", "bad2": "poison"})
    with pytest.raises(TaskError, match=r"(?s)2 files failed .* max_errors is 1.*bad word"):
        mapducer(words_until_poison, add, "in", "out", numkids, max_errors=1)
    assert not Path("out").exists()


def test_a_file_is_given_up_only_after_its_retries():
    def mapfunc(path, handle):
        note(Path(path).name, task().attempt)
        if path == "in/good0" and not task().attempt:
            raise OSError
        return words_until_poison(path, handle)

    answer = write_inputs({"bad": "poison"})
    report = mapducer(mapfunc, add, "in", "out", 1, retries=2, max_errors=1)
    assert (output(), notes("bad"), notes("good0")) == (answer, ["0", "1", "2"], ["0", "1"])
    assert [failure.path for failure in report.failed] == ["in/bad"]


def test_small_files_that_share_a_task_fail_alone():
    write_files({f"{number:04}": "poison" if number in (7, 8, 500) else str(number) for number in range(600)})
    report = mapducer(words_until_poison, add, "in", "out", 1, max_errors=3)
    assert report.tasks < 100
    assert output() == sorted(f"{number} 1" for number in range(600) if number not in (7, 8, 500))


def test_a_reducers_error_is_no_files_fault():
    write_inputs({})
    with pytest.raises(MapducerError, match="ZeroDivisionError"):
        mapducer(words, lambda word, counts: 1 / 0, "in", "out", 1, max_errors=9)


def test_datasets_leave_a_file_out_of_the_stage_that_reads_it(capfd):
    write_files({"a": "1\n2\n", "b": "3\n" * 99 + "three\n", "c": "4\n"})
    with Context(2, max_errors=1) as sc:
        seen = sc.accumulator(0)
        numbers = sc.textFile("in", 8).map(lambda line: seen.add(1) or int(line))
        assert (numbers.collect(), seen.value) == ([1, 2, 4], 3)
        assert "at the record 'three'" in sc.reports[0].failed[0].error
        assert numbers.keyBy(bool).reduceByKey(max).collect() == [(True, 4)]
        numbers.saveAsTextFile("out")
        with pytest.raises(MapducerError, match="ZeroDivisionError"):
            numbers.repartition(2).map(lambda n: n / 0).count()
    assert output() == ["1", "2", "4"]
    assert "in/b: ValueError" in capfd.readouterr().err


def test_a_resume_remembers_the_failed_file_unless_errors_are_no_longer_allowed():
    def job(max_errors):
        def reducefunc(word, counts):
            assert notes("go on")
            return add(word, counts)

        return mapducer(
            words_until_poison, reducefunc, "in", "out", 1, split=64, max_errors=max_errors, checkpoint="kept"
        )

    answer = write_inputs({"bad": "x\n" * 99 + "poison"})
    with pytest.raises(MapducerError, match="AssertionError"):
        job(1)
    note("go on")
    with pytest.raises(MapducerError, match="bad word"):
        job(0)
    assert [failure.path for failure in job(1).failed] == ["in/bad"]
    assert output() == answer
