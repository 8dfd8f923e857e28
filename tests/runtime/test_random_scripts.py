"""Seeded random scripts meet errors, lost ranks, damage, edits and resumes, and still answer as plain lists do."""

import random
from collections import Counter
from pathlib import Path

import pytest
from sequential import output

from mapducer import Context, MapducerError


class Stopped(Exception):
    pass


class Fuse:
    """Fails the record at which it runs out."""

    left = -1

    def __fingerprint__(self):
        return None

    def __reduce__(self):
        return "FUSE"

    def burn(self):
        self.left -= 1
        if not self.left:
            raise OSError("blown")


FUSE = Fuse()


def shifted(rise, calls):
    def shift(pair):
        FUSE.burn()
        calls.add(1)
        return (pair[0] + pair[1]) % 11, pair[1] + rise

    return shift


def summed(pairs):
    totals = Counter()
    for key, value in pairs:
        totals[key] += value
    return list(totals.items())


# On a dataset, with another and a number of partitions; and on lists.
OPERATIONS = [
    (lambda d, o, n: d.reduceByKey(int.__add__, n), lambda p, o: summed(p)),
    (lambda d, o, n: d.groupByKey(n).mapValues(sum), lambda p, o: summed(p)),
    (lambda d, o, n: d.sortByKey(numPartitions=n), lambda p, o: p),
    (lambda d, o, n: d.repartition(n), lambda p, o: p),
    (lambda d, o, n: d.coalesce(n), lambda p, o: p),
    (lambda d, o, n: (d + o).coalesce(20), lambda p, o: p + o),
    (lambda d, o, n: d.subtractByKey(o, n), lambda p, o: [pair for pair in p if pair[0] not in dict(o)]),
    (lambda d, o, n: d.zip(d).keys(), lambda p, o: p),
]


def script(seed, edited=None, mishaps=None, checkpoint=None, ranks=1):
    """Gives the number of calls that were counted. `edited` is a step that differs, and `mishaps` draws faults."""
    draw = random.Random(seed)
    FUSE.left = -1

    def act(action):
        mishap = mishaps.randrange(12) if mishaps else None
        if mishap == 0:
            raise Stopped
        if mishap in (1, 2):
            sc._runner._executor._start_over()  # as when a kid is killed
        FUSE.left = mishaps.randrange(1, 30) if mishap in (3, 4, 5, 6) else -1
        try:
            return action()
        except MapducerError as error:
            if "blown" not in str(error):
                raise
            if mishap == 3:
                raise Stopped from None
            FUSE.left = -1
            return action()
        finally:
            FUSE.left = -1

    with Context(ranks, checkpoint=checkpoint) as sc:
        sc.setCheckpointDir("finals")
        calls, pool = sc.accumulator(0), [(sc.emptyRDD(), [])]
        for size, slices in ((12, 3), (70, draw.choice([2, 70]))):
            pool.append((sc.range(size, numSlices=slices).keyBy(int), [(n, n) for n in range(size)]))
        for step in range(30):
            (data, pairs), (other, others) = pool[-1] if draw.random() < 0.6 else draw.choice(pool), draw.choice(pool)
            what, partitions, (operation, model) = (
                draw.randrange(16),
                draw.choice([1, 2, 3, 40]),
                draw.choice(OPERATIONS),
            )
            if what < 3 or step == edited:
                rise = 1 + (step == edited)
                pool.append((data.map(shifted(rise, calls)), [((k + v) % 11, v + rise) for k, v in pairs]))
            elif what < 7 and len(pairs) + len(others) < 200:
                pool.append((operation(data, other, partitions), model(pairs, others)))
            elif what < 9:
                data.cache()
            elif what == 9:
                data.unpersist() if partitions > 1 else data.checkpoint()
            elif what == 10:
                del pool[1:-1]
            elif what == 11:
                assert not Counter(act(lambda data=data: data.take(2))) - Counter(pairs)
            elif what == 12:
                act(lambda data=data: data.coalesce(2).saveAsTextFile("out", overwrite=True))
                assert sorted(output()) == sorted(map(str, pairs))
            else:
                assert sorted(act(data.collect)) == sorted(pairs)
        for data, pairs in pool[-3:]:
            assert sorted(act(data.collect)) == sorted(pairs)
        return calls.value


def damage(draw):
    logs = sorted(log for log in Path("kept").rglob("*.log") if log.stat().st_size)
    for log in draw.sample(logs, min(2, len(logs))):
        data = bytearray(log.read_bytes())
        data[draw.randrange(len(data))] ^= 1
        log.write_bytes(data)


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("seed", "ranks"),
    [(seed, 1) for seed in range(4)]
    + [pytest.param(seed, 3 if seed % 8 == 0 else 1, marks=pytest.mark.slow) for seed in range(4, 60)],
)
def test_a_random_script(seed, ranks):
    mishaps = random.Random(seed)
    calls = script(seed)
    for checkpoint, edited in [(None, None), ("kept", seed % 30), ("kept", None), ("kept", None)]:
        try:
            counted = script(seed, edited, mishaps, checkpoint, ranks)
            assert counted == calls or edited is not None
        except Stopped:
            if mishaps.random() < 0.3:
                damage(mishaps)
    assert script(seed, checkpoint="kept", ranks=min(ranks, 2)) == calls
