"""Lines that repeat, as a word count's do, are routed and sorted once, with a count.

The count follows its record in four bytes of seven bits. Their top bits are set, so a record that ends in 0 has none.
"""

from collections.abc import Iterator

import numpy as np

from mapducer.api.streaming.records import lines_of
from mapducer.base.units import KIB, MIB
from mapducer.storage import buffers, columns
from mapducer.storage.columns import Column, Indices

WIDTH = 4
_SHIFTS = np.arange(WIDTH, dtype=np.uint32) * 7
_SAMPLED = 64 * KIB
_MOST_DISTINCT = 0.7  # of the sample's lines, for counting to pay


def _lines(text: bytes) -> Column:
    data, starts, _ = lines_of(text)
    return columns.cut_up(data, np.append(starts, len(data)).astype(np.int32))


def folded(text: bytes) -> tuple[bytes, Column | None]:
    """The distinct lines and their counts, or the same lines and None."""
    start = text.rfind(b"\n", 0, len(text) // 2) + 1
    if end := text.rfind(b"\n", start, start + _SAMPLED) + 1:
        sample = _lines(text[start:end])
        if len(columns.compute("unique", sample)) <= _MOST_DISTINCT * len(sample) and len(text) < 1 << 7 * WIDTH:
            distinct, counts = columns.compute("value_counts", _lines(text)).flatten()
            codes = (buffers.numbers(counts).astype(np.uint32)[:, None] >> _SHIFTS).astype(np.uint8) | np.uint8(128)
            bounds = np.arange(len(codes) + 1, dtype=np.int32) * WIDTH
            return columns.text_of(distinct)[0].tobytes(), columns.cut_up(codes.ravel(), bounds)
    return text, None


def counts_of(data: Indices, ends: Indices) -> tuple[Indices, Indices | None]:
    """Where records end without their counts, and the counts, unless there are none."""
    rows = np.flatnonzero(data.take(ends - 1))
    if not len(rows):
        return ends, None
    ends, counts = ends.copy(), np.ones(len(ends), np.int64)
    ends[rows] -= WIDTH
    counts[rows] = ((data[ends[rows, None] + np.arange(WIDTH)] & 127).astype(np.uint32) << _SHIFTS).sum(axis=1)
    return ends, counts


def unfolded(data: Indices, bounds: Indices, counts: Indices) -> Iterator[Indices]:
    """Each line as many times as it was counted, in pieces of about a megabyte."""
    lines = columns.cut_up(data, bounds)
    pieces = np.cumsum(np.diff(bounds) * counts) // MIB
    for rows in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(pieces)) + 1):
        yield columns.text_of(buffers.take(lines, rows.repeat(counts[rows])))[0]
