"""`mapBatches`, and pipelines that stay in columns."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from mapducer import Batch, Context, TaskError, UsageError
from mapducer.storage import columns

ORDERS = [
    {"customer": n % 7, "day": dt.date(2026, 1, 1 + n % 3), "price": Decimal(n).scaleb(-2), "tags": ["a"] * (n % 2)}
    for n in range(200)
]


@pytest.fixture
def sc():
    with Context(numkids=1) as context:
        yield context


def totals(sc):
    def by_city(batch):
        (day, price), city = batch.values
        return Batch((city, day), (price, 1))

    def orders(_):
        return pa.Table.from_pylist(ORDERS)

    sales = sc.range(2, numSlices=2).mapBatches(orders, rows=1)
    sales = sales.mapBatches(lambda t: Batch(t["customer"], (t["day"], t["price"])))
    cities = sc.range(6).mapBatches(lambda ids: Batch(ids, pc.if_else(pc.less(ids, 3), "Oslo", "Lima")))
    return sales.join(cities).mapBatches(by_city).reduceByKey("sum")


def expected_totals():
    prices, counts = Counter(), Counter()
    for order in ORDERS * 2:
        if order["customer"] < 6:
            key = "Oslo" if order["customer"] < 3 else "Lima", order["day"]
            prices[key] += order["price"]
            counts[key] += 1
    return {key: (prices[key], counts[key]) for key in counts}


def test_a_join_and_a_sum_on_two_ranks():
    with Context(numkids=2) as sc:
        assert totals(sc).collectAsMap() == expected_totals()


def test_a_pipeline_makes_no_objects(sc, monkeypatch):
    decoded, decode = [], columns.decode
    monkeypatch.setattr(columns, "decode", lambda column: decoded.append(len(column)) or decode(column))
    big = sc.range(4, numSlices=4).mapBatches(lambda _: Batch(np.arange(9000).astype("M8[D]"), 1.5), rows=1)
    assert big.join(big.distinct()).sortByKey().cache().keys().distinct().count() == 9000
    assert sum(decoded) < 500  # samples


@pytest.mark.parametrize(
    "records, kind",
    [
        (ORDERS, pa.RecordBatch),
        ([((n, "a"), {"t": (n, None)}) for n in range(50)], Batch),
        ([str(n) for n in range(50)], pa.StringArray),
        ([(n, 0.5, dt.datetime(2026, 1, 2)) for n in range(50)], tuple),
        ([np.full((2, 2), n, "f4") for n in range(50)], pa.FixedShapeTensorArray),
        ([{f"c{at}": n for at in range(100)} for n in range(50)], pa.RecordBatch),
    ],
)
def test_a_batch_returned_as_it_came_changes_nothing(sc, records, kind):
    def same(batch):
        assert isinstance(batch, kind)
        return batch

    found = sc.parallelize(records, 3).map(lambda x: x).mapBatches(same).mapBatches(same).filter(lambda _: True)
    assert repr(found.collect()) == repr(records)


def test_rows_fixes_the_size_of_batches(sc):
    sizes = sc.range(10_000, numSlices=1).map(str).mapBatches(lambda texts: [len(texts)], rows=3000)
    assert sizes.collect() == [3000, 3000, 3000, 1000]
    assert sc.emptyRDD().mapBatches(lambda _: 1 / 0).collect() == []


def test_a_function_may_yield_and_reuse_its_buffer(sc):
    def pieces(_):
        buffer = np.zeros(2, np.int64)
        for number in range(3):
            buffer[:] = number
            yield pa.record_batch({"n": buffer})
            yield {"n": buffer[:0]}

    assert [row["n"] for row in sc.range(1, numSlices=1).mapBatches(pieces).collect()] == [0, 0, 1, 1, 2, 2]


def test_distinct_takes_dicts(sc):
    rows = [{"a": 1, "b": {"c": [1, 2]}}, {"a": 1, "b": None}, {"a": 2, "b": {"c": []}}]
    typed = sc.range(1, numSlices=1).mapBatches(lambda _: pa.Table.from_pylist(rows * 2))
    others = [{"b": {"c": [1, 2]}, "a": 1.0}, {"a": 1}, {"z": 1}, (1,), None, {}, {"a": 2, "b": {"c": ()}}]
    for slices in (1, 7):
        found = (typed + sc.parallelize(others * 2, slices)).distinct(3).collect()
        assert sorted(map(repr, found)) == sorted(map(repr, rows + others[1:]))


def test_frames(sc):
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    rows = sc.parallelize([{"k": "a", "n": 1}, {"k": None, "n": 2}, {"k": "a", "n": 3}], 1)
    assert rows.mapBatches(lambda t: t.to_pandas().iloc[1:]).collect() == rows.collect()[1:]
    assert rows.mapBatches(lambda t: pl.DataFrame(t).tail(2)).collect() == rows.collect()[1:]
    assert rows.mapBatches(lambda t: t.to_pandas().groupby("k").sum()).collect() == [{"k": "a", "n": 4}]
    month = pd.Period("2026-01")
    assert rows.mapBatches(lambda _: pd.DataFrame({"m": [month]})).collect() == [{"m": month}]


def test_mistakes_are_named(sc):
    numbers = sc.range(3)
    with pytest.raises(UsageError, match="gave None"):
        numbers.mapBatches(lambda _: None).count()
    with pytest.raises(UsageError, match="both 0 and '1'"):
        sc.parallelize([("a", 0), ("b", "1")], 1).mapBatches(lambda batch: batch).count()
    with pytest.raises(TaskError, match="ZeroDivisionError"):
        numbers.mapBatches(lambda _: 1 / 0).count()
    with pytest.raises(UsageError, match="rows"):
        numbers.mapBatches(len, rows=0)
    with pytest.raises(UsageError, match="no built-in reducer 'avg'"):
        numbers.reduceByKey("avg")
