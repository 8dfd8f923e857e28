"""Writing CSV with Arrow's string kernels.

Arrow's own writer gives 1.0 as `1`, so that other tools would take one part's column for integers.
"""

from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapducer.base.errors import UsageError, brief
from mapducer.io.formats.csv_dialect import Dialect
from mapducer.io.formats.tables import is_text, leaf_types

_KINDS = ("is_integer", "is_floating", "is_decimal", "is_boolean", "is_null", "is_date", "is_time", "is_timestamp")


def check(schema: pa.Schema) -> None:
    for field in schema:
        kind = next(leaf_types(field.type))
        if field.type.num_fields or not (is_text(kind) or any(getattr(pa.types, test)(kind) for test in _KINDS)):
            raise UsageError(
                f"CSV cannot hold the column {field.name!r}, of {field.type}. "
                'Turn its values into text, or write "parquet", "jsonl" or "pickle"'
            )


def write(
    file: IO[bytes], batches: Iterable[pa.RecordBatch], schema: pa.Schema, dialect: Dialect, header: bool
) -> None:
    check(schema)
    if header and schema.names:
        file.write(_lines(pa.record_batch([[name] for name in schema.names], schema.names), dialect))
    for batch in batches:
        if len(batch):
            file.write(_lines(batch, dialect))


def _lines(batch: pa.RecordBatch, dialect: Dialect) -> memoryview:
    if not batch.num_columns:
        raise UsageError("CSV cannot hold rows that have no columns")
    texts = [_text(column) for column in batch.columns]
    contents = [_bytes_of(text).tobytes() for text in texts]
    # With every field quoted, a row that spans lines cannot be taken for rows whose quotes are plain text.
    always = dialect.doubts_quotes and any(b"\n" in content or b"\r" in content for content in contents)
    fields = [
        _field(name, text, content, dialect, always, is_text(next(leaf_types(kind))))
        for name, kind, text, content in zip(batch.schema.names, batch.schema.types, texts, contents)
    ]
    if dialect.quote and all(field.null_count for field in fields):  # a row of nothing would pass for a blank line
        empty = np.logical_and.reduce([field.is_null().to_numpy(zero_copy_only=False) for field in fields])
        fields[0] = pc.if_else(empty, 2 * dialect.quote, fields[0])
    fields[-1] = _join(fields[-1], "\n", "", null_handling="replace")
    return _bytes_of(_join(*fields, dialect.sep, null_handling="replace"))


_join = pc.binary_join_element_wise


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):
        whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        if whole.true_count:
            return _join(text, pc.if_else(whole, ".0", ""), "")
    return text


def _bytes_of(text: pa.Array) -> memoryview:
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return memoryview(data or b"")[start:end]


def _field(name: str, text: pa.Array, content: bytes, dialect: Dialect, always: bool, is_string: bool) -> pa.Array:
    """The column's text, quoted where a reader would otherwise change it."""
    sep, quote, escape, multiline = dialect
    marks = [mark for mark in (escape, quote, sep, "\n", "\r", "\ufeff") if mark and mark.encode() in content]
    for mark in marks:
        if (mark in "\r\n" and multiline is False) or (mark in f"\r\n{sep}" and not quote):
            value = text.filter(pc.match_substring(text, mark))[0].as_py()
            raise UsageError(f"{brief(value)} in the column {name!r} holds {mark!r}, which these Csv options forbid")
    needs = [pc.match_substring_regex(text, "|".join(rf"\x{{{ord(mark):x}}}" for mark in marks))] if marks else []
    for mark in marks:
        if mark in (escape, quote):
            text = pc.replace_substring(text, mark, f"{escape or quote}{mark}")
    if not quote:
        return text
    if is_string:
        needs += [pc.equal(text, ""), pc.starts_with(text, " "), pc.starts_with(text, "\t")]
    needs = [need for need in needs if need.true_count]
    if not (needs or always):
        return text
    quoted = _join(quote, text, quote, "")
    while len(needs) > 1:
        needs.append(pc.or_(needs.pop(), needs.pop()))
    return quoted if always else pc.if_else(needs[0], quoted, text)
