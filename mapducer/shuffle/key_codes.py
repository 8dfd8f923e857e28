"""Which rows have equal keys, as a dict would judge it."""

from typing import NamedTuple

import numpy as np

from mapducer.shuffle.hashing import hash_keys, mix
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, INT, STRING, Column, Indices

_SAMPLED = 2048
_CACHED_KEYS, _SHORT_TEXT = 1 << 17, 32
_SLOTS_PER_ROW = 4  # a table with a slot for each possible key beats hashing while it is no emptier than this
_ROWS_PER_SLOT = 16
_SLOTS_PER_LOOKED_UP_KEY, _MOST_SLOTS = 256, 1 << 22  # an index is used many times, so it may be emptier


class Coded(NamedTuple):
    codes: Indices  # each row's place in `distinct`
    distinct: Column  # the first of each run of equal keys, in order of appearance


def code_keys(keys: Column) -> Coded:
    is_text = columns.is_dense(keys, STRING, BINARY)
    numbered = _numbered_by_hashes(keys) if is_text else _numbered(*_labels(keys))
    if not numbered:
        return _by_hash_table(keys)
    codes, firsts = numbered
    return Coded(codes, keys if len(firsts) == len(keys) else buffers.take(keys, firsts))


def _numbered_by_hashes(text: Column) -> tuple[Indices, Indices] | None:
    """As `_numbered`, for short text whose hash table would outgrow the processor's cache. Otherwise None."""
    if len(text) < _CACHED_KEYS or columns.text_size(text) > _SHORT_TEXT * len(text):
        return None
    sample = buffers.take(text, np.arange(_SAMPLED) * (len(text) // _SAMPLED))
    repeats = _SAMPLED - len(columns.compute("unique", sample))
    if 2 * repeats * _CACHED_KEYS > _SAMPLED**2:  # the birthday estimate of the distinct keys
        return None
    if numbered := _numbered_by_sorting(hash_keys(text), 2**64, with_codes=True):
        codes, firsts = numbered
        heads = firsts.take(codes)
        later = np.flatnonzero(heads != np.arange(len(text)))
        if buffers.take(text, later).equals(buffers.take(text, heads.take(later))):
            return numbered
    return None


def first_rows(keys: Column) -> Indices:
    """The row at which each distinct key first appears, ascending."""
    return _numbered(*_labels(keys), with_codes=False)[1]


def _numbered(labels: Indices, limit: int, with_codes: bool = True) -> tuple[Indices, Indices]:
    """The labels numbered in order of appearance, and the row at which each first appears."""
    count = len(labels)
    if limit <= _SLOTS_PER_ROW * count:
        rows = np.arange(count, dtype=np.int32)
        table = np.full(limit, count, np.int32)
        head = min(count, _ROWS_PER_SLOT * limit)  # of few keys, all have usually come by then
        np.minimum.at(table, labels[:head], rows[:head])
        if head < count and table.max() == count:
            np.minimum.at(table, labels[head:], rows[head:])
        firsts = np.sort(table[table < count])
        if head < count:  # numpy would convert narrower codes each time that they are used
            table = table.astype(np.intp)
        table[labels.take(firsts)] = rows[: len(firsts)]
        return table.take(labels), firsts
    if _seldom_repeat(labels) and (found := _numbered_by_sorting(labels, limit, with_codes)):
        return found
    codes = _by_hash_table(buffers.of_numbers(labels)).codes
    # A label first appears where the running maximum of the codes rises.
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _seldom_repeat(labels: Indices) -> bool:
    """Would a hash table of them outgrow the processor's cache? Then sorting is several times quicker."""
    if len(labels) < 4 * _SAMPLED:
        return False
    sample = np.sort(labels[:: len(labels) // _SAMPLED])
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) < _SAMPLED // 10)


def _numbered_by_sorting(labels: Indices, limit: int, with_codes: bool) -> tuple[Indices, Indices] | None:
    """Sorts words of a label, or of its hash if it is too wide, and a row. None if two hashes collide."""
    row_bits = len(labels).bit_length()
    is_exact = limit.bit_length() + row_bits <= 64
    words = labels.astype(np.uint64) if is_exact else mix(labels.astype(np.uint64)) >> row_bits
    words <<= row_bits
    words |= np.arange(len(labels), dtype=np.uint64)
    words.sort()
    rows = (words & (1 << row_bits) - 1).view(np.int64)
    words >>= row_bits
    starts = np.append(True, words[1:] != words[:-1])
    if starts.all():
        return np.arange(len(labels)), np.arange(len(labels))
    if not is_exact and ((np.diff(labels.take(rows)) != 0) != starts[1:]).any():
        return None
    is_first = np.ones(len(labels), bool)
    is_first[rows.take(np.flatnonzero(~starts))] = False
    firsts = np.flatnonzero(is_first)
    codes = np.empty(len(labels), np.int32)
    if with_codes:
        codes[firsts] = np.arange(len(firsts), dtype=np.int32)
        codes[rows] = codes.take(rows[starts]).take(np.cumsum(starts) - 1)
    return codes, firsts


def _labels(keys: Column) -> tuple[Indices, int]:
    """For each key a number that only its equals share, and a limit that all of them are below."""
    if keys.null_count == len(keys):
        return np.zeros(len(keys), np.int64), 1
    if columns.is_tuples(keys):
        labels, limit = _labels(keys.field(0))
        for field in keys.flatten()[1:]:
            more, radix = _labels(field)
            if limit * radix >= 2**63:
                (labels, limit), (more, radix) = _dense(labels, limit), _dense(more, radix)
            labels, limit = np.multiply(labels, radix, dtype=np.int64), limit * radix
            labels += more
        return labels, limit
    if (numbers := columns.as_numbers(keys)) is not None:
        if numbers.dtype.kind == "f":
            return _dense((numbers.astype(float) + 0.0).view(np.int64), 2**64)  # -0.0 becomes 0.0
        least, most = int(numbers.min()), int(numbers.max())
        if most - least < 2**63 and most < 2**63:
            return np.subtract(numbers, least, dtype=np.int64, casting="unsafe"), most - least + 1
        return _dense(numbers.view(np.int64), 2**64)
    if columns.is_dense(keys, STRING, BINARY):
        codes, distinct = _numbered_by_hashes(keys) or _by_hash_table(keys)
        return codes, len(distinct)
    if keys.null_count and keys.type != columns.PICKLED:
        present, limit = _dense(*_labels(keys.drop_null()))
        labels = np.full(len(keys), limit)
        labels[~columns.nulls(keys)] = present
        return labels, limit + 1
    seen: dict[object, int] = {}
    try:
        return np.array([seen.setdefault(key, len(seen)) for key in columns.decode(keys)], np.int64), len(seen)
    except TypeError:
        hash_keys(keys)  # its refusal names the key and the fix
        raise


def _dense(labels: Indices, limit: int) -> tuple[Indices, int]:
    codes, firsts = _numbered(labels, limit)
    return codes, len(firsts)


def _by_hash_table(keys: Column) -> Coded:
    encoded = columns.compute("dictionary_encode", keys)
    return Coded(buffers.numbers(encoded.indices), encoded.dictionary)


class KeyIndex:
    """Finds keys among some distinct ones."""

    def __init__(self, distinct: Column) -> None:
        self._distinct = distinct = columns.widened(distinct)
        self._table: Indices | None = None
        if columns.is_dense(distinct, INT) and len(distinct):
            ints = buffers.numbers(distinct)
            self._least = int(ints.min())
            slots = int(ints.max()) - self._least + 1
            if slots <= max(_SLOTS_PER_ROW * len(ints), min(_SLOTS_PER_LOOKED_UP_KEY * len(ints), _MOST_SLOTS)):
                self._table = np.full(slots + 1, -1, np.int32)  # the last slot is for keys out of range
                self._table[ints - self._least] = np.arange(len(ints))

    def find(self, keys: Column) -> Indices:
        """Each key's place among the distinct ones, or -1."""
        keys, count = columns.widened(keys), len(self._distinct)
        if self._table is not None and columns.is_dense(keys, INT):
            slots = (buffers.numbers(keys) - self._least).view(np.uint64)
            return self._table.take(np.minimum(slots, len(self._table) - 1, out=slots).view(np.int64))
        codes = code_keys(columns.concat([self._distinct, keys])).codes[count:]
        return np.where(codes < count, codes, -1)


def equal_to(key: Column, keys: Column) -> Indices:
    """Which rows equal the one key in `key`."""
    if key.type == keys.type and all(columns.is_dense(side, STRING, BINARY, INT) for side in (key, keys)):
        return buffers.numbers(columns.compute("equal", keys, key[0]))
    labels = _labels(columns.concat([key, keys]))[0]
    return labels[1:] == labels[0]  # type: ignore[no-any-return]
