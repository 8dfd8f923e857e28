"""Jobs that read from and write to a real S3 server."""

import itertools
import os
import random
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from s3_server import SECRET
from sequential import add, note, notes, output, words, write_files

from mapducer import MapducerError, mapducer

OLD = {"_SUCCESS": b"", "part-00000": b"old 1\n", "part-00001": b"older 1\n", "part-00002": b"oldest 1\n"}
NEW = ["0 1", "1 1", "2 1", "3 1"]


def never(path, handle):
    raise AssertionError("work began")


def lines_in(objects):
    return sorted(line for name, part in objects.items() if name[0] != "_" for line in part.decode().splitlines())


def visible(s3):
    return {name: content for name, content in s3.objects("out").items() if not name.startswith("_temporary/")}


def read_back(url):
    mapducer(lambda path, handle: map(str.split, handle), None, url, "copy", 1, overwrite=True, progress=False)
    return output("copy")


def test_read_write_and_overwrite(s3, either):
    s3.put({"a": "x y\n", "deep/b": "y\n", "_SUCCESS": ""}, "in")
    s3.put({"": "", **OLD}, "out")
    s3.put({"part-00000": "a neighbour"}, "out2")
    source, target, numkids = f"{s3.url}/in", f"{s3.url}/out/", either.numkids(2)
    with pytest.raises(MapducerError, match="earlier result"):
        mapducer(never, add, source, target, 1)
    run = either.call(
        2, lambda: mapducer(words, add, source, target, numkids, "parquet", overwrite=True, report="r.json")
    )
    assert SECRET not in run.succeed().err + Path("r.json").read_text()
    objects = s3.objects("out")
    assert list(objects) == ["", "_SUCCESS", "part-00000.parquet", "part-00001.parquet"]
    rows = [row for part in objects.values() if part for row in pq.read_table(pa.BufferReader(part)).to_pylist()]
    assert sorted(tuple(row.values()) for row in rows) == [("x", "1"), ("y", "2")]
    assert s3.objects("out2") == {"part-00000": b"a neighbour"}


def test_a_dataset_round_trips_a_part_of_several_blocks(s3, solo):
    records = [random.Random(at).randbytes(1 << 20) for at in range(18)]
    uploads = itertools.count()
    s3.server.intercept = lambda method, path: method == "PUT" and "part-" in path and next(uploads) == 1 and "SlowDown"
    solo.parallelize(records, 1).write(f"{s3.url}/out", "pickle")
    assert solo.read(f"{s3.url}/out", "pickle").collect() == records
    before = s3.objects("out")
    failing = solo.parallelize([*records, *records[:4], None], 1).map(bytes)
    with pytest.raises(MapducerError, match="TypeError"):
        failing.write(f"{s3.url}/out", "pickle", overwrite=True)
    assert (s3.objects("out"), s3.open_uploads()) == (before, [])


def test_unsafe_outputs_are_refused_before_any_work(s3):
    s3.put({"mine/notes.txt": "keep", "deep/part-00000/x": "keep", "in/a": "a"}, "top")
    before = s3.objects("top")
    refusals = {
        f"{s3.url}/top/mine": "'notes.txt', which is not one of our parts",
        f"{s3.url}/top/deep": "not one of our parts",
        f"{s3.url}/top/mine/notes.txt": "is a file",
        f"{s3.url}/top/in/out": "inside the input",
        "s3://no-such-bucket/out": "no such bucket",
        f"s3://tests:{SECRET}@{s3.name}/out": "holds credentials",
        "nowhere://b/out": "nowhere://",
    }
    for target, message in refusals.items():
        with pytest.raises(MapducerError, match=message) as raised:
            mapducer(never, add, f"{s3.url}/top/in", target, 1, overwrite=True)
        assert SECRET not in str(raised.value)
    s3.server.intercept = lambda method, path: method == "PUT" and "AccessDenied"
    with pytest.raises(MapducerError, match="cannot write to"):
        mapducer(never, add, f"{s3.url}/top/in", f"{s3.url}/top/out", 1)
    assert (s3.objects("top"), os.listdir()) == (before, ["scratch"])


def test_a_file_url_is_a_path(solo):
    write_files(4)
    mapducer(words, add, "in", f"file://{os.getcwd()}/out", 1)
    solo.parallelize(["a"]).saveAsTextFile(Path("saved").absolute().as_uri())
    assert (output(), output("saved"), sorted(os.listdir())) == (NEW, ["a"], ["in", "out", "saved", "scratch"])


def test_of_two_jobs_the_later_fails(s3):
    write_files(1)

    def slow(path, handle):
        s3.put(OLD, "out")
        yield "slow", "1"

    with pytest.raises(MapducerError, match="something else wrote"):
        mapducer(slow, add, "in", f"{s3.url}/out", 1, overwrite=True)
    assert s3.objects("out") == OLD


