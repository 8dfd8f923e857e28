"""`hash()` and random numbers, which differ between processes unless something is done."""

import random

import numpy as np
import pytest

SEEDED = """
import random, sys
import numpy as np
from mapducer import Context

random.seed(sys.argv[1])
np.random.seed(len(sys.argv[1]))
generator = np.random.default_rng(len(sys.argv[1]))
with Context(int(sys.argv[2]) or None) as sc:
    draws = sc.range(8, numSlices=8).map(lambda _: (random.random(), np.random.rand(), generator.random()))
    print(*(number for _ in range(2) for task in draws.collect() for number in task))
"""


def test_a_seeded_script_repeats_under_every_launcher(kids, mpich):
    def draws(launcher, seed):
        return launcher.script(2, SEEDED, seed, launcher.numkids(2) or 0).succeed().out.split()

    first = draws(kids, "a")
    assert draws(mpich, "a") == first
    assert len({*first, *draws(kids, "bb")}) == 2 * 2 * 8 * 3


def test_tasks_leave_the_drivers_draws_alone(solo):
    generator = np.random.default_rng(1)
    states = random.getstate(), np.random.get_state()[1].tolist(), generator.bit_generator.state
    solo.range(3).map(lambda _: (random.random(), np.random.rand(), generator.random())).collect()
    assert (random.getstate(), np.random.get_state()[1].tolist(), generator.bit_generator.state) == states


def test_generators_in_the_data_are_left_alone(solo):
    generators = [random.Random(seed) for seed in range(3)]
    assert solo.parallelize(generators).map(random.Random.random).collect() == [one.random() for one in generators]


HASHING = """
import sys
from operator import add
from mapducer import Context, UsageError, mapducer

words = [f"w{number}" for number in range(100)] * 4

def bucket(word):
    return hash(word) % 7

class Word:
    def __init__(self, text):
        self.text = text
    def __hash__(self):
        return hash(self.text)

def attempt(action):
    try:
        print(action(), flush=True)
    except UsageError as error:
        if not error.silent:
            print("PYTHONHASHSEED" in str(error) and "refused", flush=True)

def call():
    mapducer(lambda path, handle: [(bucket(handle.read()), 1)], "sum", "in", "out", numkids)
    return ""

numkids = int(sys.argv[1]) or None
attempt(call)
sc = Context(numkids)
pairs = sc.parallelize(words, 8).map(lambda word: (word, 1))
attempt(lambda: pairs.partitionBy(5, hash).reduceByKey(add, 5, hash).count())
attempt(lambda: pairs.keys().map(lambda word: (word, bucket(word))).distinct().count())
attempt(lambda: pairs.keys().map(lambda word: len({Word(word)})).sum())
"""


@pytest.mark.parametrize("seed", ["random", "5"])
def test_ranks_agree_on_hashes_or_the_job_is_refused(either, seed):
    (either.folder / "in").write_text("word")
    run = either.script(2, HASHING, either.numkids(2) or 0, env={"PYTHONHASHSEED": seed}).succeed()
    refused = either.mpiexec and seed == "random"
    assert run.out.split() == (["refused"] * 3 + ["400"] if refused else ["100", "100", "400"])
    assert (either.folder / "out").exists() != bool(refused)


DRIVER_HASHES = """
from mapducer import Context

def bucket(word):
    return hash(word) % 1000003

names = {bucket(word): word for word in "ab"}
print(Context(2).parallelize("ab").map(lambda word: names.get(bucket(word))).collect())
"""


def test_a_driver_that_hashes_too_must_share_the_seed(kids):
    assert "PYTHONHASHSEED=0" in kids.script(1, DRIVER_HASHES, env={"PYTHONHASHSEED": "random"}).fail().err
    assert kids.script(1, DRIVER_HASHES, env={"PYTHONHASHSEED": "0"}).succeed().out == "['a', 'b']\n"
