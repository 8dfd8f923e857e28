"""Each format, read and written through both doors."""

import base64
import csv
import datetime
import gzip
import io
import json
import pprint
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from reading import by_both, by_dataset, by_mapper, calls, tar_of
from sequential import parts, write_files
from test_docs import run_page

from mapducer import Context, MapducerError, mapducer
from mapducer.formats import Csv, Format, JsonLines, Parquet, Source
from mapducer.io.formats import csv_rows
from mapducer.io.source import Decoding

TEXT = st.text(st.sampled_from("ab é語😀,;\t\"\\'\r\n\ufeff\0\u2028"), max_size=6)
INTS, FLOATS = st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
FLAT = {"n": st.none() | INTS, "x": st.none() | FLOATS, "s": TEXT, "b": st.none() | st.booleans(), "d": st.dates()}
TYPES = {"n": int, "x": float, "b": bool, "d": datetime.date}
NESTED = {
    "l": st.lists(INTS, max_size=2),
    "o": st.fixed_dictionaries(
        {"t": st.datetimes().map(lambda time: time.replace(fold=0)), "r": st.binary(max_size=3)}
    ),
}
ROUND_TRIPS = {  # the records, and the format to read them with
    "csv": (st.fixed_dictionaries(FLAT), Csv(schema=TYPES)),
    "tsv.gz": (st.fixed_dictionaries(FLAT), Csv("\t", schema=TYPES)),
    "jsonl.zst": (st.dictionaries(st.sampled_from("abc"), JSON, min_size=1), "jsonl"),
    "parquet": (st.fixed_dictionaries(FLAT | NESTED), "parquet"),
    "pickle.gz": (JSON | st.decimals(allow_nan=False) | st.frozensets(INTS, max_size=1) | st.tuples(TEXT), "pickle"),
    "text": (st.text(st.sampled_from("ab é\t\u2028\x85"), max_size=5), "text"),
}


def shown(records):
    """Tells 1 from 1.0 and True, but not one order of a dict's keys from another."""
    return pprint.pformat(records)


@pytest.mark.parametrize("name", ROUND_TRIPS)
@settings(max_examples=12, phases=[Phase.generate])
@given(st.data())
def test_records_come_back_as_they_were_written(name, data):
    strategy, reading = ROUND_TRIPS[name]
    records = data.draw(st.lists(strategy, max_size=8))
    with Context(1, progress=False) as sc:
        sc.parallelize(records, 3).write("in", name, overwrite=True)
    if records or name not in ("csv", "tsv.gz"):  # an empty result has none of the columns that the schema names
        assert shown(by_both(reading)) == shown(records)
    if records and name != "text":
        write_files({"a": "x"}, "one")
        mapducer(lambda *_: enumerate(records), None, "one", "pairs", 1, name, overwrite=True, progress=False)
        rows = [{"key": at, **row} for at, row in enumerate(records)] if "pickle" not in name else [*enumerate(records)]
        if isinstance(reading, Csv):
            reading = Csv(reading.sep, schema=TYPES | {"key": int})
        assert shown(by_both(reading, "pairs")) == shown(rows)


def read(format, data):
    source = Source("a", io.BufferedReader(io.BytesIO(data)), Decoding())
    return [row for chunk in format.read(source) for row in (chunk if type(chunk) is list else chunk.to_pylist())]


@pytest.mark.parametrize("options", [{}, {"sep": "\t"}, {"escape": "\\"}, {"sep": "é", "quote": "'"}, {"sep": " "}])
@given(st.integers(1, 3).flatmap(lambda width: st.lists(st.lists(TEXT, min_size=width, max_size=width), min_size=1)))
def test_any_text_survives_csv(options, rows):
    batch = pa.record_batch({f"column{at}": column for at, column in enumerate(zip(*rows))})
    Csv(**options).save(file := io.BytesIO(), [batch], batch.schema)
    assert read(Csv(**options), file.getvalue()) == batch.to_pylist()


