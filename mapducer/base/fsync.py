"""Making files and folders durable, where the filesystem can."""

import errno
import os

from mapducer.base import syncing

# Some network and FUSE filesystems have no such call.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)


def sync_file(descriptor: int) -> None:
    try:
        syncing.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_folder(path: str) -> None:
    """Make a folder's entries durable."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # a folder that we may write to but not list
        return
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)
