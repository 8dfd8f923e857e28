"""`mapducer doctor`: is this machine, or this allocation, fit to run a job?"""

import shutil
import subprocess
import time
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from mapducer.base import environment, machine
from mapducer.base.errors import MapducerError, UsageError
from mapducer.base.units import GIB, MIB, show_size
from mapducer.cli import flags
from mapducer.cluster.teams import team_for_call
from mapducer.cluster.world import World
from mapducer.runtime.settings import Settings
from mapducer.storage import scratch
from mapducer.storage.budget import Budget

_PROBE_BYTES = 16 * MIB  # from each rank
_LEAST_BUDGET = 32 * MIB
_LEAST_SCRATCH = GIB


class Finding(NamedTuple):
    topic: str
    text: str
    fix: str | None = None  # set if this is a problem


def register(commands: Any) -> None:
    parser = flags.add_command(commands, "doctor", doctor, "check MPI, memory and scratch space")
    flags.add_rank_flags(parser)
    parser.add_argument("--srun-mpi", action="store_true", help="only print the srun --mpi type that suits the library")


def doctor(srun_mpi: bool = False, **options: Any) -> None:
    if srun_mpi:
        print(_srun_mpi())
        return
    with team_for_call() as team:
        settings = team.lead(lambda: Settings.parse(**options))
        size = team.lead(lambda: team.size_for(settings.numkids))
        findings = team.run(partial(_examine, settings), size)
        team.lead(lambda: _print([*_mpi_findings(team.launched), *findings]))


def _print(findings: list[Finding]) -> None:
    for topic, text, fix in findings:
        print(f"{topic:<11}{text}" + (f"\n  PROBLEM  {fix}" if fix else ""), flush=True)
    if problems := sum(finding.fix is not None for finding in findings):
        raise MapducerError(f"doctor found {problems} problem{'s' * (problems > 1)}")
    print("no problems found", flush=True)


def _library() -> str:
    try:
        from mapducer.cluster import mpi_world
    except (ImportError, RuntimeError):
        return ""
    return mpi_world.library()


def _srun_mpi() -> str:
    library = _library()
    if not library:
        raise UsageError("mpi4py found no MPI library. Load your site's MPI module, or install the `mpich` extra")
    return "pmix" if "Open MPI" in library else "cray_shasta" if "CRAY" in library else "pmi2"


def _mpi_findings(launched: int | None) -> list[Finding]:
    library = _library()
    found = Finding("MPI", library or "no library found; without one, jobs run on this machine only")
    if launched:
        launcher = environment.launcher()
        return [
            found,
            Finding("launcher", f"{launcher.name if launcher else 'unknown'}; it matches the library"),
        ]
    mpiexec = shutil.which("mpiexec")
    if not mpiexec:
        return [found, Finding("launcher", "none, and no mpiexec on PATH")]
    version = subprocess.run([mpiexec, "--version"], capture_output=True, text=True, timeout=60).stdout
    matches = library and ("Open MPI" in library) == ("Open MPI" in version or "OpenRTE" in version)
    fix = "put the library's own mpiexec first on PATH, or set MPI4PY_LIBMPI to this launcher's libmpi.so"
    verdict = "matches" if matches else "does not match"
    return [found, Finding("launcher", f"none; {mpiexec} {verdict} the library", None if matches else fix)]


def _examine(settings: Settings, world: World) -> list[Finding]:
    hosts, neighbours = world.hosts(), world.ranks_on_node()
    findings = [_memory(settings, len(neighbours)), _scratch(settings)] if neighbours[0] == world.rank else []
    # Nodes that are alike share a line.
    alike: dict[Finding, list[str]] = {}
    for rank, found in enumerate(world.gather(findings)):
        for finding in found:
            alike.setdefault(finding, []).append(hosts[rank])
    ranks = Finding("ranks", ", ".join(f"{count} on {name}" for name, count in Counter(hosts).items()))
    by_node = [
        finding._replace(text=f"{finding.text} ({', '.join(names)})")
        for finding, names in sorted(alike.items(), key=str)
    ]
    return [ranks, *by_node, _all_to_all(world)]


def _memory(settings: Settings, ranks: int) -> Finding:
    budget = Budget(settings.memory) if settings.memory else Budget.share_of_node(ranks)
    limit, origin = machine.node_memory()
    fix = None
    if budget.total * ranks > limit:
        fix = f"{ranks} such budgets exceed the node's {show_size(limit)} ({origin}); lower --memory"
    elif budget.total < _LEAST_BUDGET:
        fix = "nearly everything will spill; ask for more memory, or run fewer ranks a node"
    return Finding("memory", f"{show_size(budget.total)} a rank, from {budget.origin}", fix)


def _scratch(settings: Settings) -> Finding:
    try:
        folder = scratch.choose(settings.scratch)
    except UsageError as error:
        return Finding("scratch", "unusable", str(error))
    free = shutil.disk_usage(folder).free
    flaw = scratch.flaw(folder) or ("is nearly full" if free < _LEAST_SCRATCH else None)
    text = f"{folder}: {show_size(free)} free, {machine.mount_of(folder)[1]}{'' if flaw else ', local'}"
    return Finding("scratch", text, flaw and f"{folder} {flaw}; point --scratch or $TMPDIR at a local disk with room")


def _all_to_all(world: World) -> Finding:
    parcels = [bytes([world.rank % 256]) * (_PROBE_BYTES // world.size)] * world.size
    world.alltoall(parcels)  # the first one also opens the connections
    world.barrier()
    started = time.monotonic()
    received = world.alltoall(parcels)
    world.barrier()
    seconds = time.monotonic() - started
    damaged = world.any(any(parcel != bytes([rank % 256]) * len(parcels[0]) for rank, parcel in enumerate(received)))
    text = f"{show_size(_PROBE_BYTES)} from each rank in {seconds * 1000:.1f} ms"
    return Finding("all-to-all", text, "data arrived damaged; tell your site's administrators" if damaged else None)
