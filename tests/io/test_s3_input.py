"""Listing and reading objects, against a real S3 server."""

import gzip
import io
import itertools
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import by_both, by_dataset, calls, zip_of
from sequential import add, output, words, write_files

from mapducer import MapducerError, mapducer
from mapducer.io.listing import Listing


def test_objects_are_listed_as_files_are(s3):
    names = [
        "a.txt",
        "a.txt.1",
        ".hidden",
        "_SUCCESS",
        "_temporary/0/a.txt",
        "01/a.txt",
        "01/.b/a.txt",
        "02/c/[x] é+.txt",
    ]
    write_files(dict.fromkeys(names, "x"))
    s3.put(dict.fromkeys([*names, "02/", "in2/a.txt"], "x"), "in")
    write_files({"in2/a.txt": "x"})
    s3.put({"a.txt": "x"}, "inside")
    patterns = [
        "",
        "/",
        "/a.txt",
        "/*",
        "/*.txt",
        "/**/a.txt",
        "/0?",
        "/{01,02,03}/**/*.txt",
        "/.h*",
        "/_temporary/*/a.txt",
    ]
    for pattern in [*patterns, "/02/c/[x] é+.txt", "/**"]:
        local, remote = Listing([f"in{pattern}"]), Listing([f"{s3.url}/in{pattern}"])
        assert [file.path for file in remote.files] == [f"{s3.url}/{file.path}" for file in local.files], pattern
    assert Listing([f"{s3.url}/in"]).totals() == Listing(["in"]).totals()
    for path, message in [(f"{s3.url}/i", "does not exist"), (f"{s3.url}/in/*.csv", "matches nothing")]:
        with pytest.raises(MapducerError, match=message):
            Listing([path])


def test_more_objects_than_a_page(s3):
    s3.put({f"{number:04}": "x" * (number % 3) for number in range(2100)}, "in")
    files = Listing([f"{s3.url}/in"]).files
    assert [(file.path[-4:], file.size) for file in files] == [(f"{number:04}", number % 3) for number in range(2100)]


def test_formats_are_read_and_cut(s3):
    rows = [{"id": number, "noise": random.Random(number).random()} for number in range(20_000)]
    pq.write_table(pa.Table.from_pylist(rows), table := io.BytesIO(), row_group_size=5000)
    text = "".join(f"{number}\n" for number in range(50_000))
    s3.put(
        {"day=1/t": table.getvalue(), "text": text, "z.gz": gzip.compress(b"1\n"), "z.zip": zip_of({"a": "2"})}, "in"
    )
    s3.put({"z.empty": ""}, "in")
    assert by_dataset("parquet", f"{s3.url}/in/day=1", 3) == [row | {"day": "1"} for row in rows]
    assert by_dataset("jsonl", Path(f"{s3.url}/in/text"), 3) == list(range(50_000))
    assert by_both("text", f"s3a://{s3.name}/in/z.*") == ["1", "2"]


def test_transient_errors_are_retried_on_every_rank(s3, mpich):
    s3.put({"a": "x y\n", "b": "y\n"}, "in")
    requests = itertools.count()
    s3.server.intercept = lambda method, path: "SlowDown" if next(requests) % 4 == 1 else None
    url = f"{s3.url}/in"
    mpich.returned(2, lambda: mapducer(words, add, url, "out", mpich.numkids(2)))
    assert output() == ["x 1", "y 2"]


def test_a_replaced_object_is_an_error(s3):
    def take(path, handle):
        handle.readline()
        s3.put(dict.fromkeys("ab", "new\n" * 100_000), "in")
        return handle.read()

    for path, split in (("in/a", None), ("in/a", "30k")):
        s3.put(dict.fromkeys("ab", "old\n" * 100_000), "in")
        with pytest.raises(MapducerError, match=r"in/a.*changed or replaced"):
            calls(take, f"{s3.url}/{path}", split=split)


def test_a_half_committed_folder_is_refused(s3):
    s3.put({"day/part-0": "a", "day/_COMMITTING.1": ""}, "in")
    for path in ("in", "in/day/", "in/day/part-*", "in/day/part-0", "in/*"):
        with pytest.raises(MapducerError, match=r"in/day' is half-committed"):
            Listing([f"{s3.url}/{path}"])


def test_a_refusal_is_one_plain_error(s3):
    s3.put({"a": "x"}, "in")
    s3.server.intercept = lambda method, path: "AccessDenied"
    with pytest.raises(MapducerError, match=f"cannot read the input '{s3.url}/in'"):
        by_dataset("text", f"{s3.url}/in")


def test_urls_that_are_refused(s3):
    host = f"127.0.0.1:{s3.server.http.port}"
    for url in (f"s3://key:hunter/2@{s3.name}/in", f"http://hunter@{host}/a", f"http://{host}/a?token=hunter"):
        with pytest.raises(MapducerError, match="holds credentials") as error:
            by_dataset("text", url)
        assert "hunter" not in str(error.value)
    with pytest.raises(MapducerError, match="cannot use nosuch:// URLs"):
        by_dataset("text", "nosuch://a/b")
