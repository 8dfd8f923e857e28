"""`Source`: one open input file, or a task's share of its lines."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import IO, Any, NamedTuple

from mapducer.base.errors import UsageError
from mapducer.base.units import GIB, KIB, MIB

LONGEST_LINE = 2 * GIB - MIB
_LONG_LINE = 32 * MIB  # before more than this is held, the line's end is looked for
_BUFFER_SIZE = 64 * KIB
_NOT_TEXT = re.compile(rb"(?P<parquet>PAR1\x15)|(?P<pickle>mapducer pickles 1\n\x80)")


class Decoding(NamedTuple):
    encoding: str | None = "utf-8"  # None for bytes
    errors: str = "strict"

    @staticmethod
    def parse(encoding: object = "utf-8", errors: object = "strict") -> "Decoding":
        return Decoding(parse_encoding(encoding), parse_errors(errors))

    @property
    def is_utf8(self) -> bool:
        return self.encoding in ("utf-8", "utf-8-sig", None)

    @property
    def is_splittable(self) -> bool:
        """Whether text can be decoded from just after any newline byte."""
        name = self.encoding or "utf-8"
        return not name.startswith(("iso2022", "utf-7", "hz")) and b"\n".decode(name, "ignore") == "\n"


def parse_encoding(encoding: object) -> str | None:
    if encoding is None:
        return None
    try:
        "".encode(encoding)  # type: ignore[arg-type]
        return codecs.lookup(encoding).name  # type: ignore[arg-type]
    except (LookupError, TypeError):
        raise UsageError(f'encoding must be a name such as "utf-8", or None for bytes, not {encoding!r}') from None


def parse_errors(errors: object) -> str:
    try:
        codecs.lookup_error("strict" if errors is None else errors)  # type: ignore[arg-type]
    except (LookupError, TypeError):
        raise UsageError(f'errors must be as in open(), such as "strict" or "replace", not {errors!r}') from None
    return str(errors or "strict")


class Source:
    """What a format reads: one file, already unpacked, or this task's share of it. Read it once, in one way.

    Attributes:
        path: the file's name, as the user wrote it. An archive's member is `archive/member`.
        line: how many lines have been read. A format keeps it up to date, for `bad_record`.
    """

    def __init__(
        self,
        path: str,
        file: Any,
        decoding: Decoding,
        reopen: Callable[[], AbstractContextManager[Any]] | None = None,
        size: int | None = None,
        share: tuple[int, int] | None = None,
    ) -> None:
        self.path, self.line = path, 0
        self.size = size or 1
        self._file, self._decoding, self._reopen = file, decoding, reopen
        self._is_plain = size is not None  # the bytes are the file's own, so it is cheap to seek
        self._share = share
        self._start = share[0] if share else 0
        self._stack: ExitStack | None = None  # other handles on the file
        self._range: _Range | None = None
        self._scout: IO[bytes] | None = None
        self._scouted = 0

    def close(self) -> None:
        """Close any further handles on the file. The engine calls this, and a format need not."""
        if self._stack:
            self._stack.close()

    @property
    def is_whole(self) -> bool:
        """Whether this task reads all of the file."""
        return self._share is None

    @property
    def is_empty(self) -> bool:
        """Once a handle is open on a share: whether no line starts in it."""
        return self._range is not None and not self._range.size

    @property
    def is_used(self) -> bool:
        """Once a handle is open on a share: whether anything has been read through it."""
        return self._range is None or self._range.tell() > 0

    def owns(self, offset: int) -> bool:
        """For a format that is not made of lines: whether this task reads what starts at `offset`, of `size`."""
        return self._share is None or self._share[0] <= offset < self._share[1]

    def from_start(self) -> "Source":
        """The whole file, as for its header. That is this same Source, unless several tasks share the file."""
        return self if self._share is None else self._again(None)

    def _again(self, share: tuple[int, int] | None) -> "Source":
        assert self._reopen
        self._stack = self._stack or ExitStack()
        file = self._stack.enter_context(self._reopen())
        other = Source(self.path, file, self._decoding, self._reopen, self.size if self._is_plain else None, share)
        self._stack.callback(other.close)
        return other

    def seekable(self) -> IO[bytes]:
        """The whole file, open for random access. If it is compressed or in an archive, it is held in memory."""
        return self._file if self._is_plain else io.BytesIO(self._file.read())

    def binary(self) -> Any:
        """A binary handle on the lines that start in this task's share."""
        return self._lines(0)

    def _lines(self, skipped: int) -> Any:
        if self._share is None:
            if skipped:
                self._file.read(skipped)
            return self._file
        start, end = self._share
        start = _line_start(self._file, start, give_up=end)
        end = _line_start(self._file, end) if start < end else start
        start = self._file.seek(max(start, skipped))
        self._range = _Range(self._file, end - start)
        return io.BufferedReader(self._range, _BUFFER_SIZE)

    def text(self, newline: str | None = None) -> IO[str]:
        """A text handle on the same lines, without any BOM. `newline` is as in `open`."""
        binary = self._lines(self._check_start())
        encoding = "utf-8" if self._decoding.is_utf8 else self._decoding.encoding
        if self._is_plain and self.size <= LONGEST_LINE:
            return io.TextIOWrapper(binary, encoding, self._decoding.errors, newline)
        watched = _Watched(binary, self._refuse_endless_line)
        handle = io.TextIOWrapper(io.BufferedReader(watched, _BUFFER_SIZE), encoding, self._decoding.errors, newline)
        handle.read = partial(watched.excuse, handle.read)  # type: ignore[method-assign]
        return handle

    def blocks(self, size: int = 256 * KIB, raw: bool = False) -> Iterator[bytes]:
        """The same lines in blocks of about `size` bytes, as UTF-8 that `decode` checks, or `raw`."""
        file = self.binary() if raw else self._lines(self._check_start())
        pieces: Iterator[bytes] = iter(partial(file.read, size), b"")
        if not (raw or self._decoding.is_utf8):
            pieces = self._as_utf8(pieces)
        held: list[bytes] = []
        length = 0
        for piece in pieces:
            if end := _last_line_end(piece):
                yield b"".join([*held, memoryview(piece)[:end]])
                held, length = [piece[end:]], 0
            else:
                held.append(piece)
                length += len(piece)
                if length > _LONG_LINE:
                    self._refuse_endless_line(file.tell(), length)
        if rest := b"".join(held):
            del held
            yield rest

    def decode(self, block: bytes) -> str:
        """The text of a block that starts after `line` lines."""
        try:
            return block.decode("utf-8", self._utf8_errors)
        except UnicodeError as error:
            raise self._undecodable(error) from None

    def encode(self, text: str) -> bytes:
        """The reverse of `decode`."""
        return text.encode("utf-8", "surrogateescape" if self._decoding.is_utf8 else "surrogatepass")

    @property
    def _utf8_errors(self) -> str:
        return self._decoding.errors if self._decoding.is_utf8 else "surrogatepass"

    def bad_record(self, message: str, line: int | None = None) -> UsageError:
        """An error for the record that comes after `line` lines (by default, `self.line`), with its line's number."""
        return UsageError(f"line {self.lines_before() + (self.line if line is None else line) + 1}: {message}")

    def lines_before(self, most: int | None = None) -> int:
        """How many lines come before this task's share. Counting stops at `most`."""
        count = 0
        for block in self._again((0, self._start)).blocks(raw=True) if self._start else ():
            count += len(block.splitlines()) if b"\r" in block else block.count(b"\n")
            if most is not None and count >= most:
                return most
        return count

    def explain(self, error: UnicodeError) -> UsageError:
        """For an error from `text`, which does not know its line."""
        if self._reopen:
            again = self._again(self._share)
            try:
                for block in again.blocks():
                    again.decode(block)
                    again.line += len(block.splitlines())
            except UsageError as located:
                return located
        return UsageError(self._not_text(getattr(error, "reason", str(error))))

    def _check_start(self) -> int:
        """Refuse what is plainly not UTF-8 text, whatever `errors` is. Gives the length of the BOM, if any."""
        head = b"" if self._start or not self._decoding.is_utf8 else self._file.peek(64)[:64]
        if head.startswith(codecs.BOM_UTF8):
            return len(codecs.BOM_UTF8)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or (
            0 in head
            and len(head) >= 4
            and any(head[1::2]) != any(head[::2])  # valid UTF-8, but every other byte is NUL
        ):
            raise UsageError(self._not_text("it looks like UTF-16"))
        if binary := _NOT_TEXT.match(head):
            raise UsageError(f'the input is not text; read it with the format "{binary.lastgroup}"')
        return 0

    def _as_utf8(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from map(self.encode, codecs.iterdecode(pieces, str(self._decoding.encoding), self._decoding.errors))
        except UnicodeError as error:
            raise self._undecodable(error) from None

    def _undecodable(self, error: UnicodeError) -> UsageError:
        if not isinstance(error, UnicodeDecodeError):
            return UsageError(self._not_text(str(error)))
        return self.bad_record(self._not_text(error.reason), self.line + error.object.count(b"\n", 0, error.start))

    def _not_text(self, reason: str) -> str:
        return (
            f"the input is not {self._decoding.encoding or 'utf-8'} text ({reason}). Set the encoding option to what "
            'it is, such as "cp1252" or "utf-16", or to None for bytes. For a few stray bytes, set errors="replace"'
        )

    def _refuse_endless_line(self, position: int, length: int) -> None:
        """A line has `length` bytes up to `position`. A second handle, which keeps nothing, runs on to its end."""
        if self._reopen and position >= self._scouted:
            self._scout = self._scout or self._again(self._share).binary()
            while length <= LONGEST_LINE and (piece := self._scout.read(MIB)):
                unseen = piece[max(0, position - self._scouted) :]
                self._scouted += len(piece)
                if b"\n" in unseen or b"\r" in unseen:
                    break
                length += len(unseen)
            else:
                self._scouted += 1  # the line ends with the file
        if length > LONGEST_LINE:
            raise UsageError("a line is longer than the limit of 2 GiB; read it in pieces, with handle.read(size)")


def _last_line_end(piece: bytes) -> int:
    return piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF


def _line_start(file: IO[bytes], offset: int, give_up: int | None = None) -> int:
    """Where the first line at or after `offset` starts, looking no further than `give_up`."""
    if not offset:
        return 0
    position = file.seek(offset - 1)
    while (give_up is None or position < give_up) and (data := file.read(_BUFFER_SIZE)):
        if (found := data.find(b"\n")) >= 0:
            return position + found + 1
        position += len(data)
    return position


class _Range(io.RawIOBase):
    def __init__(self, file: Any, size: int) -> None:
        self._file, self.size, self._read = file, size, 0
        self.name = file.name

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._read

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(memoryview(buffer)[: self.size - self._read])
        self._read += count
        return count


class _Watched(io.RawIOBase):
    """Reports a long line to `refuse`, unless it is being read in pieces."""

    def __init__(self, file: Any, refuse: Callable[[int, int], None]) -> None:
        self._file, self._refuse = file, refuse
        self._length = 0
        self._is_excused = False
        self.name = getattr(file, "name", "")

    def excuse(self, read: Callable[[int | None], str], size: int | None = -1) -> str:
        self._is_excused = True
        try:
            return read(size)
        finally:
            self._is_excused = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)  # type: ignore[no-any-return]

    def tell(self) -> int:
        return self._file.tell()  # type: ignore[no-any-return]

    def readinto(self, buffer: Any) -> int:
        piece = self._file.read(len(buffer))
        self._length = 0 if self._is_excused or b"\n" in piece or b"\r" in piece else self._length + len(piece)
        if self._length > _LONG_LINE:
            self._refuse(self._file.tell(), self._length)
        buffer[: len(piece)] = piece
        return len(piece)
