"""Finding out why a job is slow or broke."""

import io
import json
import pdb
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from sequential import add, output, words, write_files

import mapducer as package
from mapducer import Batch, Context, TaskError, counter, mapducer
from mapducer.base.tally import Tally
from mapducer.runtime import profiler
from mapducer.runtime.profile import Profile


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))


SCRIPT = """
import ctypes, sys, time
from mapducer import mapducer

def mapfunc(path, handle):
    %s
    return []

mapducer(mapfunc, "sum", "in", "out", 2, profile=True, report="r.json")
"""


def test_the_profile_finds_the_hot_line_on_every_rank(either):
    write_files(3)
    line = "until = time.thread_time() + (0.5 if '2' in path else 0.2)\n"
    line += "    while time.thread_time() < until: sum(range(2000))"
    err = either.script(2, SCRIPT % line).succeed().err
    assert re.search(r"profile: \d+% in your functions.*\n +\d+% .*job.py:7 in mapfunc", err)
    report = json.loads(Path("r.json").read_text())
    assert "sum(range(2000))" in report["profile"]["lines"][0]["source"]
    assert report["profile"]["user"] > 0.8  # more than either rank spun for
    assert sorted(label for _, label in report["slowest"]) == ["in/000000", "in/000001", "in/000002"]
    assert (report["script"], report["inputs"], Path(report["output"]).name) == ("job.py", ["in"], "out")


def test_a_line_that_lets_go_of_the_gil_gets_no_more_than_its_share():
    counted, array = Tally(), np.zeros(2000)
    with profiler.sampling(counted):
        for _ in range(300):
            spin(0.001)
            array.sum()
    lines = Profile.of(counted.samples).lines
    assert sum(hot.seconds for hot in lines if hot.function == "spin") > 0.2


def test_sleep_is_sampled_in_any_thread_and_the_scripts_own_handler_stays():
    def nap():
        with profiler.sampling(counted := Tally()):
            time.sleep(0.2)
        found.append(Profile.of(counted.samples).lines[0].source)

    found = []
    nap()
    thread = threading.Thread(target=nap)
    thread.start()
    thread.join()
    before = signal.signal(signal.SIGPROF, print)
    nap()
    assert signal.signal(signal.SIGPROF, before) is print
    assert found == ["time.sleep(0.2)"] * 3


@pytest.mark.parametrize(
    "action",
    [
        lambda lines: lines.map(int).sum(),
        lambda lines: lines.filter(lambda line: int(line)).count(),
        lambda lines: lines.flatMap(lambda line: [int(line)]).collect(),
        lambda lines: lines.keyBy(lambda line: int(line)).count(),
        lambda lines: lines.map(lambda line: (1, line)).mapValues(lambda line: int(line)).count(),
        lambda lines: lines.foreach(lambda line: int(line)),
    ],
)
def test_an_error_shows_the_record(solo, action):
    write_files({"numbers": "1\n2\nthree\n4\n"})
    with pytest.raises(TaskError) as raised:
        action(solo.textFile("in"))
    assert re.search("in/numbers.*(record .*'three'|line 3)", str(raised.value).splitlines()[0])


CRASH = SCRIPT % "path == sys.argv[1] and ctypes.string_at(0)"


def test_a_segfault_names_the_file_and_the_line(either):
    write_files(2)
    err = either.script(2, CRASH, "in/000001").fail().err
    assert 'job.py", line 6 in mapfunc' in err
    assert "the task for in/000001" in err


def test_a_kids_segfault_names_its_file_in_a_bundle(kids):
    write_files(600)
    assert "the task for in/000301" in kids.script(2, CRASH, "in/000301").fail().err


def broken(*arguments):
    clue = "mine"
    raise KeyError(clue)


def in_a_dataset():
    with Context(1) as sc:
        sc.range(3).map(broken).count()


@pytest.mark.parametrize(
    "job",
    [lambda: mapducer(broken, add, "in", "out", 1), lambda: mapducer(words, broken, "in", "out", 1), in_a_dataset],
)
def test_post_mortem_lands_in_the_users_frame(job):
    write_files(1)
    with pytest.raises(TaskError) as raised:
        job()
    assert repr(raised.value.__cause__) == "KeyError('mine')"
    debugger = pdb.Pdb(stdin=io.StringIO("p clue\nc\n"), stdout=(said := io.StringIO()), nosigint=True, readrc=False)
    debugger.reset()
    debugger.interaction(None, raised.value.__traceback__)  # what pdb.post_mortem does
    assert "(Pdb) 'mine'" in said.getvalue()


def test_a_sample_is_repeatable_and_says_so(capfd):
    write_files(400)
    report = mapducer(words, add, "in", "out", 1, sample=0.1)
    assert "% sample of the input" in capfd.readouterr().err
    assert 20 <= len(output()) <= 60
    assert 0.05 <= report.sample <= 0.15
    mapducer(words, add, "in", "again", 2, sample=0.1)
    assert output("again") == output()
    with Context(1, sample=0.1) as sc:
        assert sorted(f"{line} 1" for line in sc.textFile("in").collect()) == output()
    assert "% sample of the input" in capfd.readouterr().err


def test_functions_work_with_no_job():
    model = package.per_rank(lambda: [])

    def mapfunc(path, handle):
        counter("calls").add()
        model().append(package.task().attempt)
        yield Batch(["a", "b"], np.array([1, 2]))

    (batch,) = mapfunc("path", io.StringIO())
    assert list(batch) == [("a", 1), ("b", 2)]
    assert batch == Batch(["a", "b"], [1, 2]) != Batch(["a", "b"], [1, 3])
    assert model() == [0]
