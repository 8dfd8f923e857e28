import gc
import hashlib
import json
import os
import stat
import sys
import weakref
from collections import Counter
from pathlib import Path

import pytest
from launchers import ROOT, my_rank
from sequential import add, expected, leftovers, listed, output, parts, words, write_files, write_prose

from mapducer import MapducerError, mapducer
from mapducer.base import machine
from mapducer.storage import scratch

BOOKS = ROOT.parent / "shared" / "gutenberg"
BOOKS_DIGEST = "08d25f8329d8b7054a8330033736775249ffd98ca861f12e24e0cda079322c19"


def positions(path, handle):
    for number, line in enumerate(handle):
        for word in line.split():
            yield word, f"{path}:{number}"


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_values_come_in_input_order_at_every_rank_count(launcher, ranks):
    write_prose()

    def job():
        options = {"out": {}, "lmdb": {"usedb": True}, "tiny": {"memory": "64k"}}
        return [
            mapducer(positions, listed, "in", name, launcher.numkids(ranks), **some) for name, some in options.items()
        ]

    reports = launcher.returned(ranks, job)
    assert output() == output("lmdb") == output("tiny") == expected(positions, listed)
    assert list(parts()) == [f"part-{rank:05}" for rank in range(ranks)]
    assert [sorted(part.splitlines()) for part in parts().values()] == [
        sorted(part.splitlines()) for part in parts("tiny").values()
    ]
    assert len(reports) == (ranks if launcher.mpiexec else 1)
    assert all(some == reports[0] for some in reports)
    plain, lmdb, tiny = reports[0]
    assert (plain.bytes_spilled, lmdb.bytes_spilled > 0, tiny.bytes_spilled > 0) == (0, True, True)
    assert (plain.files_in, plain.records_in, plain.files_out) == (6, 6 * 300 * 8, ranks)
    assert plain.keys == plain.records_out == len(output())
    assert plain.bytes_in == sum(map(len, parts("in").values()))
    assert plain.bytes_out == sum(map(len, parts().values()))
    assert (plain.bytes_shuffled > 0) == (ranks > 1)
    assert list(plain.phases) == ["map", "shuffle", "reduce", "write", "publish"]
    assert [rank.rank for rank in plain.per_rank] == list(range(ranks))
    assert not leftovers()


@pytest.mark.slow
@pytest.mark.skipif(not BOOKS.exists(), reason="needs the eight books of MIT's 6.824 MapReduce lab")
@pytest.mark.parametrize("flags", [[], ["--usedb"]])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_word_count_of_real_books(launcher, ranks, flags):
    launcher.start(ranks, ROOT / "jobs/wordcount.py", BOOKS, "out", "-n", ranks, *flags).succeed()
    assert hashlib.sha256("".join(f"{line}\n" for line in output()).encode()).hexdigest() == BOOKS_DIGEST


def test_sorted_parts_are_the_same_bytes_under_every_option():
    write_prose()
    mapducer(words, add, "in", "out", 2, sort=True)
    mapducer(words, add, "in", "again", 2, sort=True, memory="32k", split="4k", combiner=add)
    mapducer(words, "count", "in", "builtin", 2, sort=True)
    assert parts() == parts("again") == parts("builtin")
    for part in parts().values():
        keys = [line.split()[0] for line in part.decode().splitlines()]
        assert keys == sorted(keys)


def test_a_combiner_shrinks_the_shuffle():
    write_prose(lines=3000)
    plain, combined = mapducer(words, add, "in", "out", 2), mapducer(words, add, "in", "combined", 2, combiner=add)
    assert output() == output("combined")
    assert combined.bytes_shuffled < plain.bytes_shuffled / 4


def test_a_map_only_job_sends_a_key_to_the_same_part():
    write_prose()
    mapducer(words, None, "in", "out", 3)
    mapducer(words, add, "in", "reduced", 3)
    for mapped, reduced in zip(parts().values(), parts("reduced").values(), strict=True):
        counts = Counter(line.split()[0] for line in mapped.splitlines())
        assert sorted(b"%s %d" % pair for pair in counts.items()) == sorted(reduced.splitlines())


