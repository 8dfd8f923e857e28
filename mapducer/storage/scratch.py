"""Where a rank spills."""

import os

from mapducer.base import environment, leases, machine
from mapducer.base.errors import UsageError

PREFIX = "mapducer-"
_IN_MEMORY = {"tmpfs", "ramfs"}
_NETWORKED = {
    "nfs",
    "nfs4",
    "lustre",
    "gpfs",
    "beegfs",
    "cifs",
    "smb3",
    "ceph",
    "panfs",
    "wekafs",
    "dvs",
    "9p",
}


def is_in_memory(folder: str) -> bool:
    return machine.mount_of(folder)[1] in _IN_MEMORY


def flaw(folder: str) -> str | None:
    """Why a folder is a poor place to spill to, if it is."""
    kind = machine.mount_of(folder)[1]
    if kind in _IN_MEMORY:
        return f"is in memory ({kind}), so spilling frees nothing"
    if kind in _NETWORKED or kind.startswith("fuse."):
        return f"is not a local disk ({kind})"
    return None


def choose(asked: str | None) -> str:
    """The folder under which this rank makes its private one."""
    if asked:
        try:
            os.makedirs(asked, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot use scratch {asked!r}: {error.strerror}; choose another folder") from None
    candidates = [asked] if asked else environment.scratch_candidates()
    usable = [path for path in candidates if os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)]
    if not usable:
        raise UsageError(f"cannot write to {' or '.join(candidates)}; set scratch to a folder on a local disk")
    return os.path.abspath(next((path for path in usable if not flaw(path)), usable[0]))


def sweep(asked: str | None) -> None:
    """Remove what killed ranks left on this node."""
    for folder in {asked} if asked else set(environment.scratch_candidates()):
        leases.sweep(folder, PREFIX)
