import json
import os
import pty
import re
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest
from launchers import MAPDUCER, ROOT, wait_for
from sequential import add, expected, listed, note, notes, output, parts, words, write_files, write_prose

import mapducer as package
from mapducer import counter, mapducer
from mapducer.runtime.schedule import Task, scatter


def test_the_scatter_is_even():
    shares = scatter([Task(number, size=size) for number, size in enumerate([10] * 30 + [100, 200, 300])], 3)
    assert sorted(task.number for share in shares for task in share) == list(range(33))
    assert {sum(task.size for task in share) for share in shares} <= {290, 300, 310}


@pytest.mark.parametrize("ranks", [2, 4])
def test_idle_ranks_take_a_stuck_ranks_tasks_without_changing_the_result(launcher, ranks):
    def mapfunc(path, handle):
        if path == "in/10":  # never yields to the engine until every other file is done
            wait_for(lambda: len(notes("done")) == 31)
        note("done")
        return [("order", handle.read())]

    write_files({str(number): str(number) for number in range(10, 42)})
    report = launcher.returned(ranks, lambda: mapducer(mapfunc, listed, "in", "out", launcher.numkids(ranks)))[0]
    assert output() == [f"order {[str(number) for number in range(10, 42)]}"]
    assert report.tasks_moved >= 32 // ranks - 1
    assert len(notes("done")) == 32


def test_heavy_keys_are_shared_out_but_keep_their_parts():
    write_files(dict.fromkeys("ab", " " * 20000000))
    mapducer(lambda path, handle: dict.fromkeys(range(12), 1), "sum", "in", "light", 2)
    keys = [int(line.split()[0]) for line in max(parts("light").values(), key=len).splitlines()]

    def mapfunc(path, handle):
        return ((key, "x" * 100_000) for key in keys for _ in range(50))

    report = mapducer(mapfunc, lambda key, values: len(values), "in", "out", 2)
    assert sorted(len(part.splitlines()) for part in parts().values()) == [0, len(keys)]
    assert output() == sorted(f"{key} 100" for key in keys)
    assert all(rank.totals["keys"] >= 2 for rank in report.per_rank)


def slow_job(numkids, **options):
    from mapducer.runtime import progress

    def mapfunc(path, handle):
        time.sleep(0.3)
        return words(path, handle)

    progress.LOG_SECONDS = 0.3
    return mapducer(mapfunc, add, "in", "out", numkids, **options)


def test_a_log_gets_plain_lines_and_one_summary(mpich):
    write_files(12)
    err = mpich.call(2, lambda: slow_job(None)).succeed().err
    assert re.search(r"mapducer: map \d+% after \d+ s, .*/s, about \d+ s left\n", err)
    assert err.count("mapducer: done in") == 1
    assert "\r" not in err
    assert mpich.call(2, lambda: slow_job(None, progress=False, overwrite=True)).succeed().err == ""


def test_a_terminal_gets_a_bar(kids):
    write_files(12)
    terminal, stderr = pty.openpty()
    termios.tcsetwinsize(stderr, (24, 100))
    kids.call(2, lambda: slow_job(2), stderr=stderr).succeed()
    os.close(stderr)
    shown = b""
    with suppress(OSError):
        while data := os.read(terminal, 65536):
            shown += data
    os.close(terminal)
    assert re.search(r"\rmap: +\d+%\|.*<00:0\d, .*B/s\]", shown.decode())


def test_the_summary_points_out_skew_and_spill(capfd):
    def reducefunc(key, values):
        time.sleep(3 if key == "hot" else 0)

    write_files(2)
    mapducer(lambda path, handle: [("hot", 1)] * 9 + [("cold", 1)], reducefunc, "in", "out", 2, usedb=True)
    assert re.search(r"skew cost .* the heaviest key is 'hot' with 18 values\n  spilled", capfd.readouterr().err)


def test_saved_reports():
    def mapfunc(path, handle):
        counter("<b>bad</b> lines").add()
        counter("seconds").add(0.25)
        return [("<script>", 1)] * 3

    write_files(4)
    report = mapducer(mapfunc, listed, "in", "out", 2, report="report.json")
    saved = json.loads(Path("report.json").read_text())
    assert saved["counters"] == report.counters == {"<b>bad</b> lines": 4, "seconds": 1.0}
    assert saved["heaviest_keys"] == [["'<script>'", 12]]
    mapducer(mapfunc, listed, "in", "again", 2, report="report.html")
    page = Path("report.html").read_text()
    assert all(text in page for text in ("&lt;script&gt;", "&lt;b&gt;bad", "rank 0", "rank 1", "12 values"))
    assert not re.search("<script|<b>|https?:|src=", page)


def test_doctor_finds_nothing_wrong(launcher):
    out = launcher.start(2, *MAPDUCER, "doctor", "-n", 2).succeed().out
    assert re.search(r"(?s)MPI .*launcher .*matches.*ranks +2 on.*memory .* from .*scratch .* free.*all-to-all", out)
    assert out.count("no problems found") == 1


def test_doctor_gives_each_problem_its_fix(either):
    out = either.start(2, *MAPDUCER, "doctor", "--scratch", "/dev/shm", "--memory", "99t").fail().out
    assert re.search(r"(?s)PROBLEM .*lower --memory.*PROBLEM .*tmpfs.*local disk", out)


def test_doctor_notices_a_launcher_of_another_mpi(kids, tmp_path):
    env = type(kids).named("openmpi", tmp_path).env
    assert "does not match the library" in kids.start(1, *MAPDUCER, "doctor", env=env).fail().out


def test_run_a_file_of_functions(either):
    write_prose()
    source = """
from helper import add as reducefunc, add as combiner
def mapfunc(path, handle):
    return ((word, "1") for word in handle.read().split())
"""
    write_files({"job.py": source, "helper.py": "from sequential import add"}, "code")
    flags = ["-n", 2, "--outputformat", r"%s\t%s", "--sort", "--memory", "1m", "--no-progress"]
    assert either.start(2, *MAPDUCER, "run", "code/job.py", "in", "out", *flags).succeed().err == ""
    assert output() == expected(words, add, form="%s\t%s")
    refused = either.start(2, *MAPDUCER, "run", "code/job.py", "in", "out").fail()
    assert (refused.returncode, refused.err.count("--overwrite")) == (2, 1)


def test_help_version_and_a_file_without_functions(kids):
    assert "doctor" in kids.start(1, *MAPDUCER, "--help").succeed().out
    assert kids.start(1, *MAPDUCER, "--version").succeed().out == f"mapducer {package.__version__}\n"
    assert "must define mapfunc" in kids.start(1, *MAPDUCER, "run", os.devnull, "in", "out").fail().err


def test_no_submodule_shares_a_public_name():
    assert all(callable(getattr(package, name)) for name in package.__all__)
    assert not {path.stem for path in (ROOT / "mapducer").iterdir()} & set(package.__all__)
