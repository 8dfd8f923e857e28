"""Any Python records: a header line, pickled lists of records, and a pickled None."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from mapducer.base.errors import UsageError
from mapducer.base.pickling import pickled
from mapducer.io.formats.base import Format
from mapducer.io.source import Source

_HEADER = b"mapducer pickles 1\n"


@dataclass(kw_only=True)
class Pickle(Format):
    """Keeps any pair or record for a later job. Reading a pickle can run code: read only files that you trust."""

    default_suffix = ".pickle"

    def read(self, source: Source) -> Iterator[list[Any]]:
        file = source.binary()
        header = file.read(len(_HEADER))
        while True:  # files may have been joined with `cat`
            if header != _HEADER:
                raise UsageError(
                    "this was not written by mapducer's pickle format; read it with the tool that wrote it"
                )
            try:
                while (chunk := pickle.load(file)) is not None:
                    yield chunk
            except (EOFError, pickle.UnpicklingError):
                raise UsageError("the file is damaged or cut short; write it again") from None
            if not (header := file.read(len(_HEADER))):
                return

    def write(self, file: IO[bytes], chunks: Iterable[list[Any]], schema: None) -> None:
        file.write(_HEADER)
        for chunk in chunks:
            file.write(pickled(chunk))
        file.write(pickled(None))  # shows that nothing was cut off
