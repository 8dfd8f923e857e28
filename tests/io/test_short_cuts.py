"""The quick ways to read and write give what the careful ones do."""

import csv
import io
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import by_both, by_dataset, calls
from sequential import write_files

from mapducer import Context, MapducerError, mapducer
from mapducer.formats import Csv
from mapducer.io.source import Decoding, Source


def test_small_files_are_read_as_big_ones_and_closed(solo):
    texts = ["a\r\nb\rc", "\ufeffé\n", "é\n\n", "", "BZh is a word\n", "a\0bc\n"]
    write_files({f"{at}.txt": text.encode() for at, text in enumerate(texts)})
    assert by_dataset("text") == ["a", "b", "c", "é", "é", "", "BZh is a word", "a\0bc"]
    read, handles = zip(*calls(lambda _, handle: (handle.read(), handle)))
    assert read == ("a\nb\nc", "é\n", *texts[2:])
    assert all(handle.closed for handle in handles)


@pytest.mark.parametrize("odd", ['{"a":1}{"a":2}', '{"a":1} {"a":2}\n{"a":[{}\n,{}]}', '{"a":\n{"b":1}}'])
def test_json_values_that_share_or_span_lines_are_refused_in_a_long_file(solo, odd):
    good = '{"a":"some words"}\n' * 2000
    write_files({"a.jsonl": f"{good}{odd}\n{good}".encode()})
    with pytest.raises(MapducerError, match=r"line 2001: .* is not JSON"):
        by_dataset("jsonl")


def test_stray_quotes_are_read_as_python_reads_them():
    draw = random.Random(3)
    fields = ["a", '12" pipe', 'b"', 'c""', '"d"', '"e,\nf"', '"g""h"', '""', '"i"j', '"', ' "k"']
    for _ in range(1500):
        text = "x,y\n" + "".join(f"z{draw.choice(fields)},{draw.choice(fields)}\n" for _ in range(draw.randint(1, 3)))
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), strict=True))[1:]
            expected = [dict(zip("xy", row, strict=True)) for row in rows]
        except (csv.Error, ValueError):
            expected = None
        chunks = Csv().read(Source("a.csv", io.BufferedReader(io.BytesIO(text.encode())), Decoding()))
        try:
            found = [row for chunk in chunks for row in (chunk if type(chunk) is list else chunk.to_pylist())]
        except MapducerError:
            found = None
        assert found == expected, text


def test_parquet_batches_grow_after_the_first_but_stay_small(solo):
    Path("in").mkdir()
    pq.write_table(pa.table({"id": range(2000), "text": ["x" * 10_000] * 2000}), "in/a.parquet")
    [batches] = calls(lambda _, rows: [batch["id"].to_pylist() for batch in rows.batches()], inputformat="parquet")
    assert [number for batch in batches for number in batch] == list(range(2000))
    assert len(batches[0]) < len(batches[1]) < 200


def test_a_datasets_json_parts_agree_on_ints_beside_floats(solo):
    with Context(1, progress=False) as sc:
        sc.parallelize([{"a": 1, "b": 1}, 7, [1, 2], {"a": 1.5, "b": 2}, 0.5], 5).write("out", "jsonl")
    expected = [{"a": 1.0, "b": 1}, 7, [1, 2], {"a": 1.5, "b": 2}, 0.5]
    assert json.dumps(by_both("jsonl", "out")) == json.dumps(expected)


@pytest.mark.parametrize(("kept", "names"), [({2}, [2, 3]), ({0}, [0, 1, 2, 3]), (set(), [0, 1, 2, 3])])
def test_compressed_json_does_not_start_with_an_empty_part(solo, kept, names):
    with Context(1, progress=False) as sc:
        sc.parallelize(range(4), 4).filter(kept.__contains__).write("out", "jsonl.gz")
    assert sorted(path.name for path in Path("out").iterdir()) == [f"part-{at:05}.jsonl.gz" for at in names]
    assert by_both("jsonl", "out") == list(kept)


def test_a_calls_compressed_json_starts_with_its_first_record(solo):
    write_files({"a": b"a"})
    mapducer(lambda *_: [("word", 1)], "sum", "in", "out", 1, "jsonl.zst", parts=16, progress=False)
    assert by_both("jsonl", str(min(Path("out").iterdir()))) == [{"key": "word", "value": 1}]


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_tiny_file_written_again_while_it_is_read_is_refused(solo, start, closes):
    def take(path, handle):
        first = handle.readline()
        Path(path).write_text("new\n" * 9)
        text = first + handle.read()
        if closes:
            handle.close()
        return text

    write_files({"a": start + "old\n" * 3})
    with pytest.raises(MapducerError, match=r"(?s)in/a.*changed or replaced"):
        calls(take)


@pytest.mark.parametrize("keys", [7, 4000])
def test_first_keeps_the_first_of_wide_rows(solo, keys):
    write_files({"a": "a", "b": "b"})

    def mapfunc(path, _):
        return ((at % keys, {"file": path, "at": at, "text": "x" * 1000}) for at in range(5000))

    mapducer(mapfunc, "first", "in", "out", 1, lambda _, row: f"{row['file']} {row['at']}", progress=False)
    assert sorted(by_dataset("text", "out")) == sorted(f"in/a {at}" for at in range(keys))
