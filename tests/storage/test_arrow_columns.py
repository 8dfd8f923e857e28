"""Arrow data as columns, and columns as Arrow data."""

import collections
import datetime as dt
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mapducer import UsageError
from mapducer.shuffle.hashing import hash_keys
from mapducer.storage import columns, foreign
from mapducer.storage.drain import encoded
from mapducer.storage.pairs import Pairs

NOON = dt.datetime(2026, 1, 2, 12, 0, 0, 5000)
TYPED = [
    (pa.int8(), -3),
    (pa.uint64(), 2**64 - 1),
    (pa.float32(), 0.5),
    (pa.string(), "é"),
    (pa.binary(), b"\0"),
    (pa.bool_(), True),
    (pa.date32(), NOON.date()),
    (pa.timestamp("ms"), NOON),
    (pa.timestamp("ns"), NOON),
    (pa.timestamp("us", "UTC"), NOON.replace(tzinfo=dt.UTC)),
    (pa.duration("ns"), dt.timedelta(-1, 2, 3)),
    (pa.time64("ns"), NOON.time()),
    (pa.decimal128(9, 2), Decimal("1.50")),
    (pa.list_(pa.float32(), 2), [1.0, 2.0]),
    (pa.list_(pa.struct({"0": pa.string()})), [{"0": "a"}, None]),
    (pa.struct({"a": pa.struct({"@b": pa.date32()})}), {"a": {"@b": NOON.date()}}),
    (pa.map_(pa.string(), pa.struct({"n": pa.int16()})), [("k", {"n": 1})]),
]


def to_batch(column):
    return pa.RecordBatch.from_struct_array(foreign.to_arrow(column))


@pytest.mark.parametrize("kind, value", TYPED, ids=str)
def test_an_arrow_type_stays_a_column(kind, value):
    for values in ([value] * 3, [value, None, value]):
        batch = pa.record_batch({"x": pa.array(values, kind)})[1:]
        column = Pairs(foreign.from_batch(batch)).to_block().to_pairs().keys
        records = [{"x": value} for value in values[1:]]
        assert columns.decode(column) == records
        assert to_batch(column).equals(batch)
        others = [{"x": None}, {"x": {1}}, None]
        for other in others:
            assert columns.decode(columns.concat([column, columns.encode([other])])) == [*records, other]


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ns")], ids=str)
@pytest.mark.parametrize("has_pandas", [True, False])
def test_nanoseconds_survive_becoming_objects(kind, has_pandas, monkeypatch):
    array = pa.array([1000, -1, None, 10**18 + 1], kind)
    if has_pandas:
        pytest.importorskip("pandas")
    else:
        monkeypatch.setitem(sys.modules, "pandas", None)
    if not has_pandas and getattr(kind, "tz", None):
        with pytest.raises(UsageError, match="Install pandas"):
            columns.decode(array)
    else:
        objects = columns.encode(columns.decode(array))
        assert foreign.to_arrow(objects).equals(array)
        assert (hash_keys(objects) == hash_keys(array)).all()


def test_other_arrow_layouts_hold_the_same_objects():
    table = pa.table(
        {
            "large": pa.chunked_array([[b"a"], [None]], pa.large_binary()),
            "coded": pa.array(["x", None]).dictionary_encode(),
            "lists": pa.array([["a"], None], pa.large_list(pa.large_string())),
            "view": pa.array(["a", "b"], pa.string_view()),
            "fixed": pa.array([b"ab", b"cd"], pa.binary(2)),
        }
    )
    assert columns.decode(foreign.from_batch(table)) == table.to_pylist()
    assert columns.decode(foreign.from_batch(table[:0])) == []


def test_records_become_a_batch_and_come_back():
    records = [{"t": (1, "a"), "d": Decimal("1.5"), "when": NOON, "set": None}] * 2
    assert columns.decode(foreign.from_batch(to_batch(columns.encode(records)))) == records
    (row,) = columns.decode(foreign.from_batch(to_batch(columns.encode([{"v": np.eye(2, dtype="f4")}]))))
    assert row["v"].dtype == "f4" and (row["v"] == np.eye(2)).all()
    assert foreign.to_arrow(columns.encode([0, Decimal("1.5")])).to_pylist() == [0, Decimal("1.5")]
    ragged = [{"a": 1}, {"b": [np.int8(1)], "a": 2.5}, collections.namedtuple("Row", "a")(3)]
    assert to_batch(columns.encode(ragged)).to_pydict() == {"a": [1, 2.5, 3], "b": [None, [1], None]}


@pytest.mark.parametrize(
    "values, message",
    [
        ([1, "x"], "column 'a'.*both 1 and 'x'"),
        ([NOON.date(), NOON], "both"),
        ([NOON, NOON.replace(tzinfo=dt.UTC)], "both"),
        (["x", b"x"], "both"),
        ([1, 2**70], str(2**70)),
        ([{"b": 1j}], "column 'a.b'.*1j"),
    ],
)
def test_values_with_no_arrow_form_are_named(values, message):
    with pytest.raises(UsageError, match=message):
        to_batch(columns.encode([{"a": value} for value in values]))


def test_records_are_kept_as_they_were_when_yielded():
    def records():
        row = []
        for number in range(40):
            row.append(number)
            yield row

    kept = [row for column in encoded(records(), lambda: None) for row in columns.decode(column)]
    assert kept == [list(range(count)) for count in range(1, 41)]


@pytest.mark.parametrize("depth", [70, 300])
def test_deeply_nested_values_are_kept(depth):
    value = 1
    for _ in range(depth):
        value = (value, 2)
    for column in [columns.encode([value]), *encoded([value], lambda: None)]:
        assert columns.decode(Pairs(column).to_block().to_pairs().keys) == [value]


def test_only_pairs_are_pairs():
    assert columns.decode(Pairs.of_records(columns.encode([[1, 2], (3, "x")])).as_records()) == [(1, 2), (3, "x")]
    with pytest.raises(UsageError, match="pair, but got 'ab'"):
        Pairs.of_records(columns.encode(["ab"]))
