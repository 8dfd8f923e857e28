"""What this process may use of its machine: cores, memory and filesystems."""

import math
import os
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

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


def affinity() -> frozenset[int]:
    """The cores on which this process may run."""
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return min(len(affinity()), _core_quota())


def _core_quota() -> int:
    """The cores' worth of time that all our processes on this node share."""
    cores = environment.scheduler_cores() or sys.maxsize
    limits = [
        *_cgroup_values("cpu", "cpu.max"),
        *_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit())])


def thread_share(ranks_on_node: int, affinities: Sequence[frozenset[int]] = ()) -> dict[str, str]:
    """The variable that holds libraries' thread pools to a rank's share of the cores, unless the user set it.

    `affinities` are those of this node's ranks, which a launcher may have bound to cores of their own.
    """
    mine = affinity()
    sharing = sum(bool(mine & theirs) for theirs in affinities) or ranks_on_node
    share = max(1, min(len(mine) // sharing, _core_quota() // ranks_on_node))
    return {"OMP_NUM_THREADS": environment.variable("OMP_NUM_THREADS") or str(share)}


def pool_limiter(share: dict[str, str]) -> Callable[[], AbstractContextManager[object]]:
    """Holds the libraries that are loaded already to a `thread_share`, which they have not read."""
    if "numpy" not in sys.modules or environment.variable("OMP_NUM_THREADS"):
        return nullcontext
    from threadpoolctl import ThreadpoolController

    threads, pools = int(share["OMP_NUM_THREADS"]), ThreadpoolController()
    larger = [pool["filepath"] for pool in pools.info() if pool["num_threads"] > threads]
    return partial(pools.select(filepath=larger).limit, limits=threads)


def node_memory() -> tuple[int, str]:
    """The tightest limit on the memory that this node's ranks share, and its origin."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "RAM")]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [(int(limit), "cgroup") for (limit,) in _cgroup_values("memory", name) if limit.isdigit()]
    if granted := environment.scheduler_memory():
        limits.append(granted)
    return min(limits)


def mount_of(path: str) -> tuple[str, str]:
    """The mount point that holds a path, and its filesystem type."""
    import psutil  # it is slow to load, and most ranks never ask

    types = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = Path(os.path.realpath(path))
    point = next((str(folder) for folder in (real, *real.parents) if str(folder) in types), "/")
    return point, types.get(point, "unknown")


def peak_memory() -> int:
    """The most bytes that this process has held."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    # On Linux, getrusage would give a kid the peak of the process that started it.
    with open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"VmHWM:")[2].split()[0]) * 1024
