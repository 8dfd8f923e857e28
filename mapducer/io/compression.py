"""Compressed files."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from mapducer.base.errors import UsageError

_BY_SUFFIX = {
    **dict.fromkeys((".gz", ".gzip", ".bgz"), "gz"),
    **dict.fromkeys((".zst", ".zstd"), "zst"),
    **{f".{codec}": codec for codec in ("bz2", "xz", "lz4", "deflate")},
}
_BY_CONTENT = re.compile(
    rb"(?P<gz>\x1f\x8b\x08[\x00-\x1f])|(?P<zst>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<lz4>\x04\x22\x4d\x18)"
)
_UNREADABLE = (".snappy", ".lzo", ".7z", ".rar")
_PARQUET = b"PAR1"  # which may be named for the codec inside it, as in "df.parquet.gzip"
_EMPTY_ZSTD_FRAME = bytes.fromhex("28b52ffd 2000 010000")
_READ_SIZE = 1 << 16


def by_name(path: str) -> str | None:
    return _BY_SUFFIX.get(path[path.rfind(".") :].lower())


def codec_of(path: str, head: bytes) -> str | None:
    """By a file's first bytes or else by its name, so that a damaged start is reported and not read as data."""
    if match := _BY_CONTENT.match(head):
        return match.lastgroup
    return by_name(path) if head and not head.startswith(_PARQUET) else None


def refuse_other_codecs(path: str, head: bytes) -> None:
    if 0 in head and path.lower().endswith(_UNREADABLE) and not head.startswith(_PARQUET):
        raise UsageError("this kind of compression cannot be read; unpack the file, or pack it with zstd or gzip")


def unpacked(file: io.BufferedReader, codec: Any) -> Any:
    """A buffered handle on what the file holds."""
    if codec == "bz2":
        from bz2 import BZ2Decompressor

        return io.BufferedReader(_Streams(file, BZ2Decompressor), _READ_SIZE)
    if codec == "xz":
        from lzma import LZMADecompressor

        return io.BufferedReader(_Streams(file, LZMADecompressor), _READ_SIZE)
    if codec == "deflate":
        return io.BufferedReader(_Streams(file, _ZlibDecompressor), _READ_SIZE)
    if codec == "lz4":
        import pyarrow as pa

        return io.BufferedReader(pa.CompressedInputStream(file, "lz4"), _READ_SIZE)
    from xopen import xopen

    return xopen(file, "rb", threads=0, format=codec)


def is_damage(error: BaseException) -> bool:
    names = ("BadGzipFile", "BadZipFile", "IsalError", "LZMAError", "ReadError", "ZstdError")
    words = ("end-of-stream marker", "Invalid data stream", "while decompressing", "LZ4 ", "Truncated compressed")
    return type(error).__name__ in names or any(some in str(error) for some in words)


class _ZlibDecompressor:
    """zlib's decompressor, with the interface of bz2's and lzma's."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj()
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, most: int) -> bytes:
        text = self._stream.decompress(self._stream.unconsumed_tail + data, most)
        self.eof, self.needs_input, self.unused_data = self._stream.eof, len(text) < most, self._stream.unused_data
        return text


class _Streams(io.RawIOBase):
    """Streams end to end. Python's own readers take a damaged or padded later one for the end of the file."""

    def __init__(self, file: io.BufferedReader, decompressor: Callable[[], Any]) -> None:
        self._file, self._start = file, decompressor
        self._stream = decompressor()
        self.name = getattr(file, "name", "")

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

    target = _KeptOpen(file)
    with xopen(target, "wb", threads=0, format=codec) as packed:  # type: ignore[call-overload]
        yield packed
    if not target.is_written:  # zstd starts a frame only when it is given something
        file.write(_EMPTY_ZSTD_FRAME)


class _KeptOpen(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.is_written = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(data)
        self.is_written |= bool(len(data))
        return memoryview(data).nbytes
