"""Lines as records whose byte order is Hadoop's order of their keys, and back.

A record is its line with the bytes below LF raised by one, which frees 0 to end the key and the value. Under a
comparator, that follows a code for each `-k`, and a CR.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from mapducer.api.streaming.hadoop import repeats
from mapducer.api.streaming.hadoop.fields import CR, KeyFields, keyed
from mapducer.api.streaming.hadoop.layout import KeyEnd, KeySpec, Layout
from mapducer.api.streaming.hadoop.partitioners import parts_of
from mapducer.api.streaming.records import joined, routed
from mapducer.storage import columns
from mapducer.storage.columns import Column, Indices
from mapducer.storage.pairs import Pairs

_LF, _MINUS, _POINT, _ZERO = b"\n-.0"
_POSITIVE = 0x8000
_MOST_DIGITS = _POSITIVE - 2


def parsed(text: bytes, key_end: KeyEnd, layout: Layout, reducers: int) -> Pairs:
    text, counts = repeats.folded(text)
    lines = keyed(text, key_end)
    raised = lines.data + (lines.data < _LF).view(np.uint8)
    raised[lines.key_ends] = raised[lines.ends] = 0
    fields = KeyFields(lines, layout.field_separator)
    parts = [code for spec in layout.sort_by for code in _codes(raised, spec, *fields.span(spec))]
    parts += [b"\r"] * bool(parts)
    parts.append(columns.cut_up(raised, np.append(lines.starts, len(raised)).astype(np.int32)))
    parts += [] if counts is None else [counts]
    return routed(
        joined(*_merged(parts), b"") if len(parts) > 1 else parts[0], parts_of(fields, layout, reducers), reducers
    )


def _merged(parts: list[Column | bytes]) -> Iterator[Column | bytes]:
    """Joining costs the same for each part, however short."""
    for is_constant, some in groupby(parts, lambda part: isinstance(part, bytes)):
        neighbours = list(some)
        yield from [b"".join(neighbours)] if is_constant else neighbours


def as_text(records: Pairs, layout: Layout) -> Iterator[Any]:
    raised, bounds = columns.text_of(records.keys)
    starts, (ends, counts) = bounds[:-1], repeats.counts_of(raised, bounds[1:])
    if layout.sort_by:
        starts = np.flatnonzero(raised == CR) + 1
        if len(starts) > len(records):  # a number's code may hold one too
            starts = starts[starts.searchsorted(ends) - 1]
    if layout.sort_by or counts is not None:
        raised, bounds = columns.text_of(columns.excerpts(raised, starts, ends))
    is_short = len(layout.separator) == 1
    data = raised - (raised <= _LF).view(np.uint8)  # each 0 wraps round to 255
    data += (raised == 0).view(np.uint8) * np.uint8((layout.separator[0] if is_short else CR) + 1 & 255)
    data[bounds[1:] - 1] = _LF
    for text in [data] if counts is None else repeats.unfolded(data, bounds, counts):
        yield text if is_short else text.tobytes().replace(b"\r", layout.separator)


def _codes(raised: Indices, spec: KeySpec, starts: Indices, ends: Indices, present: Indices) -> Iterator[Column]:
    """Columns, or bytes for every row, that end to end compare as one `-k` does. A missing field comes first."""
    text, bounds = columns.text_of(columns.excerpts(raised, starts, ends))
    if spec.numeric:
        yield from _number_codes(text, bounds, present, spec.reverse)
        return
    flip = np.uint8(255 * spec.reverse)
    yield columns.cut_up(text ^ flip if flip else text, bounds)
    yield bytes([flip])
    if (empty := starts == ends).any():
        yield columns.cut_up(present[empty].view(np.uint8) ^ flip, np.append(0, np.cumsum(empty)).astype(np.int32))


def _number_codes(text: Indices, bounds: Indices, present: Indices, reverse: bool) -> Iterator[Column]:
    """The sign with the count of whole digits, then the digits that matter, then an end. So any length is exact."""
    ends = bounds[1:].astype(np.intp)
    text = np.append(text, np.zeros(1, np.uint8))
    is_digit = text - _ZERO <= 9
    negative = (text.take(bounds[:-1]) == _MINUS) & (bounds[:-1] < ends)
    starts = bounds[:-1] + negative
    if len(rows := np.flatnonzero(text.take(starts) == _ZERO)):
        starts = _next(text != _ZERO, starts, ends, rows)
    stops = points = ends if is_digit[:-1].all() else _next(~is_digit, starts, ends, slice(None))
    if len(rows := np.flatnonzero((points < ends) & (text.take(points) == _POINT))):
        stops = _next(~is_digit, np.minimum(points + 1, ends), ends, rows)
        not_zero = np.flatnonzero(text != _ZERO)
        lasts = not_zero[not_zero.searchsorted(stops[rows]) - 1]
        stops = points.copy()
        stops[rows] = lasts + (lasts > points[rows])
    negative &= starts < stops
    whole = np.minimum(points - starts, _MOST_DIGITS)
    heads = (np.where(negative, _POSITIVE - 1 - whole, _POSITIVE + whole) * present).astype(np.uint16)
    flips = (negative != reverse).view(np.uint8) * np.uint8(255)
    digits, places = text[:-1], bounds
    if (stops - starts).sum() < len(digits):
        digits, places = columns.text_of(columns.excerpts(text, starts, stops))
    yield _fixed((~heads if reverse else heads).astype(">u2"))
    yield columns.cut_up(digits ^ (flips.repeat(np.diff(places)) if negative.any() else flips[0]), places)
    yield _fixed(flips)


def _next(wanted: Indices, starts: Indices, ends: Indices, rows: Any) -> Indices:
    """For these rows, the first wanted place from each start, or the end. The text's last byte must be wanted."""
    places, found = np.flatnonzero(wanted), starts.astype(np.intp)
    found[rows] = places[places.searchsorted(found[rows])]
    return np.minimum(found, ends)


def _fixed(numbers: Indices) -> Column | bytes:
    if (numbers == numbers[0]).all():
        return numbers[:1].tobytes()
    bounds = np.arange(len(numbers) + 1, dtype=np.int32) * numbers.itemsize
    return columns.cut_up(numbers.view(np.uint8), bounds)
