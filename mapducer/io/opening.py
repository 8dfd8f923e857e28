"""From a piece of a file to the Sources that it holds: unpacked, and one for each member of an archive."""

import io
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from mapducer.base.errors import UsageError, blame
from mapducer.io import archives, compression, versions
from mapducer.io.file_table import InputFile
from mapducer.io.patterns import is_skipped
from mapducer.io.source import Decoding, Source
from mapducer.io.splits import FileSplit, Piece

_HEAD = 512
_DEEPEST = 8
_SUSPECT = (b"BZh", b"PAR1", b"PK", b"P*M", b"\x04")  # the marks that are also text
_PACKED_BY_DESIGN = (".tgz", ".tbz2", ".txz", ".bam", ".bcf")  # the libraries for these take the packed bytes


def plain_text(file: InputFile) -> io.BufferedReader | None:
    """A short cut for a small local file: a handle, if all of it is UTF-8 text that needs no further care."""
    if compression.by_name(file.path) or not (handle := versions.buffered_whole(file)):
        return None
    data = handle.peek()
    # Compressed files, archives, UTF-16 and the binary formats all have a NUL or a byte that is not UTF-8.
    try:
        if 0 not in data and (data.isascii() or data.decode()[0] != "\ufeff") and not data.startswith(_SUSPECT):
            return handle
    except UnicodeError:
        pass
    handle.close()
    return None


class SplitReader:
    """Opens a split's files in turn, and knows how far it has come.

    Without `members`, an archive is one file, as a binary handle gives it.
    """

    def __init__(self, decoding: Decoding, members: bool = True) -> None:
        self._decoding, self._members = decoding, members
        self._behind = 0
        self._open: tuple[Any, Piece] | None = None
        self._source: Source | None = None
        self._path = ""
        self._is_packed = False

    def position(self) -> int:
        """How many of the split's bytes have been read."""
        if self._open and not self._open[0].closed:
            file, piece = self._open
            return self._behind + max(0, min(piece.size, int(file.tell()) - piece.start))
        return self._behind

    @contextmanager
    def each(self, split: FileSplit, wanted: Callable[[Piece], bool] | None = None) -> Iterator[Iterator[Source]]:
        """Gives the Sources, closing one before it opens the next. Errors in the block name the file in hand.

        `wanted` is asked just before each piece is opened.
        """
        sources = self._sources(split, wanted)
        try:
            yield sources
        except BaseException as error:
            explained = self._explain(error)
            if self._path:
                blame(explained or error, f"file {self._path!r}")
            if explained:
                raise explained from None
            raise
        finally:
            sources.close()

    def _sources(self, split: FileSplit, wanted: Callable[[Piece], bool] | None) -> Generator[Source, None, None]:
        for piece in split.pieces:
            self._path, self._source, self._is_packed = piece.file.path, None, False
            if wanted is None or wanted(piece):
                with versions.opened(piece.file, split.origin, piece.sample) as file:
                    self._open = file, piece
                    yield from self._in_piece(piece, file, split.origin)
            self._behind += piece.size

    def _in_piece(self, piece: Piece, file: Any, origin: versions.Origin) -> Iterator[Source]:
        path, head = piece.file.path, file.peek(_HEAD)[:_HEAD]
        codec = self._codec(path, head)
        reopen = partial(_reopened, piece, origin, codec)
        if not codec and not (self._members and archives.is_archive(head)):
            share = None if piece.size == piece.file.size else (piece.start, piece.end)
            yield from self._give(Source(path, file, self._decoding, reopen, piece.file.size, share))
        elif not piece.start:  # the leader did not know that it is packed, so the first piece takes it all
            yield from self._unpack(path, file, reopen, 0)

    def _codec(self, path: str, head: bytes) -> str | None:
        if self._members:
            compression.refuse_other_codecs(path, head)
        elif path.lower().endswith(_PACKED_BY_DESIGN):
            return None
        return compression.codec_of(path, head)

    def _unpack(
        self, path: str, file: Any, reopen: Callable[[], AbstractContextManager[Any]] | None, depth: int
    ) -> Iterator[Source]:
        self._path, self._is_packed = path, True
        with ExitStack() as stack:
            if codec := self._codec(path, file.peek(_HEAD)[:_HEAD]):
                file = stack.enter_context(compression.unpacked(file, codec))
            head = file.peek(_HEAD)[:_HEAD]
            if self._members and depth < _DEEPEST and archives.is_archive(head):
                for name, member in archives.members(file, head, can_seek=not (depth or codec)):
                    if not any(is_skipped(part) for part in name.split("/") if part not in (".", "..")):
                        yield from self._unpack(f"{path}/{name}", member, None, depth + 1)
                    self._path = path
            else:
                yield from self._give(Source(path, file, self._decoding, reopen))

    def _give(self, source: Source) -> Iterator[Source]:
        self._source = source
        try:
            yield source
        finally:
            source.close()

    def _explain(self, error: BaseException) -> UsageError | None:
        """A fault of the file surfaces inside user code, which is not to blame."""
        if isinstance(error, UnicodeError) and self._source and self._decoding.encoding:
            innermost = traceback.extract_tb(error.__traceback__)[-1].filename
            if "codecs" in innermost or "encodings" in innermost:
                return self._source.explain(error)
        if self._is_packed and not isinstance(error, UsageError) and compression.is_damage(error):
            return UsageError(f"the compressed input is damaged or cut short ({error}); replace the file")
        return None


@contextmanager
def _reopened(piece: Piece, origin: versions.Origin, codec: str | None) -> Iterator[Any]:
    with versions.opened(piece.file, origin, piece.sample) as file:
        yield compression.unpacked(file, codec) if codec else file
