"""JSON Lines. msgspec does the work; whatever it refuses is left to `json`, so the values are `json.loads`'s."""

import io
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

from mapducer.base.errors import UsageError, brief
from mapducer.base.units import KIB
from mapducer.io.formats.base import Format
from mapducer.io.source import Source

if TYPE_CHECKING:
    import pyarrow as pa


class Checked(list[Any]):
    """Records made of a column that `is_json`, which need no further check."""


@dataclass(kw_only=True)
class JsonLines(Format):
    """A JSON value on each line that is not blank.

    Each record is written as it is, unless there is a `schema`. `default` is as in `json.dumps`: a function such as
    `str`, for values that JSON has no type for.
    """

    default: Callable[[Any], Any] | None = None

    default_suffix = ".jsonl"

    @property
    def splittable(self) -> bool:
        """Always, at line ends."""
        return True

    @property
    def tabular(self) -> bool:
        """Only with a `schema`."""
        return self.schema is not None

    def read(self, source: Source) -> Iterator[Any]:
        from msgspec.json import Decoder

        decoder, types = Decoder(), self.types()
        decode = decoder.decode
        for block in source.blocks(128 * KIB):
            first_line = source.line
            try:
                count = len(block) > 16 * KIB and _object_lines(block)
                if not count or len(records := decoder.decode_lines(block)) != count:
                    records = list(map(decode, io.BytesIO(block)))
                source.line += len(records)
            except _refusals():
                records = list(_one_by_one(block, decode, source))
            if types and records:
                try:
                    _set_types(records, types)
                except UsageError:
                    source.line = first_line
                    for record in _one_by_one(block, decode, source):
                        try:
                            _set_types([record], types)
                        except UsageError as error:
                            raise source.bad_record(str(error)) from None
                    raise
            yield records

    def write(self, file: IO[bytes], chunks: Iterable[Any], schema: "pa.Schema | None") -> None:
        from msgspec.json import Encoder

        encode = Encoder().encode_lines
        for chunk in chunks:
            if isinstance(chunk, Checked):
                file.write(encode(chunk))
            elif isinstance(chunk, list):
                file.write(_if_unchanged(chunk, encode) or self._encode_checked(chunk, encode))
            else:
                from mapducer.io.formats.tables import to_rows

                rows = to_rows(chunk)
                file.write(encode(rows) if all(map(is_json, chunk.columns)) else self._encode_checked(rows, encode))

    def _encode_checked(self, records: list[Any], encode: Callable[[list[Any]], bytes]) -> bytes:
        plain = [self._plain(record, "a record") for record in records]
        try:
            return encode(plain)
        except UnicodeError:  # a lone surrogate, which JSON can escape
            return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in plain).encode()

    def _plain(self, value: Any, place: str) -> Any:
        """The value in JSON's own types."""
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, float):
            if math.isfinite(value):
                return float(value)
            raise UsageError(f'{place} holds {value}, which JSON has no number for; give None, or write "parquet"')
        if isinstance(value, list | tuple):
            return [self._plain(item, place) for item in value]
        if isinstance(value, dict):
            for name in value:
                if not isinstance(name, str):
                    raise UsageError(f"{place} has the dict key {brief(name)}, but JSON's keys are strings; use str()")
            return {str.__str__(name): self._plain(item, f"the field {name!r}") for name, item in value.items()}
        if type(value).__module__ == "numpy" and value.dtype.kind in "biufU":
            return self._plain(value.tolist(), place)
        if self.default:
            made = _whole_text().call(self.default, value)
            return self._plain(_whole_text().checked(made, value) if isinstance(made, str) else made, place)
        raise UsageError(
            f"{place} holds the {type(value).__name__} {brief(value)}, which JSON has no type for. "
            'Convert it, or use JsonLines(default=str), or write "parquet" or "pickle"'
        )


def _refusals() -> tuple[type[Exception], ...]:
    from msgspec import MsgspecError

    return MsgspecError, TypeError, ValueError, RecursionError


@cache
def _whole_text() -> Any:
    from mapducer.io.whole_text import WholeText

    return WholeText()


def _object_lines(block: bytes) -> int:
    """The number of lines, if one object ends and another starts at each break. So no value spans two. If not, 0."""
    import numpy as np

    data = np.frombuffer(block, np.uint8)
    breaks = np.flatnonzero(data[:-1] == ord("\n"))
    return len(breaks) + 1 if (data[breaks - 1] == ord("}")).all() and (data[breaks + 1] == ord("{")).all() else 0


def _one_by_one(block: bytes, decode: Callable[[bytes], Any], source: Source) -> Iterator[Any]:
    for line in block.splitlines():
        try:
            if line:
                yield decode(line)
        except _refusals():
            text = source.decode(line).lstrip("\ufeff")  # `cat` leaves each file's BOM in place
            try:
                if text.strip():
                    yield json.loads(text)
            except (ValueError, RecursionError) as error:
                reason = f"{error.msg}, at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                raise source.bad_record(
                    f"{brief(text)} is not JSON ({reason}). JSON Lines has one whole value a line; "
                    "for one document a file, read the whole text and use json.loads"
                ) from None
        source.line += 1


def _set_types(records: list[Any], types: dict[str, "pa.DataType"]) -> None:
    """Give each record the fields that the schema names, with its types."""
    from mapducer.io.formats.tables import to_batches, to_rows

    for record in records:
        if not isinstance(record, dict):
            raise UsageError(f"{brief(record)} is not an object, so it has none of the schema's fields")
    named = [{name: record.get(name) for name in types} for record in records]
    for record, typed in zip(records, chain.from_iterable(map(to_rows, to_batches(named, types)))):
        record.update(typed)


def _if_unchanged(records: list[Any], encode: Callable[[list[Any]], bytes]) -> bytes | None:
    """msgspec would write a NaN as null and a set as a list, so its text counts only if it reads back the same."""
    from msgspec.json import Decoder

    try:
        text = encode(records)
        return text if Decoder().decode_lines(text) == records else None
    except _refusals():
        return None


def is_json(column: "pa.Array") -> bool:
    """Whether JSON has a type for every value."""
    import pyarrow as pa

    from mapducer.io.formats.tables import is_text

    kind, types = column.type, pa.types
    if types.is_struct(kind):
        return all(map(is_json, column.flatten()))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return is_json(column.flatten())
    if types.is_float64(kind) or types.is_float32(kind):
        import pyarrow.compute as pc

        return bool(pc.all(pc.is_finite(column), min_count=0).as_py())
    return bool(is_text(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind))
