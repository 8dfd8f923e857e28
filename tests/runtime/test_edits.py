"""What each kind of edit keeps of a checkpoint, in every door. A job fails in its reducer until the last run."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from sequential import notes, output, write_files

FUNCTIONS = """
import os, sys
import app.config

def shape(word):
    word = word.strip()
    with open("mapped", "a") as log:
        print(word, file=log)
    with open("suffix.txt") as suffix:
        return word + suffix.read() + os.environ.get("TAIL", ""), app.config.RATE * 1
"""
REDUCER = """
def total(values):
    assert not os.path.exists("fail")
    return sum(values) + 0
"""
START = """
import mapducer
options = dict(checkpoint="kept", trust_checkpoint="trust" in sys.argv)
ranks = int(sys.argv[1])
"""
FUNCTION_DOOR = """
mapducer.mapducer(lambda _, lines: map(shape, lines), lambda _, values: total(values), "in", "out", ranks, **options)
"""
DATASET_DOOR = """
with mapducer.Context(ranks, **options) as sc:
    sc.textFile("in").map(shape).groupByKey(2).map(lambda pair: f"{pair[0]} {total(pair[1])}").saveAsTextFile("out")
"""
PYTHON = f"{shlex.quote(sys.executable)} -S"
STREAMING_DOOR = f"""
commands = "{PYTHON} mapper.py", "{PYTHON} reducer.py"
mapducer.stream(*commands, "in", "out", mappers=3, reducers=1, partition="key", **options)
"""
CHILDREN = {
    "mapper.py": FUNCTIONS + "for line in sys.stdin: print(*shape(line), sep='\\t')\n",
    "reducer.py": "import os, sys\n"
    + REDUCER
    + "for key, value in map(str.split, sys.stdin): print(key, total([int(value)]))\n",
}
DOORS = {
    "function": {"job.py": FUNCTIONS + REDUCER + START + FUNCTION_DOOR},
    "dataset": {"job.py": FUNCTIONS + REDUCER + START + DATASET_DOOR},
    "streaming": {"job.py": "import sys\n" + START + STREAMING_DOOR} | CHILDREN,
}
FILES = {
    "in/1": "a\n",
    "in/2": "b\n",
    "in/3": "c\n",
    "app/__init__.py": "",
    "app/config.py": "RATE = int(open('rate.txt').read())",
    "rate.txt": "1",
    "suffix.txt": "",
    "fail": "",
}


class Job:
    def __init__(self, launcher, door, ranks=1):
        write_files(FILES | DOORS[door], ".")
        self.launcher, self.ranks, self.scripts, self.env = launcher, ranks, list(DOORS[door]), {}
        assert self.run() == ("abc", [])

    def edit(self, old, new):
        for script in map(Path, self.scripts):
            script.write_text(script.read_text().replace(old, new))

    def run(self, *arguments):
        """The words that were mapped, and what the run said had changed."""
        Path("mapped").write_text("")
        run = self.launcher.start(self.ranks, "job.py", self.ranks, *arguments, env=self.env).finish()
        assert ("AssertionError" in run.err) == bool(run.returncode) == os.path.exists("fail"), run.err
        return "".join(sorted(notes("mapped"))), re.findall(r"mapducer: (.*) has changed", run.err)

    def finish(self, *arguments):
        os.unlink("fail")
        outcome = self.run(*arguments)
        assert not os.listdir("kept")
        return outcome


@pytest.mark.parametrize("door", DOORS)
def test_good_work_survives_an_edit(kids, door):
    job = Job(kids, door)
    job.edit("import mapducer", "import mapducer  # a comment\n\nprint('starting')")
    job.edit("def shape(word):", "\n\ndef shape(word):\n    # moved")
    job.env = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "1", "PYTHONHASHSEED": "5", "UNRELATED": "1"}
    assert job.run() == ("", [])
    write_files({"2": "x\n"})
    assert job.run() == ("x", ["the input in/2"])
    os.unlink("in/1")
    write_files({"0": "y\n"})
    mapped, named = job.run()
    assert (mapped, len(named)) == ("y", 1)
    if door != "streaming":  # there, a new file shifts every mapper's stretch of the input
        write_files({"1": "z\n"})
        assert job.run() == ("z", ["the input in/1"])
        os.unlink("in/1")
    job.edit("sum(values) + 0", "sum(values) + 10")
    assert job.finish()[0] == ""
    assert output() == ["c 11", "x 11", "y 11"]


@pytest.mark.parametrize("door", DOORS)
def test_nothing_stale_is_served(kids, door):
    job = Job(kids, door)
    python = door != "streaming"
    write_files({"rate.txt": "2"}, ".")
    assert job.run() == ("abc", ["app.config.RATE" if python else "the file rate.txt"])
    write_files({"suffix.txt": "s"}, ".")
    assert job.run() == ("abc", ["the file suffix.txt"])
    job.env = {"TAIL": "t"}
    assert job.run() == ("abc", ["the environment variable TAIL"])
    job.edit("RATE * 1", "RATE * 3")
    assert job.finish() == ("abc", ["the function shape" if python else "the file mapper.py"])
    assert output() == ["ast 6", "bst 6", "cst 6"]


@pytest.mark.parametrize("door", DOORS)
def test_trust_keeps_work_although_the_code_changed_but_not_if_an_input_did(kids, door):
    job = Job(kids, door)
    job.edit("RATE * 1", "RATE * 3")
    write_files({"2": "x\n"})
    assert job.finish("trust")[0] == "x"
    assert output() == ["a 1", "c 1", "x 3"]


@pytest.mark.parametrize("door", ["function", pytest.param("dataset", marks=pytest.mark.slow)])
def test_work_is_not_deleted_before_its_replacement_is_safe(kids, door):
    job = Job(kids, door)
    job.edit("RATE * 1", "RATE * total([])")
    job.run()
    job.edit("RATE * total([])", "RATE * 1")
    assert job.finish()[0] == ""


@pytest.mark.parametrize("door", ["function", pytest.param("dataset", marks=pytest.mark.slow)])
def test_other_processes_record_what_they_read(either, door):
    job = Job(either, door, ranks=2)
    job.edit("sum(values) + 0", "sum(values) + 10")
    job.ranks = 3
    assert job.run()[0] == ""
    write_files({"suffix.txt": "s"}, ".")
    assert job.finish() == ("abc", ["the file suffix.txt"])
    assert output() == ["as 11", "bs 11", "cs 11"]


LAZY_MODEL = """
import os, mapducer
MODEL = None

