import functools
import glob
import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sequential import note, write_files

from mapducer.runtime import facts, observed
from mapducer.runtime.observed import note_command, note_input, watching

PROGRAM = {"tool/main.py": "import os, part", "tool/part.py": "numpy.load('array.npy')"}


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setenv("RATE", "a secret")
    monkeypatch.delenv("UNSET", raising=False)
    for memory in (observed._earlier, observed._written, observed._assigned):
        memory.clear()
    write_files({"rates": "1", "folder/a": "", "child.sh": "echo $RATE"} | PROGRAM, ".")
    write_tables(1)


def write_tables(number):
    pq.write_table(pa.table({"a": [number]}), "folder/t.parquet")
    np.save("array.npy", [number])
    with closing(sqlite3.connect("db")) as database:
        database.execute(f"create table t{number}(a)")


def changed(found):
    return facts.Checker().changes([found])[0]


def facts_of(task):
    with watching() as found, suppress(FileNotFoundError):
        task()
    assert "a secret" not in json.dumps(list(found))
    return json.loads(json.dumps(list(found)))


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True)


def in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=lambda: Path("rates").read_text())
    child.start()
    child.join()


READS = {
    "open": (lambda: Path("rates").read_text(), "the file rates"),
    "for update": (lambda: open("rates", "r+").close(), "the file rates"),
    "a missing file": (lambda: Path("folder/new").read_text(), "the file folder/new"),
    "glob": (lambda: glob.glob("folder/*"), "the list of files in folder"),
    "numpy": (lambda: np.load("array.npy"), "the file array.npy"),
    "pyarrow": (lambda: pq.read_table("folder/t.parquet"), "the file folder/t.parquet"),
    "sqlite": (lambda: sqlite3.connect("file:db?mode=ro", uri=True).close(), "the file db"),
    "getenv": (lambda: os.getenv("RATE"), "the environment variable RATE"),
    "an unset variable": (lambda: "UNSET" in os.environ, "the environment variable UNSET"),
    "every variable": (lambda: list(os.environ), "the list of environment variables"),
    "a child's argument": (lambda: shell("cat <rates|wc"), "the file rates"),
    "a child's variable": (lambda: shell("echo ${RATE}"), "the environment variable RATE"),
    "a variable in a script": (lambda: note_command(["sh", "child.sh"]), "the environment variable RATE"),
    "a file in a script's module": (lambda: note_command("python -m tool.main"), "the file array.npy"),
    "a file in another folder": (lambda: note_command("cd folder; wc t.parquet"), "the file folder/t.parquet"),
    "a forked child": (in_a_fork, "the file rates"),
    "a child's locale": (lambda: note_command("sort"), "the environment variable LC_COLLATE"),
}


@pytest.mark.parametrize("read", READS)
def test_a_change_to_what_a_task_read_is_named(monkeypatch, read):
    task, name = READS[read]
    found = facts_of(task)
    write_files({"rates": "1"}, ".")
    assert changed(found) is None
    write_files({"rates": "2", "folder/new": ""}, ".")
    write_tables(2)
    for variable in ["RATE", "UNSET", *["LC_COLLATE"] * ("locale" in read)]:
        monkeypatch.setenv(variable, "2")
    assert changed(found) == name


def test_the_launch_the_input_and_the_jobs_own_files_are_left_out(monkeypatch):
    def task():
        note_input("rates")
        Path("rates").read_text()
        os.getenv("SLURM_JOB_ID"), os.getenv("CUDA_VISIBLE_DEVICES"), os.getenv("PMI_RANK")
        os.environ["UNSET"] = os.getenv("UNSET", "set by the task")
        os.getenv("UNSET")
        os.listdir("folder")
        with suppress(FileNotFoundError):
            Path("folder/log").read_text()
        note("folder/log")
        shell("echo a > made; cat folder/log")
        with tempfile.TemporaryDirectory() as folder:
            shell(f"echo a > {folder}/b")
            Path(folder, "b").read_text()
        with closing(sqlite3.connect("db")) as database:
            database.execute("create table written(a)")
        pq.write_table(pa.table({"a": [1]}), "side.parquet")

    found = facts_of(task)
    del os.environ["UNSET"]
    write_files({"rates": "2", "folder/log": "more", "made": "", "side.parquet": ""}, ".")
    write_tables(2)
    for variable in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "RATE"):
        monkeypatch.setenv(variable, "7")
    assert changed(found) is None


def test_a_task_depends_on_what_an_earlier_one_loaded():
    load = functools.cache(lambda: Path("rates").read_text())
    facts_of(load)
    later = facts_of(load)
    Path("rates").write_text("2")
    assert changed(later) == "the file rates"


def test_a_file_that_the_script_changes_between_stages_loses_nothing():
    first = facts_of(lambda: Path("rates").read_text())
    os.unlink("rates")
    second = facts_of(lambda: None)
    Path("rates").write_text("1")
    checker = facts.Checker()
    assert checker.changes([first]) == [None]
    os.unlink("rates")
    assert checker.changes([second]) == [None]


def test_a_variable_that_differs_between_nodes_changes_when_the_leaders_does(monkeypatch):
    on_another_node = facts_of(lambda: os.getenv("UNSET"))
    then, verdicts = None, []
    for value in "1121":
        monkeypatch.setenv("UNSET", value)
        checker = facts.Checker()
        then = checker.begin(then)
        verdicts += map(bool, checker.changes([on_another_node]))
    assert verdicts[1:] == [False, True, True]


def test_a_big_file_counts_by_content_if_it_is_fresh_and_else_by_time():
    for age, verdict in [(0, None), (10**6, "the file rates")]:
        Path("rates").write_bytes(b"1" * 5_000_000)
        os.utime("rates", (time.time() - age,) * 2)
        found = facts_of(lambda: open("rates").close())
        assert changed(found) is None
        Path("rates").write_bytes(b"1" * 5_000_000)
        assert changed(found) == verdict
        Path("rates").write_bytes(b"2" * 5_000_000)
        assert changed(found) == "the file rates"


def test_a_module_that_a_task_imports_counts_by_its_code(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("imported_late.py").write_text("STEP = 1")
    found = facts_of(lambda: __import__("imported_late"))
    del sys.modules["imported_late"]
    Path("imported_late.py").write_text("# a comment\nSTEP = 1")
    assert changed(found) is None
    Path("imported_late.py").write_text("STEP = 2")
    assert changed(found) == f"the module {tmp_path}/imported_late.py"
