"""Reading CSV, a block of lines at a time.

Arrow parses each block that is plainly well-formed. It passes over bad quoting in silence, so any other
block goes to Python's strict parser, which also knows the line that it is on.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import MIB
from mapducer.io.formats.csv_dialect import Dialect
from mapducer.io.formats.csv_rows import Rows
from mapducer.io.schemas import REFUSALS
from mapducer.io.source import Source

_WIDE = 1000  # columns; past this, a block's few rows do not pay for an Arrow array each
_PYTHON_BYTES = MIB // 16  # as Python objects, rows take many times their size
_LF, _CR = b"\n\r"


class CsvReader:
    def __init__(
        self, dialect: Dialect, skip: int, header: bool, names: Sequence[str] | None, types: dict[str, pa.DataType]
    ) -> None:
        self._dialect, self._skip, self._has_header, self._types = dialect, skip, header, types
        self._header = list(names or [])
        self._columns: dict[str, int] = {}  # each name's place. The other places have no name, and must be empty

    def read(self, source: Source) -> Iterator[Any]:
        head = source.from_start()
        rows = Rows(head, self._dialect)
        if not self._read_header(rows):
            return
        if head is not source:
            spaced, rows = rows.spaced, Rows(source, self._dialect)
            rows.spaced = spaced
            rows.skip(head.line - source.lines_before(most=head.line))
        marks = f"{self._dialect.sep}{self._dialect.quote or ''}"
        suits_arrow = marks.isascii() and not rows.spaced and len(self._columns) == len(self._header) <= _WIDE
        while block := rows.take_block():
            end = self._well_formed(block) if suits_arrow else 0
            batches = self._with_arrow(block[:end], rows) if end else None
            if batches is None:
                rows.put_back(block)
                yield from self._with_python(rows, rows.taken + len(block))
            else:
                rows.put_back(block[end:])
                yield from batches

    def _read_header(self, rows: Rows) -> bool:
        rows.skip(self._skip)
        if not self._has_header and self._header:
            first: list[str] | None = self._header
        elif (first := rows.first(consume=self._has_header)) is None:
            return False
        assert first is not None
        if not self._header:
            self._header = [name.strip() if self._has_header else f"column_{at}" for at, name in enumerate(first)]
        self._columns = {name: at for at, name in enumerate(self._header) if name}
        self._least = max(self._columns.values(), default=0) + 1
        unnamed = [at for at in range(self._least) if not self._header[at]]
        if len(unnamed) == 1:  # as pandas writes its index
            self._columns = {name: at for at, name in enumerate(self._header[: self._least])}
        for other in ";\t,|".replace(self._dialect.sep, ""):
            if self._has_header and len(first) == 1 and other in first[0] and not rows.is_quoted():
                raise rows.bad(
                    f"the header {brief(first[0])} is one column but holds {other!r}; "
                    f"set sep={other!r}, or skip= if it is a title"
                )
        for name, times in Counter(filter(None, self._header)).items():
            if times > 1:
                raise rows.bad(
                    f"the header names {name!r} more than once; if lines come before the real one, set skip=, "
                    "and if there is none, header=False"
                )
        for name in self._types.keys() - self._columns.keys():
            raise rows.bad(f"the schema names {name!r}, but the columns are {brief(self._header)}")
        return True

    def _well_formed(self, block: bytes) -> int:
        """How many of the bytes are whole rows whose quotes Arrow and Python read alike."""
        sep, quote, escape, _ = self._dialect
        has_bom = codecs.BOM_UTF8[0] in block and codecs.BOM_UTF8 in block  # one byte is far quicker to look for
        if has_bom or (escape and escape.encode() in block) or len(block) > 64 * MIB:
            return 0
        if not quote or quote.encode() not in block:
            return len(block)
        data = np.frombuffer(block, np.uint8)
        quotes, end = np.flatnonzero(data == ord(quote)), len(block)
        while len(quotes) % 2:  # the last row goes on in the next block
            end = block.rfind(b"\n", 0, quotes[-1]) + 1
            quotes = quotes[: np.searchsorted(quotes, end)]
        quotes[::2] -= 1  # now the places just outside each pair
        quotes[1::2] += 1
        if end and not data.take(quotes, mode="clip").tobytes().translate(None, f"{sep}{quote}\r\n".encode()):
            return end
        return len(block) if _with_stray_quotes(sep, quote).fullmatch(block) else 0

    def _with_arrow(self, block: bytes, rows: Rows) -> list[pa.RecordBatch] | None:
        sep, quote, _, multiline = self._dialect
        is_open = block[-1] != _LF  # otherwise Arrow need not look for the end of the last row
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._header),
                pyarrow.csv.ParseOptions(delimiter=sep, quote_char=quote or False, newlines_in_values=is_open),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._header, pa.string()) | self._types, null_values=[""]
                ),
            )
        except REFUSALS:
            return None
        data = np.frombuffer(block, np.uint8)
        lines = int(np.count_nonzero(data == _LF)) + is_open
        if b"\r" in block and (data.take(np.flatnonzero(data == _CR) + 1, mode="clip") != _LF).any():
            return None
        if lines != len(table) and quote and (multiline is False or rows.doubts_quotes):
            return None
        batches = table.to_batches()
        blank_row = rb"\n[%b \t]+\r?$" % re.escape(sep.encode())
        if any(_may_be_blank(batch[0]) for batch in batches) and re.search(blank_row, b"\n" + block, re.MULTILINE):
            return None
        rows.source.line += lines
        return batches  # type: ignore[no-any-return]

    def _with_python(self, rows: Rows, end: int) -> Iterator[Any]:
        header, columns = self._header, self._columns
        unnamed = sorted(set(range(len(header))).difference(columns.values()))
        while rows.taken < end:
            first = rows.source.line
            if not unnamed and (plain := rows.parse_plain(_PYTHON_BYTES, len(header))):
                records = list(map(dict, map(zip, repeat(header), plain)))
                lines: Sequence[int] = range(first, first + len(plain))
            else:
                records, lines = self._one_by_one(rows, min(end, rows.taken + _PYTHON_BYTES), unnamed)
            if records:
                yield self._typed(records, lines, rows.source) if self._types else records

    def _one_by_one(self, rows: Rows, end: int, unnamed: list[int]) -> tuple[list[dict[str, Any]], list[int]]:
        """The records, and how many lines come before each."""
        header, columns = self._header, self._columns
        records, lines = [], []
        for row in rows.parse(end, len(header)):
            if not self._least <= len(row) <= len(header) or (unnamed and any(_at(row, at) for at in unnamed)):
                raise rows.bad(
                    f"the row {brief(row)} has {len(row)} fields, but the header {brief(header)} has "
                    f"{len(columns)} names. If the separator is not {self._dialect.sep!r}, set sep=; "
                    "if lines come before the header, set skip="
                )
            records.append({name: row[at] for name, at in columns.items()} if unnamed else dict(zip(header, row)))
            lines.append(rows.row_line)
        return records, lines

    def _typed(self, records: list[dict[str, Any]], lines: Sequence[int], source: Source) -> list[dict[str, Any]]:
        for name, kind in self._types.items():
            texts = [record[name] for record in records]
            try:
                values = _converted(texts, kind)
            except REFUSALS:
                raise _first_misfit(name, kind, texts, lines, source) from None
            for record, value in zip(records, values):
                record[name] = value
        return records


@cache
def _with_stray_quotes(sep: str, quote: str) -> re.Pattern[bytes]:
    """Well-formed rows, but for quotes inside fields that are not quoted, as in `12" pipe`. Those are plain text."""
    inside, quote = rf"[^{re.escape(sep)}\r\n]", re.escape(quote)
    quoted = rf"(?<!{inside}){quote}(?:[^{quote}]*+{quote}{quote})*+[^{quote}]*+{quote}(?!{inside})"
    return re.compile(rf"(?:[^{quote}]*+(?:{quoted}|(?<={inside}){quote}))*+[^{quote}]*+".encode())


def _at(row: list[str], at: int) -> str:
    return row[at].strip() if at < len(row) else ""


def _may_be_blank(column: pa.Array) -> bool:
    if column.type != pa.string() or not len(column):
        return bool(column.null_count or not pa.types.is_primitive(column.type))
    _, offsets, data = column.buffers()
    starts = np.frombuffer(offsets, np.int32, len(column) + 1)
    return bool((starts[1:] == starts[:-1]).any() or (np.frombuffer(data, np.uint8)[starts[:-1]] <= ord(" ")).any())


def _converted(texts: list[str], kind: pa.DataType) -> list[Any]:
    """By the same converter as well-formed blocks."""
    if kind == pa.string():
        return texts
    quoted = "".join('"{}"\n'.format(text.replace('"', '""')) for text in texts).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(quoted),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(quoted) + 1, column_names=["value"]),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"value": kind}, null_values=[""]),
    )
    return table[0].to_pylist()  # type: ignore[no-any-return]


def _first_misfit(name: str, kind: pa.DataType, texts: list[str], lines: Sequence[int], source: Source) -> UsageError:
    while len(texts) > 1:
        half = len(texts) // 2
        try:
            _converted(texts[:half], kind)
            texts, lines = texts[half:], lines[half:]
        except REFUSALS:
            texts, lines = texts[:half], lines[:half]
    return source.bad_record(
        f"{brief(texts[0])} in the column {name!r} is not of the schema's type, {kind}; "
        "read the column as str, and convert it yourself",
        lines[0],
    )
