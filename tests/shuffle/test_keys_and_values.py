import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import math
import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from launchers import Run
from sequential import expected, leftovers, listed, output, parts, write_files

from mapducer import MapducerError, mapducer
from mapducer.shuffle.hashing import hash_keys, spread
from mapducer.storage import columns

Point = collections.namedtuple("Point", "x y")


class Name(str):
    pass


class Colour(enum.Enum):
    RED = 1


def shown(key, values):
    return ascii([(type(value).__name__, value) for value in values]).replace("\n", "")


def yielding(files):
    return lambda path, handle: files[int(handle.read())]


def check(files, **options):
    write_files(len(files))
    report = mapducer(yielding(files), shown, "in", "out", outputformat="%a %s", overwrite=True, **options)
    assert output() == expected(yielding(files), shown, form="%a %s")
    return report


def numbered(*files):
    return [[(key, (at, row)) for row, key in enumerate(keys)] for at, keys in enumerate(files)]


UTC, PARIS = datetime.UTC, datetime.timezone(datetime.timedelta(hours=1))
CASES = {
    "equal numbers": numbered([1.0, 0.0], [1, 0], [True, False], [np.int64(1), -0.0, np.float32(1), np.True_], [-0.0]),
    "other numbers": numbered(
        [0.5, 2.0**70, math.inf, -(2.0**63)],
        [fractions.Fraction(1, 2), decimal.Decimal("0.5"), 2**70, 2**70 + 1, 10**400, 1 + 0j, 1j],
        [-(2**63), 1, 2**63 - 1],
    ),
    "tuples": numbered(
        [Point(1, "a"), ()], [(1, "a"), (1.0, "b")], [(1, "b"), (None, 1)], [((1, 2), 3), ((1.0, 2), 3)]
    ),
    "a str subclass": numbered([Name("a"), np.str_("b")], ["a", "b"]),
    "lookalikes": numbered(["1"], [1], [b"1"], ["1", 1, b"1", None, "None"]),
    "uniform and mixed batches": numbered(["a", "b" * 100] * 50, ["a", 1, None, "b" * 100], ["a", None], [None]),
    "awkward text": numbered(["", "x" * 600 + "a", "x" * 600 + "b", "\0", "\0\0", "\t", "\n", "é", "\ud800"] * 2, [""]),
    "other keys": numbered(
        [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 1, tzinfo=PARIS), frozenset([1, 2]), Colour.RED],
        [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, tzinfo=UTC), frozenset([2.0, 1]), Colour.RED],
    ),
    "big and repeated values": [[("k", "v" * 1_000_000), ("k", "w")], [("k", "w")] * 3],
    "typed values": [
        [("k", value) for value in (True, 1, 1.0, 2**70, None, (1, 2), bytearray(b"x"), "\ud800", [1], Point(1, 2))],
        *([("k", value)] * 2 for value in (True, 1, -0.0, b"x", None, (1, ([2], "3")), {"a": 1}, {1: 2}, np.int8(1))),
        [("k", np.arange(3.0)), ("k", np.ones(3))],
        [("k", np.eye(2, dtype=">i2")), ("j", np.array(5)), ("j", np.array([]))],
        [("k", {"a": 1, "b": None}), ("k", {"a": "x", "b": 2.5}), ("j", {"b": 1, "a": 2})],
    ],
}
MODES = {"one rank": {"numkids": 1}, "spilled": {"numkids": 1, "memory": "16k"}, "lmdb": {"numkids": 3, "usedb": True}}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_grouped_as_a_dict_would(case, mode):
    check(CASES[case], **MODES[mode])
    assert not leftovers()


def test_every_case_under_mpi(mpi):
    files = [file for case in CASES.values() for file in case]
    write_files(len(files))
    mpi.returned(3, lambda: mapducer(yielding(files), shown, "in", "out", outputformat="%a %s", memory="64k"))
    assert output() == expected(yielding(files), shown, form="%a %s")


def test_hash_seeds_differ_between_ranks(mpich):
    write_files(6)
    Path("job.py").write_text(
        "from mapducer import mapducer\n"
        "mapducer(lambda p, h: [(k, 1) for k in ('foo', None, (None, 1))], lambda k, v: len(v), 'in', 'out')"
    )
    ranks = [["-n", "1", "env", f"PYTHONHASHSEED={seed}", sys.executable, "job.py", ":"] for seed in (1, 2, 3)]
    Run([*mpich.mpiexec, *[word for rank in ranks for word in rank][:-1]]).succeed()
    assert output() == ["(None, 1) 6", "None 6", "foo 6"]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
keys = st.recursive(st.integers(0, 3) | st.sampled_from(["a", 1.0]) | scalars, lambda key: st.tuples(key, key))
values = st.recursive(
    scalars, lambda v: st.tuples(v, v) | st.lists(v) | st.dictionaries(st.text("ab"), v), max_leaves=4
)


@given(st.lists(st.lists(st.tuples(keys, values), max_size=30), min_size=4, max_size=4), st.sampled_from(["1k", "1g"]))
def test_any_pairs(files, memory):
    check(files, numkids=1, memory=memory)


