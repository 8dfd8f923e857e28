"""File formats: each reader turns an open file into runs of records."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from mapducer.base.errors import UsageError, brief
from mapducer.io.splits import Split, SplitReader

Reader = Callable[[str, IO[Any]], Iterable[list[Any]]]

_RUN_BYTES = 1 << 16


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
