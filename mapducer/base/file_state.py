"""What a checkpoint remembers of a file that the user's code reads."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from functools import lru_cache

from mapducer.base.units import MIB

SMALL = 4 * MIB
_SETTLED_NS = 2 * 10**9  # a file may change twice within one tick of its filesystem's clock


def file_state(path: str, by_content: bool = False) -> str | None:
    """Changes when the file does; None if there is none. A small file counts by content, so it may be rewritten."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return "special"
        if status.st_size > SMALL and not by_content:
            return f"{status.st_size} {status.st_mtime_ns}"
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        return (_content if settled else _content.__wrapped__)(path, status.st_ino, status.st_ctime_ns)
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=4096)
def _content(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def is_by_content(state: str | None) -> bool:
    return bool(state and len(state) == 32 and " " not in state)


def tree_state(path: str) -> str | None:
    """As `file_state`, for a file or for all the files under a folder."""
    if not os.path.isdir(path):
        return file_state(path)
    return short_digest(ascii([(file, file_state(file)) for file in files_under(path)]).encode())


def files_under(path: str) -> Iterator[str]:
    """The files under a folder in order, or the path itself if it is no folder."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    yield from sorted(inside) if os.path.isdir(path) else [path]


def short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
