"""Compressed input."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

_FORMATS = {".gz": "gz", ".bgz": "gz", ".bz2": "bz2", ".xz": "xz", ".zst": "zst"}
_READ_SIZE = 1 << 16


def format_of(path: str) -> Any:
    return _FORMATS.get(os.path.splitext(path)[1].lower())


def unpacked(file: io.FileIO, form: Any) -> Any:
    if form == "bz2":
        from bz2 import BZ2Decompressor

        return io.BufferedReader(_Streams(file, BZ2Decompressor), _READ_SIZE)
    if form == "xz":
        from lzma import LZMADecompressor

        return io.BufferedReader(_Streams(file, LZMADecompressor), _READ_SIZE)
    from xopen import xopen

    return xopen(io.BufferedReader(file), "rb", threads=0, format=form)


def is_damage(error: BaseException) -> bool:
    names = ("BadGzipFile", "IsalError", "LZMAError", "ZstdError")
    return type(error).__name__ in names or "end-of-stream marker" in str(error) or "Invalid data stream" in str(error)


class _Streams(io.RawIOBase):
    """Streams end to end. Python's own readers take a damaged or padded later one for the end of the file."""

    def __init__(self, file: io.FileIO, decompressor: Callable[[], Any]) -> None:
        self._file, self._start = file, decompressor
        self._stream = decompressor()
        self.name = file.name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._file.read(_READ_SIZE)):
                        return 0
                self._stream = self._start()
            elif self._stream.needs_input and not (data := self._file.read(_READ_SIZE)):
                raise EOFError("the file ends before the end-of-stream marker")
            text = self._stream.decompress(data, len(buffer))
        buffer[: len(text)] = text
        return len(text)


@contextmanager
def packing(file: IO[bytes], codec: str | None) -> Iterator[IO[bytes]]:
    """Compresses what is written to it, and leaves `file` open."""
    if not codec:
        yield file
        return
    from xopen import xopen

    with xopen(_KeptOpen(file), "wb", threads=0, format=codec) as packed:  # type: ignore[call-overload]
        yield packed


class _KeptOpen(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        return memoryview(data).nbytes
