"""The only module that reads environment variables."""

import os
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from mapducer.base.units import MIB


class Launcher(NamedTuple):
    name: str
    rank: int
    size: int | None  # not every launcher tells


# mpiexec comes before srun: inside an allocation it starts its own daemons through srun.
_LAUNCHERS = [
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PALS", "PALS_RANKID", ""),
    ("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("MPICH's mpiexec", "MPI_LOCALRANKID", "PMI_SIZE"),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"),
    ("a PMI launcher", "PMI_SIZE", "PMI_SIZE"),
    ("a PMIx launcher", "PMIX_RANK", ""),
]
_RANKS = ["OMPI_COMM_WORLD_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"]
_RANK_OWNER = "MAPDUCER_RANK_OWNER"
_LAUNCH_PREFIXES = (
    *("PMI_", "PMIX_", "OMPI_", "HYDI_", "MPI_LOCAL", "PALS_", "FLUX_TASK_", "FLUX_JOB_SIZE"),
    *("SLURM_STEP", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_SRUN_", "SLURM_PMI"),
)


def variable(name: str) -> str | None:
    return os.environ.get(name)


def _number(name: str) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdigit() else None


def launcher() -> Launcher | None:
    """What started this process as one rank of a job, if anything did."""
    for name, sign, size in _LAUNCHERS:
        if sign in os.environ:
            rank = next((rank for rank in map(_number, _RANKS) if rank is not None), 0)
            if name == "srun" and rank == 0 and (_number(size) == 1 or _is_typed_at_a_prompt()):
                return None  # no other task runs this script, so it may use the cores as it likes
            owner, _, launch = os.environ.get(_RANK_OWNER, "").partition(":")
            if owner and owner != str(os.getpid()) and launch == _launch_digest():
                return None
            return Launcher(name, rank, _number(size))
    return None


def _is_typed_at_a_prompt() -> bool:
    """`srun --pty` gives task 0 a terminal. An interactive shell puts each command in a process group of its own."""
    return "SLURM_PTY_PORT" in os.environ and (os.getpgrp() != _number("SLURM_TASK_PID") or hasattr(sys, "ps1"))


def claim_rank() -> None:
    """Say that this process is the rank, so that a child which inherits the launcher's variables runs by itself."""
    os.environ[_RANK_OWNER] = f"{os.getpid()}:{_launch_digest()}"


def _launch_digest() -> str:
    """Differs in the ranks of a launch that a child makes in its turn."""
    names = (*_RANKS, "PMI_FD", "PMI_SIZE", "PMIX_NAMESPACE", "SLURM_STEP_ID", "HYDI_CONTROL_FD")
    return str(zlib.crc32(repr([os.environ.get(name) for name in names]).encode()))


def scheduler_cores() -> int | None:
    """The cores that the scheduler grants on this node, which it need not enforce."""
    return _number("SLURM_CPUS_ON_NODE")


def for_child(**extra: str) -> dict[str, str]:
    """The environment for a child process, which must not take itself for one of our ranks."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCH_PREFIXES)}
    return kept | extra


def snapshot() -> dict[bytes, bytes]:
    return os.environ._data.copy()  # type: ignore[attr-defined, no-any-return]  # decoding each is far slower


def changes(before: dict[bytes, bytes], after: dict[bytes, bytes]) -> dict[bytes, bytes | None]:
    """The variables that differ between two snapshots. None stands for one that was removed."""
    return {name: after.get(name) for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def change(variables: dict[bytes, bytes | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environb.pop(name, None)
        else:
            os.environb[name] = value


@contextmanager
def extended(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables in this process for a while."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def scheduler_memory() -> tuple[int, str] | None:
    """The bytes that the scheduler grants on this node, and the variable that says so."""
    if per_node := _number("SLURM_MEM_PER_NODE"):
        return per_node * MIB, "SLURM_MEM_PER_NODE"
    if per_cpu := _number("SLURM_MEM_PER_CPU"):
        return per_cpu * (scheduler_cores() or 1) * MIB, "SLURM_MEM_PER_CPU"
    return None


def scratch_candidates() -> list[str]:
    return [*filter(None, map(variable, ("SLURM_TMPDIR", "TMPDIR"))), "/tmp", "/var/tmp"]
