import os
import time
from pathlib import Path

import pytest
from sequential import add, expected, note, notes, output, parts, words, write_files, write_prose

from mapducer import MapducerError, counter, mapducer, stream
from mapducer.cluster import exits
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


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 2), pytest.param(1, 3, marks=pytest.mark.slow)])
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
        if key == 0 and os.path.exists("fail"):
            time.sleep(1)
            raise AssertionError
        note("reduced", key)
        return len(values)

    def mapfunc(path, handle):
        note("mapped")
        return dict.fromkeys(range(60))

    write_files(2)
    interrupt(lambda: mapducer(mapfunc, reducefunc, "in", "out", 3, checkpoint="kept"))
    os.unlink("reduced")
    report = mapducer(mapfunc, reducefunc, "in", "out", 2, checkpoint="kept")
    assert output() == sorted(f"{key} 2" for key in range(60))
    assert 0 < len(notes("reduced")) < 30
    assert (report.keys, report.records_out) == (60, 60)


def test_a_file_in_depends_counts(capfd):
    write_files(2)
    write_files({"folder/lookup": "1"}, ".")
    interrupt(lambda: job(depends="folder"))
    write_files({"folder/lookup": "2"}, ".")
    assert job(depends="folder").tasks_resumed == 0
    assert "the dependency" in capfd.readouterr().err


def test_two_jobs_to_stdout_with_one_mapper_keep_their_own_checkpoints(capfd):
    write_files({"a/1": "a\n", "b/1": "b\n"}, ".")

    def run(folder):
        stream(
            "echo >> mapped; sed 's/^/0\t/'",
            "test ! -e $(echo liaf | rev) && cat",
            folder,
            mappers=1,
            checkpoint="kept",
        )

    Path("fail").touch()
    for folder in "ab":
        with pytest.raises(MapducerError):
            run(folder)
    os.unlink("fail")
    for folder in "ab":
        run(folder)
    assert (capfd.readouterr().out, len(notes("mapped"))) == ("a\nb\n", 2)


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
    log = max(Path("kept").rglob("*.log"), key=os.path.getsize)
    log.write_bytes(damage(log.read_bytes()))
    assert job().counters == {"files": 6}
    assert output() == expected(words, add)
    assert notes("mapped")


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
        killed.setattr(Checkpoint, "remove", lambda self, **_: 1 / 0)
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


@pytest.mark.parametrize("gone", ["manifest.json", "*.notes", "*.log", "*.seals"])
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_kill_while_the_checkpoint_is_being_removed_loses_nothing(monkeypatch, gone, ranks):
    write_prose()
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "remove", lambda self, **_: next(Path(self.home).rglob(gone)).unlink())
        patch.setattr(exits, "on_success", lambda _: None)  # a killed job runs nothing at exit
        job(1)
    assert os.listdir("kept")
    job(ranks, overwrite=True)
    assert (len(parts()), output()) == (ranks, expected(words, add))
    assert not os.listdir("kept")
