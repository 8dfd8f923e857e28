"""CSV rows from Python's strict parser, which takes turns with a faster one on the same lines."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat

from mapducer.base.errors import UsageError
from mapducer.base.units import MIB
from mapducer.io.formats.csv_dialect import Dialect
from mapducer.io.source import Source

_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
_LONGEST_OPEN_QUOTE = 128 * MIB  # the parser needs four bytes for each character


class Rows:
    def __init__(self, source: Source, dialect: Dialect) -> None:
        self.source, self._dialect = source, dialect
        self.spaced = False  # a space after each separator is the file's style, and not part of the values
        # Files with commas or semicolons quote their fields. In others, a quote is as often plain text.
        self.doubts_quotes = dialect.multiline is None and dialect.sep not in ",;"
        self.taken = 0  # bytes
        self.row_line = 0  # the lines before the last row
        self._blocks = source.blocks(MIB)
        self._block, self._at = b"", 0
        self._record: list[str] = []  # the lines of the last row
        self._joined_header: str | None = None
        self._blank = f"{dialect.sep} \t\r\n"
        sep, quote, escape = (re.escape(mark or "") for mark in dialect[:3])
        self._quoted_field = re.compile(rf"(?s)(?:^|(?<={sep})) *{quote}(?:{escape}.|{quote}{quote}|[^{quote} ]| )*+")
        self._escaped = re.compile(rf"{escape}({escape}|{quote})")

    def take_block(self) -> bytes:
        """Whole lines for another parser, which must count them in `source.line`."""
        block = self._block[self._at :] + next(self._blocks, b"")
        self._block, self._at = b"", 0
        self.taken += len(block)
        return block

    def put_back(self, block: bytes) -> None:
        self._block, self._at = block + self._block[self._at :], 0
        self.taken -= len(block)

    def _line(self) -> bytes:
        if self._at == len(self._block):
            self._block, self._at = next(self._blocks, b""), 0
        line = _LINE.match(self._block, self._at)[0]  # type: ignore[index]
        self._at += len(line)
        self.taken += len(line)
        return line

    def skip(self, count: int) -> None:
        while count > 0 and self._line():
            self.source.line += 1
            count -= 1

    def first(self, consume: bool) -> list[str] | None:
        """The first row that is not blank, which shows the file's style."""
        sep = self._dialect.sep
        # Excel takes the separator from a line such as "sep=;".
        while (line := self._line()) and (text := self.source.decode(line)).strip(self._blank) in ("", "sep="):
            self.source.line += 1
        if not line:
            return None
        self.put_back(line)
        self.spaced = 0 < text.count(sep) == text.count(f"{sep} ")
        [row] = self.parse(self.taken + 1, text.count(sep) + 1)
        self._joined_header = "\ufeff" + text if consume else None  # where `cat` joined files with BOMs
        self.doubts_quotes &= not self.is_quoted()
        if not consume:
            self.put_back(self.source.encode("".join(self._record)))
            self.source.line = self.row_line
        return row

    @contextmanager
    def _parser(self, lines: Iterable[str]) -> Iterator[Iterator[list[str]]]:
        sep, quote, _, _ = self._dialect
        limit = csv.field_size_limit(2**31 - 1)
        try:
            yield csv.reader(
                lines,
                delimiter=sep,
                quotechar=quote,
                quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
                skipinitialspace=self.spaced,
                strict=True,
            )
        finally:
            csv.field_size_limit(limit)

    def parse_plain(self, size: int, width: int) -> list[list[str]] | None:
        """The rows in the next `size` bytes or so, if each is one line of `width` fields. If not, none is taken."""
        end = self._block.find(b"\n", self._at + size) + 1 or len(self._block)
        try:
            text = self.source.decode(self._block[self._at : end])
            lines = io.StringIO(text, newline="").readlines()
            if "\ufeff" in text or (self._dialect.escape or "\ufeff") in text:
                return None
            with self._parser(lines) as parser:
                rows = list(parser)
        except (csv.Error, UsageError):
            return None
        if len(rows) < len(lines) or set(map(len, rows)) != {width}:
            return None
        if not all(map(str.strip, lines, repeat(self._blank))):
            return None
        self.taken, self._at = self.taken + end - self._at, end
        self.source.line += len(lines)
        return rows

    def parse(self, end: int, width: int) -> Iterator[list[str]]:
        """The rows that start before `taken` reaches `end`, but for blank ones. `width` is the header's."""
        try:
            with self._parser(self._lines()) as parser:
                while self.taken < end:
                    self._record, self.row_line = [], self.source.line
                    row = next(parser)
                    if len(self._record) > 1:
                        self._check_spanning(width)
                    if self._record[0] == self._joined_header:
                        continue
                    if self._record[0].strip(self._blank) or (width == 1 and len(row) == 1):
                        yield row
        except csv.Error as error:
            raise self.bad(
                f"{error}. Check the quotes there, and sep=. If quotes are plain text in this file, set quote=None; "
                'if it escapes them as \\", set escape="\\\\"'
            ) from None

    def _lines(self) -> Iterator[str]:
        _, quote, escape, multiline = self._dialect
        start = 0
        while line := self._line():
            if not self._record:
                start = self.taken
            elif multiline is False:
                raise self.bad("a quoted field goes on past the end of its line; check the quotes, and multiline=")
            elif self.taken - start > _LONGEST_OPEN_QUOTE:
                raise self.bad("a quoted field is still open after 128 MiB; if quotes are plain text, set quote=None")
            text = self.source.decode(line)
            self._record.append(text)
            self.source.line += 1
            if escape and escape in text:
                opening = quote if quote and len(self._record) > 1 else ""
                text = self._quoted_field.sub(self._with_doubled_quotes, opening + text)[len(opening) :]
            yield text

    def _with_doubled_quotes(self, field: re.Match[str]) -> str:
        """Python's parser would drop every escape character, where Spark leaves the one in C:\\temp alone."""
        return self._escaped.sub(lambda match: match[1] * (2 if match[1] == self._dialect.quote else 1), field[0])

    def is_quoted(self) -> bool:
        """Whether every field of the last row is quoted or empty."""
        sep, quote = re.escape(self._dialect.sep), re.escape(self._dialect.quote or "")
        text = "".join(self._record)
        if self._dialect.escape:
            text = self._escaped.sub("", text)
        return bool(quote and re.fullmatch(rf"(?:(?:{quote}[^{quote}]*+{quote})*+(?:{sep}|\r?\n?\Z))*+", text))

    def _check_spanning(self, width: int) -> None:
        lines = [line for line in self._record if line.strip()]
        could_be_rows = width > 1 and all(line.count(self._dialect.sep) == width - 1 for line in lines)
        if self.doubts_quotes and could_be_rows:
            raise self.bad(
                f"this is either one row with a quoted field that spans {len(self._record)} lines, or several rows "
                "whose quotes are plain text. Set multiline=True for the first, or quote=None for the second"
            )

    def bad(self, message: str) -> UsageError:
        return self.source.bad_record(message, self.row_line)
