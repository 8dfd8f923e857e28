"""The programs that start ranks, and the scheduler behind them."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from enum import Enum

from mapducer.base import environment
from mapducer.base.errors import UsageError, notice
from mapducer.launch import slurm

_PROBE_SECONDS = 30
_ASK_AGAIN_SECONDS = 60
_LEAST_MARGIN, _MOST_MARGIN = 15, 120


class Eviction(Enum):
    """Why a job must leave its allocation."""

    TIME_LIMIT = "near the time limit"
    PREEMPTED = "pre-empted"
    REQUEUED = "SLURM requeued the job"
    CANCELLED = "cancelled"


class Launcher(ABC):
    """Starts ranks. `halvings` is how many times the ranks on each node have been halved, for memory."""

    job: str | None = None  # the scheduler's id, if we can ask it about the job

    @abstractmethod
    def command(self, halvings: int) -> list[str]:
        """The words that go before a rank's command."""

    @abstractmethod
    def ranks(self, halvings: int) -> int:
        """How many ranks that command starts."""

    def standing_by(self) -> AbstractContextManager[None]:
        """For as long as ranks run, guard against the loss of the supervisor's own node."""
        return nullcontext()

    def stop_signal(self, received: int) -> int:
        """The signal that makes the launcher stop its ranks cleanly."""
        return signal.SIGUSR1 if received == signal.SIGUSR1 else signal.SIGTERM  # a second INT would abort them

    def out_of_time(self) -> bool:
        """Whether to stop now, so as to be requeued before the time limit."""
        return False

    def eviction(self, received: int | None) -> Eviction | None:
        """After the ranks have ended: must the job leave? `received` is the signal that we got, if any."""
        return Eviction.CANCELLED if received else None

    def drop_lost_nodes(self) -> list[str]:
        """Leave out of later launches the nodes that have gone, and give their names."""
        return []

    def requeue(self) -> None:
        """Put the job back in the queue."""
        raise NotImplementedError


class Mpiexec(Launcher):
    def __init__(self, program: str | None, ranks: int, options: list[str]) -> None:
        # mpi4py prefers the virtualenv's library, so we prefer the virtualenv's launcher.
        ours = not program and not environment.variable("MPI4PY_LIBMPI")
        found = ours and shutil.which("mpiexec", path=os.path.dirname(sys.executable))
        self._program = found or shutil.which(program or "mpiexec") or ""
        if not self._program:
            raise UsageError(
                f"there is no {program or 'mpiexec'} on the PATH. "
                "Load your site's MPI module, or install the `mpich` extra"
            )
        self._ranks, self._options = ranks, options

    def ranks(self, halvings: int) -> int:
        return max(1, self._ranks >> halvings)

    def command(self, halvings: int) -> list[str]:
        spread = self._spread() if halvings else []
        return [self._program, "-n", str(self.ranks(halvings)), *(self._options + spread)]

    def _spread(self) -> list[str]:
        """Without this, fewer ranks would fill the first nodes as tightly as before."""
        if any(re.match("--?(ppn|perhost|map-by|npernode|N$)", option) for option in self._options):
            return []
        version = subprocess.run([self._program, "--version"], capture_output=True, text=True).stdout
        return ["--map-by", "node"] if re.search("Open MPI|OpenRTE", version) else ["-ppn", "1"]


