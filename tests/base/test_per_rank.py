import pytest

from mapducer import UsageError, per_rank

MODEL = """
import os, sys, threading
from operator import add
from mapducer import Context, per_rank

@per_rank
def model():
    with open("loads", "a") as log:
        print(os.getpid(), file=log)
    return threading.Lock()

def use(value):
    with model():
        return value

with Context(int(sys.argv[1]) or None) as sc:
    pairs = sc.range(64, numSlices=64).map(lambda number: (use(number) % 8, 1)).reduceByKey(add, 64)
    print(pairs.map(use).groupByKey(64).map(use).count(), len(sc.reports))
"""


def test_a_model_loads_once_a_rank_over_64_tasks_and_three_stages(either):
    assert either.script(2, MODEL, either.numkids(2) or 0).succeed().out == "8 3\n"
    loads = (either.folder / "loads").read_text().split()
    assert len(loads) == len(set(loads)) == 2


def test_outside_a_job_it_runs_once_and_a_failure_is_tried_again():
    calls = []

    @per_rank
    def load():
        """Its help."""
        calls.append(1)
        return [1 / (len(calls) - 1)]

    with pytest.raises(ZeroDivisionError):
        load()
    assert load() is load()
    assert (len(calls), load.__doc__) == (2, "Its help.")


def test_functions_from_one_factory_have_their_own_results(solo):
    first, second = (per_rank(lambda name=name: name) for name in "ab")
    assert solo.range(1).map(lambda _: first() + second()).collect() == ["ab"]


def test_a_function_with_arguments_is_refused():
    with pytest.raises(UsageError, match="no arguments"):
        per_rank(lambda path: path)
