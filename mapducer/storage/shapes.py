"""The engine's only loop over single records, generated for the shape that the records turn out to have.

For pairs such as ("ann", (3, 0.5)) the loop checks each part's type, and appends it to one of three lists. So no
record is copied or walked again, and each list becomes a column in one call. A record of another shape ends the
loop, and the shape is widened to fit it. A part that fits no one type is `object`, and is snapshotted.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from mapducer.storage import columns, weights
from mapducer.storage.columns import IMMUTABLE, WIDEST_ROW, Column

_WIDEST = WIDEST_ROW, WIDEST_ROW, 8  # at each depth, which bounds the length of a loop
_SHORT = 256  # a whole run of shorter strings is light, so they need not be added up


class Fields(NamedTuple):
    """Tuples of one length or, with `names`, dicts with those keys in that order."""

    parts: tuple["Shape", ...]
    names: tuple[str, ...] | None = None


class Arrays(NamedTuple):
    """Numeric arrays of one dtype and shape."""

    dtype: str
    shape: tuple[int, ...]


Shape: TypeAlias = Fields | Arrays | type


def shape_of(value: Any, depth: int = 0) -> Shape:
    kind = type(value)
    if kind in IMMUTABLE:
        return kind
    if kind is np.ndarray and value.dtype.kind in "biufc" and value.size and value.ndim:
        return Arrays(value.dtype.str, value.shape)
    if kind in (tuple, dict) and depth < len(_WIDEST) and 0 < len(value) <= _WIDEST[depth]:
        if kind is tuple:
            return Fields(tuple(shape_of(item, depth + 1) for item in value))
        if all(type(name) is str and name.isprintable() for name in value):
            return Fields(tuple(shape_of(item, depth + 1) for item in value.values()), tuple(value))
    return object


def either(first: Shape, second: Shape) -> Shape:
    """The narrowest shape that fits the records of both."""
    if not (isinstance(first, Fields) and isinstance(second, Fields)):
        return first if first == second else object
    if first.names != second.names or len(first.parts) != len(second.parts):
        return object
    return Fields(tuple(map(either, first.parts, second.parts)), first.names)


def column_of(shape: Shape, lists: Iterator[list[Any]]) -> Column:
    """The records that a loop has put in `lists`."""
    if isinstance(shape, Fields):
        fields = [column_of(part, lists) for part in shape.parts]
        if shape.names:
            return pa.StructArray.from_arrays(fields, [f".{name}" for name in shape.names])
        return columns.tuples(fields)
    if isinstance(shape, Arrays):
        return columns.arrays(np.frombuffer(b"".join(next(lists)), shape.dtype).reshape(-1, *shape.shape))
    return columns.encode(next(lists), None if shape is object else shape)


class Loop(NamedTuple):
    """`run(records, *lists)` appends each record's parts to `width` lists, until they hold a run's bytes.

    It gives the bytes in the big parts, and a list of the record that did not fit, if one came.
    """

    run: Callable[..., tuple[int, list[Any]]]
    width: int


@lru_cache(maxsize=256)
def loop_for(shape: Shape, of_pairs: bool) -> Loop:
    """With `of_pairs`, a list or any kind of tuple may stand for the outermost tuple."""
    source = _Source()
    source.add(shape, "record", any_sequence=of_pairs)
    lists = [f"list{at}" for at in range(len(source.kept))]
    body = [*source.checks, *(f"{name}.append({part})" for name, part in zip(lists, source.kept)), *source.sums]
    lines = [f"def run(records, {', '.join(lists)}):", " size = 0", " for record in records:"]
    text = "\n".join([*lines, *(f"  {line}" for line in body), " return size, []"])
    exec(compile(text, __file__.removesuffix(".py") + " loop", "exec"), source.names)
    return Loop(source.names["run"], len(lists))


class _Source:
    """The three parts of a loop's body. A record is checked whole before any of it is kept."""

    def __init__(self) -> None:
        self.checks: list[str] = []
        self.kept: list[str] = []
        self.sums: list[str] = []
        self.names: dict[str, Any] = {kind.__name__: kind for kind in (*IMMUTABLE, np.ndarray)}
        self.names |= {"snapshot": columns.snapshot, "size_of": weights.size_of, "IMMUTABLE": IMMUTABLE}
        self.names["SMALL"] = IMMUTABLE - {str, bytes}
        self._numbers = count()

    def add(self, shape: Shape, name: str, any_sequence: bool = False) -> None:
        miss = "return size, [record]"
        if isinstance(shape, Fields):
            parts = [f"part{next(self._numbers)}" for _ in shape.parts]
            if shape.names:
                self.checks.append(f"if type({name}) is not dict or tuple({name}) != {shape.names!r}: {miss}")
            else:
                other = f" and not isinstance({name}, (tuple, list))" * any_sequence
                self.checks.append(f"if type({name}) is not tuple{other}: {miss}")
            self.checks += [f"try: {', '.join(parts)}, = {name}{'.values()' * bool(shape.names)}"]
            self.checks += [f"except ValueError: {miss}"]
            for part, part_name in zip(shape.parts, parts):
                self.add(part, part_name)
        elif isinstance(shape, Arrays):
            self.names[f"{name}_dtype"] = np.dtype(shape.dtype)
            differs = f"{name}.dtype != {name}_dtype or {name}.shape != {shape.shape}"
            self.checks.append(f"if type({name}) is not ndarray or {differs}: {miss}")
            self.kept.append(f"{name}.tobytes()")
            if (nbytes := np.dtype(shape.dtype).itemsize * int(np.prod(shape.shape))) > _SHORT:
                self._count(str(nbytes))
        elif shape is object:
            self.checks.append(f"{name}_kept = {name} if type({name}) in IMMUTABLE else snapshot({name})")
            self.kept.append(f"{name}_kept")
            self._count(f"size_of({name}_kept)", f"type({name}) not in SMALL and ")
        else:
            self.checks.append(f"if type({name}) is not {shape.__name__}: {miss}")
            self.kept.append(name)
            if shape in (str, bytes):
                self._count(f"len({name})", f"len({name}) > {_SHORT} and ")

    def _count(self, size: str, condition: str = "") -> None:
        self.sums.append(f"if {condition}(size := size + {size}) > {weights.RUN_BYTES}: break")
