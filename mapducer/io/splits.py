"""Cutting input files into tasks, and opening one piece of a file."""

import codecs
import io
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

from mapducer.base.errors import UsageError, blame
from mapducer.base.units import MIB
from mapducer.io import compression
from mapducer.io.listing import InputFile
from mapducer.runtime.schedule import Task

_TASKS_PER_RANK = 32
_MOST_BUNDLED = 4 * MIB
_BUFFER_SIZE = 1 << 16


class Split(NamedTuple):
    """The lines of a file that start at or after `start` and before `end`."""

    file: InputFile
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def parse_encoding(encoding: object) -> str | None:
    if encoding is None:
        return None
    try:
        "".encode(encoding)  # type: ignore[arg-type]
        return codecs.lookup(encoding).name  # type: ignore[arg-type]
    except (LookupError, TypeError):
        raise UsageError(f'encoding must be a name such as "utf-8", or None for bytes, not {encoding!r}') from None


def unpacked_size(files: Iterable[InputFile]) -> int:
    """A guess at the bytes that reading the files gives."""
    return sum(file.size * (4 if compression.format_of(file.path) else 1) for file in files)


def cut(files: Sequence[InputFile], size: int | None, encoding: str | None = None) -> list[Split]:
    """Splits of at most `size` bytes. A file that cannot be read from the middle stays whole."""
    if encoding and (encoding.startswith(("iso2022", "utf-7", "hz")) or b"\n".decode(encoding, "ignore") != "\n"):
        size = None
    splits = []
    for file in files:
        step = size if size and not compression.format_of(file.path) else file.size
        starts = range(0, file.size, step) if file.size else [0]
        splits += [Split(file, start, min(start + step, file.size)) for start in starts]
    return splits


def bundle(splits: Sequence[Split], ranks: int) -> list[Task]:
    """Tasks of consecutive splits. Small files share one only while every rank still gets many tasks."""
    most = max(1, len(splits) // (ranks * _TASKS_PER_RANK))
    tasks: list[Task] = []
    for split in splits:
        if tasks and len(tasks[-1].work) < most and tasks[-1].size + split.size <= _MOST_BUNDLED:
            tasks[-1].work.append(split)
            tasks[-1] = tasks[-1]._replace(size=tasks[-1].size + split.size)
        else:
            tasks.append(Task(len(tasks), [split], split.size))
    return tasks


class _Range(io.RawIOBase):
    def __init__(self, file: io.FileIO, size: int) -> None:
        self._file, self._left = file, size
        self.name = file.name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


def _line_start(file: io.FileIO, offset: int, give_up: int) -> int:
    """Where the first line at or after `offset` starts, looking no further than `give_up`."""
    if not offset:
        return 0
    position = file.seek(offset - 1)
    while position < give_up and (data := file.read(4096)):
        if (found := data.find(b"\n")) >= 0:
            return position + found + 1
        position += len(data)
    return position


class SplitReader:
    """Opens a task's splits in turn, and knows how far it has come."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._behind = 0
        self._open: tuple[io.FileIO, Split] | None = None

    def position(self) -> int:
        if self._open and not self._open[0].closed:
            return self._behind + max(0, self._open[0].tell() - self._open[1].start)
        return self._behind

    @contextmanager
    def each(self, splits: Iterable[Split]) -> Iterator[Iterator[tuple[str, IO[Any]]]]:
        """Gives each split's path and handle, closing one before it opens the next. Errors name the file."""
        stack = ExitStack()
        path = ""

        def handles() -> Iterator[tuple[str, IO[Any]]]:
            nonlocal path
            for split in splits:
                path = split.file.path
                yield path, stack.enter_context(self._text(self._binary(split, stack), split))
                stack.close()
                self._behind += split.size

        try:
            with stack:
                yield handles()
        except BaseException as error:
            explained = self._explain(error, path)
            blame(explained or error, f"file {path!r}")
            if explained:
                raise explained from None
            raise

    def _binary(self, split: Split, stack: ExitStack) -> Any:
        try:
            file = stack.enter_context(io.FileIO(split.file.absolute))
        except OSError as error:
            raise UsageError(f"cannot read the input: {error.strerror}. Is it there on every node?") from None
        self._open = file, split
        if form := compression.format_of(split.file.path):
            return stack.enter_context(compression.unpacked(file, form))
        if split.size == split.file.size:
            return stack.enter_context(io.BufferedReader(file, _BUFFER_SIZE if split.size > _BUFFER_SIZE else 8192))
        start = _line_start(file, split.start, split.end)
        end = _line_start(file, split.end, split.file.size) if start < split.end else start
        file.seek(start)
        return stack.enter_context(io.BufferedReader(_Range(file, end - start), _BUFFER_SIZE))

    def _text(self, binary: Any, split: Split) -> Any:
        encoding = self._encoding
        if encoding in ("utf-8", "utf-8-sig"):
            encoding = "utf-8"
            head = b"" if split.start else binary.peek(64)[:64]
            if head.startswith(codecs.BOM_UTF8):
                binary.read(len(codecs.BOM_UTF8))
            elif len(head) >= 4 and any(head[1::2]) != any(head[::2]):  # valid UTF-8, but every other byte is NUL
                raise _undecodable("it looks like UTF-16", encoding)
        return io.TextIOWrapper(binary, encoding) if encoding else binary

    def _explain(self, error: BaseException, path: str) -> UsageError | None:
        """A fault of the file surfaces inside user code, which is not to blame."""
        if isinstance(error, UnicodeError) and self._encoding:
            innermost = traceback.extract_tb(error.__traceback__)[-1].filename
            if "codecs" in innermost or "encodings" in innermost:
                return _undecodable(getattr(error, "reason", str(error)), self._encoding)
        if compression.format_of(path) and compression.is_damage(error):
            return UsageError(f"the compressed input is damaged or cut short ({error}); replace the file")
        return None


def _undecodable(reason: str, encoding: str) -> UsageError:
    return UsageError(
        f"the input is not {encoding} text ({reason}). "
        'Set the encoding option to what it is, such as "latin-1" or "utf-16", or to None for bytes'
    )