def predict(path, handle):
    global MODEL
    if MODEL is None:
        MODEL = {"weight": open("weights").read(), "process": os.getpid()}
    with open("mapped", "a") as log:
        print(path, file=log)
    yield handle.read(), MODEL["weight"]

def fail(key, values):
    assert not os.path.exists("fail")
    return values[0]

ranks = None if "PMI_RANK" in os.environ else 1
mapducer.mapducer(predict, lambda key, values: values[0], "in", "first", ranks, checkpoint="kept", overwrite=True)
mapducer.mapducer(predict, fail, "in", "out", ranks, checkpoint="kept")
"""


@pytest.mark.parametrize("weight", ["1", "2"])
def test_a_model_that_an_earlier_call_loaded_neither_loses_work_nor_hides_a_change(mpich, weight):
    write_files(4)
    write_files({"weights": "1", "fail": ""}, ".")
    mpich.script(2, LAZY_MODEL).fail()
    os.unlink("fail")
    os.unlink("mapped")
    Path("weights").write_text(weight)
    mpich.start(2, "job.py").succeed()
    assert len(notes("mapped")) == (0 if weight == "1" else 8)
    assert output() == [f"{number} {weight}" for number in range(4)]


DRAWS = """
import os, random, sys, mapducer
if sys.argv[1:]:
    SEEDING

def draw(path, handle):
    with open("mapped", "a") as log:
        print(path, file=log)
    yield path, random.random()

def fail(key, values):
    assert not os.path.exists("fail")
    return values[0]

mapducer.mapducer(draw, fail, "in", "out", 1, checkpoint="kept")
"""


def test_a_seed_counts_only_in_a_seeded_script(kids):
    def mapped(seeding, seed):
        Path("mapped").write_text("")
        kids.script(1, DRAWS.replace("SEEDING", seeding), seed).fail()
        return len(notes("mapped"))

    write_files(2)
    Path("fail").touch()
    assert [mapped("pass", seed) for seed in "12"] == [2, 0]
    assert [mapped("random.seed(sys.argv[1])", seed) for seed in "112"] == [2, 0, 2]
