"""A mapper's lines as columns, and back, with no Python code run for any one line."""

from typing import Any

import numpy as np

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import GIB
from mapducer.shuffle.hashing import hash_keys, spread
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, Column, Indices
from mapducer.storage.pairs import Pairs, stable_order

_TAB, _NEWLINE, _ZERO = b"\t\n0"
_MOST_DIGITS = 12


def lines_of(text: bytes) -> tuple[Indices, Indices, Indices]:
    """The bytes, and where each line starts and ends, without its newline."""
    if len(text) >= 2 * GIB:
        raise UsageError("a mapper printed a line of 2 GiB or more; print shorter records")
    data = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(data == _NEWLINE)
    return data, np.concatenate([[0], ends[:-1] + 1]), ends


def by_id(text: bytes, reducers: int) -> Pairs:
    """Lines of `<reducer id>\\t<record>`, as (record, reducer)."""
    data, starts, ends = lines_of(text)
    ids = np.zeros(len(starts), np.int64)
    tabs = starts.copy()
    for _ in range(_MOST_DIGITS):
        digits = data[tabs] - _ZERO  # wraps round, so any other byte is above 9
        more = digits <= 9
        if not more.any():
            break
        ids = np.where(more, ids * 10 + digits, ids)
        tabs += more
    bad = (tabs == starts) | (data[tabs] != _TAB) | (ids >= reducers)
    if bad.any():
        line = text[starts[bad][0] : ends[bad][0]][:200].decode(errors="backslashreplace")
        raise UsageError(
            f"a mapper's line must start with a reducer id from 0 to {reducers - 1} and a tab, but got {brief(line)}. "
            "For lines of key, tab and value, use --partition key"
        )
    return _cut_out(data, tabs + 1, ends, ids, reducers)


def by_key(text: bytes, reducers: int, fields: int) -> Pairs:
    """Lines of `<key>\\t<value>`, as (line, reducer)."""
    data, starts, ends = lines_of(text)
    tabs = np.append(np.flatnonzero(data == _TAB), len(data))
    key_ends = np.minimum(tabs.take(np.searchsorted(tabs, starts) + fields - 1, mode="clip"), ends)
    ids = spread(hash_keys(columns.excerpts(text, starts, key_ends)), reducers)
    # A line that is all key gets a tab, as in Hadoop, so that it sorts beside that key's other lines.
    bare = key_ends == ends
    if bare.any():
        data = data.copy()
        data[ends[bare]] = _TAB
    return _cut_out(data, starts, ends + bare, ids, reducers)


def _cut_out(data: Indices, starts: Indices, ends: Indices, ids: Indices, reducers: int) -> Pairs:
    """In order of reducer, which saves the shuffle a copy."""
    order = stable_order(ids, reducers)
    return Pairs(columns.excerpts(data, starts, ends, order), _narrow(ids, reducers, order))


def routed(records: Column, ids: Indices, reducers: int) -> Pairs:
    """Each record with its reducer."""
    return Pairs(records, _narrow(ids, reducers, slice(None)))


def _narrow(ids: Indices, reducers: int, rows: Any) -> Column:
    return buffers.of_numbers(ids.astype(np.min_scalar_type(reducers))[rows])


def joined(*parts: Column | bytes) -> Column:
    """Each row's parts end to end. The last argument goes between them."""
    scalars = (buffers.of_bytes([part], BINARY)[0] if isinstance(part, bytes) else part for part in parts)
    return columns.compute("binary_join_element_wise", *scalars)


def as_text(records: Pairs) -> Any:
    """The records as lines."""
    return columns.text_of(joined(records.keys, b"", b"\n"))[0]