@pytest.mark.parametrize("seed", range(4))
def test_csv_reads_as_pythons_strict_parser_does(seed, monkeypatch):
    """Blocks are tiny, so that the two parsers take turns, and rows cross from one block to the next."""
    draw = random.Random(seed)
    fields = ["a", "", "é b", '"x,y"', '"x\ny"', '"x\r\n""y"""', '""', '5" disk', "a\\", '"a"b', '"open', "a,b"]
    for _ in range(150):
        monkeypatch.setattr(csv_rows, "MIB", draw.choice([8, 40, 200, 4000]))
        weights = [9] * 7 + [draw.choice([0, 0, 0, 1]) for _ in range(5)]
        lines = [",".join(["k", *draw.choices(fields, weights, k=2)]) for _ in range(draw.randrange(12))]
        text = draw.choice(["\n", "\r\n", "\r", "\n\n"]).join(["p,q,r", *lines, *[""] * draw.randrange(2)])
        try:
            rows = filter(None, csv.reader(io.StringIO(text, newline=""), strict=True))
            expected = [dict(zip("pqr", row, strict=True)) for row in rows][1:]
        except (csv.Error, ValueError):
            with pytest.raises(MapducerError, match=r"line \d+: "):
                read(Csv(), text.encode())
        else:
            assert read(Csv(), text.encode()) == expected, text


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ('a\n"x\r\ny"\n', {}, [{"a": "x\r\ny"}]),
        ("id,name,,\n1,x,,\n2,y\n", {}, [{"id": "1", "name": "x"}, {"id": "2", "name": "y"}]),
        ("\ufeffa\n1\n\ufeffa\n2\n", {}, [{"a": "1"}, {"a": "2"}]),
        (",a\n0,x\n", {}, [{"": "0", "a": "x"}]),
        ("sep=;\na;b\n1;2\n", {"sep": ";"}, [{"a": "1", "b": "2"}]),
        ("1,1\n2,3\n", {"header": False}, [{"column_0": "1", "column_1": "1"}, {"column_0": "2", "column_1": "3"}]),
        ("1,2\n", {"header": False, "names": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ("x,y\n1,2\n", {"names": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        ('a,b\n"say \\"hi\\",\n\\"\\\\",C:\\temp\n', {"escape": "\\"}, [{"a": 'say "hi",\n"\\', "b": "C:\\temp"}]),
        ('a\tb\n1\t"x\n2\ty"\n', {"sep": "\t", "quote": None}, [{"a": "1", "b": '"x'}, {"a": "2", "b": 'y"'}]),
        ('a\tb\n1\t"x\n2\ty"\n', {"sep": "\t", "multiline": True}, [{"a": "1", "b": "x\n2\ty"}]),
        ("a,b\n007,007\n,x\n", {"schema": {"a": int}}, [{"a": 7, "b": "007"}, {"a": None, "b": "x"}]),
        ("a, b\n007, 1.5\n,\n, 2\n", {"schema": {"a": int, "b": float}}, [{"a": 7, "b": 1.5}, {"a": None, "b": 2.0}]),
    ],
)
def test_csv_as_other_tools_write_it(text, options, rows):
    write_files({"a.csv": text})
    assert by_both(Csv(**options)) == rows


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ('a\tb\n1\t"x\n2\ty\n3\tz"\n4\tw\n', "tsv", "line 2: .*multiline=True.*quote=None"),
        ('a,b\n1,"say \\"hi\\""\n', "csv", "line 2: .*escape="),
        ('a,b\n1,"x\n2,"y\n', "csv", "line 2: .*Check the quotes"),
        ('a,b\n1,2\n3,"x\ny"\n', Csv(multiline=False), "line 3: .*multiline="),
        ("a,b,,\n1,2,,9\n", "csv", "line 2: .*2 names"),
        ('a,b\n"\n",1\n\n2,x\n3,4\n', Csv(schema={"b": int}), "line 5: 'x' in the column 'b'"),
        ("a,b\n", Csv(schema={"c": int}), "the schema names 'c'"),
        ("a,b\n" + '1,"2\n"\n' * 100_000 + "3\n", "csv", "line 200002: "),
        ('{"a": 1}\n\n{"a": 1} {"a": 2}\n', "jsonl", "line 3: .*not JSON"),
        ('{"a": 1}\n\n{"a": 1.5}\n', JsonLines(schema={"a": int}), "line 3: .*'a'"),
        ("a,b\n", "parquet", "not a Parquet file"),
        ("a,b\n", "xml", "format must be one of"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_record_is_named(text, format, message):
    write_files({"a": text})
    for door in (by_dataset, by_mapper):
        with pytest.raises(MapducerError, match=message if format == "xml" else f"'in/a'.*{message}"):
            door(format)


def test_a_bad_record_in_a_later_piece_has_its_line_in_the_file():
    write_files({"json": "[1]\n" * 999 + "[\n", "csv": "a,b\n" + "1,2\n" * 998 + "3\n"})
    for format, path in (("jsonl", "in/json"), (Csv(quote=None), "in/csv")):
        with pytest.raises(MapducerError, match="line 1000: "):
            by_dataset(format, path, 7)


def test_csv_is_cut_only_where_that_is_safe(solo):
    write_files({"a.csv": "\ufefftitle\n\na,b\n" + "".join(f'{at},"x,{at}"\r\n' for at in range(9))})
    rows = [{"a": str(at), "b": f"x,{at}"} for at in range(9)]
    assert solo.csvFile("in", 5, skip=1).getNumPartitions() == 1
    for count in (2, 5, 30, 200):
        cut = solo.csvFile("in", count, skip=1, multiline=False)
        assert cut.getNumPartitions() > 1
        assert cut.collect() == rows


def test_json_values_are_those_of_json_loads():
    lines = [
        *(
            "123456789012345678901234567890",
            "-9223372036854775809",
            "18446744073709551616",
            "-0",
            "-0.0",
            "1e999",
            "1E2",
        ),
        *(
            "NaN",
            "[-Infinity]",
            '"\\ud800"',
            '"\\ud83d\\ude00"',
            '{"a": 1, "a": 2}',
            "0.1000000000000000055511",
            "5e-324",
        ),
        "[" * 300 + "]" * 300,
    ]
    for line in lines:
        assert repr(read(JsonLines(), line.encode())) == repr([json.loads(line)])
    write_files({"joined": "".join(f"\ufeff{line}\r\n" for line in lines)})
    assert repr(by_both("jsonl")) == repr(by_dataset("jsonl", partitions=9)) == repr(list(map(json.loads, lines)))


@pytest.mark.parametrize(
    ("format", "value"),
    [
        *(
            ("jsonl", value)
            for value in (float("nan"), [float("inf")], {1}, b"x", {1: 2}, datetime.date.min, Decimal(1))
        ),
        (JsonLines(schema={"a": float}), float("nan")),
        *(("csv", value) for value in ([1], b"x", {1}, 2**70)),
        (Csv(quote=None), "x,y"),
        *(("parquet", value) for value in ({1}, 2**70, {})),
    ],
    ids=str,
)
def test_nothing_is_changed_silently_to_fit(solo, format, value):
    with pytest.raises(MapducerError, match="'a'"):
        solo.parallelize([{"a": value}]).write("out", format)
    assert not Path("out").exists()


def test_what_json_and_csv_write(solo):
    records = [{"a": 2**70, "b": (1, "\ud800")}, {"c": datetime.date(2026, 1, 2)}]
    solo.parallelize(records).write("json", JsonLines(default=str))
    assert by_dataset("jsonl", "json") == [{"a": 2**70, "b": [1, "\ud800"]}, {"c": "2026-01-02"}]
    with pytest.raises(MapducerError, match="object at 0x"):
        solo.parallelize([{"a": object()}]).write("address", JsonLines(default=str))
    solo.parallelize([{"a": 1, "b": (1, 2)}]).write("typed", JsonLines(schema={"a": float}))
    assert list(parts("typed").values()) == [b'{"a":1.0,"b":[1,2]}\n']
    solo.parallelize([{"a": 1.0, "b": "x"}, {"a": 1e300, "b": "y"}, {"a": None, "b": None}]).write("out", "csv")
    assert parts() == {"part-00000.csv": b'"a","b"\n1.0,x\n1e+300,y\n"",\n'}


def test_parquet_columns_folders_and_row_groups(solo):
    table = pa.table({"id": range(1000), "a.b": ["x"] * 1000, "a": [{"b": 1}] * 1000})
    for folder in ("year=2026/city=S%C3%A3o%2FP", "year=2027/city=__HIVE_DEFAULT_PARTITION__"):
        Path("in", folder).mkdir(parents=True)
        pq.write_table(table, f"in/{folder}/a=b.parquet", row_group_size=100)
    places = [{"year": "2026", "city": "São/P"}, {"year": "2027", "city": None}]
    rows = [row | place for place in places for row in table.to_pylist()]
    assert by_both("parquet") == rows
    for count in (3, 8, 90):
        pieces = solo.read("in", "parquet", count).glom().collect()
        assert ([row for piece in pieces for row in piece], max(map(len, pieces)) < 1000) == (rows, True)
    chosen = Parquet(["year", "id"], schema={"year": int})
    assert by_mapper(chosen, split="2k") == [{"year": int(row["year"]), "id": row["id"]} for row in rows]
    for name in ("city", "a.b", "a"):
        assert by_both(Parquet([name])) == [{name: row[name]} for row in rows]
    with pytest.raises(MapducerError, match=r"no column 'ID'.*'id'"):
        by_mapper(Parquet(["ID"]))


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("csv", "a,b\n1,x\n2,y\n3,z\n"),
        ("csv", "a, b\n1, x\n2, y\n3, z"),
        ("jsonl", '{"a":1}\n{"a":2}\n{"a":3,"b":[1]}\n'),
    ],
)
def test_batches_hold_the_records_that_are_left(format, text):
    write_files({"a": text})
    [(first, batches)] = calls(lambda _, rows: (next(rows), list(rows.batches())), inputformat=format)
    records = by_mapper(format)
    assert first == records[0]
    assert [row for batch in batches for row in batch.to_pylist()] == [{"b": None} | row for row in records[1:]]


def test_a_json_schema_changes_only_the_fields_that_it_names():
    write_files({"a": '{"a": 1, "b": 1.5}\n{"b": true}\n'})
    assert repr(by_both(JsonLines(schema={"a": float}))) == repr([{"a": 1.0, "b": 1.5}, {"b": True, "a": None}])
    with pytest.raises(MapducerError, match="'b'"):
        calls(lambda _, rows: list(rows.batches()), inputformat="jsonl")


def test_parquet_named_for_its_codec_or_packed_again():
    pq.write_table(pa.table({"a": [1]}), file := io.BytesIO())
    data = file.getvalue()
    write_files(
        {"a.parquet.gzip": data, "b.parquet.snappy": data, "c.gz": gzip.compress(data), "d": tar_of({"e": data})}
    )
    assert by_both("parquet") == [{"a": 1}] * 4


# What version 0.1.0 wrote for the records in the test below.
RELEASED_PICKLES = (
    "bWFwZHVjZXIgcGlja2xlcyAxCoAFlXkAAAAAAAAAXZQojALDqZRLAUdABAAAAAAAAIaUQwEAlE59lIwBYZRdlEsBYXOKCQAAAAAAAAAAQI+UKEsB"
    "kIwIZGF0ZXRpbWWUjARkYXRllJOUQwQH6gEClIWUUpSMB2RlY2ltYWyUjAdEZWNpbWFslJOUjAQxLjEwlIWUUpRlLoAFTi4="
)


def test_released_pickle_files_are_read_whole(solo):
    data = base64.b64decode(RELEASED_PICKLES)
    write_files({"part-00000": data, "joined": data * 2, "cut": data[:-4]})
    records = ["é", (1, 2.5), b"\0", None, {"a": [1]}, 2**70, {1}, datetime.date(2026, 1, 2), Decimal("1.10")]
    assert solo.pickleFile("in/part-00000", 4).collect() == by_mapper("pickle", "in/part-00000") == records
    assert solo.pickleFile("in/joined").collect() == records * 2
    with pytest.raises(MapducerError, match="cut short"):
        solo.pickleFile("in/cut").count()


def test_a_format_of_the_users_own(either):
    def job():
        class Numbers(Format):
            default_suffix, splittable = ".numbers", True

            def read(self, source):
                yield [int(line) for line in source.text()]

            def write(self, file, chunks, schema):
                file.writelines(b"%d\n" % number for chunk in chunks for number in chunk)

        mapducer(
            lambda _, numbers: [(0, sum(numbers))], "sum", "in", "out", either.numkids(2), inputformat=Numbers, split=9
        )
        with Context(either.numkids(2)) as sc:
            sc.read("in", Numbers(), 2).map(abs).write("numbers", Numbers(compression="gz"))

    write_files({"a": "".join(f"-{number}\n" for number in range(20))})
    either.returned(2, job)
    assert by_dataset("text", "out") == ["0 -190"]
    assert list(parts("numbers")) == ["part-00000.numbers.gz", "part-00001.numbers.gz"]
    assert by_dataset("jsonl", "numbers") == list(range(20))


def test_the_examples_in_the_docs(kids):
    assert run_page("docs/formats.md", kids) == "499500\n"
    assert by_dataset("jsonl", "big") == [{"key": "1", "value": 1550}, {"key": "3", "value": 995}]
