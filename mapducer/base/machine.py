"""What this process may use of its machine: cores, memory and filesystems."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from mapducer.base import environment

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_values(controller: str, *names: str) -> Iterator[list[str]]:
    """The named files' words, in this process's cgroup and every ancestor, where limits often sit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                home = _CGROUPS / controllers / folder.relative_to("/")
                with suppress(OSError):
                    yield [word for name in names for word in (home / name).read_text().split()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [
        *_cgroup_values("cpu", "cpu.max"),
        *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit())])


def thread_share(ranks_on_node: int) -> dict[str, str]:
    """The variable that holds libraries' thread pools to a rank's share of the cores, unless the user set it."""
    cores, present = usable_cores(), os.cpu_count() or 1
    # Cores that are this rank's alone, as when a launcher has bound it, are not divided again.
    share = cores if environment.launcher() and cores * ranks_on_node <= present else max(1, cores // ranks_on_node)
    return {"OMP_NUM_THREADS": environment.variable("OMP_NUM_THREADS") or str(share)}


def node_memory() -> tuple[int, str]:
    """The tightest limit on the memory that this node's ranks share, and its origin."""
    limits = [(psutil.virtual_memory().total, "RAM")]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [(int(limit), "cgroup") for (limit,) in _cgroup_values("memory", name) if limit.isdigit()]
    if granted := environment.scheduler_memory():
        limits.append(granted)
    return min(limits)


def mount_of(path: str) -> tuple[str, str]:
    """The mount point that holds a path, and its filesystem type."""
    types = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = Path(os.path.realpath(path))
    point = next((str(folder) for folder in (real, *real.parents) if str(folder) in types), "/")
    return point, types.get(point, "unknown")


def sync_folder(path: str) -> None:
    """Make a folder's entries durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