@given(st.lists(keys, min_size=1))
def test_a_hash_ignores_the_rest_of_its_batch(batch):
    assert hash_keys(columns.encode(batch)).tolist() == [hash_keys(columns.encode([key]))[0] for key in batch]


class Folded(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


@dataclasses.dataclass(frozen=True)
class Tag:
    name: str

    def __eq__(self, other):
        return self.name.lower() == other.name.lower()


@dataclasses.dataclass(frozen=True)
class Cell:
    row: int


def test_a_keys_class_must_be_the_same_on_every_rank():
    class Local(enum.Enum):
        ONE = 1

    write_files(2)
    with pytest.raises(MapducerError, match="Define Local at the top level"):
        mapducer(lambda path, handle: [(Local.ONE, 1)], "count", "in", "out", 1)
    mapducer(lambda path, handle: [(Cell(1), 1)], "count", "in", "out", 2)
    assert output() == ["Cell(row=1) 2"]


@pytest.mark.parametrize("reducer", [listed, "count"])
@pytest.mark.parametrize(
    "key", [Tag("a"), math.nan, (1, math.nan), np.float32("nan"), [1], {"a": 1}, object(), Folded("a")]
)
def test_keys_that_cannot_be_grouped_are_refused(key, reducer):
    write_files(1)
    with pytest.raises(MapducerError, match=r"cannot be a key.*Use "):
        mapducer(lambda path, handle: [(key, 1)], reducer, "in", "out", 1)


@pytest.mark.parametrize("count", [3, 10_000])
def test_values_are_kept_as_they_were_when_yielded(count):
    def mapfunc(path, handle):
        yield from [("first", "plain")] * 100
        pair, box, record, array = ["pair", None], [], {}, np.zeros(1, int)
        for number in range(count):
            pair[1], box[:], record["n"], array[0] = number, [number], number, number
            yield from (pair, ("list", box), ("nested", (box,)), ("dict", record), ("array", array))

    def reducefunc(key, values):
        unwrap = {"pair": int, "list": sum, "nested": lambda v: v[0][0], "dict": lambda v: v["n"], "array": sum}
        return key == "first" or list(map(unwrap[key], values)) == list(range(count))

    write_files(1)
    mapducer(mapfunc, reducefunc, "in", "out", 1)
    assert output() == [f"{key} True" for key in ("array", "dict", "first", "list", "nested", "pair")]


@pytest.mark.parametrize("count", [2, 64, 127, 128, 129, 257])
@pytest.mark.parametrize(
    "make", [lambda i: (i, i), lambda i: 64 * i, lambda i: i << 40, "user{:09}".format, "{:.>99}".format]
)
def test_parts_are_even(make, count):
    sizes = np.bincount(spread(hash_keys(columns.encode([make(i) for i in range(200 * count)])), count))
    assert len(sizes) == count
    assert sizes.min() > 130
    assert sizes.max() < 270


DRAW = random.Random(1)
NUMBERS = {
    "small ints": lambda: DRAW.randrange(-9, 99),
    "past 2**53": lambda: 2**53 + DRAW.randrange(9),
    "past 2**63": lambda: 2**62 + DRAW.randrange(9),
    "big ints": lambda: 2**80 + DRAW.randrange(9),
    "floats": lambda: DRAW.uniform(-1, 1) * 10 ** DRAW.randrange(-20, 20),
    "ints and floats": lambda: DRAW.choice([DRAW.randrange(9), DRAW.random()]),
    "decimals": lambda: decimal.Decimal(DRAW.randrange(999)) / 100,
}


def exact_sum(values):
    return math.fsum(values) if any(isinstance(value, float) for value in values) else sum(values)


BUILTINS = {"sum": exact_sum, "count": len, "min": min, "max": max, "mean": lambda v: exact_sum(v) / len(v)}


@pytest.mark.parametrize("memory", ["16k", "1g"])
@pytest.mark.parametrize("name", BUILTINS)
@pytest.mark.parametrize("kind", NUMBERS)
def test_builtins_are_exact(kind, name, memory):
    files = [[(f"k{int(DRAW.paretovariate(0.4))}", NUMBERS[kind]()) for _ in range(2000)] for _ in range(3)]
    write_files(3)
    mapducer(yielding(files), name, "in", "out", 1, memory=memory)
    assert output() == expected(yielding(files), lambda key, values: BUILTINS[name](values))


@given(st.lists(st.floats() | st.integers(-(10**12), 10**12).map(float), min_size=1))
def test_floats_are_written_as_python_writes_them(floats):
    write_files(1)
    mapducer(lambda path, handle: enumerate(floats), "max", "in", "out", 1, overwrite=True)
    assert output() == sorted(f"{key} {value}" for key, value in enumerate(floats))


def test_builtins_take_numpy_numbers_and_infinities():
    write_files(1)
    pairs = [("a", np.int64(2**62))] * 4 + [("b", math.inf), ("b", 1.0), ("c", True), ("d", math.nan), ("d", 1)]
    mapducer(lambda path, handle: pairs, "sum", "in", "out", 1)
    assert output() == [f"a {2**64}", "b inf", "c 1", "d nan"]


def test_sums_of_huge_floats():
    write_files(1)
    pairs = [("over", -1e308)] * 3 + [("back", value) for value in (1e308, 1e308, 0.5, -1e308, -1e308)]
    mapducer(lambda path, handle: pairs, "sum", "in", "out", 1)
    assert output() == ["back 0.5", "over -inf"]


@pytest.mark.parametrize("name", ["sum", "min", "max", "mean"])
def test_builtins_refuse_strings(name):
    write_files(1)
    with pytest.raises(MapducerError, match=r"takes numbers, but a value is '1'.*int\(text\)"):
        mapducer(lambda path, handle: [("a", "1")], name, "in", "out", 1)


@pytest.mark.parametrize("reducer", [listed, "count", None])
@pytest.mark.parametrize("key", ["a\nforged 1", "a\rb", Name("a\nb")])
def test_a_line_break_in_a_key_is_refused(key, reducer):
    write_files(1)
    with pytest.raises(MapducerError, match=r"key 'a\\[nr].*line break.*outputformat"):
        mapducer(lambda path, handle: [(key, 1)], reducer, "in", "out", 1)
    assert not os.path.exists("out")


def test_a_format_function_may_escape_line_breaks():
    write_files(1)
    mapducer(lambda path, handle: {"a\nb": 1}, "sum", "in", "out", 1, lambda key, total: json.dumps([key, total]))
    assert output() == ['["a\\nb", 1]']


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: a.reshape(40, 50), lambda a: (a.reshape(2, 2, 500),)])
def test_an_array_is_written_whole_on_one_line(wrap):
    write_files(1)
    array = np.arange(2000) + 1 / 3
    mapducer(lambda path, handle: [("k", 1)], lambda key, values: wrap(array), "in", "out", 1)
    (line,) = output()
    numbers = line[2:].replace("array", "").translate(str.maketrans("[](),", "     ")).split()
    assert list(map(float, numbers)) == array.tolist()


