"""Between the bytes that databases speak and typed columns."""

import decimal
import enum
import json
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, brief
from mapducer.storage import columns
from mapducer.storage.columns import INT, STRING, Column


class Wanted(enum.Enum):
    """What a transform needs of the value."""

    NOTHING = enum.auto()
    SCALED = enum.auto()  # a number, which may come multiplied by a power of ten
    NUMBER = enum.auto()
    ANYTHING = enum.auto()


def as_text(raw: Column) -> Column:
    """Strings, except for values that are not UTF-8, which stay bytes."""
    try:
        return raw.cast(STRING)
    except pa.ArrowInvalid:
        return columns.encode(list(map(text_or_bytes, raw.to_pylist())))


def text_or_bytes(raw: bytes | None) -> str | bytes | None:
    try:
        return None if raw is None else raw.decode()
    except UnicodeError:
        return raw


def as_numbers(raw: Column) -> Column:
    """Ints, and Decimals for the rest, so that nothing is rounded."""
    if not (columns.text_of(raw)[0] | 0x20 == ord("x")).any():  # Arrow would read 0x10 as 16
        try:
            return raw.cast(INT)
        except pa.ArrowInvalid:
            pass
    return columns.encode([None if text is None else number(text) for text in raw.to_pylist()])


def number(raw: Any) -> int | decimal.Decimal:
    text = raw.decode(errors="replace") if isinstance(raw, bytes) else str(raw)
    try:
        value = decimal.Decimal(text)
        if value.is_finite() and abs(value.adjusted()) < 400:
            return int(value) if value.as_tuple().exponent == 0 else value
    except decimal.InvalidOperation:
        pass
    raise UsageError(f"the value {brief(text)} is not a number. Mend or filter out that row, or use count or a plugin")


def plain(value: Any) -> Any:
    """A result as None, an int, a float, a Decimal, a str or bytes. Containers become JSON."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return _json(value)
    if isinstance(value, int):
        return int(value)
    return value if value is None or isinstance(value, float | decimal.Decimal | bytes | str) else str(value)


def _json(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    return f"{value:f}" if isinstance(value, decimal.Decimal) else json.dumps(value, ensure_ascii=False, default=plain)


def as_bytes(value: Any) -> bytes:
    """A plain value's text."""
    if isinstance(value, bytes):
        return value
    return (f"{value:f}" if isinstance(value, decimal.Decimal) else str(value)).encode()


def plain_columns(results: Any, width: int) -> list[list[Any]]:
    """The keys of some results, then each of their `width` values."""
    fields = [results.keys, results.values]
    decoded = [columns.decode(field) for field in fields]
    if width > 1:
        decoded[1:] = map(list, zip(*(row or [None] * width for row in decoded[1])))
    if width == 1 and all(field.type in (STRING, INT, columns.FLOAT) for field in fields):
        return decoded
    return [list(map(plain, field)) for field in decoded]
