"""Between the bytes that databases speak and typed columns. Only ranks import this."""

from typing import Any

import pyarrow as pa

from mapducer.io.databases.values import as_bytes, number, plain, text_or_bytes
from mapducer.storage import columns
from mapducer.storage.columns import BINARY, FLOAT, INT, STRING, Column
from mapducer.storage.pairs import Pairs


def as_text(raw: Column) -> Column:
    """Strings, except for values that are not UTF-8, which stay bytes."""
    try:
        return raw.cast(STRING)
    except pa.ArrowInvalid:
        return columns.encode(list(map(text_or_bytes, raw.to_pylist())))


def as_numbers(raw: Column) -> Column:
    """Ints, and Decimals for the rest."""
    if not (columns.text_of(raw)[0] | 0x20 == ord("x")).any():  # Arrow would read 0x10 as 16
        try:
            return raw.cast(INT)
        except pa.ArrowInvalid:
            pass
    return columns.encode([None if text is None else number(text) for text in raw.to_pylist()])


def plain_columns(results: Pairs, width: int) -> list[list[Any]]:
    """The keys of some results, then each of their `width` values."""
    fields = [results.keys, results.values]
    decoded = [columns.decode(field) for field in fields]
    if width > 1:
        decoded[1:] = map(list, zip(*(row or [None] * width for row in decoded[1])))
    if width == 1 and all(field.type in (STRING, INT, FLOAT) for field in fields):
        return decoded
    return [list(map(plain, field)) for field in decoded]


def byte_columns(results: Pairs, width: int, null: bytes) -> list[Column]:
    """The same as binary columns of their text."""
    if width == 1 and all(columns.is_dense(field, STRING, INT) for field in (results.keys, results.values)):
        return [field.cast(STRING).cast(BINARY) for field in (results.keys, results.values)]
    fields = plain_columns(results, width)
    return [columns.encode([null if value is None else as_bytes(value) for value in field]) for field in fields]
