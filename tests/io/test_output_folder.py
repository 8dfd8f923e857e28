import errno
import fcntl
import functools
import io
import itertools
import os
import shutil
import signal
import stat
from pathlib import Path

import pytest
from launchers import wait_for
from sequential import add, expected, leftovers, note, notes, output, parts, words, write_files, write_prose

from mapducer import MapducerError, mapducer
from mapducer.base import leases, supervision
from mapducer.io import part_sink


def never(path, handle):
    raise AssertionError("work began")


def test_fewer_ranks_into_one_folder():
    write_prose()
    mapducer(words, add, "in", "out", 4)
    before = parts()
    with pytest.raises(MapducerError, match=r"earlier result.*overwrite=True"):
        mapducer(never, add, "in", "out", 2)
    assert parts() == before
    mapducer(words, add, "in", "out", 2, overwrite=True)
    assert list(parts()) == ["part-00000", "part-00001"]
    assert output() == expected(words, add)
    assert not leftovers()


@pytest.mark.parametrize(
    ("inputs", "folder", "message"),
    [
        ("in", "in", "inside the input"),
        ("in", "in/new/out", "inside the input"),
        ("in", "link/out", "inside the input"),
        ("old/part-*", "old", "holds the input"),
        ("in", "mine", "'notes.txt', which is not one of our parts"),
        ("in", "mine/notes.txt", "is a file"),
        ("in", "mine/notes.txt/out", "cannot publish"),
        ("in", "/dev/shm", "mount point.*subfolder"),
    ],
)
def test_unsafe_outputs_are_refused_before_any_work(inputs, folder, message):
    write_files({"in/a": "a", "old/part-00000": "a 1", "mine/notes.txt": "keep", "mine/part-00000": "keep"}, ".")
    Path("link").symlink_to("in")
    before = sorted(Path().rglob("*"))
    with pytest.raises(MapducerError, match=message):
        mapducer(never, add, inputs, folder, 1, overwrite=True)
    assert sorted(Path().rglob("*")) == before


def test_a_symlinked_private_folder_stays_one():
    write_files(1)
    Path("real").mkdir(0o700)
    Path("out").symlink_to("real")
    for _ in range(2):
        mapducer(words, add, "in", "out/", 1, overwrite=True)
    assert Path("out").is_symlink()
    assert output("real") == ["0 1"]
    assert stat.S_IMODE(os.stat("real").st_mode) == 0o700


def test_a_file_that_arrives_during_the_job_is_not_deleted():
    write_files(1)
    mapducer(words, add, "in", "out", 1)
    with pytest.raises(MapducerError, match="something else wrote to 'out'"):
        mapducer(lambda path, handle: note("out/mine") or [], add, "in", "out", 1, overwrite=True)
    assert parts() == {"mine": b"\n", "part-00000": b"0 1\n"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_jobs_one_wins_whole(kids, overwrite):
    write_files(1)
    if overwrite:
        mapducer(words, add, "in", "out", 1)

    def slow(path, handle):
        note("started")
        wait_for(lambda: notes("go"))
        yield "slow", "1"

    loser = kids.call(1, lambda: mapducer(slow, add, "in", "out", 3, overwrite=overwrite))
    wait_for(lambda: notes("started"))
    mapducer(lambda path, handle: [("quick", "1")], add, "in", "out", 1, overwrite=overwrite)
    assert len(leftovers()) == 1, "the live job's staging folder was touched"
    note("go")
    assert "something else wrote to 'out'" in loser.fail().err
    assert parts() == {"part-00000": b"quick 1\n"}
    assert not leftovers()


def die_at(step):
    """Kill this process just before its `step`th change to the filesystem's structure."""
    steps = itertools.count()

    def wrapper(real, *arguments, **options):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **options)

    for name in ("rename", "fsync", "unlink", "rmdir", "mkdir"):
        setattr(os, name, functools.partial(wrapper, getattr(os, name)))


def test_a_kill_at_each_step_of_the_commit(kids):
    write_files(1)
    old, new = {"part-00000": b"old 1\n", "part-00001": b"older 1\n"}, {"part-00000": b"0 1\n"}
    states = []
    for step in itertools.count():
        write_files(old, "out")
        run = kids.call(1, lambda step=step: (die_at(step), mapducer(words, add, "in", "out", 1, overwrite=True)))
        if run.finish().returncode == 0:
            break
        states.append(parts() if os.path.exists("out") else None)
        with pytest.raises(MapducerError, match="earlier result"):
            mapducer(never, add, "in", "out", 1)
        assert parts() == (states[-1] or old)
        assert not leftovers()
        mapducer(words, add, "in", "out", 1, overwrite=True)
        assert parts() == new
    assert [state for state, _ in itertools.groupby(states)] == [old, None, new]


def test_a_full_disk_keeps_the_old_result(monkeypatch):
    write_prose()
    write_files({"part-00000": "old 1\n"}, "out")
    writes = itertools.count()

    class Full(io.FileIO):
        def write(self, data):
            if next(writes) == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    monkeypatch.setattr(part_sink, "_File", type("File", (part_sink._File, Full), {}))
    with pytest.raises(MapducerError, match="No space left"):
        mapducer(words, add, "in", "out", 1, overwrite=True, memory="64k")
    assert output() == ["old 1"]
    assert not leftovers()
    mapducer(words, add, "in", "out", 1, overwrite=True)
    assert output() == expected(words, add)


def test_a_full_scratch_disk_is_named(kids):
    def job():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        mapducer(lambda path, handle: ((key, "x" * 999) for key in range(9999)), add, "in", "out", 1, usedb=True)

    write_files(1)
    assert "cannot spill to" in kids.call(1, job).fail().err
    assert not leftovers()


def test_overwrite_while_a_reader_holds_an_old_part(monkeypatch):
    """NFS renames a file that is deleted while it is open, so its folder cannot be removed."""
    write_files(1)
    write_files({"part-00000": "old 1\n", ".nfs00000000deadbeef": "deleted earlier"}, "out")
    held = {os.stat(path).st_ino for path in Path("out").iterdir()}

    def unlink(path, *, dir_fd=None, real=os.unlink):
        if os.stat(path, dir_fd=dir_fd).st_ino not in held:
            return real(path, dir_fd=dir_fd)
        if path.startswith(".nfs"):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        os.rename(path, ".nfs0000000000000001", src_dir_fd=dir_fd, dst_dir_fd=dir_fd)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        for _ in range(2):
            mapducer(words, add, "in", "out", 1, overwrite=True)
            assert parts() == {"part-00000": b"0 1\n"}
            shutil.rmtree("out")  # what is left of the old result must not come back


def test_a_filesystem_that_cannot_sync_folders(monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", fsync)
    write_files(1)
    mapducer(words, add, "in", "out", 1)
    assert output() == ["0 1"]


def test_a_lease_of_an_earlier_attempt_is_dead_on_any_host(monkeypatch):
    def lease(attempt):
        monkeypatch.setenv(supervision.ATTEMPT_VARIABLE, attempt)
        return leases.Lease(".", "x-").path

    with monkeypatch.context() as patch:
        patch.setattr(leases, "_machine", lambda: "00000000")
        alive = {lease("/job/1"): False, lease("/other/1"): True, lease("/job/2"): True}
    assert leases.leases_in(".", "x-") == alive


def test_parts_are_not_opened_for_appending(monkeypatch):
    """Lustre gives such a file one stripe."""
    flags = []

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            flags.append(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND)

    monkeypatch.setattr(os, "fsync", fsync)
    write_files(1)
    mapducer(words, add, "in", "out", 1)
    assert flags == [0]
