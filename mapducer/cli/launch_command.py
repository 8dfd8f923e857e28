"""`mapducer launch -n N -- job.py ARGUMENTS`."""

import argparse
import sys
from typing import Any

from mapducer.base import environment, machine
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.cli import wrapping

_SUMMARY = "run a script under mpiexec, and resume it when a rank is killed"


def register(commands: Any) -> None:
    wrapping.register(commands, "launch", launch, _SUMMARY)


def launch(words: list[str]) -> None:
    from mapducer.launch import slurm, supervisor
    from mapducer.launch.launchers import Launcher, Mpiexec, Srun

    parser = argparse.ArgumentParser(
        "mapducer launch",
        usage="%(prog)s [OPTIONS] -- job.py [ARGUMENTS]",
        description=_SUMMARY,
        epilog="Other options go to the launcher: mapducer launch -n 64 -f hosts -- job.py IN OUT",
    )
    add = parser.add_argument
    add(
        "-n", "-np", dest="ranks", metavar="N", type=int, help="ranks (default: SLURM's tasks, or this machine's cores)"
    )
    add("--launcher", metavar="PROGRAM", help="another mpiexec, or srun for the ranks of the SLURM job that this is in")
    wrapping.add_supervisor_flags(parser, "in this folder")
    add("--requeues", metavar="N", type=int, default=0, help="with srun: the most requeues at the time limit")
    ours, theirs, command = wrapping.parse(parser, words)
    arguments = supervisor.python_arguments(command)
    supervisor.check_script(arguments)
    restarts, requeues = parse_count("--restarts", ours.restarts, 0), parse_count("--requeues", ours.requeues, 0)
    launcher: Launcher
    if ours.launcher == "srun":
        if ours.ranks is not None:
            raise UsageError("srun starts a rank for each of the job's tasks, so give -n to sbatch or salloc")
        launcher = Srun(theirs, requeues=bool(requeues))
    else:
        tasks = sum(slurm.counts(environment.variable("SLURM_TASKS_PER_NODE") or ""))
        ranks = tasks or machine.usable_cores() if ours.ranks is None else parse_count("-n", ours.ranks, 1)
        launcher = Mpiexec(ours.launcher, ranks, theirs)
    if not restarts and not ours.checkpoint:
        supervisor.launch_once(launcher, arguments)
    sys.exit(supervisor.Supervisor(launcher, arguments, ours.checkpoint, restarts, requeues).run())
