"""A 64-bit hash of each key that is the same in every process and for every layout of the column.

Keys that a dict would take for equal hash alike: 1, 1.0 and True; a namedtuple and its tuple.
Changing a hash here moves keys between parts and invalidates checkpoints.
"""

import dataclasses
import datetime
import enum
import numbers
import pathlib
import uuid
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import columns
from mapducer.storage.columns import BINARY, BOOL, FLOAT, INT, STRING, Column, Indices

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LONG_KEY = 48  # bytes from which one library call a key beats a numpy pass a word
_WORD_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Words:
    """Reads a string or binary column eight bytes at a time."""

    def __init__(self, column: Column) -> None:
        data, bounds = columns.text_of(column)
        self.data = data = data if len(data) >= 8 else np.concatenate([data, np.zeros(8, np.uint8)])
        self._words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        self.starts = bounds[:-1].astype(np.intp)
        self.lengths = np.diff(bounds).astype(np.intp)

    def at(self, starts: Indices, left: Indices) -> Indices:
        """The words at `starts`, little-endian, with all but the first `left` bytes zeroed."""
        last = len(self._words) - 1
        words = self._words[np.minimum(starts, last)]
        near_end = np.flatnonzero(starts > last)
        words[near_end] >>= 8 * (starts[near_end] - last).view(np.uint64)
        if len(left) and left.min() < 8:
            words &= _WORD_MASKS.take(left, mode="clip")
        return words


def mix(words: Indices) -> Indices:
    """Scramble in place, so that the high bits depend on all the others."""
    words *= _MULTIPLIER
    words ^= words >> np.uint64(29)
    words *= _MULTIPLIER
    return words


def spread(hashes: Indices, count: int) -> Indices:
    """Cut the hash space into `count` equal ranges, and give each hash's range."""
    ranges = hashes >> np.uint64(32)
    ranges *= np.uint64(count)
    ranges >>= np.uint64(32)
    return ranges.view(np.int64)


def hash_keys(keys: Column) -> Indices:
    if columns.is_dense(keys, STRING, BINARY):
        return _hash_text(keys)
    if columns.is_dense(keys, INT, BOOL):
        return mix(keys.to_numpy(zero_copy_only=False).astype(np.uint64))
    if columns.is_dense(keys, FLOAT):
        return _hash_floats(keys.to_numpy())
    if keys.type in (STRING, BINARY, INT):  # with some None
        present = keys.is_valid().to_numpy(zero_copy_only=False)
        hashes = np.full(len(keys), _hash_objects([None])[0])
        hashes[present] = hash_keys(keys.drop_null())
        return hashes
    if columns.is_tuples(keys):
        hashes = np.full(len(keys), keys.type.num_fields, np.uint64)
        for field in keys.flatten():
            hashes = mix(hashes + (hash_keys(field) >> np.uint64(7)))
        return hashes
    return _hash_objects(columns.decode(keys))


def _hash_text(keys: Column) -> Indices:
    text = Words(keys)
    hashes = mix(text.at(text.starts, text.lengths) + text.lengths.view(np.uint64))
    rows = np.flatnonzero(text.lengths > 8)
    is_long = text.lengths[rows] > _LONG_KEY
    if is_long.any():
        long_keys = keys.view(BINARY).take(rows[is_long]).to_pylist()
        hashes[rows[is_long]] = mix(np.fromiter(map(zlib.crc32, long_keys), np.uint64, len(long_keys)))
        rows = rows[~is_long]
    for depth in range(8, _LONG_KEY, 8):
        left = text.lengths[rows] - depth
        hashes[rows] = mix(hashes[rows] + text.at(text.starts[rows] + depth, left))
        rows = rows[left > 8]
        if not len(rows):
            break
    return hashes


def _hash_floats(floats: Indices) -> Indices:
    if np.isnan(floats).any():
        raise _nan_refusal()
    whole = (floats == np.floor(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**63)
    return mix(np.where(whole, np.where(whole, floats, 0).astype(np.int64), floats.view(np.int64)).view(np.uint64))


def _hash_objects(keys: list[Any]) -> Indices:
    """Replace each key by a plain one that its equals share, and hash those a uniform column at a time."""
    plain = [key if type(key) is float else _plain(key) for key in keys]
    kinds = defaultdict(list)
    for row, key in enumerate(plain):
        kinds[len(key) if type(key) is tuple else type(key)].append(row)
    hashes = np.empty(len(keys), np.uint64)
    for kind, rows in kinds.items():
        alike = [plain[row] for row in rows]
        if isinstance(kind, int):
            hashes[rows] = hash_keys(columns.tuples([columns.encode(field) for field in zip(*alike)]))
        else:
            hashes[rows] = hash_keys(pa.array(alike, {bytes: BINARY, int: INT, float: FLOAT}[kind]))
    return hashes


def _plain(key: Any) -> bytes | int | float | tuple[Any, ...]:
    if key is None:
        return b"\xffNone"
    if _behaves_as(key, str):
        return str.encode(key, "utf-8", "surrogatepass")
    if _behaves_as(key, bytes):
        return bytes(key)
    if _behaves_as(key, tuple):
        return tuple(key) or b"\xff()"
    if isinstance(key, numbers.Number | np.bool_) and not isinstance(key, np.timedelta64):
        return _plain_number(key.item() if isinstance(key, np.generic) else key)
    if isinstance(key, frozenset):
        return _hash_objects(list(key)).sum().tobytes()  # type: ignore[no-any-return]
    if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        key -= _EPOCH
    if isinstance(key, datetime.timedelta):
        return key.days * 86400 + key.seconds
    if isinstance(key, datetime.date):
        return (key.toordinal(), *key.timetuple()[3:6])
    if isinstance(key, uuid.UUID | pathlib.PurePosixPath):
        return _plain(str(key))
    if isinstance(key, enum.Enum) or _is_its_fields(key):
        if "<locals>" in type(key).__qualname__:
            raise UsageError(
                f"{brief(key)} cannot be a key: each rank makes a class of its own, so equal keys would not meet. "
                f"Define {type(key).__name__} at the top level of a file"
            )
        if isinstance(key, enum.Enum):
            return _plain(str(key))
        return _plain(tuple(getattr(key, field.name) for field in dataclasses.fields(key) if field.compare))
    raise UsageError(
        f"{brief(key)} cannot be a key: a {type(key).__name__} has no hash that all ranks agree on. "
        "Use a str, bytes, a number, None or a tuple of these, such as tuple(key) or str(key)"
    )


def _is_its_fields(key: Any) -> bool:
    """Is it a frozen dataclass whose `__eq__` is the one that `dataclass` writes?"""
    if not (dataclasses.is_dataclass(type(key)) and key.__dataclass_params__.frozen and key.__dataclass_params__.eq):
        return False
    return "__create_fn__" in key.__eq__.__code__.co_qualname


def _behaves_as(key: Any, base: Any) -> bool:
    return isinstance(key, base) and (type(key).__eq__ is base.__eq__ or isinstance(key, np.generic))


def _plain_number(number: Any) -> int | float:
    if number != number:
        raise _nan_refusal()
    if number.imag:
        return hash(number)
    number = number.real
    if -(2**63) <= number < 2**63 and number == int(number):
        return int(number)
    try:
        return float(number)
    except OverflowError:
        return hash(number)  # unlike a string's, a number's hash() is the same in every process


def _nan_refusal() -> UsageError:
    return UsageError("NaN cannot be a key, as it does not equal itself. Use None or a string in its place")
