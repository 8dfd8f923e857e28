"""Driver threads take turns, and each rank keeps to its share of the cores."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mapducer import counter, mapducer
from mapducer.base import machine

THREADS = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from mapducer import Context, mapducer

numkids = int(sys.argv[1]) or None

def call(number):
    mapducer(lambda path, handle: [(0, number)], "sum", "in", f"out{number}", numkids)

with ThreadPoolExecutor(3) as pool:
    list(pool.map(call, range(3)))
with Context(numkids) as sc, ThreadPoolExecutor(4) as pool:
    print(*("".join(map(Path.read_text, Path(f"out{number}").glob("part*"))).split()[1] for number in range(3)))
    print(*pool.map(lambda size: sc.range(size).map(lambda x: (x % 7, x)).groupByKey().values().map(len).sum(), SIZES))
    print(*set(sc.range(8, numSlices=8).map(lambda _: os.environ["OMP_NUM_THREADS"]).collect()))
"""


def test_each_thread_gets_its_own_answer_and_each_rank_its_share(either, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    os.mkdir("in")
    for name in "abcd":
        Path("in", name).write_text(name)
    sizes = [10, 3000] * 4
    run = either.script(2, f"SIZES = {sizes}{THREADS}", either.numkids(2) or 0).succeed()
    assert list(map(int, run.out.split())) == [0, 4, 8, *sizes, max(1, machine.usable_cores() // 2)]


def test_a_library_that_was_loaded_first_keeps_to_the_share(mpich, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    source = """
import numpy, threadpoolctl, mapducer
threads = lambda _: threadpoolctl.threadpool_info()[0]["num_threads"]
print(*set(mapducer.Context().range(8, numSlices=8).map(threads).collect()))
"""
    assert int(mpich.script(2, source).succeed().out) == max(1, machine.usable_cores() // 2)


def test_calls_in_threads_keep_their_own_counters():
    def call(size):
        def mapper(path, handle):
            for number in range(size):
                counter("seen").add()
                yield number, 1

        return mapducer(mapper, "sum", "in", f"out{size}", 1).counters["seen"]

    Path("in").write_text("a")
    sizes = [10, 20_000, 30, 10_000]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, sizes)) == sizes


@pytest.mark.parametrize(
    ("affinities", "threads"),
    [
        ([range(8)] * 8, 1),  # unbound in a cpuset
        ([range(4 * rank, 4 * rank + 4) for rank in range(8)], 4),  # each bound to cores of its own
        ([range(16)] * 4 + [range(16, 32)] * 4, 4),  # bound to sockets
    ],
)
def test_a_ranks_share_of_a_bigger_node(monkeypatch, affinities, threads):
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PMI_SIZE", "8")
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinities[0]))
    monkeypatch.setattr(machine, "_cgroup_values", lambda *_: [])
    assert machine.thread_share(8, list(map(frozenset, affinities))) == {"OMP_NUM_THREADS": str(threads)}
