"""Finding keys, and the fields of keys, in many lines at once."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mapducer.api.streaming.hadoop.layout import KeyEnd, KeySpec
from mapducer.api.streaming.records import lines_of
from mapducer.storage.columns import Indices

CR = ord("\r")  # no line holds one, so it can mark a place


class Keyed(NamedTuple):
    """Lines that each have exactly one byte between key and value, at `key_ends`."""

    data: Indices
    starts: Indices
    key_ends: Indices
    ends: Indices


def keyed(text: bytes, key_end: KeyEnd) -> Keyed:
    data, starts, ends = lines_of(text)
    width = len(key_end.separator)
    found = _Separators(data, key_end.separator, starts, ends)
    key_ends = found.nth(key_end.fields) if width == 1 else found.nth_apart(key_end.fields)
    bare = key_ends >= ends
    if width == 1 and not bare.any():
        return Keyed(data, starts, key_ends, ends)
    if bare.all():
        data, before = np.frombuffer(text.replace(b"\n", key_end.separator[:1] + b"\n"), np.uint8), np.arange(len(ends))
        return Keyed(data, starts + before, ends + before, ends + before + 1)
    key_ends = np.minimum(key_ends, ends)
    growth = np.where(bare, 1, 1 - width)
    if width > 1:
        data = np.delete(data, (key_ends[~bare, None] + np.arange(1, width)).ravel())
    before = np.cumsum(growth) - growth
    key_ends += before
    data = np.insert(data, key_ends[bare] - np.arange(np.count_nonzero(bare)), key_end.separator[0])
    return Keyed(data, starts + before, key_ends, ends + before + growth)


def rejoined(text: bytes, key_end: KeyEnd, separator: bytes) -> bytes:
    """The same lines, with this separator between each key and its value."""
    lines = keyed(text, key_end)
    if separator == key_end.separator and len(separator) == 1:
        return text if len(lines.data) == len(text) else lines.data.tobytes()
    data = lines.data.copy()
    data[lines.key_ends] = CR
    return data.tobytes().replace(b"\r", separator)


class _Separators:
    """Where a separator occurs in lines. A place past a line's end says that the line has too few."""

    def __init__(self, data: Indices, separator: bytes, starts: Indices, ends: Indices) -> None:
        places = np.flatnonzero(data == separator[0])
        for at, byte in enumerate(separator[1:], 1):
            places = places[data.take(places + at, mode="clip") == byte]
        self._places, self._width = np.append(places, len(data)), len(separator)
        each, rest = divmod(len(places), len(starts))
        # Most tables have as many fields in every line, which saves a search.
        if each and not rest and (places[::each] >= starts).all() and (places[each - 1 :: each] < ends).all():
            self._firsts = np.arange(0, len(places), each)
        else:
            self._firsts = places.searchsorted(starts)

    def nth(self, number: int) -> Indices:
        return self._places.take(self._firsts + (number - 1), mode="clip")

    def nth_apart(self, number: int) -> Indices:
        """Occurrences that overlap an earlier one do not count."""
        places = self.nth(1)
        for _ in range(number - 1):
            places = self._places.take(self._places.searchsorted(places + self._width), mode="clip")
        return places


class KeyFields:
    """The stretches of keys that `-k` options choose."""

    def __init__(self, lines: Keyed, separator: bytes) -> None:
        self.lines, self._separator = lines, separator
        self._starts, self._ends, self._width = lines.starts, lines.key_ends, len(separator)

    @cached_property
    def _found(self) -> _Separators:
        return _Separators(self.lines.data, self._separator, self._starts, self.lines.ends)

    def span(self, spec: KeySpec) -> tuple[Indices, Indices, Indices]:
        """Starts, ends, and which keys reach that far. The others' stretches are empty."""
        starts = self._start(spec.first_field) + (spec.first_char - 1)
        present = starts < self._ends
        if not spec.last_field:
            ends = self._ends
        elif spec.last_char:
            ends = self._start(spec.last_field) + spec.last_char
        else:
            ends = self._end(spec.last_field)
        starts = np.minimum(starts, self._ends)
        return starts, np.clip(ends, starts, self._ends), present

    def _start(self, field: int) -> Indices:
        return self._starts if field == 1 else self._end(field - 1) + self._width

    def _end(self, field: int) -> Indices:
        # Hadoop counts all but one byte of a longer separator twice, and keys must go where it puts them.
        places = self._found.nth(field)
        return places if self._width == 1 else places + (field - 1) * (self._width - 1)
