"""Parquet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import MIB, parse_size
from mapducer.io.formats.base import Format
from mapducer.io.source import Source

if TYPE_CHECKING:
    import pyarrow as pa

_CODECS = {None: "snappy", "gz": "gzip", "zst": "zstd"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_ROWS = 65536
_PROBE_ROWS = 64
_LONG_VALUE = 256  # bytes; a dictionary and statistics cost more than they give for such text


@dataclass
class Parquet(Format):
    """Rows as dicts. A big file is shared out at its row groups, and `name=value` folders become columns.

    Options:
        columns: the columns to read; by default, all.
        row_group_size: how much data, before compression, is gathered for each row group that is written.
        compression: "gz" or "zst" in place of Snappy, inside the file.
    """

    columns: Sequence[str] | None = None
    _: KW_ONLY
    row_group_size: str | int = "16m"

    default_suffix = ".parquet"
    reads_batches = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.row_group_size = parse_size("row_group_size", self.row_group_size)
        if self.columns is not None:
            names = list(self.columns) if isinstance(self.columns, Iterable) else []
            if isinstance(self.columns, str) or not names or not all(isinstance(name, str) for name in names):
                raise UsageError(f'columns must be a list of names, such as ["id"], not {brief(self.columns)}')
            self.columns = list(dict.fromkeys(names))

    @property
    def splittable(self) -> bool:
        """Always, at row groups."""
        return True

    @property
    def tabular(self) -> bool:
        """Always: all parts have one schema."""
        return True

    @property
    def extension(self) -> str:
        """The suffix alone, as any compression is inside the file."""
        return self.default_suffix if self.suffix is None else self.suffix

    def read(self, source: Source) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            raw = source.seekable()
            metadata = None if source.is_whole else _parsed(_footer(raw, source.size))
            file = pq.ParquetFile(
                raw, metadata=metadata, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True
            )
            yield from self._batches(file, source)
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise UsageError(f"this is not a Parquet file, or it is damaged or cut short ({error})") from None

    def _batches(self, file: Any, source: Source) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        from mapducer.io.formats.tables import cast

        stored, types = file.schema_arrow.names, self.types()
        folders = {name: value for name, value in _folder_columns(source.path) if name not in stored}
        names = self.columns or [*stored, *folders]
        for name in names:
            if name not in stored and name not in folders:
                raise UsageError(f"there is no column {name!r}; the file has {brief([*stored, *folders])}")
            if stored.count(name) > 1:
                raise UsageError(f"the file has two columns named {name!r}; name the others with columns=")
        wanted = [name for name in names if name in stored]
        most = 0
        for group, rows in _row_groups(file, wanted, source):
            for batch in file.iter_batches(min(rows, most or _PROBE_ROWS), [group], wanted, use_threads=False):
                if not most and rows > _PROBE_ROWS:  # values that repeat take far more room here than in the file
                    most = max(1, len(batch) * MIB // max(1, batch.nbytes))
                    file.reader.set_batch_size(min(rows, most))
                if folders or types or batch.schema.names != names:
                    columns = {
                        name: _repeated(folders[name], len(batch)) if name in folders else batch[name] for name in names
                    }
                    typed = {name: cast(name, columns[name], types[name]) for name in names if name in types}
                    batch = pa.record_batch(columns | typed)
                yield batch

    def check(self, schema: "pa.Schema") -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        for field in schema:
            try:
                pq.ParquetWriter(pa.MockOutputStream(), pa.schema([field])).close()
            except pa.ArrowException as error:
                raise UsageError(f"Parquet cannot hold the column {field.name!r}, of {field.type} ({error})") from None

    def save(self, file: IO[bytes], chunks: Iterable[Any], schema: "pa.Schema | None" = None) -> None:
        self.write(file, chunks, schema)

    def write(self, file: IO[bytes], chunks: Iterable["pa.RecordBatch"], schema: "pa.Schema") -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        tables = (pa.Table.from_batches(group, schema) for group in _gathered(chunks, int(self.row_group_size)))
        table = next(tables, None)
        with pq.ParquetWriter(file, schema, compression=_CODECS[self.compression], **_tuning(table)) as writer:
            while table is not None:
                writer.write_table(table)
                table = None  # free it before the next is gathered
                table = next(tables, None)


def _footer(file: IO[bytes], size: int) -> bytes:
    file.seek(max(0, size - 8))
    end = file.read(8)
    file.seek(max(0, size - 8 - int.from_bytes(end[:4], "little") * end.endswith(b"PAR1")))
    return file.read()


@lru_cache(maxsize=1)
def _parsed(footer: bytes) -> Any:
    """A big file has both many splits and a long footer, so the splits on a rank share one parsing of it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


def _folder_columns(path: str) -> Iterator[tuple[str, str | None]]:
    for name, value in re.findall(r"(?:^|/)([^/=]+)=([^/]*)(?=/)", path):
        yield unquote(name), None if value == _HIVE_NULL else unquote(value)


def _repeated(value: str | None, count: int) -> "pa.Array":
    import pyarrow as pa

    from mapducer.storage import buffers

    return pa.nulls(count, pa.string()) if value is None else pa.repeat(buffers.of_strings([value])[0], count)


def _row_groups(file: Any, names: list[str], source: Source) -> Iterator[tuple[int, int]]:
    """Each row group that starts in this task's share of the file, and how many of its rows make a megabyte."""
    metadata = file.metadata
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    total, before = sum(group.total_byte_size for group in groups) + 1, 0
    for at, group in enumerate(groups):
        # Writers disagree about the offsets that they record, so a group's place is taken from the sizes.
        if group.num_rows and source.owns((before + group.total_byte_size // 2) * source.size // total):
            yield at, max(1, min(_MOST_ROWS, group.num_rows * MIB // _read_size(group, names)))
        before += group.total_byte_size


def _read_size(group: Any, names: list[str]) -> int:
    tops = {name.partition(".")[0] for name in names}
    chunks = (group.column(at) for at in range(group.num_columns))
    return 1 + sum(
        max(chunk.total_uncompressed_size, 4 * chunk.num_values)
        for chunk in chunks
        if chunk.path_in_schema.partition(".")[0] in tops
    )


def _gathered(batches: Iterable["pa.RecordBatch"], size: int) -> Iterator[list["pa.RecordBatch"]]:
    group, held = [], 0
    for batch in batches:
        group.append(batch)
        held += batch.nbytes
        if held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def _tuning(table: "pa.Table | None") -> dict[str, Any]:
    from mapducer.storage.columns import compute

    if table is None or any(kind.num_fields or hasattr(kind, "storage_type") for kind in table.schema.types):
        return {}
    short = [name for name in table.column_names if table[name].nbytes <= _LONG_VALUE * len(table)]
    first = table.slice(0, 4096)
    repeating = [name for name in short if len(compute("unique", first[name])) < 0.9 * len(first)]
    return {"use_dictionary": repeating, "write_statistics": short}
