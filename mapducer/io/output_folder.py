"""A folder of parts that readers see whole or not at all.

Parts are written to `new` in a hidden, leased folder beside the destination. Publishing renames the
old result to `old` in there, and then `new` into its place.
"""

import json
import os
import re
import shutil
import socket
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from mapducer.base import leases, machine
from mapducer.base.errors import UsageError, notice
from mapducer.base.fsync import sync_folder
from mapducer.io.contents import Contents
from mapducer.io.part_sink import SUCCESS, LocalPartSink

_RECEIPT = "user.mapducer.receipt"
# What NFS and FUSE rename a deleted file to while a reader holds it open. It goes when the reader does.
_HELD_OPEN = re.compile(r"\.nfs[0-9a-fA-F.]+|\.fuse_hidden[0-9a-f]+")


class OutputFolder(LocalPartSink):
    def __init__(
        self,
        path: str,
        contents: Contents,
        overwrite: bool,
        part_name: str = "part-%05d",
        success: bool = False,
    ) -> None:
        super().__init__(path, contents, overwrite, part_name)
        self._success = success
        self.name = self._path = os.path.realpath(path)  # so a symlink stays, and its target is replaced
        self._parent = os.path.dirname(self._path)
        self._prefix = f".mapducer-{zlib.crc32(os.fsencode(os.path.basename(self._path))):08x}-"
        self._replaces: object = None

    def refuse_to_hold(self, *paths: str | None) -> None:
        for path in filter(None, paths):
            if (os.path.realpath(path) + os.sep).startswith(self._path + os.sep):
                raise UsageError(f"{path!r} is inside the output folder, which holds only parts; put it elsewhere")

    def prepare(self) -> None:
        try:
            os.makedirs(self._parent, exist_ok=True)
            self._repair()
            self._check_replaceable()
            self._replaces = _stamp(self._path)
            self._lease = leases.Lease(self._parent, self._prefix, 0o777)
            self.staging = os.path.join(self._lease.path, "new")
            os.mkdir(self.staging)
            if os.path.isdir(self._path):
                _copy_access(self._path, self.staging)
            if self._success:
                Path(self.staging, SUCCESS).touch()
        except OSError as error:
            raise self._unpublishable(f"{error.strerror}: {error.filename}") from None

    def check(self) -> None:
        if not os.path.isdir(self.staging):
            raise UsageError(f"host {socket.gethostname()} cannot see {self.name}; use a shared filesystem")

    def _unpublishable(self, reason: str) -> UsageError:
        subfolder = os.path.join(self._shown, "result")
        return UsageError(
            f"cannot publish {self._shown!r} by renaming a folder staged beside it ({reason}). "
            f"Use a subfolder of a place that you can write to, such as {subfolder!r}"
        )

    def _check_replaceable(self) -> None:
        if not os.path.exists(self._path):
            return
        if not os.path.isdir(self._path):
            raise UsageError(f"the output {self._shown!r} is a file; name a folder")
        if machine.mount_of(self._path)[0] == self._path:
            raise self._unpublishable("it is a mount point")
        if self._path == os.getcwd():
            raise self._unpublishable("it is the working directory")
        parent = os.stat(self._parent)
        if parent.st_mode & 0o1000 and os.geteuid() not in (0, parent.st_uid, os.stat(self._path).st_uid):
            raise self._unpublishable("it belongs to another user")
        if not os.access(self._path, os.W_OK):
            raise self._unpublishable("it is read-only")
        self._refuse_to_replace(self._strangers(self._path), _stamp(self._path) is not None)

    def _repair(self) -> None:
        """Put back a result that a killed job had renamed aside, and remove what dead jobs staged."""
        for lease, alive in leases.leases_in(self._parent, self._prefix).items():
            old = os.path.join(lease, "old")
            if os.path.isdir(old) and alive:
                time.sleep(2)  # a live job is past this point in moments
            if os.path.isdir(old) and not os.path.exists(self._path):
                _rename(old, self._path)
                notice(f"restored {self._shown!r}, which a killed job was about to replace")
            if not alive and self._retire(old):
                shutil.rmtree(lease, ignore_errors=True)

    def commit(self, receipts: list[Any]) -> None:
        assert self._lease
        old = os.path.join(self._lease.path, "old")
        sync_folder(self.staging)
        try:
            if _stamp(self._path) != self._replaces:
                raise FileExistsError
            if self._replaces or (os.path.isdir(self._path) and os.listdir(self._path)):
                _rename(self._path, old)
                if _stamp(old) != self._replaces:
                    raise FileExistsError
            _rename(self.staging, self._path)
        except OSError as error:
            if os.path.isdir(old) and not os.path.exists(self._path):
                _rename(old, self._path)
            if isinstance(error, FileExistsError) or _stamp(self._path) != self._replaces:
                raise self._lost_race() from None
            raise
        sync_folder(self._parent)

    def close(self) -> None:
        lease, self._lease = self._lease, None
        if lease:
            old = os.path.join(lease.path, "old")
            # If the old result could not be put back, it stays for the next run to restore.
            if not os.path.isdir(old) or (os.path.exists(self._path) and self._retire(old)):
                lease.release()

    def sign(self, note: dict[str, Any]) -> dict[str, Any]:
        note = note | {"parts": _stamp(self.staging)}
        with suppress(OSError, AttributeError):  # not every filesystem has extended attributes
            os.setxattr(self.staging, _RECEIPT, json.dumps(note).encode())
        return note

    def published_note(self, saved: dict[str, Any] | None) -> dict[str, Any] | None:
        with suppress(OSError, AttributeError):
            self._repair()
            saved = saved or json.loads(os.getxattr(self._path, _RECEIPT))
        return saved if saved and saved["parts"] == _stamp(self._path) else None

    def _strangers(self, folder: str) -> list[str]:
        return sorted(
            entry.name
            for entry in _entries(folder)
            if not (self._is_ours(entry.name) and entry.is_file(follow_symlinks=False))
        )

    def _retire(self, old: str) -> bool:
        """Give up an old result, unless someone has put a file of their own in it. Says whether it may be removed."""
        with suppress(FileNotFoundError):
            if self._strangers(old):
                notice(f"kept {old}, as it holds files that are not our parts")
                return False
            _rename(old, f"{old}-replaced")  # so that what is left of it, if removal stops halfway, is never restored
        return True


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not _HELD_OPEN.fullmatch(entry.name)]


def _stamp(folder: str) -> int | None:
    """Changes when anything in the folder does. None if there is nothing in it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found = sorted(
            (entry.name, entry.stat().st_size, entry.stat().st_mtime_ns, entry.inode()) for entry in _entries(folder)
        )
        return 1 + zlib.crc32(ascii(found).encode()) if found else None
    return None


def _rename(source: str, target: str) -> None:
    moved = os.stat(source)
    try:
        os.rename(source, target)
    except OSError:
        # On NFS a rename that reports failure may have happened.
        if not (os.path.exists(target) and os.path.samestat(moved, os.stat(target))):
            raise


def _copy_access(source: str, target: str) -> None:
    """A private output folder stays private."""
    with suppress(PermissionError):
        os.chown(target, -1, os.stat(source).st_gid)
    shutil.copymode(source, target)
    for name in ("system.posix_acl_access", "system.posix_acl_default"):
        with suppress(OSError, AttributeError):
            os.setxattr(target, name, os.getxattr(source, name))
