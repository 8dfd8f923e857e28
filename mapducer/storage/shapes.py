"""The engine's only loop over single records, generated for the shape that the records turn out to have.

For pairs such as ("ann", (3, 0.5)) the loop checks each part's type, and appends it to one of three lists. So no
record is copied or walked again, and each list becomes a column in one call. A record of another shape ends the
loop, and the shape is widened to fit it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from mapducer.storage import buffers, columns, snapshots, weights
from mapducer.storage.columns import Column
from mapducer.storage.snapshots import IMMUTABLE, WIDEST_ROW

_WIDEST = WIDEST_ROW, WIDEST_ROW, 8  # at each depth, which bounds the length of a loop
_SHORT = 256  # a whole run of records with less text than this is light, so theirs need not be added up
_UNSIZED = IMMUTABLE - {str, bytes}
_CONSTANTS = None, 1, "1"
_MISS = "return size, [record]"

Lists = Iterator[list[Any]]


class _Source:
    """The body of a loop. A record is checked whole before any of it is kept."""

    def __init__(self) -> None:
        self.checks: list[str] = []
        self.keeps: list[str] = []
        self.sizes: list[str] = []
        self.values: dict[str, Any] = {"type": type, "len": len}  # local variables are the quickest to read
        self._numbers = count()

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def of(self, value: Any) -> str:
        self.values[name := self.name()] = value
        return name

    def miss_if(self, condition: str) -> None:
        self.checks.append(f"if {condition}: {_MISS}")

    def miss_on(self, error: str, statement: str) -> None:
        self.checks += [f"try: {statement}", f"except {error}: {_MISS}"]

    def keep(self, expression: str, method: str = "append") -> None:
        self.keeps.append(f"list{len(self.keeps)}.{method}({expression})")


class Shape(ABC):
    @abstractmethod
    def write(self, source: _Source, name: str) -> None:
        """Add the lines that take the value in the variable `name`."""

    @abstractmethod
    def column(self, lists: Lists, rows: int) -> Column:
        """The values that those lines have put in the next lists."""

    def either(self, other: "Shape") -> "Shape":
        """The narrowest shape that fits the values of both."""
        return self if self == other else _Anything()


@dataclass(frozen=True)
class _Anything(Shape):
    def write(self, source: _Source, name: str) -> None:
        kept, snapshot, unsized = source.name(), source.of(snapshots.snapshot), source.of(_UNSIZED)
        source.checks.append(f"{kept} = {name} if type({name}) in {source.of(IMMUTABLE)} else {snapshot}({name})")
        source.keep(kept)
        source.sizes.append(f"(0 if type({name}) in {unsized} else {source.of(weights.size_of)}({kept}))")

    def column(self, lists: Lists, rows: int) -> Column:
        return columns.encode(next(lists))


@dataclass(frozen=True)
class _Scalars(Shape):
    kind: type
    optional: bool = False  # some are None

    def write(self, source: _Source, name: str) -> None:
        source.miss_if(f"type({name}) is not {source.of(self.kind)}" + f" and {name} is not None" * self.optional)
        source.keep(name)
        if self.kind not in _UNSIZED:
            source.sizes.append(f"len({name} or ())" if self.optional else f"len({name})")

    def column(self, lists: Lists, rows: int) -> Column:
        return columns.with_nones(next(lists), self.kind) if self.optional else columns.encode(next(lists), self.kind)

    def either(self, other: Shape) -> Shape:
        if not isinstance(other, _Scalars | _Constant) or len(kinds := {self.kind, other.kind} - {type(None)}) != 1:
            return _Anything()
        return _Scalars(kinds.pop(), self.optional or self.kind is not other.kind)


@dataclass(frozen=True)
class _Constant(Shape):
    """One object over and over, as in a job that counts."""

    kind: type
    value: Any

    def write(self, source: _Source, name: str) -> None:
        source.miss_if(f"{name} is not {source.of(self.value)}")

    def column(self, lists: Lists, rows: int) -> Column:
        return columns.repeated(self.value, rows)

    def either(self, other: Shape) -> Shape:
        return self if self == other else _Scalars(self.kind).either(other)


@dataclass(frozen=True)
class _Fields(Shape):
    """Tuples of one length or, with `names`, dicts with those keys in that order."""

    parts: tuple[Shape, ...]
    names: tuple[str, ...] | None = None
    any_sequence: bool = False  # a list or any kind of tuple may stand for the tuple

    def write(self, source: _Source, name: str) -> None:
        parts = [source.name() for _ in self.parts]
        if self.any_sequence:
            source.miss_if(f"{name}.__class__ is not {source.of(tuple)} and not isinstance({name}, (tuple, list))")
        else:
            source.miss_if(f"type({name}) is not {source.of(dict if self.names else tuple)}")
        source.miss_on("ValueError", f"{', '.join(parts)}, = {name}")
        for part_name, key in zip(parts, self.names or ()):  # a dict gives its keys
            source.miss_if(f"{part_name} != {source.of(key)}")
            source.checks.append(f"{part_name} = {name}[{part_name}]")
        for part, part_name in zip(self.parts, parts):
            part.write(source, part_name)

    def column(self, lists: Lists, rows: int) -> Column:
        fields = [part.column(lists, rows) for part in self.parts]
        return columns.dicts(fields, self.names) if self.names else columns.tuples(fields)

    def either(self, other: Shape) -> Shape:
        if not isinstance(other, _Fields) or (self.names, len(self.parts)) != (other.names, len(other.parts)):
            return _Anything()
        return _Fields(tuple(a.either(b) for a, b in zip(self.parts, other.parts)), self.names, self.any_sequence)


@dataclass(frozen=True)
class _Arrays(Shape):
    dtype: str
    shape: tuple[int, ...]
    nbytes: int

    def write(self, source: _Source, name: str) -> None:
        dtype = source.of(np.dtype(self.dtype))
        differs = f"({name}.dtype is not {dtype} and {name}.dtype != {dtype}) or {name}.shape != {self.shape}"
        source.miss_if(f"type({name}) is not {source.of(np.ndarray)} or {differs}")
        source.keep(f"{name}.tobytes()")
        if self.nbytes > _SHORT:
            source.sizes.append(str(self.nbytes))

    def column(self, lists: Lists, rows: int) -> Column:
        return columns.arrays(np.frombuffer(b"".join(next(lists)), self.dtype).reshape(rows, *self.shape))


@dataclass(frozen=True)
class _Lists(Shape):
    """Lists of strings, or of values that have no length."""

    of_text: bool

    def write(self, source: _Source, name: str) -> None:
        source.miss_if(f"type({name}) is not {source.of(list)}")
        if self.of_text:  # joining them is the quickest way to check and measure them
            source.miss_on("TypeError", f"{(joined := source.name())} = ' '.join({name})")
            source.sizes.append(f"len({joined})")
        else:
            source.miss_if(f"not {source.of(_UNSIZED.issuperset)}(map(type, {name}))")
            source.sizes.append(f"len({name}) * 32")
        source.keep(f"len({name})")
        source.keep(name, "extend")

    def column(self, lists: Lists, rows: int) -> Column:
        return columns.lists(buffers.packed("i", next(lists)), columns.encode(next(lists)))


def shape_of(value: Any, depth: int = 0) -> Shape:
    kind = type(value)
    if kind in IMMUTABLE and any(value is constant for constant in _CONSTANTS):
        return _Constant(kind, value)
    if kind in IMMUTABLE:
        return _Scalars(kind)
    if kind is np.ndarray and value.dtype.kind in "biufc" and value.size and value.ndim:
        return _Arrays(value.dtype.str, value.shape, value.nbytes)
    if kind is list and ((kinds := set(map(type, value))) <= {str} or kinds <= _UNSIZED):
        return _Lists(kinds <= {str})
    if kind in (tuple, dict) and depth < len(_WIDEST) and 0 < len(value) <= _WIDEST[depth]:
        if kind is tuple:
            return _Fields(tuple(shape_of(item, depth + 1) for item in value))
        if all(type(name) is str and name.isprintable() for name in value):
            return _Fields(tuple(shape_of(item, depth + 1) for item in value.values()), tuple(value))
    return _Anything()


def shape_of_pair(key: Any, value: Any) -> Shape:
    return _Fields((shape_of(key, 1), shape_of(value, 1)), any_sequence=True)


class Loop(NamedTuple):
    """`run(records, *lists)` appends each record's parts to `width` lists, until they hold a run's bytes.

    It gives the bytes in the big records, and a list of the record that did not fit, if one came. The first list
    has an item for each record.
    """

    run: Callable[..., tuple[int, list[Any]]]
    width: int


@lru_cache(maxsize=256)
def loop_for(shape: Shape) -> Loop:
    source = _Source()
    shape.write(source, "record")
    if not source.keeps:
        source.keep("None")
    body = [*source.checks, *source.keeps]
    if size := " + ".join(source.sizes):
        body.append(f"if {size} > {_SHORT} and (size := size + {size}) > {weights.RUN_BYTES}: break")
    parameters = [*(f"list{at}" for at in range(len(source.keeps))), *(f"{name}={name}" for name in source.values)]
    lines = [f"def run(records, {', '.join(parameters)}):", " size = 0", " for record in records:"]
    text = "\n".join([*lines, *(f"  {line}" for line in body), " return size, []"])
    exec(compile(text, __file__.removesuffix(".py") + " loop", "exec"), names := dict(source.values))
    return Loop(names["run"], len(source.keeps))
