import decimal
import random
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sequential import write_files

from mapducer.plan import fingerprint, surroundings
from mapducer.plan.fingerprint import digests, discount_task_changes

FILES = {
    "app/__init__.py": "",
    "app/config.py": "RATE = 1\nOTHER = 1\n",
    "late.py": "STEP = 1\n",
}


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Runs a script as a new process would, and gives its globals."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(surroundings, "loaded_files", lambda: {str(tmp_path / "job.py")})
    monkeypatch.setattr(sys, "argv", ["job.py"])

    def forget():
        for name in ("app", "app.config", "late"):
            sys.modules.pop(name, None)
        fingerprint._set_by_tasks.clear()
        surroundings._source.cache_clear()
        random.seed()
        np.random.set_bit_generator(np.random.MT19937())
        decimal.setcontext(decimal.Context())

    def run(source):
        forget()
        write_files(FILES | {"job.py": source}, ".")
        namespace = {"__name__": "__main__"}
        exec(compile(source, str(tmp_path / "job.py"), "exec"), namespace)
        return namespace

    yield run
    forget()


def differences(load, template):
    """The labels that differ when `@@` in the script goes from 1 to 2."""
    first, again, second = (digests(load(template.replace("@@", value))["f"]) for value in "112")
    assert first == again
    return [label for label in first | second if first.get(label) != second.get(label)]


CONFIG = "import app.config\napp.config.RATE = @@\n"
LOADED = "import pathlib\npathlib.Path('t').write_text('@@')\ndef f(): return pathlib.Path('t').read_text()\n"
CHANGES = {
    "def f(x): return x + @@": "the function f",
    "def f(x): return sorted(x, **dict(a@@=1))": "the function f",
    "def f(x): return [y in {@@, 'a'} for y in x]": "the function f",
    "def g(): return @@\ndef f(x): return g()": "the function g",
    "def f(x, k=@@): return k": "a default or attribute of f",
    "N = @@\ndef f(x): return [N for _ in x]": "N",
    "def make(k): return lambda x: k\nf = make(@@)": "make.<lambda>'s k",
    "def make(k): return lambda x: k\nf = [make(1), make(@@)]": "make.<lambda> #2's k",
    "a, b = lambda: 1, lambda: 2\nf = [a, b, [a, b][@@ - 1]]": "an argument",
    CONFIG + "def f(x): return app.config.RATE": "app.config.RATE",
    CONFIG + "def f(x): return getattr(app.config, x)": "app.config.RATE",
    CONFIG + "import functools\nf = functools.partial(lambda c, x: c.RATE, app.config)": "app.config.RATE",
    CONFIG + "f = lambda x, package=app: package.config.RATE": "app.config.RATE",
    CONFIG + "def f(x):\n import app.config as c\n return c.RATE": "app.config.RATE",
    "import late as l\nl.X = @@\ndef f(x):\n from late import X": "the import of X from late, in a function",
    "class C:\n k = @@\nf = lambda: C.k": "C.k",
    "N = @@\ndef f(x): return globals()[x]": "N",
    "import sys\nsys.argv = ['j', '@@']\ndef f(x): return sys.argv[1]": "sys.argv[1]",
    "import sys\nsys.argv = ['j', '@@']\ndef f(x):\n import sys\n return sys.argv[1]": "sys.argv",
    "import argparse\nargs = argparse.Namespace(k=@@)\ndef f(x): return args.k": "args.k",
    "class C:\n k = @@\n def m(self): return self.k\nf = C().m": "an attribute of C",
    "class B:\n def m(self): return @@\nclass C(B): pass\nf = C().m": "the function B.m",
    "class C:\n @property\n def p(self): return @@\nc = C()\ndef f(x): return c.p": "the function C.p",
    "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass C:\n k: int\nc = C(@@)\nf = lambda: c.k": "c",
    "import enum\nclass E(enum.Enum):\n A = @@\ndef f(x): return E(x)": "an attribute of E",
    "import functools\n@functools.cache\ndef f(x): return @@": "the function f",
    "import contextlib\n@contextlib.contextmanager\ndef f(): yield @@": "the function f #2",
    "import functools\nf = functools.singledispatch(len)\n@f.register\ndef g(x: int): return @@": "the function g",
    "class C:\n def m(self): return [self.n() for _ in 'a']\n def n(self): return self.k\nc = C()\nc.k = @@\nf = c.m": (
        "the C's self.k"
    ),
    "class C:\n def m(self): return str(self)\n def __str__(self): return '@@'\nf = C().m": "the function C.__str__",
    "class B:\n def m(self): return @@\nclass C(B):\n def m(self): return super().m()\nf = C().m": "the function B.m",
    "class C:\n def __call__(self): return self.k\nf = C()\nf.k = @@": "a C",
    "import mmap\nM = mmap.mmap(-1, 1)\nM[0] = @@\nf = lambda: M": "M",
    "import pytest\nopen('t', 'w').write('@@')\nM = pytest.MonkeyPatch()\nM.model_path = 't'\nf = [M]": "an argument",
    LOADED + "import functools\nf = functools.cache(f)\nf()": "an argument",
    LOADED + "import functools\nf = functools.lru_cache(4)(f)\nf()": "an argument",
    LOADED + "from mapducer import per_rank\nf = per_rank(f)\nf()": "the function f",
    "import re\nP = re.compile('@@')\nf = lambda x: P.match(x)": "P",
    "f = {'a': @@}.get": "an argument",
    "import numpy\nA = numpy.zeros(4).reshape(@@, -1)\nf = lambda x: A": "A",
    "import numpy\nA = [numpy.float64(@@)]\nf = lambda x: A": "A",
    "import sqlite3\nD = sqlite3.connect(':memory:')\nD.execute('create table t@@(a)')\nf = lambda x: D": "D",
    "open('t', 'w').write('@@')\nT = open('t')\nf = lambda x: T": "T",
    "def f(x):\n '@@'\n return f.__doc__": "a docstring",
    "import decimal\ndecimal.getcontext().prec = @@\nf = lambda x: x / 3": "the decimal context",
    "import random\nrandom.seed(@@)\nf = lambda x: random.random()": "the random seed",
    "from random import seed, random\nseed(@@)\nf = lambda x: random()": "the random seed",
    "import numpy as np\nnp.random.seed(@@)\nf = lambda x: np.random.rand()": "numpy's random seed",
    "import numpy as np\nG = np.random.default_rng(@@)\nf = lambda x: G.random()": "G",
    "import numpy as np\nG = np.random.default_rng(2**127 + @@)\nf = lambda x: G.random()": "G",
    "import numpy as np\nG = np.random.RandomState(@@)\nf = lambda x: G.rand()": "G",
    "import random\nG = random.Random(@@)\nf = lambda x: G.random()": "G",
    "class C:\n def __fingerprint__(self): return @@ * N\nN = 3\nf = C()": "an argument",
}


