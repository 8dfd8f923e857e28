"""The interface that every format implements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, ClassVar

from mapducer.base.errors import UsageError, brief
from mapducer.io import compression as codecs
from mapducer.io.source import Decoding, Source, parse_encoding, parse_errors

if TYPE_CHECKING:
    import pyarrow as pa

_PYTHON_TYPES = {"int": "int64", "float": "double", "bytes": "binary", "date": "date32", "datetime": "timestamp[us]"}


@dataclass(kw_only=True)
class Format:
    """A file format. Subclass it, and implement `read`, `write` or both.

    Records travel in chunks of about a megabyte. A chunk is a list of records or a `pyarrow.RecordBatch`.

    Options of every format:
        schema: a `pyarrow.Schema`, or a dict that gives some columns a type such as `int`, `"int32"` or `pa.int32()`.
        key: the name of the key's column when pairs are written, or None to leave the key out.
        compression: "gz" or "zst", for writing. Input is unpacked by itself.
        suffix: how the parts' names end, before any ".gz" or ".zst".
        encoding, errors: as in `open`, for reading. They take the place of the call's own.
    """

    schema: Any = None
    key: str | None = "key"
    compression: str | None = None
    suffix: str | None = None
    encoding: str | None = None
    errors: str | None = None

    default_suffix: ClassVar[str] = ""
    reads_batches: ClassVar[bool] = False  # `read` mostly yields RecordBatches, so datasets keep them as columns

    def __post_init__(self) -> None:
        if self.compression not in (None, "gz", "zst"):
            raise UsageError(f'compression must be "gz", "zst" or None, not {self.compression!r}')
        if self.key is not None and not (isinstance(self.key, str) and self.key):
            raise UsageError(f"key must be a column's name, or None to leave the key out, not {self.key!r}")
        if not (self.schema is None or isinstance(self.schema, Mapping) or hasattr(self.schema, "types")):
            raise UsageError(f'schema must be a pyarrow.Schema or a dict like {{"id": int}}, not {brief(self.schema)}')
        if self.suffix is not None and (not isinstance(self.suffix, str) or "/" in self.suffix):
            raise UsageError(f'suffix must be the end of a file name, such as ".txt", not {self.suffix!r}')
        self.encoding = parse_encoding(self.encoding)
        self.errors = self.errors and parse_errors(self.errors)

    @property
    def splittable(self) -> bool:
        """Whether several tasks may share a big file. Each one's `Source` then gives its own whole lines."""
        return False

    @property
    def tabular(self) -> bool:
        """Whether `write` takes RecordBatches of one schema. If not, it takes lists of records."""
        return False

    def read(self, source: Source) -> Iterable[Any]:
        """Yield the records of one file, in chunks."""
        raise UsageError(f"{type(self).__name__} cannot be read: it has no `read` method")

    def check(self, schema: "pa.Schema") -> None:
        """Raise if a tabular format cannot hold these columns. Called before any part is written."""

    def write(self, file: IO[bytes], chunks: Iterable[Any], schema: "pa.Schema | None") -> None:
        """Write one part, which may have no chunks, and leave `file` open. `schema` is None unless `tabular`."""
        raise UsageError(f"{type(self).__name__} cannot be written: it has no `write` method")

    @property
    def extension(self) -> str:
        """The whole end of a part's name, such as ".jsonl.zst"."""
        suffix = self.default_suffix if self.suffix is None else self.suffix
        return f"{suffix}.{self.compression}" if self.compression else suffix

    def save(self, file: IO[bytes], chunks: Iterable[Any], schema: "pa.Schema | None" = None) -> None:
        """`write`, through the compressor if there is one. This is what the engine calls."""
        if self.encoding not in (None, "utf-8"):
            raise UsageError(f"output is always UTF-8; leave encoding={self.encoding!r} out of the output's format")
        with codecs.packing(file, self.compression) as packed:
            self.write(packed, chunks, schema)

    def decoding(self, given: Decoding) -> Decoding:
        """The call's `encoding` and `errors`, with this format's own in their place."""
        return Decoding(self.encoding or given.encoding or "utf-8", self.errors or given.errors)

    def types(self) -> dict[str, "pa.DataType"]:
        """The Arrow type of each column that the `schema` option names."""
        if self.schema is None:
            return {}
        given = self.schema.items() if isinstance(self.schema, Mapping) else zip(self.schema.names, self.schema.types)
        return {name: _arrow_type(name, kind) for name, kind in given}


def _arrow_type(name: str, kind: Any) -> "pa.DataType":
    import pyarrow as pa

    if isinstance(kind, pa.DataType):
        return kind
    alias = getattr(kind, "__name__", kind)
    try:
        return pa.type_for_alias(_PYTHON_TYPES.get(alias, alias))
    except (ValueError, TypeError):
        raise UsageError(
            f'the schema gives {name!r} the type {kind!r}; use one such as int, str, "float32" or a pyarrow type'
        ) from None