@pytest.mark.slow
def test_over_a_thousand_objects(s3):
    s3.put({f"{at:04}": str(at) for at in range(1100)}, "in")
    s3.put({f"part-{at:05}": "old 1\n" for at in range(1200)}, "out")
    mapducer(words, add, f"{s3.url}/in", f"{s3.url}/out", 1, parts=1050, overwrite=True)
    objects = s3.objects("out")
    assert (len(objects), lines_in(objects)) == (1051, sorted(f"{at} 1" for at in range(1100)))


def test_503s_are_retried(s3):
    s3.put({str(at): str(at) for at in range(4)}, "in")
    s3.put(OLD, "out")
    refused = set()

    def refuse_once(method, path):
        request = method, path.rpartition("/")[2], "_temporary" in path
        is_new = request not in refused and request[1] not in ("1", "2", "3", "part-00002")
        return is_new and (refused.add(request) or "SlowDown")

    s3.server.intercept = refuse_once
    mapducer(words, add, f"{s3.url}/in", f"{s3.url}/out", 1, overwrite=True)
    assert (list(s3.objects("out")), lines_in(s3.objects("out"))) == (["_SUCCESS", "part-00000"], NEW)
    assert {method for method, *_ in refused} >= {"GET", "PUT", "DELETE"}


def test_resume(s3):
    s3.put({str(at): str(at) for at in range(4)}, "in")
    mended = []

    def mapfunc(path, handle):
        if path.endswith("3") and not mended:
            raise RuntimeError("not yet")
        note("mapped", path[-1])
        return words(path, handle)

    def run():
        return mapducer(mapfunc, add, f"{s3.url}/in", f"{s3.url}/out", 1, checkpoint="kept", trust_checkpoint=True)

    with pytest.raises(MapducerError, match="not yet"):
        run()
    assert s3.objects("out") == {}
    mended.append(True)
    assert run().tasks_resumed
    run()  # it finds its own result
    assert (notes("mapped"), lines_in(s3.objects("out"))) == (list("0123"), NEW)
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("kept").rglob("*") if path.is_file())
    s3.put({"part-00000": "edited 1\n"}, "out")
    with pytest.raises(MapducerError, match="earlier result"):
        run()


def stop_at_each_change(s3, run_until):
    """`run_until(is_due)` runs the job, stops it at the request for which `is_due` is true, and says if it did."""
    write_files(4)
    target, states = f"{s3.url}/out", []
    for step in itertools.count():
        s3.put(OLD, "out")
        changes = itertools.count()
        stopped = run_until(
            lambda method, step=step, changes=changes: method in ("PUT", "POST", "DELETE") and next(changes) >= step
        )
        s3.server.intercept = None
        if not stopped:
            break
        found = visible(s3)
        is_marked = any(name.startswith("_COMMITTING") for name in found)
        assert "_SUCCESS" not in found or lines_in(found) in (lines_in(OLD), NEW)
        if is_marked:
            states.append("refused")
            with pytest.raises(MapducerError, match="half-committed"):
                read_back(target)
            with pytest.raises(MapducerError, match="work began"):
                mapducer(never, add, "in", target, 1)
            assert read_back(target) == NEW, "the repair did not finish the commit"
        else:
            states.append("old" if found == OLD else read_back(target))
        mapducer(words, add, "in", target, 1, parts=2, overwrite=True, progress=False)
        assert list(s3.objects("out")) == ["_SUCCESS", "part-00000", "part-00001"]
    assert [state for state, _ in itertools.groupby(states)] in (["old", "refused"], ["old", "refused", NEW])
    assert lines_in(s3.objects("out")) == NEW


def test_losing_the_server_at_each_step_of_the_commit(s3):
    def run_until(is_due):
        s3.server.intercept = lambda method, path: is_due(method) and "AccessDenied"
        try:
            mapducer(words, add, "in", f"{s3.url}/out", 1, parts=2, overwrite=True, progress=False)
        except MapducerError:
            return True

    stop_at_each_change(s3, run_until)


@pytest.mark.slow
def test_a_kill_at_each_step_of_the_commit(s3, kids):
    target = f"{s3.url}/out"

    def run_until(is_due):
        run = kids.call(1, lambda: mapducer(words, add, "in", target, 1, parts=2, overwrite=True))
        s3.server.intercept = lambda method, path: is_due(method) and (run.kill() or "AccessDenied")
        assert run.finish().returncode in (0, -signal.SIGKILL), run.err
        return run.returncode

    stop_at_each_change(s3, run_until)
