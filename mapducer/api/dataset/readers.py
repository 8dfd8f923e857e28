"""File formats: each reader turns an open file into runs of records."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, Any

from mapducer.base.errors import UsageError, brief
from mapducer.connectors.splits import Split, SplitReader

Reader = Callable[[str, IO[Any]], Iterable[list[Any]]]

_RUN_BYTES = 1 << 16
_RUN_ROWS = 512


def read(reader: Reader, encoding: str | None, splits: list[Split]) -> Iterator[list[Any]]:
    with SplitReader(encoding).each(splits) as handles:
        for path, handle in handles:
            yield from reader(path, handle)


def lines(_: str, handle: IO[str]) -> Iterator[list[str]]:
    while text := handle.read(_RUN_BYTES):
        yield (text + handle.readline()).removesuffix("\n").split("\n")


def byte_lines(path: str, handle: IO[str]) -> Iterator[list[bytes]]:
    """For a handle in Latin-1, which passes every byte through."""
    return ([line.encode("latin-1") for line in run] for run in lines(path, handle))


def whole(path: str, handle: IO[Any]) -> list[list[Any]]:
    return [[(path, handle.read())]]


def json_lines(path: str, handle: IO[str]) -> Iterator[list[Any]]:
    for run in lines(path, handle):
        try:
            yield [json.loads(line) for line in run if line and not line.isspace()]
        except json.JSONDecodeError as error:
            raise UsageError(
                f"the line {brief(error.doc)} is not JSON ({error.msg}, at column {error.colno}). jsonFile reads "
                "JSON Lines, one whole value a line; for one document a file, use wholeTextFiles and json.loads"
            ) from None


def csv_rows(sep: str, skip: int, _: str, handle: IO[str]) -> Iterator[list[dict[str, str]]]:
    csv.field_size_limit(2**31 - 1)
    parser = csv.reader(islice(handle, skip, None), delimiter=sep, strict=True)
    rows = filter(None, parser)  # a blank line is no row

    def fault(problem: str) -> UsageError:
        return UsageError(f"line {skip + parser.line_num}: {problem}")

    def misfit(row: list[str]) -> dict[str, str]:
        raise fault(
            f"the row {brief(row)} has {len(row)} fields, but the header {brief(header)} has {len(header)}. "
            f"If the separator is not {sep!r}, set sep=; if lines come before the header, set skip="
        )

    try:
        header = next(rows, [])
        if problem := _header_problem(header, sep):
            raise fault(problem)
        width = len(header)
        # A spreadsheet saves an empty row as a line of separators.
        while run := [
            dict(zip(header, row)) if len(row) == width else misfit(row)
            for row in islice(filter(any, rows) if width > 1 else rows, _RUN_ROWS)
        ]:
            yield run
    except csv.Error as error:
        raise fault(f"{error}. Check the quotes there, and sep=") from None


def _header_problem(header: list[str], sep: str) -> str | None:
    for other in ";\t,|".replace(sep, ""):
        if len(header) == 1 and other in header[0]:
            fix = f"set sep={other!r}, or skip= if it is a title"
            return f"the header {brief(header[0])} is one column but holds {other!r}; {fix}"
    repeated = [name for name, times in Counter(header).items() if times > 1]
    if repeated:
        return f"the header names {repeated[0]!r} more than once; if lines come before the real header, set skip="
    return None
