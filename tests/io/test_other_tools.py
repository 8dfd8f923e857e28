"""pandas, Polars and DuckDB read our folders as they are, and we read what they write."""

import importlib.util
import os
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from launchers import ROOT, require
from reading import by_both

from mapducer.formats import Csv

pytestmark = pytest.mark.slow

# The first part has only nulls in one column and only whole numbers in another. The second is empty.
PARTS = [
    [{"id": at, "name": f"é{at}", "price": at, "note": None} for at in range(300)],
    [],
    [{"id": 2**62, "name": 'a, "b"\tc\nd', "price": 0.1, "note": "x"}],
]
ROWS = [row for part in PARTS for row in part]
# CSV and JSON Lines carry no types, so other tools guess those from the first part. A later one needs quotes.
EVEN_PARTS = [
    [{"id": at, "name": f"é{at}", "price": at or 0.5, "note": "x" if at else None} for at in range(300)],
    [{"id": 2**62, "name": "a, b\tc\nd", "price": 1.0, "note": None}],
]
THEIR_READERS = {
    "pandas": {
        "parquet": "pandas.read_parquet('out')",
        "csv": "pandas.concat(map(pandas.read_csv, files)).infer_objects()",
        "tsv": "pandas.concat(pandas.read_csv(file, sep='\\t') for file in files).infer_objects()",
        "jsonl": "pandas.concat(pandas.read_json(file, lines=True, precise_float=True) for file in files)",
    },
    "polars": {
        "parquet": "polars.read_parquet('out')",
        "csv": "polars.scan_csv('out/*').collect()",
        "tsv": "polars.scan_csv('out/*', separator='\\t').collect()",
        "jsonl": "polars.scan_ndjson('out/*').collect()",
    },
    "duckdb": {
        "parquet": "duckdb.sql(\"from 'out/*.parquet'\")",
        "csv": "duckdb.read_csv('out/*')",
        "tsv": "duckdb.read_csv('out/*')",
        "jsonl": "duckdb.read_json('out/*')",
    },
}
AS_ROWS = {
    "pandas": "table.astype(object).where(table.notna(), None).to_dict('records')",
    "polars": "table.to_dicts()",
    "duckdb": "[dict(zip(table.columns, row)) for row in table.fetchall()]",
}
THEIR_WRITERS = {
    "pandas": """
table = pandas.DataFrame(rows)
table.to_parquet("in/parquet"), table.to_csv("in/csv.gz", index=False), table.to_csv("in/tsv", sep="\\t", index=False)
table.to_json("in/jsonl", orient="records", lines=True)
table.assign(day=7).to_parquet("in/hive", partition_cols=["day"])
""",
    "polars": """
table = polars.DataFrame(rows, infer_schema_length=None)
table.write_parquet("in/parquet"), table.write_csv("in/csv"), table.write_csv("in/tsv", separator="\\t")
table.write_ndjson("in/jsonl"), table.with_columns(day=7).write_parquet("in/hive", partition_by="day")
""",
    "duckdb": """
import pyarrow
given = pyarrow.Table.from_pylist(rows)
duckdb.sql("copy given to 'in/parquet' (format parquet); copy given to 'in/csv.zst' (format csv)")
duckdb.sql("copy given to 'in/tsv' (format csv, sep '\\t'); copy given to 'in/jsonl' (format json)")
duckdb.sql("copy (select *, 7 as day from given) to 'in/hive' (format parquet, partition_by day)")
""",
}


def run_with(tool, code):
    """In a process of its own, as importing these would slow the other tests."""
    require(importlib.util.find_spec(tool), tool)
    script = f"import glob, pickle, sys, {tool}\nfiles, rows = sorted(glob.glob('out/*')), {ROWS}\n{code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert not done.returncode, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("name", ["parquet", "parquet.zst", "csv", "csv.gz", "tsv", "jsonl", "jsonl.gz"])
@pytest.mark.parametrize("tool", THEIR_READERS)
def test_they_read_our_folders(solo, tool, name):
    written = PARTS if "parquet" in name else EVEN_PARTS
    solo.parallelize(written, len(written)).flatMap(iter).write("out", name)
    code = f"table = {THEIR_READERS[tool][name.split('.')[0]]}\npickle.dump({AS_ROWS[tool]}, sys.stdout.buffer)"
    assert pickle.loads(run_with(tool, code)) == [row for part in written for row in part]


@pytest.mark.parametrize(
    ("tool", "format", "table"),
    [
        ("pandas", "csv", THEIR_READERS["pandas"]["csv"]),
        ("pandas", "jsonl", THEIR_READERS["pandas"]["jsonl"]),
        ("duckdb", "csv", """duckdb.read_csv('out/*', escapechar='"')"""),
        ("duckdb", "jsonl", THEIR_READERS["duckdb"]["jsonl"]),
        ("polars", "csv", "polars.scan_csv('out/*', schema_overrides={'id': int, 'price': float}).collect()"),
        ("polars", "jsonl", "polars.scan_ndjson('out/*', schema=polars.DataFrame(rows[-1:]).schema).collect()"),
    ],
)
def test_they_read_text_parts_that_are_empty_or_unlike_the_first(solo, tool, format, table):
    solo.parallelize(PARTS, 3).flatMap(iter).write("out", format)
    assert pickle.loads(run_with(tool, f"table = {table}\npickle.dump({AS_ROWS[tool]}, sys.stdout.buffer)")) == ROWS


@pytest.mark.parametrize("tool", THEIR_WRITERS)
def test_we_read_what_they_write(tool):
    Path("in").mkdir()
    run_with(tool, THEIR_WRITERS[tool])
    assert by_both("parquet", "in/parquet") == by_both("jsonl", "in/jsonl") == ROWS
    assert [row | {"day": str(row["day"])} for row in by_both("parquet", "in/hive")] == [
        row | {"day": "7"} for row in ROWS
    ]
    for path, sep in (("in/csv*", ","), ("in/tsv", "\t")):
        rows = by_both(Csv(sep, schema={"id": int, "price": float}), path)
        assert rows == [row | {"note": row["note"] or ""} for row in ROWS]


def test_files_are_read_right_by_the_oldest_libraries_that_are_allowed():
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    oldest = [re.sub(">=", "==", wanted) for wanted in setup.call_args.kwargs["install_requires"]]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", "oldest", *oldest]
    subprocess.run(install, check=True, timeout=800)
    tests = [str(ROOT / "tests/io" / name) for name in ("test_formats.py", "test_ordinary_files.py")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.path.abspath("oldest"), str(ROOT)])}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", "not mpich", *tests],
        env=environment,
        capture_output=True,
        timeout=800,
    )
    assert not done.returncode, done.stdout.decode()
