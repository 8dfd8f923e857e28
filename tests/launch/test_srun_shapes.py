"""Launches by srun in which only one task runs the script, so that it starts kids of its own."""

import os
import pty
from pathlib import Path

import pytest
from launchers import Run

from mapducer.base import machine

pytestmark = pytest.mark.xdist_group("slurm")

JOB = """
from mapducer import Context

with Context() as sc, open("workers", "a") as file:
    print(sc.range(16).sum(), sc.reports[0].ranks, file=file)
"""


def workers():
    total, ranks = map(int, Path("workers").read_text().split())
    assert total == 120
    return ranks


@pytest.mark.parametrize("cores", [1, 2])
def test_one_task_has_a_worker_for_each_core(slurm, cores):
    Path("job.py").write_text(JOB)
    assert slurm("srun", "-n1", f"-c{cores}", "python", "job.py").returncode == 0
    assert workers() == min(cores, machine.usable_cores())


@pytest.mark.parametrize(
    ("mpi", "command", "expected"),
    [("none", ["bash", "--norc"], None), ("pmi2", ["bash", "--norc"], None), ("pmi2", ["python", "job.py"], 3)],
)
def test_a_terminal_with_several_tasks(slurm, mpich, mpi, command, expected):
    Path("job.py").write_text(JOB)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"python job.py; exit\n")
    try:
        Run(
            ["srun", "-N1", "-n3", f"--mpi={mpi}", "--pty", *command],
            env=mpich.environment(**slurm.cluster.variables),
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
        ).finish(60)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert workers() == (expected or min(3, machine.usable_cores()))


def test_one_task_exits_before_the_first_call(slurm):
    Path("job.py").write_text(f"import os, sys, mapducer\nif os.environ['SLURM_PROCID'] == '1': sys.exit(3)\n{JOB}")
    assert slurm("srun", "-N1", "-n2", "--mpi=pmi2", "python", "job.py").returncode
