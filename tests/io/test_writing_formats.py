"""Results in each format: their columns, the one schema of all parts, and what is refused."""

import dataclasses
import datetime
import gzip
import importlib.util
import json
import os
import tracemalloc
from collections import namedtuple
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launchers import require
from sequential import add, output, parts, words, write_files, write_prose
from xopen import xopen

from mapducer import MapducerError, mapducer
from mapducer.formats import Csv, Format, JsonLines, Parquet, Text
from mapducer.io import schemas

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Total:
    cents: int


def run(pairs, form, reducefunc=None, **options):
    write_files(1)
    mapducer(lambda *_: pairs, reducefunc, "in", "out", 1, form, overwrite=True, progress=False, **options)


def save(sc, partitions, form="parquet", **options):
    dataset = sc.parallelize(partitions, len(partitions)).flatMap(lambda records: records)
    dataset.write("out", form, overwrite=True, **options)


def table():
    tables = [pq.read_table(path) for path in sorted(Path("out").iterdir())]
    assert all(other.schema.equals(tables[0].schema) for other in tables)
    return pa.concat_tables(tables)


SPREAD = [
    (("a", 1), {"key": "a", "value": 1}),
    (("a", None), {"key": "a", "value": None}),
    ((("a", 2), [1]), {"key_0": "a", "key_1": 2, "value": [1]}),
    (("a", {"n": 1, "m": "x"}), {"key": "a", "n": 1, "m": "x"}),
    ((Point(1, 2), Point(3, 4)), {"key_0": 1, "key_1": 2, "x": 3, "y": 4}),
    (("a", Total(5)), {"key": "a", "cents": 5}),
]


@pytest.mark.parametrize(("pair", "row"), SPREAD)
def test_pairs_are_spread_alike_in_both_doors(solo, pair, row):
    for write in (lambda form: run([pair], form), lambda form: save(solo, [[pair]], form)):
        write("parquet")
        assert list(table().to_pylist()[0].items()) == list(row.items())
        write("jsonl")
        assert [list(json.loads(line).items()) for line in output()] == [list(row.items())]


def test_first_keeps_each_keys_first_value(solo):
    pairs = [(at % 7 or 0.0, {"at": at}) for at in range(30_000)]
    run(pairs, "pickle", "first", memory="256k", sort=True)
    assert solo.read("out", "pickle").collect() == pairs[:7]
    assert sorted(solo.parallelize(pairs, 5).reduceByKey("first").collect()) == pairs[:7]


def test_the_key_is_renamed_or_left_out():
    run([("a", {"key": 1})], Csv(key="id"))
    assert parts() == {"part-00000.csv": b'"id","key"\na,1\n'}
    run([("a", {"key": 1})], JsonLines(key=None))
    assert parts() == {"part-00000.jsonl": b'{"key":1}\n'}
    run([("a", "text")], Text(key=None))
    assert parts() == {"part-00000.txt": b"text\n"}
    with pytest.raises(MapducerError, match=r"both give a column 'key'.*key=None"):
        run([("a", {"key": 1})], "jsonl")


@pytest.mark.parametrize("form", ["parquet", "jsonl.zst", "pickle", "csv.gz", "tsv"])
def test_a_reducer_may_yield_in_any_format(solo, form):
    def reducefunc(key, values):
        row = {}
        for at in range(key):
            row["at"] = at
            yield row

    run([(0, 0), (1, 0), (3, 0)], form, reducefunc, parts=3, sort=True)
    assert list(parts()) == [f"part-0000{at}.{form}" for at in range(3)]
    rows = solo.read("out", form).collect()
    found = [(row[0], row[1]["at"]) if form == "pickle" else (int(row["key"]), int(row["at"])) for row in rows]
    assert sorted(found) == [(1, 0), (3, 0), (3, 1), (3, 2)]


UTC, EAST = datetime.UTC, datetime.timezone(datetime.timedelta(hours=2))
NOON = datetime.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        ([1, None, 2.5], pa.float64(), None),
        ([0, Decimal("1.25"), Decimal(10**19)], pa.decimal128(22, 2), None),
        ([[], [None], [1], [0.5]], pa.list_(pa.float64()), None),
        ([NOON.replace(tzinfo=UTC), NOON.replace(tzinfo=EAST)], pa.timestamp("us", "UTC"), None),
        ([(1, 2), (1, 2, 3), [4]], pa.list_(pa.int64()), [[1, 2], [1, 2, 3], [4]]),
        ([np.ones(1), np.ones(2)], pa.list_(pa.float64()), [[1], [1, 1]]),
        (
            [{"a": 1}, {"b": "x"}],
            pa.struct({"a": "int64", "b": "string"}),
            [{"a": 1, "b": None}, {"a": None, "b": "x"}],
        ),
    ],
)
def test_all_parts_have_one_schema(solo, values, kind, read):
    rows = [{"n": value} for value in values]
    for partitions in ([[], *([row] for row in rows)], [rows, []]):
        save(solo, partitions)
        assert (table().schema.types, table()["n"].to_pylist()) == ([kind], read or values)