SORTABLE = {
    "text": lambda: "".join(DRAW.choices("ab\0é語😀", k=DRAW.randrange(12))),
    "urls": lambda: f"https://example.org/{'x' * DRAW.choice([0, 300])}/{DRAW.randrange(4000)}",
    "ints": lambda: DRAW.randrange(-(2**63), 2**63) >> DRAW.randrange(64),
    "numbers": lambda: DRAW.choice([DRAW.randrange(99), DRAW.random() * 99]),
    "tuples": lambda: (DRAW.choice("abc"), DRAW.randrange(2000)),
}


@pytest.mark.parametrize("memory", ["16k", "1g"])
@pytest.mark.parametrize("kind", SORTABLE)
def test_sort_orders_keys_and_keeps_ties_in_input_order(kind, memory):
    pairs = [(SORTABLE[kind](), row) for row in range(6000)]
    write_files(1)
    mapducer(lambda path, handle: pairs, None, "in", "out", 1, "%a %s", sort=True, memory=memory)
    lines = parts()["part-00000"].decode().splitlines()
    assert lines == [f"{key!a} {row}" for key, row in sorted(pairs, key=lambda pair: pair[0])]


def test_sort_names_two_keys_that_cannot_be_compared():
    write_files(1)
    with pytest.raises(MapducerError, match=r"the keys ('a' and 1|1 and 'a') cannot be compared"):
        mapducer(lambda path, handle: {"a": 1, 1: 1}, listed, "in", "out", 1, sort=True)


def test_only_a_key_too_big_for_memory_gets_a_disk_backed_sequence():
    def mapfunc(path, handle):
        yield from (("hot", number) for number in range(200_000))
        yield from (("warm", number) for number in range(9_000))
        yield from ((number, number) for number in range(500))

    def reducefunc(key, values):
        if key == "hot":
            assert list(values) == list(values) == list(range(200_000))
            assert (values[0], values[-1], values[123_456], values[5:7]) == (0, 199_999, 123_456, [5, 6])
        return type(values) is list, len(values)

    write_files(1)
    report = mapducer(mapfunc, reducefunc, "in", "out", 1, memory="1m")
    assert output() == sorted(["hot (False, 200000)", "warm (True, 9000)", *(f"{n} (True, 1)" for n in range(500))])
    assert report.bytes_spilled > 0
    assert report.heaviest_keys[:2] == [("'hot'", 200_000), ("'warm'", 9_000)]


@pytest.mark.slow
def test_a_huge_key_finishes_within_the_budget(mpich):
    def mapfunc(path, handle):
        return (("hot", f"{number:0100}") for number in range(1_000_000))

    write_files(10)
    report, _ = mpich.returned(2, lambda: mapducer(mapfunc, lambda k, v: sum(map(len, v)), "in", "out", memory="64m"))
    assert output() == [f"hot {10**9}"]
    assert max(rank.peak_memory for rank in report.per_rank) < (64 << 20) + 200e6
