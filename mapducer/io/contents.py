"""What goes into a part, apart from where the part goes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any

from mapducer.base import tally
from mapducer.io.compression import packing
from mapducer.plan.interfaces import Form, Task

if TYPE_CHECKING:
    from mapducer.io.formats.base import Format
    from mapducer.storage.columns import Column


class Contents(ABC):
    """Turns one partition into the bytes of one file. The members that it shares with `Sink` mean the same."""

    form = Form.COLUMNS
    extension = ""
    surveys = False
    first_part = 0  # the partitions before it are empty, and get no file

    @property
    def identity(self) -> object:
        return type(self).__name__, self.extension

    def survey(self, items: Iterator[Any]) -> Any:  # noqa: B027
        """What `settle` needs to know of one partition."""

    def settle(self, surveys: list[Any]) -> None:  # noqa: B027
        """Decide what all parts share."""

    @abstractmethod
    def write(self, file: IO[bytes], items: Iterator[Any], task: Task) -> None:
        """Write the items and count them. `file` stays open."""


class Chunks(Contents):
    """Records that are bytes, end to end. Whoever makes them counts their lines."""

    form = Form.RECORDS

    def __init__(self, compression: str | None = None, extension: str | None = None) -> None:
        self._compression = compression
        self.extension = extension if extension is not None else f".{compression}" if compression else ""

    def write(self, file: IO[bytes], items: Iterator[Any], task: Task) -> None:
        with packing(file, self._compression) as packed:
            for chunk in items:
                packed.write(chunk)


class Lines(Chunks):
    """Pairs whose values are whole lines, as strings or bytes."""

    form = Form.PAIRS

    def write(self, file: IO[bytes], items: Iterator[Any], task: Task) -> None:
        from mapducer.storage.columns import text_of

        super().write(file, (text_of(pairs.values)[0].data for pairs in _counted(items, task)), task)


class Formatted(Contents):
    """Records in a format that takes them as Python objects."""

    def __init__(self, file_format: "Format") -> None:
        self._format, self.extension = file_format, file_format.extension

    @property
    def identity(self) -> object:
        from mapducer.plan.fingerprint import digests

        return sorted(digests(self._format).items())

    def write(self, file: IO[bytes], items: Iterator["Column"], task: Task) -> None:
        self._format.save(file, map(self._records, _runs(_counted(items, task))), None)

    def _records(self, column: "Column") -> list[Any]:
        from mapducer.storage.columns import decode

        return decode(column)


class TextRecords(Formatted):
    """Each record's text on a line. The records are never encoded, so they need not pickle."""

    form = Form.RECORDS

    def write(self, file: IO[bytes], items: Iterator[Any], task: Task) -> None:
        from mapducer.io.lines import texts

        self._format.save(file, _counted(texts(items), task), None)


class TextColumns(Formatted):
    """As TextRecords, for records that are in columns already. Strings among them never become Python objects."""

    def write(self, file: IO[bytes], items: Iterator["Column"], task: Task) -> None:
        from mapducer.io.lines import texts
        from mapducer.storage import buffers, columns

        newline, nothing = buffers.of_strings(["\n", ""])
        with packing(file, self._format.compression) as packed:
            for column in _runs(_counted(items, task)):
                if columns.is_dense(column, columns.STRING):
                    lines = columns.compute("binary_join_element_wise", column, nothing, newline)
                    packed.write(columns.text_of(lines)[0].data)
                else:
                    self._format.write(packed, texts(columns.decode(column)), None)


class JsonRecords(Formatted):
    """Each record as it is, but a pair as a row.

    Other tools take a column's type from the first part. So ints beside floats become floats, and compressed parts
    that would come before the first record are left out, as Polars refuses those.
    """

    surveys = True
    _widened: Sequence[str] = ()

    def survey(self, items: Iterator["Column"]) -> Any:
        from mapducer.io import rows

        found, has_records = set(), False
        for column in _runs(items):
            found |= rows.number_types(column, self._format.key)
            has_records = True
        return found, has_records

    def settle(self, surveys: list[Any]) -> None:
        found = set().union(*(types for types, _ in surveys))
        self._widened = [name for name, kind in found if kind is float and (name, int) in found]
        if self._format.compression:
            self.first_part = next((at for at, (_, has_records) in enumerate(surveys) if has_records), 0)

    def _records(self, column: "Column") -> list[Any]:
        from mapducer.io import rows
        from mapducer.io.formats.json_lines import Checked, is_json

        records = rows.pairs_as_rows(column, self._format.key)
        for name in self._widened:
            for row in records:
                if type(row) is dict and type(value := row.get(name)) is int and abs(value) <= 2**53:
                    row[name] = float(value)
        return Checked(records) if is_json(column) else records


class Table(Formatted):
    """Rows, in a format whose parts share one schema."""

    def __init__(self, file_format: "Format", of_pairs: bool = False) -> None:
        """`of_pairs` promises pairs, so that an empty result has their columns."""
        super().__init__(file_format)
        self._of_pairs = of_pairs
        self.surveys = not hasattr(file_format.schema, "types")  # a dict gives only some columns' types
        self._schema = None if self.surveys else file_format.schema
        if not self.surveys:
            file_format.check(self._schema)

    def survey(self, items: Iterator["Column"]) -> Any:
        from mapducer.io import rows, schemas

        maker = rows.RowMaker(self._format.key, self._format.types())
        found = schemas.common_schema(batch.schema for column in _runs(items) for batch in maker.batches(column))
        return found, maker.saw_pairs

    def settle(self, surveys: list[Any]) -> None:
        from mapducer.io import rows, schemas

        of_pairs = self._of_pairs or any(saw_pairs for _, saw_pairs in surveys)
        found = schemas.common_schema(schema for schema, _ in surveys)
        self._schema = rows.completed(found, self._format.key, self._format.types(), of_pairs)
        self._format.check(self._schema)

    def write(self, file: IO[bytes], items: Iterator["Column"], task: Task) -> None:
        from mapducer.io import rows, schemas

        maker = rows.RowMaker(self._format.key, self._format.types())
        made = (batch for column in _runs(_counted(items, task)) for batch in maker.batches(column))
        self._format.save(file, (rows for batch in made for rows in schemas.conform(batch, self._schema)), self._schema)


def for_records(file_format: "Format", given: Form = Form.RECORDS) -> Contents:
    """How records are written in a format. The form in which they are `given` only spares a conversion."""
    from mapducer.formats import JsonLines, Text

    if file_format.tabular:
        return Table(file_format, given is Form.PAIRS)
    if type(file_format) is Text and given is Form.COLUMNS:
        return TextColumns(file_format)
    if isinstance(file_format, Text):
        return TextRecords(file_format)
    return JsonRecords(file_format) if isinstance(file_format, JsonLines) else Formatted(file_format)


def _counted(chunks: Iterable[Any], task: Task) -> Iterator[Any]:
    for chunk in chunks:
        if len(chunk):
            tally.current().stats["records_out"] += len(chunk)
            yield chunk
        task.space.tick()


def _runs(chunks: Iterable["Column"]) -> Iterator["Column"]:
    """The same rows, in runs short enough to turn into Python objects."""
    from mapducer.storage.weights import RUN_BYTES

    for column in chunks:
        step = max(1, len(column) * RUN_BYTES // (column.nbytes + len(column) + 1))
        yield from (column[start : start + step] for start in range(0, len(column), step))
