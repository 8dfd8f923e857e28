"""The members of tar and zip files, in the order in which they are stored."""

import io
from collections.abc import Iterator
from typing import IO, Any

from mapducer.base.errors import UsageError

_OFFICE_MEMBERS = {"[Content_Types].xml", "mimetype"}
_BUFFER_SIZE = 1 << 16


def is_archive(head: bytes) -> bool:
    return _is_zip(head) or head[257:265] in (b"ustar\x0000", b"ustar  \x00")


def _is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def members(file: Any, head: bytes, can_seek: bool) -> Iterator[tuple[str, IO[bytes]]]:
    """Each member's name, and a handle that is good until the next."""
    if _is_zip(head):
        return _zip_members(file if can_seek else io.BytesIO(file.read()))
    return _tar_members(file)


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        if _OFFICE_MEMBERS.intersection(archive.namelist()):
            raise UsageError("this is a spreadsheet or another office document; save it as CSV or text")
        for member in archive.infolist():
            if not member.is_dir() and member.external_attr >> 28 != 0o12:  # a symbolic link
                try:
                    handle = archive.open(member)
                except RuntimeError as error:  # a password, or an unusual codec
                    raise UsageError(f"cannot read {member.filename!r} ({error}); unpack the archive first") from None
                with io.BufferedReader(handle, _BUFFER_SIZE) as buffered:  # type: ignore[type-var]
                    yield member.filename, buffered


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile

    class Header(tarfile.TarInfo):
        """tarfile takes a damaged or missing header for the archive's end."""

        follows_end_mark = False

        @classmethod
        def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
            followed, cls.follows_end_mark = cls.follows_end_mark, not buf.strip(b"\0")
            try:
                return super().frombuf(buf, encoding, errors)
            except tarfile.HeaderError as error:
                if cls.follows_end_mark and (followed or len(buf) == tarfile.BLOCKSIZE):
                    raise
                raise tarfile.ReadError(str(error)) from None

    # With `ignore_zeros`, archives that were joined with `cat` are read to the end.
    with tarfile.open(fileobj=file, mode="r|", bufsize=_BUFFER_SIZE, tarinfo=Header, ignore_zeros=True) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.islnk():
                raise UsageError(f"the member {member.name!r} is a hard link; pack with tar --hard-dereference")
            if member.isfile():
                with io.BufferedReader(_Member(archive.extractfile(member)), _BUFFER_SIZE) as handle:
                    yield member.name.removeprefix("./").lstrip("/"), handle


class _Member(io.RawIOBase):
    """tarfile's own handle fails when it is asked whether a stream can seek."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()  # type: ignore[no-any-return]

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)  # type: ignore[no-any-return]
