"""Turning keys and results into lines of output."""

import re
from collections.abc import Callable, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, blame, brief
from mapducer.io.line_format import LineFormat
from mapducer.io.whole_text import PLAIN, WholeText
from mapducer.storage import buffers, columns
from mapducer.storage.columns import FLOAT, INT, STRING, Column
from mapducer.storage.pairs import Pairs
from mapducer.storage.weights import RUN_BYTES

_ROW_BYTES = 256  # counted for each line, so that a run of short ones ends too

Form = LineFormat | Callable[[Any, Any], str]
Reduce = Callable[[Any, Any], Any]


def texts(records: Iterable[Any]) -> Iterator[list[str]]:
    """Each record as text, in runs of about a megabyte."""
    whole = WholeText()
    run: list[str] = []
    size = 0
    for record in records:
        if type(record) is not str:
            record = record.decode() if isinstance(record, bytes) else whole.of(record)
        run.append(record)
        size += len(record) + _ROW_BYTES
        if size > RUN_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run


def lines_of(form: Form, keys: Column, results: Iterable[Any], reduce: Reduce | None = None) -> Iterator[Pairs]:
    """Each key with its line, in runs of about a megabyte.

    With `reduce`, `results` are each key's values. A result is formatted as soon as it is made, before the
    reducer can change it, and a reducer that yields gets a line for each thing yielded.
    """
    objects = columns.decode(keys)
    if isinstance(form, LineFormat):
        _refuse_line_breaks(form, keys, objects)
    line_of = _formatter(form)
    pattern, literals = (form.pattern, form.literals) if isinstance(form, LineFormat) else ("", None)
    before, between, after = literals or ("", "", "")
    quick = PLAIN if pattern and not _may_hold_objects(keys.type) else frozenset()
    run = _Run(keys)
    lines, size, key = run.lines, 0, None
    try:
        for key, result in zip(objects, results):
            if reduce:
                result = reduce(key, result)
            if type(result) in quick:
                line = f"{before}{key}{between}{result}{after}" if literals else pattern % (key, result)
            elif type(result) is not GeneratorType or not reduce:
                line = line_of(key, result)
            else:
                yield from run.add_several(line_of(key, item) for item in result)
                continue
            lines.append(line)
            if len(line) > _ROW_BYTES and (size := size + len(line)) > RUN_BYTES:
                yield run.take()
                size = 0
    except BaseException as error:
        blame(error, f"key {brief(key)}")
        raise
    if lines:
        yield run.take()


class _Run:
    """Lines that have not been passed on. One that is appended to `lines` is the only line of the next key."""

    def __init__(self, keys: Column) -> None:
        self.lines: list[str] = []
        self._keys = keys
        self._rows: list[int] = []  # the keys of the first lines
        self._next_row = self._size = 0

    def add_several(self, lines: Iterable[str]) -> Iterator[Pairs]:
        """Add all the lines of the next key, and give the runs that they fill."""
        self._rows += self._catch_up()
        row, self._next_row = self._next_row, self._next_row + 1
        for line in lines:
            self.lines.append(line)
            self._rows.append(row)
            self._size += len(line) + _ROW_BYTES
            if self._size > RUN_BYTES:
                yield self.take()

    def take(self) -> Pairs:
        rest = self._catch_up()
        keys = buffers.take(self._keys, [*self._rows, *rest]) if self._rows else self._keys[rest.start : rest.stop]
        pairs = Pairs(keys, utf8(self.lines))
        self.lines.clear()
        self._rows, self._size = [], 0
        return pairs

    def _catch_up(self) -> range:
        rest = range(self._next_row, self._next_row + len(self.lines) - len(self._rows))
        self._next_row = rest.stop
        return rest


def _formatter(form: Form) -> Callable[[Any, Any], str]:
    whole = WholeText()
    call, checked = whole.call, whole.checked
    if isinstance(form, LineFormat):
        fill = form.pattern[:-1].__mod__
        return lambda key, result: checked(call(fill, (key, result)), result, key) + "\n"

    def line_of(key: Any, result: Any) -> str:
        line = call(form, key, result)
        if not isinstance(line, str):
            raise UsageError(f"outputformat must return a str, not {brief(line)}")
        if type(result) in PLAIN and type(key) in PLAIN:
            return line if line.endswith("\n") else line + "\n"
        return checked(line.removesuffix("\n"), result, key) + "\n"

    return line_of


def _may_hold_objects(layout: Any) -> bool:
    if pa.types.is_struct(layout) or pa.types.is_list(layout):
        return any(
            field.name[0] == "@" or _may_hold_objects(field.type)
            for field in map(layout.field, range(layout.num_fields))
        )
    return bool(layout == columns.PICKLED)


def utf8(lines: list[str]) -> Column:
    try:
        return buffers.of_strings(lines)
    except UnicodeError:
        line = next(line for line in lines if re.search("[\ud800-\udfff]", line))
        raise UsageError(f"the line {brief(line)} holds a lone surrogate, which UTF-8 cannot store") from None


def _may_break_lines(keys: Column) -> bool:
    if keys.type == STRING:
        text = columns.text_of(keys)[0]
        return bool(text.min(initial=255) <= 13 and ((text == 10) | (text == 13)).any())
    return bool(keys.type == columns.PICKLED)  # the keys inside a tuple are written with escapes


def _refuse_line_breaks(form: LineFormat, keys: Column, objects: list[Any]) -> None:
    for key in objects if _may_break_lines(keys) else ():
        if re.search("[\n\r]", form.key_field % (key,)):
            error = UsageError(
                "the key holds a line break, which would forge a line of output. "
                'Strip it in mapfunc, or escape it with outputformat="%r %s" or a function that writes JSON'
            )
            blame(error, f"key {brief(key)}")
            raise error


def pairs_to_lines(form: Form, results: Pairs) -> Iterator[Pairs]:
    """As `lines_of`, but with no Python object for each line where the format and the types allow."""
    if isinstance(form, LineFormat) and form.literals and not _may_break_lines(results.keys):
        keys, values = _as_text(results.keys), _as_text(results.values)
        if keys is not None and values is not None:
            before, between, after = columns.encode(form.literals)
            joined = columns.compute(
                "binary_join_element_wise", before, keys, between, values, after, columns.encode([""])[0]
            )
            yield Pairs(results.keys, joined)
            return
    for run in results.runs():
        yield from lines_of(form, run.keys, columns.decode(run.values))


def _as_text(column: Column) -> Column | None:
    """`str` of each value, if Arrow can write it."""
    column = columns.widened(column)
    if columns.is_dense(column, STRING, INT):
        return buffers.cast(column, STRING)
    if not columns.is_dense(column, FLOAT):
        return None
    floats = buffers.numbers(column)
    endings = columns.encode(["", ".0"])
    suffixes = buffers.take(endings, (floats == np.floor(floats)).view(np.int8))
    text = columns.compute("binary_join_element_wise", buffers.cast(column, STRING), suffixes, endings[0])
    # Both give the shortest digits, but they turn to exponents at different sizes.
    odd = ~((np.abs(floats) >= 1e-4) & (np.abs(floats) < 1e10))
    return columns.compute(
        "replace_with_mask", text, buffers.of_numbers(odd), utf8(list(map(str, floats[odd].tolist())))
    )
