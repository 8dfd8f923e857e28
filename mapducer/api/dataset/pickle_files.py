"""The format of `saveAsPickleFile`: a header line, then pickled lists of records until the end."""

import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

from mapducer.api.dataset.session import as_values
from mapducer.base.errors import UsageError
from mapducer.base.pickling import pickled
from mapducer.storage import columns

_HEADER = b"mapducer pickles 1\n"


def encode(records: Iterable[Any]) -> Iterator[bytes]:
    yield _HEADER
    for pairs in as_values(records):
        yield pickled(columns.decode(pairs.values))
    yield pickled(None)  # shows that nothing was cut off


def decode(file: IO[bytes]) -> Iterator[list[Any]]:
    if file.read(len(_HEADER)) != _HEADER:
        raise UsageError("this was not written by mapducer's saveAsPickleFile; read it with the tool that wrote it")
    try:
        while (run := pickle.load(file)) is not None:
            yield run
    except (EOFError, pickle.UnpicklingError):
        raise UsageError("the file is damaged or cut short; write it again") from None
