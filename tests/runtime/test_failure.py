import os
import signal
import sys
import time

import psutil
import pytest
from launchers import Launcher, is_running, my_rank, wait_for
from sequential import add, expected, leftovers, note, notes, output, words, write_files, write_prose

from mapducer import MapducerError, counter, mapducer


def raises():
    raise ValueError("my own fault")


FAULTS = {"ValueError": raises, "SystemExit": lambda: sys.exit(0), "StopIteration": lambda: next(iter([]))}


def failing_job(phase, fault, numkids):
    def maybe(where, key):
        if (where, key) == (phase, "3"):
            FAULTS[fault]()

    def mapfunc(path, handle):
        key = handle.read()
        maybe("map", key)
        return [(key, "1")] * 2

    return mapducer(
        mapfunc,
        lambda key, values: maybe("reduce", key),
        "in",
        "out",
        numkids,
        lambda key, result: maybe("format", key) or key,
        combiner=lambda key, values: maybe("combine", key),
        usedb=True,
    )


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("phase", "subject"),
    [("map", "file 'in/000003'"), ("combine", "key '3'"), ("reduce", "key '3'"), ("format", "key '3'")],
)
def test_any_fault_in_any_phase_names_its_place(phase, subject, fault):
    write_files(6)
    with pytest.raises(MapducerError, match=rf"(?s)failed on rank 0 \(host .*{subject}.*in maybe.*{fault}"):
        failing_job(phase, fault, 1)
    assert sorted(os.listdir()) == ["in", "scratch"]


@pytest.mark.parametrize(("phase", "fault"), [("map", "ValueError"), ("reduce", "SystemExit")])
def test_an_uncaught_failure_prints_one_traceback(launcher, phase, fault):
    write_files(6)
    run = launcher.call(3, lambda: failing_job(phase, fault, launcher.numkids(3))).fail()
    assert run.err.count("Traceback") == run.err.count(f"{phase} failed on rank") == 1
    assert run.returncode == 1
    assert not os.path.exists("out")
    assert not leftovers()


def test_every_rank_catches_the_same_error_and_can_go_on(mpi):
    write_files(6)

    def job():
        messages = []
        for phase in ("map", "combine", "reduce", "format"):
            for fault in FAULTS:
                with pytest.raises(MapducerError, match=fault) as error:
                    failing_job(phase, fault, 3 if phase == "map" else None)
                messages.append(str(error.value))
        mapducer(words, add, "in", "out")
        return tuple(messages)

    results = mpi.returned(4, job)
    assert (len(results), len(set(results))) == (4, 1)
    assert output() == expected(words, add)


@pytest.mark.parametrize("stuck", [True, False])
def test_a_failure_ends_a_rank_that_would_go_on_for_an_hour(launcher, stuck):
    def mapfunc(path, handle):
        if handle.read() == "1":
            wait_for(lambda: notes("pids"))
            raises()
        note("pids", os.getpid())
        for _ in range(360_000):
            time.sleep(3600 if stuck else 0.01)
            yield "a", "1"

    write_files(2)
    run = launcher.call(2, lambda: mapducer(mapfunc, add, "in", "out", launcher.numkids(2))).fail()
    assert run.err.count("ValueError: my own fault") == 1
    assert ("stuck in user code" in run.err) == (stuck and bool(launcher.mpiexec))
    assert not os.path.exists("out")
    wait_for(lambda: not is_running(int(notes("pids")[0])))


@pytest.mark.parametrize("fault", ["ValueError", "SystemExit"])
@pytest.mark.parametrize("calls_before", [0, 1])
def test_the_script_dies_on_one_rank_outside_a_call(mpi, calls_before, fault):
    def job():
        from mpi4py import MPI  # noqa: F401

        for _ in range(calls_before):
            mapducer(words, add, "in", "first")
        if my_rank() == 1:
            FAULTS[fault]()
        mapducer(words, add, "in", "out")

    write_files(2)
    run = mpi.call(3, job).fail(timeout=60)
    assert run.err.count("ValueError: my own fault" if fault == "ValueError" else "script ended on one rank") == 1
    assert not os.path.exists("out")


def test_the_script_dies_on_one_rank_before_mpi_is_up(mpi):
    write_files(2)
    run = mpi.call(3, lambda: raises() if my_rank() == 1 else mapducer(words, add, "in", "out")).fail(timeout=60)
    assert run.err.count("ValueError: my own fault") == 1


@pytest.mark.parametrize("item", [None, ["ab"], [("a", 1, 2)], [5], "ab", [b"ab"], [{"a": 1, "b": 2}]], ids=repr)
def test_a_mapper_that_gives_no_pairs_is_told_the_file_and_the_item(item):
    write_files(1)
    with pytest.raises(MapducerError, match=r"file 'in/000000'.*\(key, value\) pair") as error:
        mapducer(lambda path, handle: item, add, "in", "out", 1)
    assert repr(item[0] if item else item) in str(error.value)