class Srun(Launcher):
    job: str

    def __init__(self, options: list[str], requeues: bool) -> None:
        self.job = slurm.own_job()
        nodes = slurm.hosts(environment.variable("SLURM_JOB_NODELIST") or "")
        self._granted = dict(zip(nodes, slurm.counts(environment.variable("SLURM_TASKS_PER_NODE") or "")))
        self._nodes = list(self._granted)
        self._options = options
        self._mpi = environment.variable("SLURM_MPI_TYPE") or self._mpi_type()
        self._requeues = requeues
        self._ask_at = 0.0
        self._warned = False

    def _mpi_type(self) -> str:
        """In a process of its own, because finding out loads the MPI library."""
        asked = subprocess.run(
            [sys.executable, "-m", "mapducer", "doctor", "--srun-mpi"], capture_output=True, text=True
        )
        if asked.returncode and self.ranks(0) > 1:
            raise UsageError(asked.stderr.strip().removeprefix("mapducer: "))
        return asked.stdout.strip() or "none"

    def _placed(self, halvings: int) -> list[int]:
        return [max(1, self._granted[node] >> halvings) for node in self._nodes]

    def ranks(self, halvings: int) -> int:
        return sum(self._placed(halvings))

    def command(self, halvings: int) -> list[str]:
        # Without --kill-on-bad-exit, srun leaves the other ranks waiting when one is killed.
        command = ["srun", f"--mpi={self._mpi}", "--kill-on-bad-exit=1", f"--ntasks={self.ranks(halvings)}"]
        placed = self._placed(halvings)
        cpus = int(environment.variable("SLURM_CPUS_PER_TASK") or 1)
        if placed != list(self._granted.values()):
            # Memory often comes with the cores, so the ranks that remain take those of the others.
            cpus *= min(self._granted[node] for node in self._nodes) // max(placed) or 1
            command += [*self._on(self._nodes), f"--ntasks-per-node={max(placed)}"]
        elif self._requeues and len(self._nodes) > 1:
            command.append("--overlap")  # with the standby
        if cpus > 1:  # some versions of srun do not inherit this
            command.append(f"--cpus-per-task={cpus}")
        return command + self._options

    @staticmethod
    def _on(nodes: list[str]) -> list[str]:
        """--overlap, because a step that had a lost node may hold on to its cores."""
        return ["--overlap", f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}"]

    @contextmanager
    def standing_by(self) -> Iterator[None]:
        here = environment.variable("SLURMD_NODENAME")
        others = [node for node in self._nodes if node != here]
        if not (self._requeues and here and others):
            yield
            return
        step = ["srun", "--mpi=none", *self._on(others[:1]), "--ntasks=1", "--ntasks-per-node=1", "--job-name=standby"]
        quiet = subprocess.DEVNULL
        command = [*step, sys.executable, "-m", "mapducer.launch.standby", here]
        with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as standby:
            try:
                yield
            finally:
                standby.terminate()
                with suppress(subprocess.TimeoutExpired):
                    standby.wait(1)
                standby.kill()

    def stop_signal(self, received: int) -> int:
        return signal.SIGUSR1  # srun answers TERM by killing its ranks

    def record(self) -> slurm.Record | None:
        """What SLURM says of this job, if it answers."""
        with suppress(slurm.SlurmError):
            return next(iter(slurm.records(self.job)), None)
        return None

    def out_of_time(self) -> bool:
        if self._requeues and not self._warned and time.monotonic() >= self._ask_at:
            wait = _ASK_AGAIN_SECONDS  # the limit may change while the job runs
            record = self.record()
            if record and record["Requeue"] == "1" and (left := record.seconds_left) is not None:
                margin = min(max(_LEAST_MARGIN, (record.seconds("TimeLimit") or 0) // 10), _MOST_MARGIN)
                wait = min(wait, left - margin)
            self._warned = wait <= 0
            self._ask_at = time.monotonic() + wait
        return self._warned

    def eviction(self, received: int | None) -> Eviction | None:
        # TERM alone does not say why, and to requeue a cancelled job would bring it back.
        if record := self.record():
            if record.was_requeued:
                return Eviction.REQUEUED
            if record["PreemptTime"] not in ("", "None"):
                return Eviction.PREEMPTED
            if record.state != "RUNNING":
                return Eviction.TIME_LIMIT if record["Reason"] == "TimeLimit" else Eviction.CANCELLED
        if received and received != signal.SIGUSR1:
            return Eviction.CANCELLED
        return Eviction.TIME_LIMIT if received or self._warned else None

    def drop_lost_nodes(self) -> list[str]:
        if len(self._nodes) == 1:  # we are running on it
            return []
        record = self.record()
        held = set(slurm.hosts(record["NodeList"]) if record else self._nodes)
        left = [node for node in self._nodes if node in held]
        # SLURM takes minutes to notice a dead node, and its peers fail first.
        if left == self._nodes and not self._answer(left):
            with ThreadPoolExecutor(32) as pool:
                left = [node for node, up in zip(left, pool.map(lambda node: self._answer([node]), left)) if up]
        if not left:
            notice("no node answers srun")
            return []
        lost, self._nodes = [node for node in self._nodes if node not in left], left
        return lost

    def _answer(self, nodes: list[str]) -> bool:
        probe = ["srun", "--mpi=none", *self._on(nodes), f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "true"]
        with suppress(subprocess.TimeoutExpired):
            return not subprocess.run(probe, input=b"", capture_output=True, timeout=_PROBE_SECONDS).returncode
        return False

    def requeue(self) -> None:
        slurm.run("scontrol", "requeue", self.job)
