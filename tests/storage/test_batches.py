import datetime
import math
import sys

import numpy as np
import pyarrow as pa
import pytest
from sequential import output, write_files
from test_keys_and_values import shown

from mapducer import Batch, Context, MapducerError, mapducer
from mapducer.storage import columns

COLUMNS = {
    "int8": (np.array([1, -2, 1], np.int8), [1, -2, 1]),
    "uint64": (np.array([2**64 - 1, 0, 0], np.uint64), [2**64 - 1, 0, 0]),
    "strided big-endian": (np.arange(6, dtype=">i4")[::2], [0, 2, 4]),
    "float32": (np.array([0.5, 1, -0.0], np.float32), [0.5, 1.0, -0.0]),
    "bool": (np.array([True, False, True]), [True, False, True]),
    "unicode": (np.array(["é", "a\0b", ""]), ["é", "a\0b", ""]),
    "bytes": (np.array([b"a", b"a\0b", b"\xff"]), [b"a", b"a\0b", b"\xff"]),
    "objects": (np.array([None, "a", 1], object), [None, "a", 1]),
    "masked": (np.ma.array([1, 2, 3], mask=[0, 1, 0]), [1, None, 3]),
    "large strings": (pa.array(["x", "a", None, "a"], pa.large_string())[1:], ["a", None, "a"]),
    "chunks": (pa.chunked_array([[1], [], [2, 1]], pa.int32()), [1, 2, 1]),
    "dictionary": (pa.array(["a", "b", "a"]).dictionary_encode(), ["a", "b", "a"]),
    "dates": (pa.array([datetime.date(2020, 1, 1)] * 3), [datetime.date(2020, 1, 1)] * 3),
    "tuples": ((np.arange(3), ["a", "b", "c"]), [(0, "a"), (1, "b"), (2, "c")]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_batch_means_the_same_as_its_pairs(name):
    column, objects = COLUMNS[name]
    plain = [(objects[0], "before"), *zip(objects, objects), ("after", 1), *((key, 7) for key in objects)]
    mixed = [plain[0], Batch(column, column), ("after", 1), Batch([], []), Batch(column, np.int8(7))]
    write_files(2)
    for folder, pairs in (("plain", plain), ("out", mixed)):
        mapducer(lambda path, handle, pairs=pairs: pairs, shown, "in", folder, 1, "%a %s")
    assert output() == output("plain")


def test_batches_and_pairs_meet_across_ranks(launcher):
    def mapfunc(path, handle):
        if int(handle.read()) % 2:
            return Batch(np.arange(100.0), np.full(100, 2**62))
        return ((key, 2**62) for key in range(100))

    write_files(6)
    launcher.returned(3, lambda: mapducer(mapfunc, "sum", "in", "out", launcher.numkids(3)))
    assert output() == sorted(f"{key} {6 * 2**62}" for key in range(100))


def test_a_reused_buffer_and_rows_of_a_matrix():
    def mapfunc(path, handle):
        keys, rows = np.zeros(2, np.int64), np.zeros((2, 3))
        for number in range(3):
            keys[:], rows[:] = [number, 9], number
            yield Batch(keys, rows)

    write_files(1)
    mapducer(mapfunc, lambda key, rows: sum(rows).tolist(), "in", "out", 1)
    assert output() == [f"{key} {[total] * 3}" for key, total in ((0, 0.0), (1, 1.0), (2, 2.0), (9, 3.0))]


@pytest.mark.parametrize("name", ["sum", "count", "min", "max", "mean"])
@pytest.mark.parametrize("values", [np.arange(300_000), np.arange(300_000) / 7], ids=["ints", "floats"])
def test_builtins_make_no_object_for_a_record(monkeypatch, name, values):
    decoded = []
    monkeypatch.setattr(
        columns, "decode", lambda column, real=columns.decode: decoded.append(len(column)) or real(column)
    )
    keys = pa.array(np.arange(300_000) % 50_000).cast(pa.string())
    write_files(1)
    mapducer(lambda path, handle: Batch(keys, values), name, "in", "out", 1)
    assert sum(decoded) < 100
    total = math.fsum if values.dtype == float else sum
    function = {"sum": total, "count": len, "min": min, "max": max, "mean": lambda some: total(some) / 6}[name]
    assert output() == sorted(f"{key} {function(some)}" for key, some in enumerate(values.reshape(6, -1).T.tolist()))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (Batch([1, 2], [1]), "2 keys but 1 values"),
        (Batch("ab", 1), "column of keys"),
        (Batch([1], sys), "not a column"),
    ],
)
def test_a_bad_batch(batch, message):
    write_files(1)
    with pytest.raises(MapducerError, match=f"in/000000.*{message}"):
        mapducer(lambda path, handle: batch, "sum", "in", "out", 1)


def test_a_dataset_shuffles_batches_too():
    with Context(1) as sc:
        assert sc.range(3).map(lambda _: Batch(np.arange(2), 5)).reduceByKey(max).collect() == [(0, 5), (1, 5)]


def test_rows_of_a_masked_matrix_keep_their_masks():
    write_files(1)
    rows = np.ma.masked_equal([[1, 9], [9, 2]], 9)
    mapducer(lambda path, handle: Batch(["a", "b"], rows), lambda key, rows: rows[0].sum(), "in", "out", 1)
    assert output() == ["a 1", "b 2"]
