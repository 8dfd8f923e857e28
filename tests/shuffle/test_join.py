"""The join kernel against nested loops."""

import random
from collections import defaultdict

import pytest

from mapducer.shuffle.join import joined
from mapducer.storage import columns
from mapducer.storage.budget import Budget
from mapducer.storage.drain import drain
from mapducer.storage.spool import Pile, Spool
from mapducer.storage.workspace import Workspace

KEYS = {
    "dense ints": lambda n: n,
    "sparse ints": lambda n: (n - 20) * 10**15,
    "text": str,
    "tuples": lambda n: (n % 3, str(n)),
    "mixed": lambda n: [n, float(n), None, str(n)][n % 4],
}


def by_key(pairs):
    found = defaultdict(list)
    for key, value in pairs:
        found[key].append(value)
    return found


def check(left, right, memory):
    space = Workspace(Budget(memory), Spool(1 << 30, None))
    piles = [Pile(space.spool), Pile(space.spool)]
    for pile, pairs in zip(piles, (left, right)):
        pile.extend(drain(pairs, space.tick))
    lefts, rights = by_key(left), by_key(right)
    for keep_left in (False, True):
        for keep_right in (False, True):
            expected = by_key(
                (key, (mine, theirs))
                for key in {*lefts, *rights}
                for mine in lefts.get(key, [None] * keep_right)
                for theirs in rights.get(key, [None] * keep_left)
            )
            batches = list(joined(space, *piles, keep_left, keep_right))
            assert by_key(pair for pairs in batches for pair in columns.decode(pairs.as_records())) == expected
    return batches


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("memory", [1, 1 << 26])
def test_every_kind_of_join_matches_nested_loops(key, memory):
    draw = random.Random(1).randrange
    left = [(key(draw(5) if n < 9 else draw(900) * 4 + 1), (n, "l")) for n in range(600)]
    check(left, [(key(n), {n}) for n in range(300, 1200)], memory)
    check(left, [(key(draw(5) if n < 9 else draw(700) * 4 + 1), [n]) for n in range(1200)], memory)
    check(left, [], memory)
    check([], left, memory)


def test_a_hot_key_comes_in_small_batches():
    few, many = [(1, n) for n in range(3)], [(1, "x" * 50 + str(n)) for n in range(2000)]
    for left, right in [(few, many), (many, few), ([(2, 2)], many), (many[:100], many[:100])]:
        assert max(pairs.nbytes for pairs in check(left, right, 1)) < 200_000
