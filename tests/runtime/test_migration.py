"""Checkpoints that version 0.1.0 really wrote: its code is taken from the repository's history."""

import os
import subprocess
from pathlib import Path

import pytest
from launchers import ROOT, require
from sequential import notes, parts, write_files

RELEASE = "eb3821f"
SCRIPT = """
import datetime, os, sys, mapducer
name, ranks, *flags = sys.argv[1:]
options = {"checkpoint": "kept"} | dict.fromkeys(flags, True)

def note(*words):
    with open("ran", "a") as file:
        print(*words, file=file)

def mapfunc(path, handle):
    text = handle.read(4)
    assert not (os.path.exists("fail") and name != "reduce" and name != "times" and text == "0139")
    note("map", path)
    mapducer.counter("files").add()
    return [(datetime.timedelta(0, 0, int(text)) if name == "times" else int(text) % 50, int(text) / 2)]

def reducefunc(key, values):
    assert not (os.path.exists("fail") and len(open("ran").readlines()) > 175)
    note("reduce", key)
    return values

if name == "streaming":
    mapper = "echo map $WORKER_ID >> ran; awk '{ print $1 % 3 \\"\\\\t\\" $1 }'"
    others_sealed = "until [ $(cat kept/*/*/*.log | grep -ao reduce | wc -l) = 2 ]; do sleep 0.05; done"
    reducer = f"if [ $WORKER_ID = 2 -a -e $(echo liaf | rev) ]; then {others_sealed}; exit 1; fi"
    reducer += "; echo reduce $WORKER_ID >> ran; cat"
    report = mapducer.stream(mapper, reducer, "in", "out", mappers=1, reducers=3, **options)
else:
    reducer = {"map only": None, "mean": "mean"}.get(name, reducefunc)
    report = mapducer.mapducer(mapfunc, reducer, "in", "out", int(ranks), sort=True, **options)
print(report.counters, report.records_in, report.records_out)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, "mapducer"], cwd=ROOT, capture_output=True).stdout
    subprocess.run(["tar", "-x"], input=require(archive, "the repository's history"), cwd=folder, check=True)
    return {"PYTHONPATH": str(folder)}


def interrupted(kids, release, name, ranks=1):
    write_files({f"{number:04}": f"{number:04}" for number in range(140)})
    if name == "reduce":  # enough input for 40 buckets
        os.truncate("in/0000", 40 << 20)
    Path("fail").touch()
    kids.script(1, SCRIPT, name, ranks, env=release).fail()
    os.unlink("fail")
    os.rename("ran", "ran before")
    (old,) = Path("kept").glob("*/1-*")
    return old


@pytest.mark.parametrize(
    ("name", "before", "after", "most_redone"),
    [
        ("reduce", 1, 1, 2),
        ("streaming", 1, 1, 0),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("mean", 2, 1, 140), ("map only", 1, 2, 3), ("times", 1, 1, 140)]
        ),
    ],
)
def test_a_trusted_checkpoint_is_migrated(kids, release, name, before, after, most_redone):
    interrupted(kids, release, name, before)
    resumed = kids.start(1, "job.py", name, after, "trust_checkpoint").succeed()
    assert len(set(notes("ran")) & set(notes("ran before"))) <= most_redone  # what unfinished tasks had begun
    assert not any(line.startswith("map") for line in notes("ran")) or name in ("mean", "map only")
    assert "map in/0000" not in notes("ran")
    assert not os.listdir("kept")
    os.rename("out", "resumed")
    assert kids.start(1, "job.py", name, after).succeed().out == resumed.out
    assert parts("resumed") == parts()


def test_by_default_it_is_left_alone_until_the_job_succeeds(kids, release):
    old = interrupted(kids, release, "mean")
    contents = parts(old)
    Path("fail").touch()
    assert "trust_checkpoint=True" in kids.start(1, "job.py", "mean", 1).fail().err
    assert "map in/0000" in notes("ran")
    assert parts(old) == contents
    os.unlink("fail")
    kids.start(1, "job.py", "mean", 1).succeed()
    assert not os.listdir("kept")


def test_it_is_not_migrated_if_an_input_has_gone(kids, release):
    interrupted(kids, release, "map only")
    os.unlink("in/0003")
    run = kids.start(1, "job.py", "map only", 1, "trust_checkpoint").succeed()
    assert "starting afresh" in run.err
    assert run.out == "{'files': 139} 139 139\n"
