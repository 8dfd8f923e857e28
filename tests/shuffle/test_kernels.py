"""Hashing, coding, ordering and grouping against plain Python, on columns of every type."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mapducer import UsageError
from mapducer.shuffle import key_codes, ordering
from mapducer.shuffle.aggregate import Combiner
from mapducer.shuffle.group import groups
from mapducer.shuffle.hashing import hash_keys, spread
from mapducer.shuffle.key_codes import KeyIndex, code_keys, first_rows
from mapducer.storage import columns
from mapducer.storage.budget import Budget
from mapducer.storage.drain import drain
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile, Spool
from mapducer.storage.workspace import Workspace

NOON = dt.datetime(2026, 1, 2, 12, 30, 5)
# Each makes a key from a number between -60 and 60.
KINDS = {
    "int8": (pa.int8(), lambda n: 2 * n),
    "int64": (pa.int64(), lambda n: n * 2**57),
    "close ints": (pa.int64(), lambda n: 2**62 + n),
    "uint64": (pa.uint64(), lambda n: (n + 60) * 2**57),
    "float32": (pa.float32(), lambda n: n / 4 if n > -60 else -0.0),
    "float64": (pa.float64(), lambda n: n / 7),
    "bool": (pa.bool_(), lambda n: n > 0),
    "text": (pa.string(), lambda n: "é\0" * (n % 7) + "shared prefix " * (n % 5) + str(n)),
    "date": (pa.date32(), lambda n: dt.date(1970, 1, 1) + dt.timedelta(n)),
    "naive": (pa.timestamp("ms"), lambda n: dt.datetime(1970, 1, 1) + dt.timedelta(0, n * 4321.25)),
    "aware": (pa.timestamp("ns", "Asia/Tokyo"), lambda n: NOON.replace(tzinfo=dt.UTC) + dt.timedelta(0, n / 4)),
    "duration": (pa.duration("us"), lambda n: dt.timedelta(0, n / 4)),
    "time": (pa.time32("ms"), lambda n: (NOON + dt.timedelta(0, n / 4)).time()),
    "decimal": (pa.decimal128(9, 2), lambda n: Decimal(n) / 20),
    "wide decimal": (pa.decimal128(38, 2), lambda n: Decimal(n) * 10**20),
    "ints in tuples": (None, lambda n: (n % 5 - 2, dt.date(2020, 1, 1 + n % 7))),
    "wide tuples": (None, lambda n: (n % 3 * 2**61, (n % 4 * 2**60, str(n % 5)))),
    "big ints": (None, lambda n: 2**80 + n),
}


def column_of(kind, keys):
    return pa.array(keys, kind) if kind else columns.encode(keys)


@pytest.mark.parametrize("kind, make", KINDS.values(), ids=KINDS)
def test_typed_keys_behave_as_their_objects(kind, make):
    draw = random.Random(0).randint
    for count, with_none in [(1, False), (30, True), (30, False), (700, False)]:
        keys = [None if with_none and n % 4 == 1 else make(draw(-60, 60)) for n in range(count + 3)]
        column, keys = column_of(kind, keys)[3:], keys[3:]
        as_objects = columns.encode([*keys, frozenset()])
        assert as_objects.type == columns.PICKLED
        assert hash_keys(column).tolist() == hash_keys(as_objects).tolist()[:-1]
        seen = {}
        codes, distinct = code_keys(column)
        assert codes.tolist() == [seen.setdefault(key, len(seen)) for key in keys]
        assert columns.decode(distinct) == list(seen)
        wanted = [make(n) for n in range(-60, 61)]
        assert KeyIndex(distinct).find(column_of(kind, wanted)).tolist() == [seen.get(key, -1) for key in wanted]
        if not with_none:
            assert ordering.order(column).tolist() == sorted(range(count), key=keys.__getitem__)
            cuts = ordering.splitters(column, 9)
            bounds = columns.decode(cuts)
            assert bounds == sorted(set(bounds))
            places = [sum((cut < key) + (cut <= key) for cut in bounds) for key in keys]
            assert ordering.locate(column, cuts).tolist() == places


@pytest.mark.parametrize("bits", [14, 30, 63])
def test_many_distinct_numbers_are_coded_in_order_of_appearance(bits):
    draw = np.random.default_rng(bits)
    ints = draw.choice(draw.integers(-(2**bits), 2**bits, 20_000), 30_000)
    for keys in (ints, ints / 3):
        seen = {}
        codes, distinct = code_keys(pa.array(keys))
        assert codes.tolist() == [seen.setdefault(key, len(seen)) for key in keys.tolist()]
        assert distinct.to_pylist() == keys[first_rows(pa.array(keys))].tolist() == list(seen)


@pytest.mark.parametrize("choices", [200_000, 10**15])
@pytest.mark.parametrize("hashes_collide", [False, True])
def test_much_distinct_text_is_coded_in_order_of_appearance(monkeypatch, choices, hashes_collide):
    keys = ["a", "b", *map(str, np.random.default_rng(0).integers(choices, size=200_000).tolist())]
    if hashes_collide:
        monkeypatch.setattr(key_codes, "hash_keys", lambda text: hash_keys(pa.array(["a", "a", *keys[2:]])))
    seen = {}
    codes, distinct = code_keys(pa.array(keys))
    assert codes.tolist() == [seen.setdefault(key, len(seen)) for key in keys]
    assert distinct.to_pylist() == [keys[row] for row in first_rows(pa.array(keys))] == list(seen)


def test_a_rare_number_may_come_after_many_repeats():
    keys = [5, 3] * 500 + [4, 3, 6]
    codes, distinct = code_keys(pa.array(keys))
    assert (distinct.to_pylist(), codes[-4:].tolist()) == ([5, 3, 4, 6], [1, 2, 1, 3])


@pytest.mark.parametrize("span", [50, 5000, 10**6, 2**59])
def test_many_ints_are_located_exactly(span):
    draw = np.random.default_rng(span)
    cuts = np.unique(draw.integers(-span, span, 60))
    keys = np.concatenate([draw.integers(-2 * span, 2 * span, 20_000), cuts - 1, cuts, cuts + 1, [-(2**63), 2**63 - 1]])
    expected = np.searchsorted(cuts, keys) + np.searchsorted(cuts, keys, "right")
    assert (ordering.locate(pa.array(keys), pa.array(cuts)) == expected).all()


@pytest.mark.parametrize("cuts", [[b"", b"a", b"abcdefgh", b"b\0", b"\xff" * 9], [b"abcdefg0", b"abcdefg1"], [b"b"]])
def test_text_that_starts_like_a_cut_is_located_exactly(cuts):
    near = [cut[:end] + tail for cut in cuts for end in range(11) for tail in (b"", b"\0", b"g", b"i", b"\xff")]
    for copies in (1, 400):
        places = [sum((cut < key) + (cut <= key) for cut in cuts) for key in near]
        assert ordering.locate(pa.array(near * copies), pa.array(cuts)).tolist() == places * copies


def test_keys_that_cannot_be_compared_are_named():
    with pytest.raises(UsageError, match="cannot be compared"):
        ordering.order(columns.encode([1, None]))


def hashes(*keys):
    return hash_keys(columns.encode(keys)).tolist()


def test_times_in_whole_seconds_keep_their_hashes():
    assert hashes(NOON, NOON.date()) == hashes((NOON.toordinal(), 12, 30, 5), (NOON.toordinal(), 0, 0, 0))
    assert hashes(dt.timedelta(-1, 7), NOON.replace(tzinfo=dt.UTC)) == hashes(7 - 86400, 1767357005)


@pytest.mark.parametrize("start", [dt.timedelta(), NOON, NOON.replace(tzinfo=dt.UTC), np.datetime64(NOON)])
def test_times_within_a_second_are_spread_evenly(start):
    keys = [
        start + (np.timedelta64(n, "ns") if isinstance(start, np.generic) else dt.timedelta(0, 0, n))
        for n in range(1000)
    ]
    assert np.bincount(spread(hash_keys(columns.encode(keys)), 4), minlength=4).min() > 200


def test_equal_times_of_different_types_meet():
    late = NOON.replace(microsecond=5000)
    assert len(set(hashes(late, np.datetime64(late), np.datetime64(late, "ms"), np.datetime64(late, "ns")))) == 1
    assert len(set(hashes(np.datetime64("1960-03"), np.datetime64("1960-03-01T00"), dt.datetime(1960, 3, 1)))) == 1
    assert len(set(hashes(np.timedelta64(-1500, "ms"), dt.timedelta(0, -1.5)))) == 1
    assert len(set(hashes(dt.time(9, tzinfo=dt.UTC), dt.time(10, tzinfo=dt.timezone(dt.timedelta(hours=1)))))) == 1
    with pytest.raises(UsageError, match="NaT cannot be a key"):
        hashes(np.datetime64("NaT"))


def piled(pairs, memory):
    space = Workspace(Budget(memory), Spool(1 << 30, None))
    pile = Pile(space.spool)
    pile.extend(drain(pairs, space.tick))
    return space, pile


def test_splitting_ends_when_keys_share_a_hash():
    keys = [2**100 + n for n in range(3000)]
    assert len(set(hashes(*keys))) == 1
    space, pile = piled(zip(keys, keys), 1)
    assert sorted(values[0] for _, (lists,) in groups(space, [pile]) for values in lists) == keys


def test_a_key_with_heavy_objects_is_not_one_list():
    value = {"rows": [{"a": 1000.5} for _ in range(20)]}
    space, pile = piled([(0, 0), *[(1, value)] * 9000, (2, 2)], 64 << 20)
    assert pile.weight < space.budget.bucket
    found = {key: values for keys, (lists,) in groups(space, [pile]) for key, values in zip(keys.to_pylist(), lists)}
    assert (found[0], found[2]) == ([0], [2])
    assert not isinstance(found[1], list) and len(found[1]) == 9000 and found[1][-1] == value
    counting = Combiner(lambda _, values: values.sort(key=id) or sum(n if type(n) is int else 1 for n in values))
    assert columns.decode(Pairs.concat(counting.results(space, pile)).values) == [0, 9000, 2]


def test_big_results_come_in_small_batches():
    space, pile = piled(((n, n) for n in range(3000)), 1 << 30)
    batches = list(Combiner(lambda key, _: np.full(1000, key)).combine(space, pile))
    assert max(pairs.nbytes for pairs in batches) < 2 << 20
    assert [(key, row[0]) for pairs in batches for key, row in columns.decode(pairs.as_records())] == [
        (n, n) for n in range(3000)
    ]


def test_an_interrupt_while_keys_are_decoded_is_passed_on(monkeypatch):
    def interrupted(column):
        if column.type == columns.STRING:
            raise KeyboardInterrupt
        return column.to_pylist()

    monkeypatch.setattr(columns, "decode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Combiner(lambda _, values: 0).merge(Pairs(pa.array(["a", "b"]), pa.array([1, 2])))
