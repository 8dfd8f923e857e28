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
from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, EPOCH_DAY, STRING, Column, Indices

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LONG_KEY = 48  # bytes from which one library call a key beats a numpy pass a word
_FEW_KEYS = 512  # as objects at a time, so that their memory is reused
_WORD_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_DAY = 86400
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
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
    kind = keys.type
    if keys.null_count:
        hashes = np.full(len(keys), _hash_objects([None])[0])
        if keys.null_count < len(keys):
            hashes[~columns.nulls(keys)] = hash_keys(keys.drop_null())
        return hashes
    if kind in (STRING, BINARY):
        return _hash_text(keys)
    if columns.is_tuples(keys):
        return _hash_tuples(list(map(hash_keys, keys.flatten())))
    if (numbers := columns.as_numbers(keys)) is not None and len(keys):
        if pa.types.is_temporal(kind):
            return _hash_times(kind, numbers.astype(np.int64))
        if pa.types.is_floating(kind):
            return _hash_floats(numbers.astype(float, copy=False))
        if not pa.types.is_decimal(kind):
            if kind != pa.uint64() or numbers.max() < 2**63:
                return _hash_ints(numbers)
        elif 0 <= kind.scale <= 22 and -(2**53) < numbers.min() <= numbers.max() < 2**53:
            return _hash_floats(numbers / 10.0**kind.scale)  # both are exact, so this rounds as float() does
    return _hash_objects(columns.decode(keys))


def _hash_ints(ints: Indices) -> Indices:
    return mix(ints.astype(np.uint64))


def _hash_tuples(fields: list[Indices]) -> Indices:
    """From the hashes of each field, which it overwrites."""
    hashes = np.full(len(fields[0]), len(fields), np.uint64)
    for field in fields:
        field >>= np.uint64(7)
        hashes += field
        mix(hashes)
    return hashes


def _hash_times(kind: Any, ticks: Indices) -> Indices:
    """What `_plain_time` does to each object, for a whole column. It overwrites `ticks`."""
    if pa.types.is_date(kind):
        first, last = int(ticks.min()), int(ticks.max())
        if last - first >= len(ticks):
            return _hash_calendar(ticks * _DAY)
        ticks -= first
        return _hash_calendar(np.arange(first, last + 1) * _DAY).take(ticks)
    seconds, rest = np.divmod(ticks, _TICKS[kind.unit])
    hashes = _hash_calendar(seconds) if pa.types.is_timestamp(kind) and not kind.tz else _hash_ints(seconds)
    rows = np.flatnonzero(rest)
    hashes[rows] = _hash_tuples([hashes[rows], _hash_ints(rest[rows] * (_TICKS["ns"] // _TICKS[kind.unit]))])
    return hashes


def _hash_calendar(seconds: Indices) -> Indices:
    days, seconds = np.divmod(seconds, _DAY)
    return _hash_tuples(list(map(_hash_ints, [days + EPOCH_DAY, seconds // 3600, seconds // 60 % 60, seconds % 60])))


def _hash_text(keys: Column) -> Indices:
    text = Words(keys)
    hashes = text.at(text.starts, text.lengths)
    hashes += text.lengths.view(np.uint64)
    mix(hashes)
    rows = np.flatnonzero(text.lengths > 8)
    is_long = text.lengths[rows] > _LONG_KEY
    if is_long.any():
        from zlib_ng.zlib_ng import crc32  # zlib's checksum, several times quicker

        long_keys = keys.view(BINARY) if is_long.sum() == len(keys) else buffers.take(keys.view(BINARY), rows[is_long])
        few = (long_keys[at : at + _FEW_KEYS].to_pylist() for at in range(0, len(long_keys), _FEW_KEYS))
        hashes[rows[is_long]] = mix(np.fromiter(map(crc32, chain.from_iterable(few)), np.uint64, len(long_keys)))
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
            hashes[rows] = hash_keys(columns.encode(alike, kind))
    return hashes


def _plain(key: Any) -> bytes | int | float | tuple[Any, ...]:
    if key is None:
        return b"\xffNone"
    if _behaves_as(key, str):
        return str.encode(key, "utf-8", "surrogatepass")
    if _behaves_as(key, bytes):
        return bytes(memoryview(key))
    if _behaves_as(key, tuple):
        return tuple(key) or b"\xff()"
    if isinstance(key, numbers.Number | np.bool_) and not isinstance(key, np.timedelta64):
        return _plain_number(key.item() if isinstance(key, np.generic) else key)
    if isinstance(key, frozenset):
        return _hash_objects(list(key)).sum().tobytes()  # type: ignore[no-any-return]
    if isinstance(key, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64):
        whole, nanoseconds = _plain_time(key)
        return (whole, nanoseconds) if nanoseconds else whole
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


def _plain_time(key: Any) -> tuple[int | tuple[int, ...], int]:
    """A time's whole seconds, as a count or a place in the calendar, and the nanoseconds past them."""
    if key != key:
        raise UsageError("NaT cannot be a key, as it does not equal itself. Use None in its place")
    if isinstance(key, np.datetime64 | np.timedelta64):
        if isinstance(key, np.timedelta64) and np.datetime_data(key.dtype)[0] in ("Y", "M"):
            return int(key.astype("m8[M]").astype(int)), 0  # months have no length in seconds
        whole = key.astype(f"{key.dtype.kind}8[s]")
        seconds, nanoseconds = int(whole.astype(int)), int((key - whole).astype("m8[ns]").astype(int))
        if isinstance(key, np.timedelta64):
            return seconds, nanoseconds
        return (seconds // _DAY + EPOCH_DAY, seconds % _DAY // 3600, seconds // 60 % 60, seconds % 60), nanoseconds
    if isinstance(key, datetime.time):
        since_midnight = datetime.timedelta(0, key.second, key.microsecond, 0, key.minute, key.hour)
        key = since_midnight - (key.utcoffset() or datetime.timedelta())
    elif isinstance(key, datetime.datetime) and key.utcoffset() is not None:
        key -= _EPOCH
    if isinstance(key, datetime.timedelta):  # pandas' own types add nanoseconds
        return key.days * _DAY + key.seconds, key.microseconds * 1000 + getattr(key, "nanoseconds", 0)
    return (key.toordinal(), *key.timetuple()[3:6]), getattr(key, "microsecond", 0) * 1000 + getattr(
        key, "nanosecond", 0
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
