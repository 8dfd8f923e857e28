"""`-reducer aggregate`: each key is `FUNCTION:name`, and its values are folded by that function."""

import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from mapducer.base.errors import UsageError, brief
from mapducer.io.splits import FileSplit
from mapducer.plan.interfaces import Task

SEPARATOR = b"\r"  # between the keys and values that it is given, as neither can hold one


def _double(number: float) -> str:
    """As Java prints it."""
    if not math.isfinite(number):
        return str(Decimal(number))
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, exponent = f"{Decimal(repr(number)):E}".split("E")
    whole, _, fraction = digits.partition(".")
    return f"{whole}.{fraction.rstrip('0') or 0}E{int(exponent)}"


def _histogram(values: Iterator[bytes]) -> str:
    """Of how often each value occurs: how many values, the least, median, most, mean and standard deviation."""
    times: dict[bytes, int] = {}
    for text in values:
        value, count = text.rsplit(b"\t", 1) if b"\t" in text else (text, b"1")
        times[value] = times.get(value, 0) + int(count)
    counts = sorted(times.values())
    mean, squares = sum(counts) / len(counts), 0.0
    for each in counts:
        squares += (each - mean) * (each - mean)
    spread = _double(mean), _double(math.sqrt(squares / len(counts)))
    return "\t".join(map(str, (len(counts), counts[0], counts[len(counts) // 2], counts[-1], *spread)))


_FUNCTIONS: dict[str, Callable[[Iterator[bytes]], object]] = {
    "LongValueSum": lambda values: sum(map(int, values)),
    "LongValueMax": lambda values: max(map(int, values)),
    "LongValueMin": lambda values: min(map(int, values)),
    "DoubleValueSum": lambda values: _double(math.fsum(map(float, values))),
    "StringValueMax": max,
    "StringValueMin": min,
    "UniqValueCount": lambda values: sum(1 for _ in groupby(values)),  # they arrive sorted
    "ValueHistogram": _histogram,
}
_BY_NAME = {name.lower().encode(): function for name, function in _FUNCTIONS.items()}


class Aggregate(NamedTuple):
    separator: bytes  # in the output

    def run(self, stdin: Iterable[Any], task: Task, split: FileSplit | None = None) -> Iterator[bytes]:
        pairs = (line.split(SEPARATOR) for text in stdin for line in bytes(text).split(b"\n")[:-1])
        held = bytearray()
        for key, same in groupby(pairs, itemgetter(0)):
            held += self._line(key, map(itemgetter(1), same))
            if len(held) >= task.space.budget.chunk:
                yield bytes(held)
                held.clear()
        yield bytes(held)

    def _line(self, key: bytes, values: Iterator[bytes]) -> bytes:
        kind, colon, name = key.partition(b":")
        if not colon or kind.lower() not in _BY_NAME:
            raise UsageError(
                f"for -reducer aggregate a key must be FUNCTION:name, with one of {', '.join(_FUNCTIONS)}; "
                f"not {brief(key.decode(errors='replace'))}"
            )
        try:
            result = _BY_NAME[kind.lower()](values)
        except ValueError as error:
            raise UsageError(f"a value of {brief(key.decode(errors='replace'))} is not a number: {error}") from None
        return name + self.separator + (result if isinstance(result, bytes) else str(result).encode()) + b"\n"
