"""What ordinary scripts do, through one door. Usage: ordinary_script.py NUMKIDS DOOR

Each row gives what its tasks returned. The door `plain` is the sequential program, and gives the right answer.
"""

import ast
import concurrent.futures
import csv
import dataclasses
import decimal
import enum
import functools
import importlib
import importlib.util
import itertools
import logging
import multiprocessing
import os
import pickle
import random
import string
import subprocess
import sys
import threading
import time
import traceback
import typing
import warnings
from collections import namedtuple
from pathlib import Path
from random import random as draw

import numpy as np

import mapducer
from mapducer.base.per_rank import per_rank

TASKS = 8
ROWS = {}
RANK = os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or "0"
HOME = Path.cwd()
numkids, door = int(sys.argv[1]) or None, sys.argv[2]
outputs = itertools.count()


def plain(function, then=lambda value: value):
    return [then(function(task)) for task in range(TASKS)]


def through_function(function, then=lambda value: value):
    def mapper(path, handle):
        return [(int(handle.read()), function(int(Path(path).name)))]

    output = HOME / f"out-{next(outputs)}"
    mapducer.mapducer(mapper, lambda key, values: repr(then(*values)), f"{HOME}/in", str(output), numkids)
    lines = [line.split(" ", 1) for path in output.glob("part*") for line in path.read_text().splitlines()]
    return [ast.literal_eval(text) for _, text in sorted(lines)]


def through_context(function):
    shuffled = context.range(TASKS, numSlices=TASKS).map(lambda task: (task, function(task))).partitionBy(3)
    return [value for _, value in sorted(shuffled.collect())]


def row(function):
    ROWS[function.__name__] = function
    return function


def new_module(name, source):
    """In a folder of this rank's own, which joins the import path after the ranks have started."""
    folder = HOME / f"modules-{RANK}"
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(source)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    return folder / f"{name}.py"


def fresh_import(name, source):
    new_module(name, source)
    return importlib.import_module(name)


SETTINGS = """
import threading
RATE, GONE, UNSET, LOCK = 1, 1, object(), threading.Lock()
TABLE = {"a": 1}
MIXED = {"lock": LOCK, "rate": 1}
times = lambda number: number * RATE

class Style:
    _suffix = ""

def rate(unset=UNSET, table=TABLE):
    with LOCK:
        return RATE, unset is UNSET, table["a"], MIXED["rate"], Style._suffix, times(2), "GONE" in globals()
"""


@row
def module_settings(run):
    settings = fresh_import("settings", SETTINGS)
    unset = settings.UNSET
    answers = run(lambda _: settings.rate(unset))
    for rate in (10, 20):
        settings.RATE = settings.TABLE["a"] = settings.MIXED["rate"] = settings.Style._suffix = rate
        vars(settings).pop("GONE", None)
        answers += run(lambda _: settings.rate(unset))
    return answers


@row
def module_imported_by_the_task(run):
    late = fresh_import("late", "RATE = 1")
    late.RATE, name = 5, late.__name__
    return run(lambda _: importlib.import_module(name).RATE)


@row
def reloaded_module(run):
    module = fresh_import("edited", "def f(): return 1")
    answers = run(lambda _: module.f())
    new_module(module.__name__, "def g(): return 20\ndef f(): return g() + 2")
    importlib.reload(module)
    return answers + run(lambda _: module.f())


@row
def module_edited_since_its_import(run):
    source = "def f(): return %s\nclass C:\n    def m(self): return %s"
    module = fresh_import("stale", source % (1, 2))
    new_module(module.__name__, source % (100, 200))
    return run(lambda _: (module.f(), module.C().m()))