@pytest.mark.parametrize("script", CHANGES)
def test_a_change_is_named(load, script):
    assert CHANGES[script] in differences(load, script)


NO_CHANGES = [
    "class C:\n def m(self, x): return x and self.m(x - 1)\n def other(self): return @@\nf = C().m",
    "def f(x):\n # @@\n return x",
    "def f(x):\n 'Version @@.'\n return x",
    "exec('\\n' * @@ + 'def f(x):\\n try:' + '\\n' * @@ + '  return [y for y in x]\\n except OSError: pass')",
    "print(@@)\ndef g(): return @@\ndef f(x): return x.g",
    "import app.config\napp.config.OTHER = @@\ndef f(x): return app.config.RATE",
    "import argparse\nargs = argparse.Namespace(k=1, ranks=@@)\ndef f(x): return args.k",
    "import sys\nsys.argv = ['j', 'a', '@@']\ndef f(x): return sys.argv[1]",
    "C = {'rate': 1, 'ranks': @@}\ndef f(x): return C['rate']",
    "import random, numpy as np\nf = lambda x: random.random() + np.random.rand()",
    "import random, numpy as np\nnp.random.seed(1)\nf = lambda x: random.random() + np.random.rand()",
    "import random, numpy as np\nG = random.Random(), np.random.default_rng(), np.random.RandomState()\nf = lambda: G",
    "import random\nrandom.seed(@@)\nf = lambda x: x",
    "import functools\n@functools.cache\ndef f(x): return x\nfor x in range(20 * @@): f(x)",
    "import threading, logging, os\nL = threading.RLock(), logging.getLogger('a'), os.environ\nf = lambda x: L",
    "a = 'x' * 50\nb = a if @@ == 1 else 'x' * int('50')\nf = [a, b, len]",
    "class C:\n def __fingerprint__(self): return 1\nc = C()\nc.k = @@\nf = lambda: c.k",
]


