"""What happens to a Hadoop job's lines between its programs. The leader makes these without loading numpy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.api.streaming.hadoop.layout import KeyEnd, Layout

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs


@dataclass(frozen=True)
class Rejoin:
    """Lines that are read as a key and a value, and written with `separator` between the two."""

    key_end: KeyEnd
    separator: bytes

    def __call__(self, text: bytes) -> bytes:
        from mapducer.api.streaming.hadoop import fields

        return fields.rejoined(with_lf(text), self.key_end, self.separator)


def with_lf(text: bytes) -> bytes:
    """To Hadoop a lone CR ends a line too."""
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


class KeyedLines(NamedTuple):
    """The codec of a job's shuffle."""

    reducers: int
    layout: Layout

    def parse(self, text: bytes, combined: bool = False) -> "Pairs":
        from mapducer.api.streaming.hadoop import records

        key_end = self.layout.combined if combined else self.layout.mapped
        return records.parsed(with_lf(text), key_end, self.layout, self.reducers)

    def text(self, records: "Pairs") -> Iterable[Any]:
        from mapducer.api.streaming.hadoop.records import as_text

        return as_text(records, self.layout)