@row
def module_loaded_by_its_path(run):
    spec = importlib.util.spec_from_file_location("plugin", new_module("a-plugin", "def f(): return 7"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return run(lambda _: module.f())


@row
def patched_function(run):
    module = fresh_import("patched", "def f(): return 1\ndef g(): return f()")
    original = module.f
    module.f = functools.wraps(original)(lambda: original() + 1)
    answers = run(lambda _: module.g())
    module.f = original
    return answers + run(lambda _: module.g())


@row
def unpicklable_import(run):
    client = fresh_import(
        "service", "import threading\nclass C: pass\nclient = C()\nclient.lock = threading.Lock()"
    ).client
    client.rate = 3
    return run(lambda _: client.rate)


@row
def shared_variables_in_a_module(run):
    if door != "context":
        return [2] * TASKS, TASKS
    module = fresh_import("shared", "def look(_):\n    total.add(1)\n    return table.value")
    module.total, module.table = context.accumulator(0), context.broadcast(2)
    return run(module.look), module.total.value


@row
def library_setting(run):
    string.digits = door
    return run(lambda _: string.digits == door)


@row
def process_settings(run):
    def look(_):
        with warnings.catch_warnings(record=True) as warned:
            warnings.warn("hidden", np.exceptions.RankWarning, stacklevel=1)
        return (
            str(round(decimal.Decimal("2.665"), 2)),
            len(next(csv.reader(["x" * 200_000]))[0]),
            next(csv.reader(["a|b"], "bars")),
            (os.environ.get("SET_LATE"), time.localtime(0).tm_hour, Path("here").read_text()),
            (sys.getrecursionlimit(), len(str(10**5000)), len(warned), np.geterr()["divide"], str(np.array([1 / 3]))),
        )

    decimal.getcontext().rounding = decimal.ROUND_HALF_UP
    csv.field_size_limit(10**6)
    csv.register_dialect("bars", delimiter="|")
    os.environ.update(SET_LATE="yes", TZ="AAA-3")
    time.tzset()
    sys.setrecursionlimit(4321)
    sys.set_int_max_str_digits(0)
    warnings.simplefilter("ignore", np.exceptions.RankWarning)
    np.seterr(divide="raise")
    np.set_printoptions(precision=2)
    os.chdir(HOME / "elsewhere")
    try:
        return run(look)
    finally:
        os.chdir(HOME)


@row
def log_file(run):
    path = HOME / "log"
    logging.basicConfig(filename=path, filemode="w", level=logging.INFO, format="<%(message)s>", force=True)
    run(lambda task: logging.getLogger("job").info("task %d", task) or logging.debug("hidden") or 0)
    logging.info("the driver")
    return sorted(set(path.read_text().splitlines()))


generator, legacy, own = np.random.default_rng(), np.random.RandomState(), random.Random()


class Noise:
    source = random.Random(0)


def draws(_task):
    return (
        Noise.source.random(),
        draw(),
        random.random(),
        np.random.rand(),
        generator.random(),
        legacy.rand(),
        own.random(),
    )


@row
def distinct_draws(run):
    module = fresh_import("dice", "import random\nown = random.Random(1)\ndef roll(): return own.random()")
    drawn = [run(lambda task: (*draws(task), module.roll(), generator.spawn(1)[0].random())) for _ in range(2)]
    return len({number for stage in drawn for task in stage for number in task})


@row
def generator_made_in_the_task(run):
    return run(lambda task: (random.Random(task).random(), np.random.default_rng(task).random()))


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    number: int
    tags: list = dataclasses.field(default_factory=list)


class Typed(typing.NamedTuple):
    number: int


class Lazy:
    def __init__(self, number):
        self.number = number

    @functools.cached_property
    def double(self):
        return 2 * self.number


class Colour(enum.Enum):
    RED = 1


@functools.singledispatch
def kind_of(value):
    return "other"


@kind_of.register
def _(value: int):
    return "int"


FACTOR = 3


@row
def script_classes(run):
    point = namedtuple("Point", "x y")

    def make(task):
        return Slotted(task), point(task, 1), Lazy(task), Colour.RED, Typed(task)

    def look(made):
        same = [type(value) is kind for value, kind in zip(made, (Slotted, point, Lazy, Colour, Typed))]
        return same, dataclasses.asdict(made[0]), made[1].x, made[2].double

    if door == "context":
        shuffled = context.range(TASKS, numSlices=TASKS).map(lambda task: (task, make(task))).partitionBy(3)
        home = [look(made) for _, made in sorted(shuffled.collect())]
        sent = context.parallelize(plain(make), 3).map(look).collect()
        return home if home == sent == shuffled.sortByKey().values().map(look).collect() else None
    return run(make, look)


@row
def script_functions(run):
    return run(lambda task: (kind_of(task), kind_of(""), globals()["FACTOR"], eval("FACTOR + 1")))


def begin(value):
    global offset
    offset = value


def shifted(record):
    return Slotted(record.number * FACTOR + offset)


@row
def pools(run):
    def fan_out(task):
        if task > 1:
            return 0
        with multiprocessing.Pool(2, begin, (100,)) as pool:
            first = pool.map(shifted, [Slotted(task), Slotted(5)])
        with concurrent.futures.ProcessPoolExecutor(1, initializer=begin, initargs=(200,)) as pool:
            return [record.number for record in (*first, pool.submit(shifted, Slotted(1)).result())]

    return run(fan_out)


@row
def forks_and_children(run):
    def fork(task):
        if task:
            return 0
        if not (child := os.fork()):
            sys.exit(4)
        nested = "from mapducer import Context; print(Context(1).range(5).sum())"
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), subprocess.check_output(
            [sys.executable, "-c", nested]
        )

    return run(fork)


@row
def job_within_a_task(run):
    def count(task):
        with mapducer.Context(1) as inner:
            return inner.range(task).count()

    return run(count) if door != "plain" else list(range(TASKS))


@row
def loaded_once(run):
    @per_rank
    def model():
        return os.getpid(), os.urandom(8), threading.Lock()

    loads = {load for _ in range(3) for load in run(lambda _: model()[:2])}
    return len(loads) == len(dict(loads))


if door == "context":
    context = mapducer.Context(numkids)
    context.range(2).count()  # the ranks are at work before any row sets anything
answers = {}
for title, check in ROWS.items():
    try:
        answers[title] = check({"plain": plain, "function": through_function, "context": through_context}[door])
    except Exception:
        answers[title] = traceback.format_exc()
if RANK == "0":
    (HOME / "answers").write_bytes(pickle.dumps(answers))
