"""CSV files as dicts of strings."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from mapducer.base.errors import UsageError, brief

_RUN_ROWS = 512


def csv_rows(sep: str, skip: int, _: str, handle: IO[str]) -> Iterator[list[dict[str, str]]]:
    lines = islice(handle, skip, None)
    before, first = next(((at, line) for at, line in enumerate(lines, skip) if line.strip(f"{sep} \n")), (0, ""))
    # Where the header has a space after every separator, that is the file's style and not part of the values.
    spaced = 0 < first.count(sep) == first.count(f"{sep} ")
    csv.field_size_limit(2**31 - 1)
    parser = csv.reader(chain([first], lines), delimiter=sep, skipinitialspace=spaced, strict=True)
    try:
        header = _checked([name.strip() for name in next(parser, [])], sep)
        records = _records(parser, header, sep)
        while run := list(islice(records, _RUN_ROWS)):
            yield run
    except csv.Error as error:
        raise UsageError(f"line {before + parser.line_num}: {error}. Check the quotes there, and sep=") from None
    except UsageError as error:
        raise UsageError(f"line {before + parser.line_num}: {error}") from None


def _checked(header: list[str], sep: str) -> list[str]:
    for other in ";\t,|".replace(sep, ""):
        if len(header) == 1 and other in header[0]:
            raise UsageError(
                f"the header {brief(header[0])} is one column but holds {other!r}; "
                f"set sep={other!r}, or skip= if it is a title"
            )
    for name, times in Counter(header).items():
        if times > 1:
            raise UsageError(f"the header names {name!r} more than once; if lines come before the real one, set skip=")
    return header


def _records(rows: Iterator[list[str]], header: list[str], sep: str) -> Iterator[dict[str, str]]:
    ends_in_separator = header[-1:] == [""]
    for row in rows:
        if not "".join(row).strip() and (len(header) > 1 or not row):  # blank, or a spreadsheet's empty row
            continue
        if len(row) != len(header) or (ends_in_separator and row[-1]):
            raise UsageError(
                f"the row {brief(row)} has {len(row)} fields, but the header {brief(header)} "
                f"has {len(header) - ends_in_separator} names. "
                f"If the separator is not {sep!r}, set sep=; if lines come before the header, set skip="
            )
        yield dict(zip(header, row[:-1] if ends_in_separator else row))