@pytest.mark.parametrize(
    ("form", "line"),
    [("%s\t%s", "a\t2"), ("%s=%s\n", "a=2"), ("%r %03d%%", "'a' 002%"), (lambda *pair: json.dumps(pair), '["a", 2]')],
)
@pytest.mark.parametrize("reducer", ["sum", lambda key, values: sum(values)])
def test_output_formats(form, line, reducer):
    write_files(2)
    mapducer(lambda path, handle: {"a": 1}, reducer, "in", "out", 1, form)
    assert parts() == {"part-00000": f"{line}\n".encode()}


@pytest.mark.parametrize(
    "bad",
    [
        *({"mapfunc": value} for value in (None, lambda path: [])),
        *({"reducefunc": value} for value in ("total", 3, sum)),
        *({"numkids": value} for value in (0, 1.5, "2", True)),
        *({"outputformat": value} for value in ("%s", "%s %s %s", "{} {}", "%s %s %", None)),
        *({"memory": value} for value in ("lots", 0, "-1m")),
        *({"encoding": value} for value in ("klingon", "hex", 8)),
        {"combiner": add, "reducefunc": "sum"},
        {"split": "0"},
        {"usedb": "no"},
        {"outputdir": ""},
        {"inputdir": 3},
        {"scratch": "in/000000/x"},
        {"retries": -1},
        {"report": "report.txt"},
        {"depends": ["gone"]},
        {"checkpoint": "in/checkpoint"},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_bad_arguments_are_refused_by_name(bad):
    write_files(1)
    good = {
        "mapfunc": lambda path, handle: 1 / 0,
        "reducefunc": add,
        "inputdir": "in",
        "outputdir": "out",
        "numkids": 1,
    }
    with pytest.raises(MapducerError, match=f"{next(iter(bad))}|reducer") as error:
        mapducer(**good | bad)
    assert "Traceback" not in str(error.value)
    assert sorted(os.listdir()) == ["in", "scratch"]


def test_one_kid_is_the_calling_process_and_the_default_is_one_a_core():
    write_files(1)
    mapducer(lambda path, handle: [(os.getpid(), 1)], "sum", "in", "out", 1)
    assert output() == [f"{os.getpid()} 1"]
    assert mapducer(words, add, "in", "default").ranks == machine.usable_cores()


def test_a_script_needs_no_main_guard_and_no_mpi(kids):
    write_files(3)
    source = """
import collections, sys
sys.modules["mpi4py"] = None
import mapducer
assert not {"numpy", "pyarrow", "lmdb"} & set(sys.modules)
print("once")
Row = collections.namedtuple("Row", "n")
mapducer.mapducer(lambda p, h: [(0, Row(h.read()))], lambda k, rows: all(type(r) is Row for r in rows), "in", "out", 2)
"""
    assert kids.script(1, source).succeed().out == "once\n"
    assert output() == ["0 True"]


def test_what_cannot_reach_kids_is_named():
    write_files(1)
    with (
        open("in/000000") as lookup,
        open("log", "w") as log,
        pytest.raises(MapducerError, match=r"cannot send.*'log'"),
    ):
        mapducer(lambda path, handle: [(lookup.name, log.name)], add, "in", "out", 2)
    assert not leftovers()


@pytest.mark.parametrize(("numkids", "working"), [(2, 2), (5, 3)])
def test_numkids_under_a_launcher(mpi, numkids, working):
    write_prose()
    run = mpi.call(3, lambda: mapducer(words, add, "in", "out", numkids)).succeed()
    assert run.err.count(f"numkids={numkids} but 3 ranks were launched") == 1
    assert len(parts()) == working
    assert output() == expected(words, add)


def test_calls_mix_with_the_users_own_mpi_and_rank_0_decides(mpi):
    write_prose()

    def job():
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        waiting = world.irecv()
        if world.rank:
            mapducer(words, add, None, "elsewhere", 1, "%s:%s")
        else:
            mapducer(words, add, "in", "out")
        half = world.Split(world.rank % 2)
        report = mapducer(words, add, "in", f"half{world.rank % 2}", comm=half)
        world.send("mine", (world.rank + 1) % 4)
        return waiting.wait(), world.allreduce(report.ranks)

    assert mpi.returned(4, job) == [("mine", 8)] * 4
    assert output() == output("half0") == output("half1") == expected(words, add)
    assert not os.path.exists("elsewhere")


def test_ranks_that_wait_do_not_spin(mpi):
    write_files(1)

    def job():
        import time

        mapducer(words, add, "in", "warm")
        before = time.process_time(), time.monotonic()
        mapducer(lambda path, handle: time.sleep(3) or [], add, "in", "out")
        return (time.process_time() - before[0]) / (time.monotonic() - before[1]), my_rank()

    assert max(share for share, _ in mpi.returned(3, job)) < 0.25


def test_scratch_is_private_and_removed():
    def reducefunc(key, values):
        (folder,) = Path("spill").iterdir()
        return oct(stat.S_IMODE(folder.stat().st_mode))

    write_files(1)
    mapducer(words, reducefunc, "in", "out", 1, usedb=True, scratch="spill")
    assert output() == ["0 0o700"]
    assert not os.listdir("spill")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_default_scratch_passes_over_memory_filesystems(monkeypatch):
    monkeypatch.setenv("SLURM_TMPDIR", "/dev/shm")
    monkeypatch.delenv("TMPDIR", raising=False)
    assert scratch.choose(None) in ("/tmp", "/var/tmp")


def test_default_memory_is_a_share_of_the_tightest_limit(monkeypatch):
    write_files({"membership": "0::/job/step\n", "job/memory.max": "900000000\n", "job/step/memory.max": "max\n"}, "cg")
    monkeypatch.setattr(machine, "_CGROUPS", Path("cg"))
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("cg/membership"))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert machine.node_memory() == (900_000_000, "cgroup")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")
    write_files(1)
    assert [rank.memory_budget for rank in mapducer(words, add, "in", "out", 2).per_rank] == [100 << 20] * 2


@pytest.mark.slow
def test_more_than_2_gib_to_one_rank_and_a_record_larger_than_a_round(launcher):
    def mapfunc(path, handle):
        yield "k", b"x" * 300_000_000
        yield from (("k", bytes([number]) * 10_000_000) for number in range(200))

    def reducefunc(key, values):
        return sum(len(value) for value in values), sum(value[-1] for value in values)

    write_files(2)
    report = launcher.returned(2, lambda: mapducer(mapfunc, reducefunc, "in", "out", launcher.numkids(2)), 600)[0]
    assert output() == [f"k (4600000000, {2 * (120 + sum(range(200)))})"]
    assert report.bytes_shuffled > 2**31


SETTINGS = """
import threading
LEAST, STOP, UNSET, LOCK = 0, set(), object(), threading.Lock()

class Style:
    suffix = ""

def keep(word, default=UNSET):
    with LOCK:
        return default is UNSET and len(word) >= LEAST and word not in STOP
"""
CONFIGURED = """
import late, settings
from mapducer import mapducer
from settings import Style, keep

settings.LEAST, Style.suffix, late.WEIGHT = 2, "!", 5
settings.STOP.add("the")

def mapfunc(path, handle):
    from late import WEIGHT
    return [(word + Style.suffix, WEIGHT) for word in handle.read().split() if keep(word)]

mapducer(mapfunc, "sum", "in", "out", 2)
"""


def test_what_the_script_sets_in_its_modules_reaches_every_rank(either):
    write_files({"in/a": "a the cat", "in/b": "the cat", "settings.py": SETTINGS, "late.py": ""}, ".")
    either.script(2, CONFIGURED).succeed()
    assert output() == ["cat! 10"]


def test_cyclic_garbage_is_collected_and_the_collectors_settings_come_back():
    class Knot:
        def __init__(self):
            self.me = self

    def mapfunc(path, handle):
        alive = weakref.WeakSet()
        for _ in range(100_000):
            alive.add(Knot())
            yield "most alive", len(alive)

    write_files(1)
    before = gc.get_threshold()
    mapducer(mapfunc, "max", "in", "out", 1)
    assert int(output()[0].split()[-1]) < 20_000
    assert gc.get_threshold() == before
