"""Working folders that name their owner, so that a later run can tell a dead job's from a live one's.

Locks are absent or node-local on shared filesystems. So the name holds the owner's machine and
process id, and for other machines' sake the owner touches the folder once a minute. Under a supervisor
it also names the job and the attempt, as an earlier attempt is dead wherever it ran.
"""

import os
import re
import shutil
import socket
import threading
import time
import zlib
from contextlib import suppress

from mapducer.base import supervision

_TOUCH_SECONDS = 60
_SILENT_SECONDS = 3600


def _machine() -> str:
    """Names the space in which our process id means something."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return _digest(socket.gethostname() + namespace)


def _attempt() -> str:
    """The supervised job and its attempt, in eight digits each, or nothing."""
    folder = supervision.attempt_folder()
    return f"-{_digest(os.path.dirname(folder))}{_digest(folder)}" if folder else ""


def _digest(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"


class Lease:
    def __init__(self, parent: str, prefix: str, mode: int = 0o700) -> None:
        self.path = os.path.join(parent, f"{prefix}{_machine()}-{os.getpid()}-{os.urandom(4).hex()}{_attempt()}")
        os.mkdir(self.path, mode)
        self._released = threading.Event()
        threading.Thread(target=self._touch, daemon=True).start()

    def _touch(self) -> None:
        while not self._released.wait(_TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(self.path)

    def release(self) -> None:
        """Remove the folder and all that it holds."""
        self._released.set()
        shutil.rmtree(self.path, ignore_errors=True)


def leases_in(parent: str, prefix: str) -> dict[str, bool]:
    """This user's leased folders, each with whether its owner may still be alive."""
    pattern = re.compile(re.escape(prefix) + r"([0-9a-f]{8})-(\d+)-[0-9a-f]{8}(-[0-9a-f]{16})?")
    found, attempt = {}, _attempt()
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                match = pattern.fullmatch(entry.name)
                if match and (status := entry.stat(follow_symlinks=False)).st_uid == os.geteuid():
                    recent = time.time() - status.st_mtime < _SILENT_SECONDS
                    found[entry.path] = _running(int(match[2])) if match[1] == _machine() else recent
                    if match[3] and match[3] != attempt and match[3][:-8] == attempt[:-8]:
                        found[entry.path] = False
    return found


def sweep(parent: str, prefix: str) -> None:
    """Remove what dead owners left."""
    for path, alive in leases_in(parent, prefix).items():
        if not alive:
            shutil.rmtree(path, ignore_errors=True)


def _running(pid: int) -> bool:
    import psutil  # it is slow to load, and most runs find no other lease

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