def test_parts_of_csv_share_a_header_and_empty_results_have_columns(solo):
    save(solo, [[("a", {"n": 1})], [], [("b", None), ("c", {"m": "x", "n": 0.5})]], "csv")
    assert list(parts().values()) == [b'"key","n","m"\n' + rows for rows in (b"a,1.0,\n", b"", b"b,,\nc,0.5,x\n")]
    run([], "parquet", "sum")
    assert table().column_names == ["key", "value"]
    save(solo, [[]], Parquet(schema={"id": int}))
    assert table().schema == pa.schema({"id": "int64"})


@pytest.mark.parametrize(
    "values",
    [
        [1, "1"],
        [True, 1],
        ["a", b"a"],
        [2**70],
        [2**53 + 1, 0.5],
        [{1}],
        [NOON, NOON.date()],
        [NOON, NOON.replace(tzinfo=UTC)],
        [Decimal(1), 0.5],
        [object()],
        [[1], ["a"]],
    ],
)
def test_nothing_is_changed_to_fit_a_column(solo, values):
    rows = [{"odd": value} for value in values]
    for partitions in ([[row] for row in rows], [rows]):
        with pytest.raises(MapducerError, match="'odd'"):
            save(solo, partitions)
        assert not os.path.exists("out")


def test_dicts_whose_keys_never_repeat(solo, monkeypatch):
    monkeypatch.setattr(schemas, "MOST_CELLS", 100)
    monkeypatch.setattr(schemas, "_MOST_COLUMNS", 40)
    rows = [{f"n{at}": at} for at in range(41)]
    save(solo, [rows[:40]])
    assert [{name: n for name, n in row.items() if n is not None} for row in table().to_pylist()] == rows[:40]
    with pytest.raises(MapducerError, match=r"over 40 different keys.*jsonl"):
        save(solo, [rows])


@pytest.mark.parametrize("form", ["parquet", "csv", "csv.gz", "jsonl", "jsonl.zst"])
def test_other_tools_read_a_folder_as_it_is(solo, form):
    require(all(map(importlib.util.find_spec, ("duckdb", "pandas", "polars"))), "pandas, Polars or DuckDB")
    import duckdb
    import pandas as pd
    import polars as pl

    save(solo, [[("a", 1.5)], [], [("b", 2), ("c", 3)]], form)
    wanted, kind = [("a", 1.5), ("b", 2), ("c", 3)], form.partition(".")[0]
    assert duckdb.sql(f"from 'out/*.{form}'").fetchall() == wanted
    scan = {"parquet": pl.scan_parquet, "csv": pl.scan_csv, "jsonl": pl.scan_ndjson}[kind]
    # Polars takes the columns of a CSV file that has only a header for text.
    assert scan("out").cast({"value": pl.Float64}).collect().rows() == wanted
    read = {"csv": pd.read_csv, "jsonl": lambda path: pd.read_json(xopen(path), lines=True)}.get(kind)
    frames = map(read, sorted(Path("out").iterdir())) if read else [pd.read_parquet("out")]
    assert [tuple(row) for frame in frames for row in frame.values] == wanted


def test_json_lines_keeps_records_as_they_are_or_refuses(solo):
    records = [{"a": 2**70}, {"b": {"c": [1, 2.5]}}, "text", [1, 2], None]
    save(solo, [records], "jsonl")
    assert solo.read("out", "jsonl").collect() == records
    for value in (float("nan"), {1}, b"x"):
        with pytest.raises(MapducerError, match="JSON has no"):
            run([("k", value)], "jsonl")


def test_results_in_json_lines_are_floats_in_all_parts_or_none():
    pairs = [(at, {"mean": at, "count": at}) for at in range(20)]
    for odd, line in (
        ({"mean": 0.5, "count": 0}, '{"key":1,"mean":1.0,"count":1}'),
        ({"count": 0.5}, '{"key":1,"mean":1,"count":1.0}'),
    ):
        run([*pairs, (20, odd), (21, {"mean": 2**53 + 1, "count": 0})], "jsonl", parts=4)
        assert line in output()
        assert any(str(2**53 + 1) in line for line in output())


