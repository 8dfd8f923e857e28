"""Writing CSV: with Arrow's writer where it can do the job, and otherwise with its string kernels."""

from collections.abc import Iterable
from functools import cache, reduce
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mapducer.base.errors import UsageError, brief
from mapducer.io.formats.csv_dialect import Dialect
from mapducer.io.formats.tables import is_text, leaf_types
from mapducer.storage import buffers

_KINDS = ("is_integer", "is_floating", "is_decimal", "is_boolean", "is_null", "is_date", "is_time", "is_timestamp")
_USUAL_SEPARATORS = ",;\t|"  # no number or date holds one
_NULLS = {"null_handling": "replace"}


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
        # Quoted names tell a reader that looks at one part that quotes are not plain text in the others.
        names = [_Field(name, buffers.of_strings([name]), dialect).text(dialect, True) for name in schema.names]
        file.write(dialect.sep.join(name[0].as_py() for name in names).encode() + b"\n")
    for batch in batches:
        if len(batch):
            _write(file, batch, dialect)


def _write(file: IO[bytes], batch: pa.RecordBatch, dialect: Dialect) -> None:
    if not batch.num_columns:
        raise UsageError("CSV cannot hold rows that have no columns")
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in batch.columns
    ]
    fields = [_Field(name, column, dialect) for name, column in zip(batch.schema.names, columns)]
    has_empty_rows = all(column.null_count for column in columns)
    is_usual = dialect.quote == '"' and dialect.sep in _USUAL_SEPARATORS and not dialect.escape
    if is_usual and not (has_empty_rows or any(_whole(column).any() for column in columns)):
        quoting = "needed" if any(field.needs_quotes for field in fields) else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=dialect.sep, quoting_style=quoting)
        pyarrow.csv.write_csv(pa.record_batch([field.values for field in fields], batch.schema.names), file, options)
        return
    quote = dialect.quote or ""
    if not any(column.null_count for column in columns):  # one pass then adds quotes, separators and line ends
        marks = [quote * field.needs_quotes for field in fields]
        between = [*(f"{last}{dialect.sep}{following}" for last, following in pairwise(marks)), f"{marks[-1]}\n"]
        pieces = chain.from_iterable(zip((field.escaped(dialect) for field in fields), between))
        file.write(_bytes_of(_join(*filter(None, marks[:1]), *pieces, "")))
        return
    texts = [field.text(dialect) for field in fields]
    if has_empty_rows:  # they would pass for blank lines
        empty = reduce(pc.and_, [text.is_null() for text in texts])
        texts[0] = pc.if_else(empty, _scalar(2 * quote), texts[0])
    file.write(_bytes_of(_join(*texts[:-1], _join(texts[-1], "\n", "", **_NULLS), dialect.sep, **_NULLS)))


class _Field:
    """One column of a batch. All of it is quoted if any value needs that, which saves testing each."""

    def __init__(self, name: str, column: pa.Array, dialect: Dialect) -> None:
        sep, quote, escape, multiline = dialect
        is_string = is_text(column.type)
        may_need_quotes = is_string or sep not in _USUAL_SEPARATORS
        self.values = text = _text(column) if may_need_quotes else column
        content = bytes(_bytes_of(text)) if may_need_quotes else b""
        self._marks = [mark for mark in (escape, quote, sep, "\n", "\r") if mark and mark.encode() in content]
        for mark in self._marks:
            if (mark in "\r\n" and multiline is False) or (mark in f"\r\n{sep}" and not quote):
                value = text.filter(pc.match_substring(text, mark))[0].as_py()
                raise UsageError(f"{brief(value)} in the column {name!r} holds {mark!r}, which the Csv options forbid")
        self.needs_quotes = bool(self._marks) or (is_string and _starts_blank(text, content))

    def escaped(self, dialect: Dialect) -> pa.Array:
        _, quote, escape, _ = dialect
        text = _text(self.values)
        for mark in self._marks:
            if mark in (escape, quote):
                text = pc.replace_substring(text, mark, f"{escape or quote}{mark}")
        return text

    def text(self, dialect: Dialect, always_quoted: bool = False) -> pa.Array:
        text, quote = self.escaped(dialect), dialect.quote
        return _join(quote, text, quote, "") if quote and (self.needs_quotes or always_quoted) else text


def _starts_blank(text: pa.Array, content: bytes) -> bool:
    """Whether a value is empty or starts with a space or a BOM, which a reader might pass over."""
    starts = _offsets(text) - _offsets(text)[0]
    starts = starts[:-1][starts[1:] > starts[:-1]]
    firsts = np.frombuffer(content, np.uint8)[starts]
    return len(starts) < len(text) - text.null_count or bool(((firsts <= ord(" ")) | (firsts == 0xEF)).any())


def _text(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if not (whole := _whole(column)).any():
        return text
    some = text.filter(buffers.of_numbers(whole))
    points = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(some, "-")), _scalar(".0"), _scalar(""))  # not 1e+20, inf
    places = np.where(whole, len(text) - 1 + np.cumsum(whole), np.arange(len(text)))
    return buffers.take(pa.concat_arrays([text, _join(some, points, "")]), places)


def _whole(column: pa.Array) -> np.ndarray[Any, Any]:
    """The whole floats. Arrow writes 1.0 as `1`, and other tools would then take a part's column for integers."""
    if not pa.types.is_floating(column.type):
        return np.zeros(0, bool)
    numbers = buffers.numbers(column)
    with np.errstate(invalid="ignore"):  # a null's place holds anything
        return numbers == np.floor(numbers)  # type: ignore[no-any-return]


def _join(*texts: Any, **options: str) -> pa.Array:
    """The last is the separator."""
    return pc.binary_join_element_wise(*(_scalar(text) if isinstance(text, str) else text for text in texts), **options)


@cache
def _scalar(text: str) -> pa.Scalar:
    """`pa.scalar` would import pandas, if that is installed."""
    return buffers.of_strings([text])[0]


def _offsets(text: pa.Array) -> np.ndarray[Any, Any]:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _bytes_of(text: pa.Array) -> memoryview:
    offsets = _offsets(text)
    return memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[-1]]