@pytest.mark.parametrize("names", [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_a_launcher_of_another_mpi_is_refused(tmp_path, names):
    launcher, library = (Launcher.named(name, tmp_path) for name in names)
    launcher.env = (launcher.env | {"MPI4PY_LIBMPI": library.env.get("MPI4PY_LIBMPI")}).items()
    launcher.env = {name: value for name, value in launcher.env if value}
    write_files(1)
    run = launcher.call(4, lambda: mapducer(words, add, "in", "out")).fail()
    assert run.err.count("does not match the MPI library") == 1
    assert not os.path.exists("out")
    assert not leftovers()


@pytest.mark.parametrize("numkids", [1, 3])
@pytest.mark.parametrize("sort", [False, True])
def test_a_retried_task_counts_once(numkids, sort):
    def once(name):
        if not notes(name):
            note(name)
            raises()

    def mapfunc(path, handle):
        for pair in words(path, handle):
            counter("words").add()
            yield pair
        once(os.path.basename(path))

    def reducefunc(word, counts):
        counter("keys").add()
        if word == unlucky:
            once("reduce")
        return add(word, counts)

    write_prose()
    unlucky = expected(words, add)[-1].split()[0]
    report = mapducer(mapfunc, reducefunc, "in", "out", numkids, retries=1, memory="32k", sort=sort)
    assert output() == expected(words, add)
    assert report.counters == {"words": 14_400, "keys": len(output())}
    assert (report.records_in, report.records_out, report.tasks_retried) == (14_400, len(output()), 7)


def test_retries_run_out():
    write_files(1)
    with pytest.raises(MapducerError, match="my own fault"):
        mapducer(lambda path, handle: note("tries") or raises(), add, "in", "out", 1, retries=2)
    assert len(notes("tries")) == 3


@pytest.mark.parametrize("retries", [1, 2])
def test_a_killed_kid_restarts_the_job_within_the_limit(retries):
    def reducefunc(word, counts):
        if word == "3" and len(notes("deaths")) < 2:
            note("deaths")
            os.kill(os.getpid(), signal.SIGKILL)
        return add(word, counts)

    def job():
        mapfunc = lambda path, handle: note("mapped") or words(path, handle)  # noqa: E731
        mapducer(mapfunc, reducefunc, "in", "out", 2, usedb=True, retries=retries, checkpoint="kept")

    write_files(6)
    if retries == 2:
        job()
        assert output() == expected(words, add)
    else:
        with pytest.raises(MapducerError, match="killed by SIGKILL"):
            job()
    assert len(notes("mapped")) == 6
    assert not leftovers()


def start_sleepers(launcher):
    def mapfunc(path, handle):
        yield from ((key, "x" * 999) for key in range(9999))
        note("pids", os.getpid())
        time.sleep(3600)

    write_files(2)
    run = launcher.call(2, lambda: mapducer(mapfunc, add, "in", "out", launcher.numkids(2), usedb=True))
    wait_for(lambda: len(notes("pids")) == 2)
    assert os.listdir("scratch")
    return run, list(map(int, notes("pids")))


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_job_cleanly(launcher, number):
    run, pids = start_sleepers(launcher)
    # A launcher forwards USR1; TERM and INT reach ranks from the scheduler, or from the terminal.
    for pid in pids if launcher.mpiexec and number != signal.SIGUSR1 else [run.pid]:
        os.kill(pid, number)
    assert run.finish().returncode == 128 + number
    assert run.err.count(f"stopped by {number.name}") == 1
    assert not any(map(is_running, pids))
    assert not leftovers()


def test_the_next_run_cleans_up_after_sigkill_but_not_after_a_live_job(either):
    run, pids = start_sleepers(either)
    held = leftovers()
    mapducer(words, add, "in", "out", 1)
    assert leftovers() == held
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    run.kill_tree()
    run.finish()
    wait_for(lambda: not any(map(is_running, pids)))
    assert leftovers()
    mapducer(words, add, "in", "out", 1, overwrite=True)
    assert not leftovers()


def test_a_killed_mpich_job_leaves_no_shared_memory_file(tmp_path):
    run, pids = start_sleepers(Launcher.named("mpich", tmp_path))
    mapped = {area.path for area in psutil.Process(pids[0]).memory_maps() if "mpich_shm" in area.path}
    run.kill_tree()
    run.finish()
    assert mapped
    assert not any(map(os.path.exists, mapped))


def test_kids_do_not_outlive_a_killed_supervisor(kids):
    run, pids = start_sleepers(kids)
    run.kill()
    run.finish()
    wait_for(lambda: not any(map(is_running, pids)))
    assert not os.listdir("scratch")
