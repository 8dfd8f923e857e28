"""Opening an input file, and making sure that it is the version that was listed."""

import io
import os
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from mapducer.base.errors import UsageError
from mapducer.base.units import KIB, MIB
from mapducer.io.file_table import InputFile
from mapducer.io.filesystems import is_url, locate, retried
from mapducer.io.remote_listing import version_of

_BUFFER_SIZE = 64 * KIB
_SAMPLE = 4 * KIB
_LONGEST_REQUEST = 16 * MIB


class Origin(NamedTuple):
    """Where and when the files were listed."""

    host: str
    time: int

    @staticmethod
    def now() -> "Origin":
        return Origin(socket.gethostname(), time.time_ns())


def sample(file: InputFile) -> int | None:
    """A checksum of the file's two ends. It tells a log that has grown from a file that was written again."""
    if is_url(file.path):
        return None
    with _open_local(file) as raw:
        return _sample(raw, file.size)


def _sample(raw: io.FileIO, size: int) -> int:
    length = min(size, _SAMPLE)
    return zlib.crc32(os.pread(raw.fileno(), length, 0) + os.pread(raw.fileno(), length, size - length))


@contextmanager
def opened(file: InputFile, origin: Origin, listed_sample: int | None = None) -> Iterator[Any]:
    """The file's own bytes. Raises, before or after they are read, if they may be a mixture of versions."""
    if is_url(file.path):
        with io.BufferedReader(_Object(file), _BUFFER_SIZE) as handle:
            yield handle
        return
    with _open_local(file) as raw:
        before = os.fstat(raw.fileno())
        is_same = listed_sample is None or listed_sample == _sample(raw, file.size)
        if not (is_same and _is_listed_version(before, file, origin)):
            raise _changed()
        # The handle's user may close it, so it does not own the descriptor.
        inner = io.FileIO(raw.fileno(), closefd=False)
        inner.name = file.absolute
        ends = _sample(raw, before.st_size)
        with io.BufferedReader(inner, _BUFFER_SIZE) as buffered:
            yield buffered
        after = os.fstat(raw.fileno())
        is_written = after.st_mtime_ns != before.st_mtime_ns
        if is_written and (after.st_size <= before.st_size or _sample(raw, before.st_size) != ends):
            raise _changed()


def buffered_whole(file: InputFile) -> io.BufferedReader | None:
    """A small local file, all in the handle's buffer, or None if it is in doubt. See `close_whole`."""
    raw = _open_local(file)
    handle: io.BufferedReader = io.BufferedReader(raw, file.size + 1)
    try:
        if len(handle.peek()) == file.size and os.fstat(raw.fileno()).st_mtime_ns == file.modified:
            return handle
    except OSError:
        pass
    handle.close()
    return None


def close_whole(handle: io.BufferedReader, file: InputFile, content: bytes) -> None:
    """Raise if the handle went on past `content` into anything but an addition to it."""
    may_have_gone_on = handle.closed or handle.raw.tell() > file.size
    handle.close()
    if may_have_gone_on:
        with suppress(FileNotFoundError), io.FileIO(file.absolute) as raw:
            status = os.fstat(raw.fileno())
            if status.st_size > file.size and raw.read(file.size) != content:
                raise _changed()


def _is_listed_version(status: os.stat_result, file: InputFile, origin: Origin) -> bool:
    if status.st_size != file.size:
        return status.st_size > file.size and status.st_ino == file.version
    # Each node may have a copy of its own, made before the job.
    return status.st_mtime_ns == file.modified or (
        origin.host != socket.gethostname() and status.st_ctime_ns < origin.time
    )


def _open_local(file: InputFile) -> io.FileIO:
    try:
        return io.FileIO(file.absolute)
    except OSError as error:
        raise UsageError(f"cannot read the input {file.path!r}: {error.strerror}. Is it there on every node?") from None


def _changed() -> UsageError:
    return UsageError("the input was changed or replaced after it was listed; read it again once it is at rest")


class _Object(io.RawIOBase):
    """A remote file. Requests grow while reading goes straight on, and each is repeated if it fails."""

    def __init__(self, file: InputFile) -> None:
        self.name, self._size = file.path, file.size
        self._position, self._start, self._held = 0, 0, b""
        filesystem, path = locate(file.path)
        # s3fs sends the ETag that it sees here with every request.
        self._file = self._request(lambda: filesystem.open(path, "rb", cache_type="none"))
        info = getattr(self._file, "details", None) or self._request(lambda: filesystem.info(path))
        if (info["size"], version_of(info)) != (file.size, file.version):
            raise _changed()

    def _request(self, action: Any) -> Any:
        def checked() -> Any:
            try:
                return action()
            except OSError as error:
                if isinstance(error, FileNotFoundError) or type(error).__name__ == "FileExpired":
                    raise _changed() from None
                raise

        return retried(f"read the input {self.name!r}", checked)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_LONGEST_REQUEST), b""))

    def readinto(self, buffer: Any) -> int:
        at = self._position - self._start
        if not 0 <= at < len(self._held) and self._position < self._size:
            length = max(len(buffer), min(_LONGEST_REQUEST, 4 * len(self._held)) if at == len(self._held) else 0)
            self._held = self._request(lambda: self._fetch(min(length, self._size - self._position)))
            self._start, at = self._position, 0
        piece = memoryview(self._held)[at : at + len(buffer)] if self._position < self._size else b""
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def _fetch(self, length: int) -> bytes:
        self._file.seek(self._position)
        data: bytes = self._file.read(length)
        if len(data) != length:
            raise OSError(f"the server sent {len(data)} of {length} bytes")
        return data

    def close(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()
        super().close()
