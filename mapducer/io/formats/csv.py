"""CSV and TSV: the options. csv_reader.py and csv_writer.py do the work."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import IO, TYPE_CHECKING, Any

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import parse_count
from mapducer.io.formats.base import Format
from mapducer.io.formats.csv_dialect import Dialect
from mapducer.io.source import Source

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Csv(Format):
    """Rows as dicts. Fields are strings, unless `schema` gives their types.

    Options:
        sep: the separator, such as ";" or "\\t".
        quote: the quote character, or None if quotes are plain text.
        escape: the character before a quote inside a field, such as Spark's "\\\\". By default quotes are doubled.
        skip: how many lines of each file come before the header.
        header: False if there is none. The columns are then `names`, or `column_0`, `column_1` and so on.
        names: the columns' names, for reading, in place of any in the header.
        multiline: whether a quoted field may span lines. False lets several tasks share a big file.
    """

    sep: str = ","
    _: KW_ONLY
    quote: str | None = '"'
    escape: str | None = None
    skip: int = 0
    header: bool = True
    names: Sequence[str] | None = None
    multiline: bool | None = None

    reads_batches = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.skip = parse_count("skip", self.skip, 0)
        if self.escape == self.quote:
            self.escape = None
        if not _is_mark(self.sep) or self.sep in (self.quote, self.escape):
            raise UsageError(f'sep must be one character, such as ";" or "\\t", not {self.sep!r}')
        for name, mark in (("quote", self.quote), ("escape", self.escape)):
            if mark is not None and not _is_mark(mark):
                raise UsageError(f"{name} must be one character or None, not {mark!r}")
        if self.escape and not self.quote:
            raise UsageError("escape is for quotes inside quoted fields, so it needs a quote character")
        if not isinstance(self.header, bool):
            raise UsageError(f"header must be True or False, not {brief(self.header)}; give names with names=")
        if self.names is not None:
            names = [] if isinstance(self.names, str) else list(self.names)
            if not names or len({name for name in names if name and isinstance(name, str)}) < len(names):
                raise UsageError(f"names must be a list of different names, not {brief(self.names)}")
            self.names = names
        if self.suffix is None:
            self.suffix = ".tsv" if self.sep == "\t" else ".csv"

    @property
    def splittable(self) -> bool:
        """Only if no quoted field can span lines."""
        return self.multiline is False or not self.quote

    @property
    def tabular(self) -> bool:
        """Always: all parts have one header."""
        return True

    @property
    def _dialect(self) -> Dialect:
        return Dialect(self.sep, self.quote, self.escape, self.multiline)

    def read(self, source: Source) -> Iterable[Any]:
        from mapducer.io.formats.csv_reader import CsvReader

        return CsvReader(self._dialect, self.skip, self.header, self.names, self.types()).read(source)

    def check(self, schema: "pa.Schema") -> None:
        from mapducer.io.formats import csv_writer

        csv_writer.check(schema)

    def write(self, file: IO[bytes], chunks: Iterable["pa.RecordBatch"], schema: "pa.Schema") -> None:
        from mapducer.io.formats import csv_writer

        csv_writer.write(file, chunks, schema, self._dialect, self.header)


def _is_mark(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark not in "\r\n"