def test_a_schema_sets_the_types(solo):
    types = {"big": pa.decimal128(38), "mixed": str, "counts": pa.map_(pa.string(), pa.int8()), "small": "int8"}
    rows = [
        {"big": 2**70, "mixed": 1, "counts": {"a": 1}, "small": 1.0},
        {"big": 1, "mixed": "a", "counts": {}, "other": 1},
    ]
    save(solo, [rows], Parquet(schema=types))
    assert [list(row.values()) for row in table().to_pylist()] == [
        [2**70, "1", [("a", 1)], 1, None],
        [1, "a", [], None, 1],
    ]
    whole = pa.schema([pa.field("n", pa.int8(), nullable=False), ("day", pa.date32())])
    save(solo, [[{"n": 1}], []], Parquet(schema=whole))
    assert table().schema == whole
    assert "survey" not in {phase for report in solo.reports for phase in report.phases}
    for row in ({"n": 300}, {"n": 1.5}, {"n": None}, {"n": 1, "day": NOON}, {"n": 1, "extra": 1}):
        with pytest.raises(MapducerError, match=f"'{list(row)[-1]}'"):
            save(solo, [[row]], Parquet(schema=whole))


@pytest.mark.parametrize("count", [1, 2, 3, 7, 200])
def test_a_datasets_parts_keep_its_order(solo, count):
    solo.range(100, numSlices=3).write("out", "text", parts=count)
    assert (len(parts()), b"".join(parts().values()).split()) == (count, [b"%d" % at for at in range(100)])
    sizes = [part.count(b"\n") for part in parts().values()]
    assert count < 3 or max(sizes) - min(sizes) <= 1


def test_a_keys_part_depends_only_on_the_number_of_parts(either):
    write_prose()
    mapducer(words, add, "in", "three", 1, sort=True, parts=3)
    mapducer(words, add, "in", "four", 1, "text.gz", sort=True, parts=4)
    numkids = either.numkids(2)

    def job():
        mapducer(words, add, "in", "out3", numkids, sort=True, parts=3)
        mapducer(words, add, "in", "out4", numkids, "csv", sort=True, parts=4)

    either.call(2, job).succeed()
    assert parts("out3") == parts("three")
    as_csv = [b'"key","value"\n' + gzip.decompress(part).replace(b" ", b",") for part in parts("four").values()]
    assert list(parts("out4").values()) == as_csv


def test_a_format_of_ones_own(solo):
    class Reversed(Format):
        default_suffix = ".rev"

        def write(self, file, chunks, schema):
            file.writelines(f"{value}{key}\n".encode() for chunk in chunks for key, value in chunk)

    for _ in range(2):
        run([("a", 1)], Reversed)
    assert parts() == {"part-00000.rev": b"1a\n"}


def test_bad_formats_are_refused_before_any_work(solo):
    for form in ("json", "parquet.bz2", 5):
        with pytest.raises(MapducerError, match=r"outputformat must.*parquet"):
            run([], form)
    with pytest.raises(MapducerError, match="parts must"):
        run([], "csv", parts=0)
    with pytest.raises(MapducerError, match="overwrite must"):
        solo.range(1).write("out", "csv", overwrite="no")


SCALARS = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False, allow_infinity=False), st.booleans(), st.text()]
ROWS = st.lists(st.sampled_from(SCALARS + list(map(st.lists, SCALARS))), min_size=1, max_size=3).flatmap(
    lambda kinds: st.lists(st.fixed_dictionaries({f"c{at}": st.none() | kind for at, kind in enumerate(kinds)}))
)


@settings(max_examples=25)
@given(ROWS, st.sampled_from(["parquet", "jsonl.gz", "pickle.zst"]))
def test_rows_round_trip(solo, rows, form):
    save(solo, [rows[:1], rows[1:]], form)
    assert json.dumps(solo.read("out", form).collect(), sort_keys=True) == json.dumps(rows, sort_keys=True)


@pytest.mark.parametrize("form", ["%s %s", "jsonl", "parquet"])
def test_big_results_are_not_gathered(form):
    tracemalloc.start()
    try:
        run([(key, 0) for key in range(1200)], form, lambda key, values: f"{key:100000}", memory="8m")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6
