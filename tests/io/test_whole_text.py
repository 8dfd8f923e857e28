"""What is published is the user's data: every result that a reducer yields, and never an address or a summary."""

import dataclasses
import json
import re
from collections import deque, namedtuple
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sequential import output, write_files

from mapducer import MapducerError, mapducer


class Opaque:
    pass


class Abridged:
    def __len__(self):
        return 2000

    def __repr__(self):
        return "[0, 1, ...]"


@dataclasses.dataclass
class Box:
    item: object


Row = namedtuple("Row", "item")


def frame():
    return pytest.importorskip("pandas").DataFrame({"n": range(2000)})


LOSSY = {
    "object": Opaque,
    "map": lambda: map(str, [1]),
    "function": lambda: frame,
    "frame": frame,
    "series": lambda: frame()["n"],
    "index": lambda: frame().index[::-1].sort_values().union([0.5]),
    "arrow": lambda: pa.array(range(2000)),
    "table": lambda: pa.table({"n": range(2000)}),
    "masked": lambda: np.ma.arange(2000),
    "match": lambda: re.match(".*", "x" * 99),
    "abridged": Abridged,
}
WRAPPERS = [lambda x: x, lambda x: [1, {"a": (x,)}], Box, Row, lambda x: deque([x])]


def one_key(path, handle):
    yield "k", 1


def run(reducefunc, form="%s %s", mapfunc=one_key):
    write_files(1)
    mapducer(mapfunc, reducefunc, "in", "out", 1, form, overwrite=True, progress=False)
    return Path("out/part-00000").read_text()


@pytest.mark.parametrize("make", LOSSY.values(), ids=LOSSY)
def test_an_address_or_a_summary_is_refused(make, solo):
    for wrap in WRAPPERS:
        for form in ("%s %s", lambda key, result: f"{key} {result}"):
            with pytest.raises(MapducerError, match=r"(?s)key 'k'.*(address|summary).*pickle"):
                run(lambda key, values, wrap=wrap: wrap(make()), form)
    with pytest.raises(MapducerError, match=r"address|summary"):
        solo.range(1).map(lambda _: ("k", make())).saveAsTextFile("out")
    with pytest.raises(MapducerError, match=r"address|summary"):
        solo.range(1).map(lambda _: make()).pipe("cat").collect()
    assert not Path("out").exists()


def test_a_map_only_job_refuses_an_address():
    with pytest.raises(MapducerError, match="address"):
        run(None, mapfunc=lambda path, handle: [("k", Opaque())])


def test_data_that_only_looks_like_an_address_or_a_summary_is_written():
    result = [repr(Opaque()), Box("wait..."), {"<b at 0x12345678>": Decimal("1.5")}, range(9), np.float32(1)]
    assert run(lambda key, values: result) == f"k {result}\n"
    assert run(lambda key, values: frame(), lambda key, rows: f"<{key}> {len(rows)}") == "<k> 2000\n"


def test_arrays_are_whole_in_any_format():
    numbers = np.arange(2000) / 3
    for form in ("%s %s", "%s %r", lambda key, result: f"{key} {result}"):
        for result in (numbers, numbers.reshape(40, 50), {"a": [numbers]}, Box(numbers)):
            (line,) = run(lambda key, values, result=result: result, form).splitlines()
            assert list(map(float, re.findall(r"\d+\.\d*(?:e[-+]\d+)?", line))) == numbers.tolist()
    assert "..." in str(numbers), "the script's own print options changed"


def test_a_reducer_may_yield():
    def repeated(key, values):
        reused = []
        for at in range(key):
            reused[:] = [at]
            yield reused

    def numbers(path, handle):
        return ((key, None) for key in (0, 1, 3, 9000))

    wanted = [(key, at) for key in (1, 3, 9000) for at in range(key)]
    run(repeated, mapfunc=numbers)
    assert output() == sorted(f"{key} [{at}]" for key, at in wanted)
    run(lambda key, values: (at for at in range(key)), lambda *pair: json.dumps(pair), numbers)
    assert output() == sorted(map(json.dumps, wanted))
    with pytest.raises(MapducerError, match=r"(?s)key 3.*ZeroDivisionError"):
        run(lambda key, values: (1 / (key - 3) for _ in values), mapfunc=numbers)
