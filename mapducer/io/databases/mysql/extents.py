"""Choosing column types that lose nothing of a result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from mapducer.base.errors import UsageError

LONGEST_INDEXED = 768  # characters of utf8mb4 in InnoDB's 3072-byte index entry
MOST_PLACES = 30  # of a DECIMAL column
_SIZES = ("length", "biggest", "scale", "biggest_float")


@dataclass
class Extent:
    """What a column must hold."""

    kinds: set[type] = field(default_factory=set)
    length: int = 0  # of the longest string
    biggest: int = 0  # the greatest whole part of an exact number
    scale: int = 0
    biggest_float: int = 0

    @staticmethod
    def of(values: Sequence[Any]) -> "Extent":
        extent = Extent()
        for kind in set(map(type, values)):
            alike: list[Any] = [value for value in values if type(value) is kind]
            extent.kinds.add(next(base for base in (int, float, Decimal, str, bytes, kind) if issubclass(kind, base)))
            if issubclass(kind, str | bytes):
                extent.length = max(extent.length, *map(len, alike))
            elif issubclass(kind, int | float | Decimal):
                extent |= Extent._of_numbers(alike)
        return extent

    @staticmethod
    def _of_numbers(alike: list[Any]) -> "Extent":
        first = alike[0]
        if not isinstance(first, int) and not all(
            map(math.isfinite if isinstance(first, float) else Decimal.is_finite, alike)
        ):
            raise UsageError("a result is NaN or infinite, which MySQL cannot store; give None in its place")
        biggest = max(int(max(alike)), -int(min(alike)))
        if isinstance(first, float):  # a double has at most 17 digits
            return Extent(biggest_float=biggest, scale=max(0, 16 - math.floor(math.log10(_least(alike)))))
        scale = max(0, *(-value.as_tuple().exponent for value in alike)) if isinstance(first, Decimal) else 0
        return Extent(biggest=biggest, scale=scale)

    def __or__(self, other: "Extent") -> "Extent":
        sizes = (max(getattr(self, name), getattr(other, name)) for name in _SIZES)
        return Extent(self.kinds | other.kinds, *sizes)

    def widened_by(self, example: "Extent") -> "Extent":
        """An example stands in for a column of NULLs, and gives decimals the places that a later run may need."""
        wider = self | example
        decimals = Decimal in self.kinds & example.kinds and wider.number_type()
        return wider if decimals or self.kinds <= {type(None)} else self

    def number_type(self) -> str | None:
        kinds = self.kinds - {type(None)}
        if kinds <= {int} and self.biggest < 2**63:
            return "BIGINT"
        if kinds <= {int, float} and self.biggest <= 2**53:
            return "DOUBLE"
        biggest = max(self.biggest, self.biggest_float)
        if kinds <= {int, float, Decimal} and self.scale <= MOST_PLACES and biggest < 10 ** (65 - self.scale):
            return f"DECIMAL(65, {self.scale})"
        return None

    def text_type(self, collation: str, indexed: bool) -> str:
        short = indexed and self.length <= LONGEST_INDEXED
        if bytes in self.kinds:
            return f"VARBINARY({4 * LONGEST_INDEXED})" if short else "LONGBLOB"
        return f"{f'VARCHAR({LONGEST_INDEXED})' if short else 'LONGTEXT'} CHARACTER SET utf8mb4 COLLATE {collation}"


def _least(floats: list[float]) -> float:
    return min(filter(None, map(abs, floats)), default=1.0)
