import os
import pickle
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from launchers import Launcher, is_running, wait_for
from sequential import add, expected, leftovers, listed, note, notes, output, parts, words, write_files, write_prose

from mapducer import MapducerError, counter, mapducer
from mapducer.runtime import journal
from mapducer.runtime.checkpoint import Checkpoint


def noted_words(path, handle):
    note("mapped", path)
    counter("files").add()
    return words(path, handle)


def add_unless_told_to_fail(word, counts):
    assert not os.path.exists("fail")
    return add(word, counts)


def job(ranks=1, **options):
    return mapducer(noted_words, add_unless_told_to_fail, "in", "out", ranks, checkpoint="kept", **options)


def interrupt(run=job):
    Path("fail").touch()
    with pytest.raises(MapducerError, match="AssertionError"):
        run()
    os.unlink("fail")
    os.unlink("mapped")


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 2), (1, 3)])
def test_a_resume_redoes_nothing_and_gives_a_fresh_runs_parts(first, second):
    write_prose()
    write_files({"mine": "keep"}, "kept")
    interrupt(lambda: job(first, sort=True))
    report = job(second, sort=True, memory="64k")
    assert not notes("mapped")
    assert (report.tasks_resumed, report.records_in, report.counters) == (6, 14_400, {"files": 6})
    mapducer(words, add, "in", "fresh", second, sort=True)
    assert parts() == parts("fresh")
    assert os.listdir("kept") == ["mine"]


def test_finished_reduce_tasks_are_kept_too():
    def reducefunc(key, values):
        if os.path.exists("fail") and key == 0:
            time.sleep(1)
            raise AssertionError
        note("reduced" if os.path.exists("fail") else "redone", key)
        return len(values)

    def mapfunc(path, handle):
        note("mapped")
        return dict.fromkeys(range(60))

    write_files(2)
    interrupt(lambda: mapducer(mapfunc, reducefunc, "in", "out", 3, checkpoint="kept"))
    report = mapducer(mapfunc, reducefunc, "in", "out", 2, checkpoint="kept")
    assert output() == sorted(f"{key} 2" for key in range(60))
    assert 0 < len(notes("redone")) < 30
    assert (report.keys, report.records_out) == (60, 60)


SCRIPT = """
import os, re, sys, helper
from mapducer import mapducer

SUFFIX = sys.argv[1]
STOP = {"alpha", "beta", "gamma", "delta"}
helper.PREFIX = sys.argv[2]

class Cleaner:
    pattern = re.compile(sys.argv[3])
    def clean(self, word):
        return self.pattern.sub("", word)

def mapper(weight):
    def mapfunc(path, handle):
        print("mapped")
        return [(helper.PREFIX + helper.shape(Cleaner().clean(w)) + SUFFIX, weight) for w in handle if w not in STOP]
    return mapfunc

def reducefunc(key, values):
    import late
    assert not os.path.exists("fail")
    return sum(values) + int(sys.argv[6])

mapducer(mapper(int(sys.argv[4])), reducefunc, "in", "out", 1, sys.argv[5], checkpoint="kept", depends=["lookup"])
"""
ARGUMENTS = ["s", "p", "x", "1", "%s %s", "0"]
CHANGES = {
    "nothing": {},
    "input": {"in/a": "other"},
    "a new input": {"in/b": "b"},
    "script": {"job.py": SCRIPT + "# edited"},
    "module": {"helper.py": "def shape(word): return word.upper()"},
    "a module that a function imports": {"late.py": "import later.on  # edited"},
    "a module that that one imports": {"later/on.py": "# edited"},
    "an argument that a function reads": {5: "1"},
    "lookup file": {"lookup": "other"},
    "global": {0: "t"},
    "module attribute": {1: "q"},
    "class attribute": {2: "y"},
    "closure": {3: "2"},
    "option": {4: "%s:%s"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_stale_is_served(kids, change):
    files = {"in/a": "word", "job.py": SCRIPT, "helper.py": "def shape(w): return w", "lookup": "", "fail": ""}
    write_files(files | {"late.py": "import later.on", "later/on.py": ""}, ".")
    assert "mapped" in kids.start(1, "job.py", *ARGUMENTS, env={"PYTHONHASHSEED": "1"}).fail().out
    os.unlink("fail")
    write_files({name: text for name, text in CHANGES[change].items() if isinstance(name, str)}, ".")
    arguments = [CHANGES[change].get(at, argument) for at, argument in enumerate(ARGUMENTS)]
    run = kids.start(1, "job.py", *arguments, env={"PYTHONHASHSEED": "2"}).succeed()
    assert ("mapped" in run.out) == ("starting afresh" in run.err) == (change != "nothing")
    assert not os.listdir("kept")


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: log[:-1],
        lambda log: log[: len(log) // 2],
        lambda log: log[:999] + b"\xff" * 8 + log[1007:],
        lambda log: b"",
    ],
)
def test_a_damaged_log_is_recomputed(damage):
    write_prose()
    interrupt()
    (log,) = Path("kept").rglob("*.log")
    log.write_bytes(damage(log.read_bytes()))
    report = job()
    assert output() == expected(words, add)
    assert 0 < len(notes("mapped")) == 6 - report.tasks_resumed


def test_a_folder_that_others_could_write_is_never_loaded():
    write_files(1)
    interrupt()
    (home,) = Path("kept").iterdir()
    assert home.stat().st_mode & 0o777 == 0o700
    home.chmod(0o777)
    with pytest.raises(MapducerError, match="not a private folder of yours"):
        job()
    if os.geteuid() == 0:
        home.chmod(0o700)
        os.chown(home, 12345, -1)
        with pytest.raises(MapducerError, match="not a private folder of yours"):
            job()


def test_a_rerun_that_finds_it_had_published_succeeds(monkeypatch):
    write_prose()
    with monkeypatch.context() as killed:
        killed.setattr(Checkpoint, "remove", lambda self: 1 / 0)
        killed.setattr(os, "setxattr", lambda *arguments: None)
        with pytest.raises(MapducerError):
            job()
    assert job(2).records_out == len(expected(words, add))
    assert len(notes("mapped")) == 6
    assert not os.listdir("kept")


def test_overwrite_with_other_ranks_gives_that_many_parts():
    write_prose()
    job(1)
    job(2)
    assert len(parts()) == 1
    job(2, overwrite=True)
    assert (len(parts()), output()) == (2, expected(words, add))


def test_a_finished_call_is_not_redone_unless_its_result_was_touched():
    write_files(2)
    try:
        os.setxattr("in", "user.probe", b"")
    except (OSError, AttributeError):
        pytest.skip("this filesystem has no extended attributes")
    assert job().counters == job().counters == {"files": 2}
    assert len(notes("mapped")) == 2
    note("out/part-00000")
    with pytest.raises(MapducerError, match="earlier result"):
        job()


@pytest.mark.parametrize("gone", ["manifest.json", "receipt.json", "*.log"])
@pytest.mark.parametrize("ranks", [2, 3])
def test_a_kill_while_the_checkpoint_is_being_removed_loses_nothing(monkeypatch, gone, ranks):
    write_prose()
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "remove", lambda self: next(Path(self.folder).glob(gone)).unlink())
        job(2)
    assert os.listdir("kept")
    job(ranks, overwrite=True)
    assert (len(parts()), output()) == (ranks, expected(words, add))
    assert not os.listdir("kept")