@pytest.mark.parametrize("script", NO_CHANGES)
def test_what_decides_nothing_changes_nothing(load, script):
    assert differences(load, script) == []


LAZY = [
    "M = None\ndef f():\n global M\n if M is None: M = C()\n return M.k",
    "M = {'a': 1}\ndef f():\n if 'm' not in M: M['m'] = C()\n return M['m'].k, M['a']",
    "def f():\n if not hasattr(f, 'm'): f.m = C()\n return f.m",
    "def f():\n C.m = getattr(C, 'm', C())",
    "def f():\n import late\n return late.STEP",
    "class J:\n def __call__(self):\n  self.m = C()\nf = J()",
    "import functools\nf = functools.cache(lambda: C())",
    "class J:\n m = None\n def run(self):\n  self.m = self.m or C()\nf = J().run",
    "from mapducer.base.per_rank import per_rank\nmodel = per_rank(lambda: C())\ndef f(): return model().k",
]


@pytest.mark.parametrize("script", LAZY)
def test_what_a_task_loads_lazily_does_not_count(load, script):
    function = load("class C:\n def __init__(self): self.k = 1\n" + script)["f"]
    before = digests(function, variables := {})
    for _ in range(2):
        function()
        discount_task_changes(variables)
        assert digests(function) == before


def test_what_the_script_then_does_to_it_counts(load):
    script = load("class C:\n def __init__(self): self.k = 1\n" + LAZY[0])
    before = digests(script["f"], variables := {})
    script["f"]()
    discount_task_changes(variables)
    script["M"].k = 2
    assert digests(script["f"])["M"] != before["M"]


def test_an_installed_package_counts_by_its_release(load):
    assert "the version of numpy" in digests(load("def f():\n import numpy.linalg")["f"])
    assert surroundings.package_version("numpy")[0] == [f"numpy-{np.__version__}.dist-info"]
    assert surroundings.package_version("_pytest")[0] == [f"pytest-{pytest.__version__}.dist-info"]


GRAPH = """
import collections, dataclasses, enum, sys, typing
import numpy, pyarrow
from mapducer.plan.fingerprint import digests

class Node:
    def __init__(self, name):
        self.name, self.peers = name, set()

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass(frozen=True)
class Point:
    x: int = 0

Pair = collections.namedtuple("Pair", "a b")
nodes = [Node(str(number)) for number in range(3000)]
for number, node in enumerate(nodes):
    node.peers |= {nodes[number - 1], nodes[number * 7 % 3000]}
START = nodes[0]
WORDS = {"alpha", "beta", ("gamma", frozenset("abc"))}, {Point(1), Point(2), Colour.RED, Pair("a", "b"), min, max}
TABLES = pyarrow.table({"a": ["x"]}), numpy.array(["a", None]), collections.defaultdict(list, a=[1])

def f(word):
    return word in {"x", "y", "z"}, START, WORDS, TABLES

print(sorted(digests(f).items()))
nodes[1500].peers.add(nodes[3])
print(sorted(digests(f).items()))
"""


def test_digests_agree_between_processes_even_for_cycles_through_sets(kids):
    first, second = (kids.script(1, GRAPH, env={"PYTHONHASHSEED": seed}).succeed().out for seed in "12")
    assert first == second
    assert len(set(first.splitlines())) == 2


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([0.0, -0.0, 1.0, "", "a", b"a", np.int8(1)]),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=10, max_size=20))
def test_values_have_one_digest_exactly_when_they_are_the_same(values):
    found = {(repr(value), digests(value)["an argument"]) for value in values}
    assert len(found) == len({text for text, _ in found}) == len({digest for _, digest in found})
