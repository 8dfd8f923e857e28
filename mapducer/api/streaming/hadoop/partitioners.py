"""The part that Hadoop gives each key. All of its hashes are `hash * 31 + unit`, in 32 bits."""

from functools import lru_cache

import numpy as np

from mapducer.api.streaming.hadoop.fields import Keyed, KeyFields
from mapducer.api.streaming.hadoop.layout import Layout
from mapducer.storage import columns
from mapducer.storage.columns import Indices

_BASE, _INVERSE = 31, pow(31, -1, 2**32)


def parts_of(fields: KeyFields, layout: Layout, reducers: int) -> Indices:
    lines = fields.lines
    hashes = np.zeros(len(lines.starts), np.uint32)
    if reducers == 1:
        return hashes
    if layout.partition_by is None:
        hashes = _with_bytes(hashes + 1, lines.data, lines.starts, lines.key_ends)
    elif layout.partition_by:
        for spec in layout.partition_by:
            hashes = _with_bytes(hashes, lines.data, *fields.span(spec)[:2])
    else:
        hashes = _of_java_strings(lines)
    return (hashes & 0x7FFFFFFF) % np.uint32(reducers)


def _with_bytes(hashes: Indices, data: Indices, starts: Indices, ends: Indices) -> Indices:
    text, bounds = columns.text_of(columns.excerpts(data, starts, ends))
    return _extended(hashes, text.view(np.int8), bounds[:-1], bounds[1:])


def _of_java_strings(lines: Keyed) -> Indices:
    """Those are UTF-16."""
    text, bounds = columns.text_of(columns.excerpts(lines.data, lines.starts, lines.key_ends))
    keys = np.insert(text, bounds[1:], ord("\n")).tobytes().decode(errors="replace")
    units = np.frombuffer(keys.encode("utf-16-le"), "<u2")
    ends = np.flatnonzero(units == ord("\n"))
    return _extended(np.zeros(len(ends), np.uint32), units, np.append(0, ends[:-1] + 1), ends)


def _extended(hashes: Indices, units: Indices, starts: Indices, ends: Indices) -> Indices:
    """Each hash after its stretch of units. Dividing the nth unit by 31 ** n makes that a difference of two sums."""
    powers, inverses = _powers(max(1 << 16, 1 << len(units).bit_length()))
    sums = np.zeros(len(units) + 1, np.uint32)
    sums[1:] = units
    sums *= inverses[: len(sums)]
    np.cumsum(sums, out=sums)
    return (hashes * inverses.take(starts) + sums.take(ends) - sums.take(starts)) * powers.take(ends)  # type: ignore[no-any-return]


@lru_cache(maxsize=3)
def _powers(count: int) -> Indices:
    factors = np.empty((2, count), np.uint32)
    factors[0], factors[1], factors[:, 0] = _BASE, _INVERSE, 1
    return np.cumprod(factors, axis=1, out=factors)
