"""A reducer's results become the lines that `%` would make, whichever way they are formatted."""

import pytest

from mapducer.io.line_format import LineFormat
from mapducer.io.lines import lines_of
from mapducer.storage import columns


@pytest.mark.parametrize("keys", [list("abcdefghi"), list(range(9)), [(n,) for n in range(9)]])
def test_results_of_changing_types(keys):
    def reduce(key, values):
        calls.append(key)
        return iter_of(values[0]) if isinstance(values[0], tuple) else values[0]

    def iter_of(items):
        yield from items

    kinds = ["é", "", 7, -(2**70), True, 1.5, "x" * 400_000, None, (), (1, "b")]
    for usual in kinds:
        for odd in kinds:
            results, calls = [usual] * 3 + [odd] * 3 + [usual] * 3, []
            runs = lines_of(LineFormat.parse("<%s|%s>"), columns.encode(keys), ([r] for r in results), reduce)
            found = [pair for run in runs for pair in columns.decode(run.as_records())]
            each = [(key, item) for key, r in zip(keys, results) for item in (r if isinstance(r, tuple) else [r])]
            assert found == [(key, f"<{key}|{item}>\n") for key, item in each]
            assert calls == keys
