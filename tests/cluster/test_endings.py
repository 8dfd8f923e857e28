"""A job ends, with a true status, whatever its code forks, closes or leaves running."""

import gzip
import os
import signal
import traceback
from pathlib import Path

import pytest
from launchers import is_running, wait_for

from mapducer import Context, TaskError, mapducer

START = """
import os, signal, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
from mapducer import Context, mapducer, per_rank
numkids = int(sys.argv[1]) or None
rank = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
"""


def start(launcher, source):
    Path("in").write_text("a")
    return launcher.script(2, START + source, launcher.numkids(2) or 0)


def test_a_kid_is_killed_while_its_executor_is_open(kids):
    source = """
def task(number):
    with ProcessPoolExecutor(1) as pool:
        print(pool.submit(os.getpid).result(), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

Context(numkids).range(2, numSlices=2).foreach(task)
"""
    run = start(kids, source).fail(60)
    assert "killed by SIGKILL" in run.err
    assert run.out
    wait_for(lambda: not any(is_running(int(pid)) for pid in run.out.split()))


def test_a_task_closes_every_file(kids):
    run = start(kids, "Context(numkids).range(2).foreach(lambda _: (os.closerange(3, 99), time.sleep(999)))").fail(60)
    assert "mapducer: rank" in run.err


def test_closed_output_and_pools_and_files_left_open(launcher):
    source = """
import gzip, multiprocessing

@per_rank
def left_open():
    return ProcessPoolExecutor(1), multiprocessing.Pool(1), gzip.open(f"log{os.getpid()}.gz", "wt")

def double(number):
    return 2 * number

def task(number):
    sys.stdout.close()
    executor, pool, log = left_open()
    print(executor.submit(double, number).result(), pool.apply(double, [number]), file=log)

sys.stdout.close()
mapducer(lambda path, handle: [(1, 1)], "sum", "in", "out", numkids)
Context(numkids).range(8, numSlices=8).foreach(task)
"""
    start(launcher, source).succeed(60)
    lines = [line for path in Path().glob("log*") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
    assert sorted(lines) == sorted(f"{2 * number} {2 * number}" for number in range(8))


@pytest.mark.slow
def test_threads_and_processes_left_running(launcher):
    source = """
def task(number):
    if os.getpid() != driver:
        threading.Thread(target=time.sleep, args=[999]).start()
    if numkids is None:
        subprocess.Popen(["sleep", "999"])

driver = os.getpid()
Context(numkids).range(2, numSlices=2).foreach(task)
"""
    start(launcher, source).succeed(90)


@pytest.mark.parametrize("ending", ["sys.exit(3)", "raise SystemExit(3)"])
def test_one_rank_exits_before_the_first_call(mpi, ending):
    start(mpi, f"if rank == 1: {ending}\nmapducer(lambda path, handle: [], 'sum', 'in', 'out')").fail(60)
    assert not os.path.exists("out")


def test_every_rank_exits_before_the_first_call(mpi):
    run = start(mpi, "print('usage', file=sys.stderr); sys.exit(2)").fail(60)
    assert (run.returncode, "usage" in run.err) == (2, True)


def test_a_kid_that_died_after_the_last_action_is_no_error():
    with Context(2) as sc:
        pid = sc.range(2).map(lambda _: os.getpid()).first()
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not is_running(pid))
    assert not os.listdir("scratch")


LATE = """
usual = os.rename
def rename(source, target, **options):
    usual(source, target, **options)
    if os.path.basename(target) == "out":
        os.kill(os.getpid(), signal.SIGTERM)
os.rename = os.replace = rename
mapducer(lambda path, handle: [(1, 1)], "sum", "in", "out", numkids)
"""


@pytest.mark.parametrize("rest", ["", "time.sleep(999)"])
def test_a_signal_while_publishing(either, rest):
    run = start(either, LATE + rest).finish(60)
    assert "".join(path.read_text() for path in Path("out").glob("part*")) == "1 1\n"
    assert run.err.count("SIGTERM came too late to stop the job") == 1
    assert "nothing was published" not in run.err
    assert bool(run.returncode) == bool(rest)


@pytest.mark.parametrize(
    ("ending", "well"),
    [("pass", True), ("sys.exit(0)", True), ("sys.exit(3)", False), ("raise SystemExit('no')", False), ("1/0", False)],
)
def test_on_success(kids, ending, well):
    source = f"import sys\nfrom mapducer.cluster import exits\nexits.on_success(lambda: print('well'))\n{ending}"
    assert kids.script(1, source).finish().out == "well\n" * well


def test_a_debugger_opens_in_the_users_frame():
    def mapper(path, handle):
        return 1 / 0

    Path("in").write_text("a")
    with pytest.raises(TaskError) as raised:
        mapducer(mapper, "sum", "in", "out", 1)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert traceback.extract_tb(raised.value.__traceback__)[-1].name == "mapper"
