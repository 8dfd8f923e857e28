"""The built-in reducers on arrays, tuples and Arrow's types, however the values are cut into batches."""

import datetime as dt
import math
import random
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mapducer import UsageError
from mapducer.shuffle.builtin_reducers import BUILTIN_REDUCERS
from mapducer.storage import columns
from mapducer.storage.pairs import Pairs


def plainly(name, values):
    if name == "first":
        return values[0]
    if name == "count":
        return len(values)
    if isinstance(values[0], tuple):
        return tuple(plainly(name, field) for field in zip(*values))
    if isinstance(values[0], np.ndarray):
        cells = np.array(values).reshape(len(values), -1).T.tolist()
        return np.array([plainly(name, cell) for cell in cells]).reshape(values[0].shape)
    if name in ("min", "max"):
        return {"min": min, "max": max}[name](values)
    total = math.fsum(values) if float in map(type, values) else sum(values)
    return total if name == "sum" else total / len(values)


def shown(value):
    if isinstance(value, tuple):
        return tuple(map(shown, value))
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def reduced(name, batches):
    reducer = BUILTIN_REDUCERS[name]()
    partials = Pairs.concat(reducer.merge(reducer.lift(pairs)) for pairs in batches)
    return dict(columns.decode(reducer.finish(reducer.merge(partials)).as_records()))


def spread_float(draw):
    return draw.uniform(-1, 1) * 10.0 ** draw.randint(-20, 20)


VALUES = {
    "float arrays": (None, lambda draw, key: np.array([[spread_float(draw), 1.0], [0.1, draw.random()]])),
    "narrow arrays": (None, lambda draw, key: np.array([draw.randint(0, 255)] * 3, np.uint8)),
    "a shape for each key": (None, lambda draw, key: np.full(key + 1, spread_float(draw))),
    "tuples": (None, lambda draw, key: (spread_float(draw), draw.randint(0, 9), (np.full(2, draw.random()), True))),
    "wide tuples": (None, lambda draw, key: (spread_float(draw), *range(40))),
    "a form for each key": (None, lambda draw, key: [(spread_float(draw), 2**70), draw.randint(0, 9), 0.1][key % 3]),
    "ints and floats": (None, lambda draw, key: (draw.choice([5, 5, 0.0]), 1)),
    "int8": (pa.int8(), lambda draw, key: draw.randint(100, 127)),
    "uint64": (pa.uint64(), lambda draw, key: draw.randint(0, 2**64 - 1)),
    "float32": (pa.float32(), lambda draw, key: draw.randint(-999, 999) / 8),
    "decimals": (pa.decimal128(5, 2), lambda draw, key: Decimal(draw.randint(-999, 99999)).scaleb(-2)),
    "big decimals": (pa.decimal128(25, 2), lambda draw, key: Decimal(draw.randint(0, 2**63 - 1)).scaleb(-2)),
}


@pytest.mark.parametrize("kind, make", VALUES.values(), ids=VALUES)
def test_results_are_those_of_a_plain_program(kind, make):
    draw = random.Random(0)
    keys = [draw.randrange(4) for _ in range(60)]
    values = [make(draw, key) for key in keys]
    grouped = defaultdict(list)
    for key, value in zip(keys, values):
        grouped[key].append(value)
    for name in BUILTIN_REDUCERS:
        expected = {key: shown(plainly(name, some)) for key, some in grouped.items()}
        for step in (1, 7, 60):
            pieces = [(keys[at : at + step], values[at : at + step]) for at in range(0, 60, step)]
            batches = [Pairs(pa.array(k), pa.array(v, kind) if kind else columns.encode(v)) for k, v in pieces]
            assert {key: shown(result) for key, result in reduced(name, batches).items()} == expected


def of_one_key(name, *values):
    return reduced(name, [Pairs(pa.array([0]), columns.encode([value])) for value in values])[0]


def test_arrays_may_hold_values_that_are_not_finite():
    rows = np.array([math.inf, math.nan, 0.1, math.inf]), np.array([1, 1, 0.2, -math.inf])
    assert shown(of_one_key("sum", *rows)) == repr([math.inf, math.nan, 0.1 + 0.2, math.nan])


def test_min_and_max_take_times():
    days = dt.date(2026, 1, 2), dt.date(1960, 1, 2)
    assert (of_one_key("min", *days), of_one_key("max", *days)) == days[::-1]
    assert of_one_key("max", dt.timedelta(1), dt.timedelta(2)) == dt.timedelta(2)


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("sum", [(1, "x")], "takes numbers, but a value is 'x'"),
        ("mean", [None], '"mean" takes numbers, but a value is None'),
        ("sum", [dt.date(2026, 1, 2)], "takes numbers"),
        ("sum", [np.array(["a"])], "takes numbers"),
        ("sum", [np.zeros(2), np.zeros(3)], "one type and shape"),
        ("max", [1, (1, 2)], "one type and shape"),
        ("max", [(1, 2), 1], "one type and shape"),
        ("min", [1, dt.date(2026, 1, 2)], "one type and shape"),
        ("sum", [np.array([2**62])] * 2, "past int64"),
    ],
)
def test_values_that_cannot_be_combined_are_named(name, values, message):
    with pytest.raises(UsageError, match=message):
        of_one_key(name, *values)
