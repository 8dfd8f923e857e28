"""`mapducer launch`: the supervisor around mpiexec."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import MAPDUCER, Run, is_running
from sequential import notes, output, write_files
from supervised import PRELUDE, TWO_CALLS, check_result, redone, release, stall, wait_until_stalled, write_job

from mapducer.launch import watcher

RUNS = []


@pytest.fixture(autouse=True)
def nothing_left_running():
    yield
    while RUNS:
        if (run := RUNS.pop()).poll() is None:
            run.kill_tree()


def launch(mpi, *words, ranks=2, **variables):
    options = ["-n", ranks, *(["--launcher", mpi.mpiexec[0]] if mpi.name == "openmpi" else [])]
    command = [sys.executable, *MAPDUCER, "launch", *options, "--", *words]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    RUNS.append(Run(list(map(str, command)), env=mpi.environment(**variables), text=True, **pipes))
    return RUNS[-1]


def test_a_killed_rank_is_relaunched_and_resumes_at_the_unfinished_call(mpi):
    write_job(TWO_CALLS)
    stall()
    run = launch(mpi, "my job.py")
    process, _ = wait_until_stalled()
    release()
    os.kill(process, signal.SIGKILL)
    assert "was killed by SIGKILL; restart 1, on 2 ranks\n" in run.succeed().err
    assert (redone("first"), redone()) == ({}, {"5": 1})
    check_result("first")
    check_result()
    assert not list(Path().glob("mapducer-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_a_signal_ends_it_and_the_same_command_goes_on(mpich, number):
    write_job()
    stall()
    run = launch(mpich, "python", "my job.py", "in", "out")
    process, _ = wait_until_stalled()
    run.send_signal(number)
    assert run.finish().returncode == 128 + number
    assert "; restart" not in run.err
    assert not is_running(process)
    release()
    launch(mpich, "my job.py", "in", "out").succeed()
    assert redone() == {"5": 1}
    check_result()


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("mapducer(lambda path, handle: 1 / 0, add, 'in', 'out')", 1),
        ("1 / 0", 1),
        pytest.param("sys.exit(9)", 9, marks=pytest.mark.slow),
        pytest.param("mapducer(words, add, 'in', 'out'); 1 / 0", 1, marks=pytest.mark.slow),
    ],
)
def test_an_error_is_not_restarted(mpi, code, status):
    write_job(f"{PRELUDE}\nnote('began')\n{code}")
    run = launch(mpi, "my job.py").finish()
    assert run.returncode == status, run.err
    assert len(notes("began")) <= 2
    assert "; restart" not in run.err


def test_a_task_that_always_crashes_is_named_after_three_restarts(mpich):
    code = """
def mapfunc(path, handle):
    visit("map", path)
    import ctypes
    return ctypes.string_at(0)
mapducer(mapfunc, add, "in/3", "out")
"""
    write_job(PRELUDE + code)
    run = launch(mpich, "my job.py", ranks=1).finish()
    assert run.returncode == 128 + signal.SIGSEGV
    assert "SIGSEGV; giving up after 3 restarts that finished no new task. It was running " in run.err
    assert "in/3" in run.err.rpartition("It was running")[2]
    assert redone() == {"in/3": 3}


def test_repeated_kills_shrink_the_budget_and_then_the_ranks(mpich):
    code = """
def mapfunc(path, handle):
    if os.system('test "$PMI_SIZE" = 1'):
        os.kill(os.getpid(), signal.SIGKILL)
    return words(path, handle)
mapducer(mapfunc, add, "in", "out", memory="64m", report="report.json")
"""
    write_job(PRELUDE + code)
    err = launch(mpich, "my job.py").succeed().err
    assert "perhaps for using too much memory; restart 2, on 2 ranks with 50% of the memory budget\n" in err
    assert "restart 3, on 1 rank with 25% of the memory budget and fewer ranks on each node\n" in err
    report = json.loads(Path("report.json").read_text())
    assert [restart["ranks"] for restart in report["restarts"]] == [2, 2, 2]
    assert [rank["memory_budget"] for rank in report["per_rank"]] == [16 << 20]
    check_result()


def test_the_kernels_count_of_memory_kills_is_read():
    counted = [line.split()[1] for line in Path("/proc/vmstat").read_text().splitlines() if line[:9] == "oom_kill "]
    assert [str(watcher.oom_kills())] == (counted or ["0"])


def test_ranks_share_a_hash_seed_and_get_their_arguments_as_text(mpich):
    write_job("import sys\nfrom sequential import note\nnote('seen', ascii((hash('a'), sys.argv[1:])))")
    arguments = ["--", "-n", "$HOME; `x`", "a=b", ""]
    launch(mpich, "my job.py", *arguments, PYTHONHASHSEED="random").succeed()
    first, second = notes("seen")
    assert first == second
    assert first.endswith(f"{arguments})")


def test_our_own_commands_can_be_launched(mpich):
    write_files({"a": "x\t1\n"})
    flags = ["--mapper", "cat", "--reducer", "cat", "--input", "in", "--output", "out", "--partition", "key"]
    launch(mpich, "mapducer", "stream", *flags).succeed()
    assert output() == ["x\t1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-n", 2, "job.py"], "after `--`"),
        (["--", "gone.py"], "no script 'gone.py'"),
        (["-n", 0, "--", "-V"], "-n must be"),
        (["--launcher", "nothing", "--", "-V"], "no nothing on the PATH"),
        (["--checkpoint", os.devnull, "--", "-V"], "writable folder"),
    ],
)
def test_bad_arguments_are_refused(mpich, kids, words, message):
    run = kids.start(1, *MAPDUCER, "launch", *words).finish()
    assert (run.returncode, run.err.count("\n")) == (2, 1)
    assert message in run.err
