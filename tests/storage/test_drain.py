"""From yielded records to columns: every shape is kept, and runs stay small."""

import collections
import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapducer import Batch, UsageError
from mapducer.storage import columns, weights
from mapducer.storage.drain import drain, encoded

Point = collections.namedtuple("Point", "x y")
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=4),
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(),
    st.sampled_from(
        [
            1,
            "1",
            ["a", "b"],
            [1, None],
            Decimal("1.50"),
            dt.timedelta(1),
            Point(1, 2),
            np.arange(3),
            np.ones((1, 2), "f4"),
            np.int8(1),
        ]
    ),
)
RECORDS = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2).flatmap(
        lambda items: st.sampled_from([items, tuple(items), dict(zip("a'", items)), dict(zip("'a", items))])
    ),
    max_leaves=5,
)


def nothing():
    pass


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(RECORDS, st.integers(1, 20)), max_size=6))
def test_records_of_changing_shapes_come_back_exactly(runs):
    records = [record for record, times in runs for _ in range(times)]
    found = list(encoded(records, nothing))
    assert repr([record for column in found for record in columns.decode(column)]) == repr(records)
    assert repr(columns.decode(columns.concat(found or [columns.encode([])]))) == repr(records)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["", "a", "plain text", "é", "aé€😀b", "\0", "ж" * 300, "x" * 9000]), min_size=1))
def test_text_comes_back_exactly(texts):
    column = columns.encode(texts)
    column.validate(full=True)
    assert column.to_pylist() == texts


def test_changing_a_yielded_value_changes_nothing():
    def pairs():
        row, array, pair = {"n": 0, "list": []}, np.zeros(2), [0, 0]
        for number in range(50):
            row["n"] = array[0] = number
            row["list"].append(number)
            pair[:] = number, (row, array)
            yield pair
            expected.append(pickle.loads(pickle.dumps(tuple(pair))))

    expected = []
    found = [pair for run in drain(pairs(), nothing) for pair in columns.decode(run.as_records())]
    assert repr(found) == repr(expected)


@pytest.mark.parametrize("odd", ["ab", (1, 2, 3), {1: 2, 3: 4}, None])
def test_only_pairs_are_drained(odd):
    with pytest.raises(UsageError, match="pair, but got"):
        list(drain([("a", "b")] * 30 + [odd], nothing))


@pytest.mark.parametrize(
    "make",
    [
        lambda text: (1, text),
        lambda text: (text, None),
        lambda text: (1, {"body": text}),
        lambda text: (1, [text]),
        lambda text: (1, {text}),
        lambda text: (1, np.zeros(len(text), np.uint8)),
    ],
)
def test_a_run_ends_as_soon_as_values_turn_big(make):
    pairs = (make("x" * (1 if number < 6000 else 150_000)) for number in range(6100))
    runs = list(drain(pairs, nothing))
    assert sum(map(len, runs)) == 6100
    assert max(run.nbytes for run in runs) < 3 * weights.RUN_BYTES


def test_a_record_past_the_limit_is_refused_before_it_is_copied():
    with pytest.raises(UsageError, match="limit is 2 GiB"):
        list(drain([(1, b""), (2, bytes(2**31))], nothing))  # its pages are never touched


def test_weight_is_near_the_memory_that_objects_take():
    import tracemalloc

    for make in (str, float, lambda n: {"a": n, "b": {"c": [str(n)]}}, lambda n: (n, {n}), lambda n: np.zeros(4)):
        column = columns.encode([make(n) for n in range(1000, 6000)])
        tracemalloc.start()
        objects = columns.decode(column)
        used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert 0.7 < weights.weight(column) / used < 2, objects[0]


def test_weight_follows_wide_records_and_cycles():
    row = {f"c{n}": str(n) * 3 for n in range(5000)}
    ring = [[] for _ in range(500)]
    for link in ring:
        link.append(ring)
    assert 0.5 < weights.weight(columns.encode([row] * 3)) / 3 / (sys.getsizeof(row) + 5000 * 64) < 3
    assert 0.5 < weights.weight(columns.encode([{1: ring}] * 3)) / 3 / (500 * 100) < 3


def test_a_batch_can_be_iterated_and_compared():
    batch = Batch((np.arange(2), ["a", "b"]), np.eye(2))
    assert len(batch) == 2 and [key for key, _ in batch] == [(0, "a"), (1, "b")]
    assert batch == Batch([(0, "a"), (1, "b")], list(np.eye(2)))
    assert batch != Batch(batch.keys, np.ones((2, 2))) and batch != Batch([(0, "a")], np.eye(2)[:1])


def test_a_pandas_column_gives_what_tolist_gives():
    pd = pytest.importorskip("pandas")
    for series in (
        pd.Series([1.0, np.nan]),
        pd.Series(pd.period_range("2026-01", periods=2, freq="M")),
        pd.cut(pd.Series([1, 9]), 2),
        pd.Series(["a", None]),
        pd.Series([1, None], dtype="Int64"),
        pd.date_range("2026-01-01", periods=2),
    ):
        assert repr([value for _, value in Batch([0, 1], series)]) == repr(series.tolist())


def test_a_plain_job_does_not_import_pandas(tmp_path):
    pytest.importorskip("pandas")
    (tmp_path / "in.txt").write_text("a b a\n" * 100)
    script = """
import sys
from mapducer import mapducer
def mapfunc(path, handle):
    return ((word, 1) for line in handle for word in line.split())
mapducer(mapfunc, lambda key, values: len(values), "in.txt", "own", numkids=1, sort=True)
mapducer(mapfunc, "sum", "in.txt", "builtin", numkids=1)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)
