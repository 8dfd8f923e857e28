"""Turning keys and results into lines of output."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from mapducer.base.errors import UsageError, blame, brief
from mapducer.io.line_format import LineFormat
from mapducer.storage import columns
from mapducer.storage.columns import FLOAT, INT, STRING, Column
from mapducer.storage.drain import Pace
from mapducer.storage.pairs import Pairs


def whole_text(write: Callable[[Any], str], result: Any) -> str:
    """`write(result)`, with any numpy arrays in it given in full and on one line."""
    with np.printoptions(threshold=sys.maxsize, linewidth=sys.maxsize, floatmode="unique"):
        return re.sub(r"\n+ +", " ", write(result))


def texts(records: Iterable[Any]) -> Iterator[list[str]]:
    """Each record as text, in runs."""
    records, pace = iter(records), Pace()
    while run := [record if type(record) is str else _text(record) for record in islice(records, pace.count)]:
        pace.took(sum(map(len, run)))
        yield run


def _text(record: Any) -> str:
    text = record.decode() if isinstance(record, bytes) else str(record)
    return whole_text(str, record) if _shows_array(record, text) else text


def _shows_array(value: object, text: str) -> bool:
    return isinstance(value, np.ndarray) or ("array(" in text and not isinstance(value, str | bytes))


def to_lines(
    form: LineFormat | Callable[[Any, Any], str],
    keys: Column,
    results: Sequence[Any],
    reduce: Callable[[Any, Any], Any] | None = None,
) -> Pairs:
    """Each key with its line. With `reduce`, a result is formatted as soon as that function has made it."""
    lines = []
    objects = columns.decode(keys)
    try:
        if isinstance(form, LineFormat):
            _refuse_line_breaks(form, keys, objects)
            pattern = form.pattern
            for key, result in zip(objects, results):
                if reduce:
                    result = reduce(key, result)
                line = pattern % (key, result)
                if type(result) is not str and _shows_array(result, line):
                    line = whole_text(pattern.__mod__, (key, result))
                lines.append(line)
        else:
            for key, result in zip(objects, results):
                line = form(key, reduce(key, result) if reduce else result)
                if not isinstance(line, str):
                    raise UsageError(f"outputformat must return a str, not {brief(line)}")
                lines.append(line if line.endswith("\n") else line + "\n")
    except BaseException as error:
        blame(error, f"key {brief(objects[len(lines)])}")
        raise
    return Pairs(keys, utf8(lines))


def utf8(lines: list[str]) -> Column:
    try:
        return pa.array(lines, STRING)
    except UnicodeError as error:
        line = getattr(error, "object", "")
        raise UsageError(f"the line {brief(line)} holds a lone surrogate, which UTF-8 cannot store") from None


def _may_break_lines(keys: Column) -> bool:
    if keys.type == STRING:
        text = columns.text_of(keys)[0]
        return bool(((text == 10) | (text == 13)).any())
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


def results_to_lines(form: LineFormat | Callable[[Any, Any], str], results: Pairs) -> Pairs:
    """As `to_lines`, but with no Python object for each line where the format and the types allow."""
    if isinstance(form, LineFormat) and form.literals and not _may_break_lines(results.keys):
        keys, values = _as_text(results.keys), _as_text(results.values)
        if keys is not None and values is not None:
            before, between, after = map(pa.scalar, form.literals)
            joined = columns.compute("binary_join_element_wise", before, keys, between, values, after, pa.scalar(""))
            return Pairs(results.keys, joined)
    return Pairs.concat(to_lines(form, run.keys, columns.decode(run.values)) for run in results.runs())


def _as_text(column: Column) -> Column | None:
    """`str` of each value, if Arrow can write it."""
    if columns.is_dense(column, STRING, INT):
        return column.cast(STRING)
    if not columns.is_dense(column, FLOAT):
        return None
    floats = column.to_numpy()
    suffixes = pa.array(["", ".0"]).take((floats == np.floor(floats)).view(np.int8))
    text = columns.compute("binary_join_element_wise", column.cast(STRING), suffixes, pa.scalar(""))
    # Both give the shortest digits, but they turn to exponents at different sizes.
    odd = ~((np.abs(floats) >= 1e-4) & (np.abs(floats) < 1e10))
    return columns.compute("replace_with_mask", text, pa.array(odd), utf8(list(map(str, floats[odd].tolist()))))