def slow_positions(path, handle):
    note("started", f"{os.getpid()} {int(path[3:6])}")
    for number, line in enumerate(handle):
        time.sleep(0.0003)
        for word in line.split():
            yield word, (path, number)


def sealed_map_tasks():
    seals = []
    for log in Path("kept").rglob("*.log"):
        with log.open("rb") as file:
            seals += [pickle.loads(payload) for kind, payload in journal._frames(file) if kind == b"S"]
    return {number for stage, number, *_ in seals if stage == "map"}


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 200))])
def test_chaos(tmp_path, seed):
    """Kill a random rank at a random moment, and rerun on a random number of ranks until the job is done."""
    draw = random.Random(seed)
    write_prose(files=12, lines=100)
    launcher = Launcher.named(draw.choice(["kids", "mpich", "openmpi"]), tmp_path)
    Path("job.py").write_text(
        "import sys, mapducer, sequential, test_checkpoint\n"
        "mapducer.mapducer(test_checkpoint.slow_positions, sequential.listed, 'in', 'out', int(sys.argv[1]),"
        " memory='64k', checkpoint='kept', overwrite=True)"
    )
    for attempt in range(20):
        # A kill after publishing can leave logs whose manifest was already removed, and those cannot be resumed.
        half_removed = os.path.exists("out") and not any(Path("kept").rglob("manifest.json"))
        finished = set() if half_removed else sealed_map_tasks()
        Path("started").write_text("")
        ranks = draw.randint(1, 3)
        run = launcher.start(ranks, "job.py", ranks)
        wait_for(lambda run=run, finished=finished: finished or notes("started") or run.poll() is not None)
        time.sleep(draw.uniform(0, 0.9 if finished else 0.4) * (1 + attempt / 2))
        processes = []
        with suppress(psutil.NoSuchProcess):
            family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
            processes = [process for process in family if process.name().startswith("python")]
            if processes:
                draw.choice(processes).send_signal(signal.SIGKILL)
        run.finish()
        wait_for(lambda processes=processes: not any(is_running(process.pid) for process in processes))
        assert not finished & {int(line.split()[1]) for line in notes("started")}
        if os.path.exists("out") or run.returncode == 0:
            assert output() == expected(slow_positions, listed)
        if run.returncode == 0:
            break
    assert run.returncode == 0, run.err
    assert not os.listdir("kept")
    assert not leftovers()
