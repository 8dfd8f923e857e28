"""Files as other tools leave them: packed, archived, marked, changing, or very many."""

import bz2
import gzip
import lzma
import os
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc
import zlib
from pathlib import Path

import pyarrow as pa
import pytest
from launchers import ROOT
from reading import by_both, by_dataset, calls, tar_of, zip_of
from sequential import add, lines_of, output, words, write_files

from mapducer import Context, MapducerError, mapducer, stream
from mapducer.io import file_table, source
from mapducer.io.listing import Listing
from mapducer.io.splits import Splits

LINES = [f"line {number}" for number in range(3000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
PACKED = {
    "gz": gzip.compress(TEXT),
    "bz2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zst": pa.compress(TEXT, "zstd", asbytes=True),
    "lz4": pa.compress(TEXT, "lz4", asbytes=True),
}


def texts(path="in", **options):
    return calls(lambda name, handle: (name, handle.read()), path, **options)


def listed(*patterns, **options):
    return [file.path for file in Listing(patterns, **options).files]


def test_compression_is_known_by_content():
    write_files({f"{codec}.jsonl": packed for codec, packed in PACKED.items()})
    write_files(
        {"a.gzip": PACKED["gz"], "b.deflate": zlib.compress(TEXT), "c.gz": PACKED["zst"], "d.lz4": PACKED["lz4"]}
    )
    assert by_both("text") == by_dataset("text", partitions=200) == LINES * 9
    assert [text for _, text in texts(encoding=None, split=1000)] == [TEXT] * 9
    stream("cat", input="in", output="out", mappers=1)
    assert output() == sorted(LINES * 9)
    write_files({"a.deflate": zlib.compress(TEXT * 30) * 2}, "long")
    assert by_both("text", "long") == LINES * 60


DAMAGED = {
    **{f"half.{codec}": packed[: len(packed) // 2] for codec, packed in PACKED.items()},
    "half.deflate": zlib.compress(TEXT)[:500],
    "renamed.txt": PACKED["zst"][:-30],
    "half.zip": zip_of({"a": TEXT})[:900],
    "in a member.tar": tar_of({"a": TEXT})[:5000],
    "between members.tar": tar_of({"a": b"x\n", "b": TEXT})[:1024],
    "in a header.tar": tar_of({"a": b"x\n", "b": TEXT})[:1100],
    "bad header.tar": tar_of({"a": b"x\n", "b": b"y\n"}).replace(b"b\0\0", b"c\0\0"),
    "half.tar.gz": gzip.compress(tar_of({"a": TEXT}))[:3000],
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_an_error(name):
    write_files({name: DAMAGED[name]})
    for read in (texts, lambda: by_dataset("text")):
        with pytest.raises(MapducerError, match=f"in/{name}.*damaged or cut short") as error:
            read()
        assert "Traceback" not in str(error.value)


def test_a_damaged_file_gives_nothing_under_max_errors(either):
    write_files({"good": "a b\n", "latin": b"c\n\xe9\n", **DAMAGED})

    def job():
        report = mapducer(words, add, "in", "out", either.numkids(2), max_errors=len(DAMAGED) + 1)
        with Context(either.numkids(2), max_errors=len(DAMAGED) + 1) as sc:
            return sorted(failure.path for failure in report.failed), sc.textFile("in").collect()

    failed, lines = next(filter(None, either.returned(2, job)))
    assert (failed, lines) == (sorted(f"in/{name}" for name in [*DAMAGED, "latin"]), ["a b"])
    assert output() == ["a 1", "b 1"]


def test_each_member_of_an_archive_is_a_file():
    members = {"./x/a.txt": b"\xef\xbb\xbfone\r\n", "b.gz": gzip.compress(b"two"), "x/._a.txt": b"no", "_SUCCESS": b""}
    files = {"1.tar": tar_of(members), "2.tar.gz": gzip.compress(tar_of(members)), "3.zip": zip_of({"c": b"three"})}
    write_files(files | {"4": tar_of({"inner.zip": files["3.zip"]}) + tar_of({"__MACOSX/c": b"no", "d": b"four"})})
    assert texts(split=100) == [
        *[
            (f"in/{name}/{member}", text)
            for name in list(files)[:2]
            for member, text in (("b.gz", "two"), ("x/a.txt", "one\n"))
        ],
        ("in/3.zip/c", "three"),
        ("in/4/d", "four"),
        ("in/4/inner.zip/c", "three"),
    ]
    assert by_dataset("text", partitions=50) == ["one", "two", "one", "two", "three", "three", "four"]
    assert [data for _, data in texts("in/[123]*", encoding=None)] == [files["1.tar"], files["1.tar"], files["3.zip"]]
    stream("cat", input="in/3.zip", output="out", mappers=1)
    assert output() == ["three"]


def test_what_is_not_text_says_what_it_is():
    write_files(
        {
            "a.xlsx": zip_of({"[Content_Types].xml": b"<x/>"}),
            "b.snappy": b"\0\0\0\3abc",
            "c.tar": tar_of({"m": b"\n\xff"}),
        }
    )
    with Context(1) as sc:
        sc.range(3).write("table", "parquet")
    for path, message in [
        ("in/a.xlsx", "save it as CSV"),
        ("in/b.snappy", "compression cannot be read"),
        ("in/c.tar", "'in/c.tar/m'.*line 2.*not utf-8"),
        ("table", 'the format "parquet"'),
    ]:
        with pytest.raises(MapducerError, match=message):
            by_dataset("text", path, errors="strict" if "tar" in path else "replace")


def test_one_path_syntax_in_every_door():
    write_files({f"{day}/{name}": f"{day}{name}" for day in ("01", "02", "03") for name in ("a.txt", "b,c d.log")})
    for path in ("in/{01,02,09}/*.txt", f"file://{Path.cwd()}/in/0{{1,2}}/a.txt", ["in/0[12]/a.txt", "./in/01/a.txt"]):
        assert by_both("text", path) == ["01a.txt", "02a.txt"]
        stream("cat", input=path, output="out", mappers=1, overwrite=True)
        assert output() == ["01a.txt", "02a.txt"]
    assert by_both("text", Path("in/03/b,c d.log").absolute().as_uri()) == ["03b,c d.log"]
    assert by_dataset("text", "in/{01,02}/a.txt,in/03/a.txt") == ["01a.txt", "02a.txt", "03a.txt"]
    assert listed("in/02/a.txt,in/0[12]/a.txt", commas=True, repeats=True) == [f"in/0{day}/a.txt" for day in "212"]
    assert listed("in/01/a.txt", "./in/01") == ["./in/01/b,c d.log", "in/01/a.txt"]


def test_other_tools_markers_are_skipped_and_counted():
    markers = ["_committed_42", "_started_42", "_spark_metadata/0", "_logs/history/x", "_metadata", "_common_metadata"]
    write_files(dict.fromkeys([*markers, "day_$folder$"], "no") | {"part-0": "yes", "_committed_notes": "yes"})
    for path in ("in", "in/*"):
        report = mapducer(words, add, path, "out", 1, overwrite=True)
        assert (output(), report.files_skipped) == (["yes 2"], 7)


@pytest.mark.parametrize(("name", "message"), [("_COMMITTING.1", "half-committed"), ("_delta_log/0.json", "Delta")])
def test_a_folder_that_is_not_one_whole_result_is_refused(name, message):
    write_files({"day/part-0": "a", f"day/{name}": ""})
    for path in ["in", "in/day", *["in/day/part-*", "in/day/part-0"] * ("COMMIT" in name)]:
        with pytest.raises(MapducerError, match=f"'in/day' is.*{message}"):
            listed(path)


def test_stray_bytes_in_files_and_their_names():
    name = os.fsdecode(b"caf\xe9.log")
    write_files({name: "é\n".encode() * 50_000 + b'"bad \xff"\n'})
    for read in (texts, lambda: texts(split="20k"), lambda: by_dataset("text", partitions=7)):
        with pytest.raises(MapducerError, match=r'line 50001: .*not utf-8.*errors="replace"'):
            read()
    assert by_both("text", errors="replace")[-2:] == ["é", '"bad \ufffd"']
    assert texts(errors="surrogateescape")[0] == (f"in/{name}", "é\n" * 50_000 + '"bad \udcff"\n')
    write_files({"a": b'{"a": "\xff"}\n', "b": b"a\n\xff\n"}, "more")
    assert (
        by_both("jsonl", "more/a", errors="replace") == by_both("csv", "more/b", errors="replace") == [{"a": "\ufffd"}]
    )
    assert by_both("jsonl", "more/a", encoding="cp1252") == by_both("csv", "more/b", encoding="cp1252") == [{"a": "ÿ"}]
    with pytest.raises(MapducerError, match="errors must be"):
        texts(errors="lenient")


@pytest.mark.parametrize("inputformat", [None, "text"])
def test_a_piece_must_be_read_through_its_handle(inputformat):
    def by_path(path, _):
        with open(path) as file:
            yield "lines", len(file.readlines())

    write_files({"a": TEXT})
    with pytest.raises(MapducerError, match=r"in/a.*without reading its second argument"):
        mapducer(by_path, "sum", "in", "out", 1, split="8k", inputformat=inputformat)
    mapducer(lambda *_: [], "sum", "in", "passed over", 1, split="8k", inputformat=inputformat)
    mapducer(by_path, "sum", "in", "out", 1, inputformat=inputformat)
    assert output() == ["lines 3000"]


def replace(text):
    Path("new").write_text(text)
    os.replace("new", "in/a")


def append():
    with open("in/a", "a") as file:
        file.write("new\n" * 10)


@pytest.mark.parametrize("split", ["10k", None])
@pytest.mark.parametrize(
    "change",
    [
        lambda: replace("new\n" * 10_000),
        lambda: replace("new\n" * 20_000),
        lambda: Path("in/a").write_text("new\n" * 10_000),
        lambda: Path("in/a").write_text("new\n" * 20_000),
        lambda: os.truncate("in/a", 400),
        append,
    ],
)
def test_an_input_that_changes_gives_one_version_or_an_error(change, split):
    def mapfunc(path, handle):
        first = handle.readline()
        if not os.path.exists("changed"):
            Path("changed").touch()
            change()
        yield from ((line.strip(), 1) for line in [first, *handle])

    write_files({"a": "old\n" * 10_000})
    os.utime("in/a", (0, 0))
    try:
        mapducer(mapfunc, "sum", "in", "out", 1, split=split)
    except MapducerError as error:
        assert change is not append
        assert "'in/a'" in str(error) and "changed or replaced" in str(error)
    else:
        assert output() == ["new 10"] * (change is append and not split) + ["old 10000"]


def test_a_folder_replaced_after_its_listing_is_not_read_as_a_mixture(solo):
    solo.parallelize("ab", 2).saveAsTextFile("in")
    os.utime("in/part-00001", (0, 0))
    lines = solo.textFile("in")
    Path("in/part-00001").write_text("c\n")
    with pytest.raises(MapducerError, match=r"part-00001.*changed or replaced"):
        lines.collect()


@pytest.mark.parametrize("pack", [bytes, lambda text: pa.compress(text, "zstd", asbytes=True)])
def test_a_line_past_the_limit_is_refused_before_it_is_held(pack, monkeypatch):
    monkeypatch.setattr(source, "LONGEST_LINE", 24 << 20)
    monkeypatch.setattr(source, "_LONG_LINE", 1 << 20)
    write_files({"long": pack((b"x" * (3 << 20) + b"\n") * 9), "endless": pack(b"a\n" + b"x" * (25 << 20))})
    assert [len(line) for line in by_both("text", "in/long")] == [3 << 20] * 9

    def take_all(_, lines):
        tracemalloc.start()
        try:
            list(lines)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    peaks = []
    for inputformat in (None, "csv"):
        with pytest.raises(MapducerError, match=r"in/endless.*longer than the limit"):
            calls(take_all, "in/endless", inputformat=inputformat)
    assert max(peaks) < 12 << 20
    in_pieces = calls(lambda _, handle: sum(map(len, iter(lambda: handle.read(1 << 16), ""))), "in/endless")
    assert in_pieces == [(25 << 20) + 2]


def peak_of(code):
    """The bytes that a script's process held at most."""
    report = "; print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code + report], env=environment, capture_output=True, timeout=600)
    assert not done.returncode, done.stderr.decode()
    return 1024 * int(done.stdout)


@pytest.mark.slow
def test_a_line_of_over_2_gib_is_refused_within_the_budget():
    write_files({"a.zst": pa.compress(b"x" * (64 << 20), "zstd", asbytes=True) * 33})
    code = "import pytest; from mapducer import *; sc = Context(1, memory='64m')"
    assert peak_of(code + "; pytest.raises(MapducerError, sc.textFile('in').count).match('limit of 2 GiB')") < 264e6


@pytest.mark.slow
def test_a_wide_csv_stays_within_the_budget():
    write_files({"a.csv": "".join(",".join(f"{row}{at}" for at in range(20_000)) + "\n" for row in range(1, 301))})
    code = "from mapducer import *; assert Context(1, memory='64m').csvFile('in').map(len).sum() == 299 * 20_000"
    assert peak_of(code) < 264e6


def test_a_long_listing_is_small_sorted_and_sliced(monkeypatch):
    monkeypatch.setattr(file_table, "_SORTED_AT_ONCE", 1000)
    names = [f"day={at % 7}/part-{at * 7919 % 10007:05}-c000.snappy.jsonl" for at in range(5000)]
    write_files(dict.fromkeys(names, "x\n") | {"day=0.big": TEXT})
    tracemalloc.start()
    splits = Splits(Listing(["in/*", "in/day=3"]).files, 10_000)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100 * len(names)
    assert [split.paths[0] for split in splits] == sorted(f"in/{name}" for name in [*names, *["day=0.big"] * 3])
    for some in (slice(1, 20), slice(500, 1500), slice(-3, None), slice(9, 9)):
        assert list(pickle.loads(pickle.dumps(splits[some]))) == list(splits)[some]
    assert len(pickle.dumps(splits[:10])) < 1500


def test_a_slow_filesystem_is_asked_in_parallel(monkeypatch):
    threads, stat = set(), os.stat

    def slow_stat(path):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return stat(path)

    write_files(200)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", slow_stat)
        files = Listing(["in"]).files
    assert [file.size for file in files] == [len(str(number)) for number in range(200)]
    assert len(threads) > 2


def test_a_local_text_job_loads_no_library_for_urls_or_formats():
    write_files(1)
    job = "import sys, mapducer; mapducer.mapducer(lambda _, lines: [(0, 0)], None, 'in', 'out', 1)"
    peak_of(job + "; assert not {'fsspec', 's3fs', 'msgspec', 'pyarrow.parquet', 'pyarrow.csv'} & set(sys.modules)")


def test_each_file_is_a_partition(solo):
    write_files(200)
    assert solo.textFile("in").glom().collect() == [[str(number)] for number in range(200)]


def test_a_sample_of_one_big_file():
    write_files({"a": TEXT * 100})
    report = mapducer(
        lambda _, lines: lines_of(_, lines), "sum", "in", "out", 1, "%r %s", inputformat="text", sample=0.1
    )
    assert 0.07 < report.records_in / (100 * len(LINES)) < 0.13
