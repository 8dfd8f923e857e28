"""Launches a script's ranks again and again, until it has finished or cannot."""

import hashlib
import os
import shutil
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from mapducer.base import environment, supervision
from mapducer.base.errors import UsageError, notice
from mapducer.launch import slurm
from mapducer.launch.attempt import Ending, Launch
from mapducer.launch.history import History
from mapducer.launch.launchers import Eviction, Launcher, Srun

MOST_RESTARTS = 100
_MOST_FRUITLESS = 3
_MOST_BUDGET_HALVINGS = 4
_ARRAY_INDEXES = ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "LSB_JOBINDEX", "SGE_TASK_ID")
_WATCHER = os.path.join(os.path.dirname(__file__), "watcher.py")


def python_arguments(command: list[str]) -> list[str]:
    """What follows `python` for a command such as `job.py IN OUT`, `python job.py` or `mapducer stream`."""
    if command and not os.path.isfile(command[0]):
        if command[0] == "mapducer":
            return ["-m", *command]
        if command[0] in ("python", "python3", os.path.basename(sys.executable)):
            command = command[1:]
    elif command and os.path.abspath(command[0]) == sys.executable:
        command = command[1:]
    if not command:
        raise UsageError("name the script after `--`, as in `-n 4 -- job.py IN OUT`")
    return command


def check_script(arguments: list[str]) -> None:
    if not arguments[0].startswith("-") and not os.path.exists(arguments[0]):
        raise UsageError(f"there is no script {arguments[0]!r}. After `--` comes what you would give to python")


def _hash_seed() -> str:
    """One seed for every rank and attempt, so that `hash` agrees between them."""
    given = environment.variable("PYTHONHASHSEED") or ""
    return f"PYTHONHASHSEED={given if given.isdigit() else 0}"


def launch_once(launcher: Launcher, arguments: list[str]) -> NoReturn:
    """Become the launcher. With no restart to come, a job needs no checkpoint and no status folder."""
    command = [*launcher.command(0), "/usr/bin/env", _hash_seed(), sys.executable, *arguments]
    os.execvp(command[0], command)


class Supervisor:
    def __init__(
        self, launcher: Launcher, arguments: list[str], checkpoint: str | None, restarts: int, requeues: int
    ) -> None:
        self._launcher, self._arguments = launcher, arguments
        self._most_restarts, self._most_requeues = restarts, requeues
        self._received: list[int] = []
        # Jobs may share a checkpoint folder, so each has its own inside. The same command finds it again.
        identity = [os.getcwd(), arguments, *map(environment.variable, _ARRAY_INDEXES)]
        name = f"mapducer-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"
        record = launcher.record() if isinstance(launcher, Srun) else None
        beside = record.folder if record else os.getcwd()
        default = os.path.join(beside, f"mapducer-{launcher.job}.checkpoint" if launcher.job else f"{name}.checkpoint")
        self._parent = os.path.abspath(checkpoint or default)
        self._parent_is_ours = self._parent.endswith(".checkpoint") or not os.path.exists(self._parent)
        self._checkpoint = os.path.join(self._parent, name)
        status = History.folder_of(launcher.job, beside) if launcher.job else f"{self._checkpoint}.status"
        try:
            os.makedirs(self._checkpoint, mode=0o700, exist_ok=True)
            os.makedirs(status, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot make {error.filename!r}: {error.strerror}. "
                "Put the log and --checkpoint in a writable folder that every node sees"
            ) from None
        earlier = History.read(status) if environment.variable("SLURM_RESTART_COUNT") else None
        self._history = earlier if earlier and earlier.exit_status is None else History(status, arguments)

    def run(self) -> int:
        """Gives the job's exit status."""
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _frame: self._received.append(number))
        history = self._history
        if history.attempts:
            if history.attempts[-1].ended is None:  # the supervisor before us was killed
                history.end(Eviction.REQUEUED.value, history.running_tasks(), at=history.last_heard())
            if self._gives_up():
                return self._finish(1)
            notice(f"{history.attempts[-1].reason}: this is restart {len(history.attempts)}")
        while True:
            ending = self._launch()
            if not ending.status:
                history.end("finished", [])
                return self._finish(0)
            if eviction := self._launcher.eviction(self._received[-1] if self._received else None):
                return self._leave(eviction, ending)
            if not self._prepare_restart(ending):
                return self._finish(ending.status)

    @property
    def _halvings(self) -> int:
        """The first step against memory kills halves the budget. Each later one halves the ranks too."""
        return max(0, self._history.memory_steps - 1)

    @property
    def _memory_scale(self) -> float:
        given = float(environment.variable("MAPDUCER_MEMORY_SCALE") or 1)
        return given / (1 << min(self._history.memory_steps, _MOST_BUDGET_HALVINGS))

    def _launch(self) -> Ending:
        self._history.begin(self._launcher.ranks(self._halvings))
        # As arguments, because not every launcher passes the environment on.
        variables = [
            _hash_seed(),
            f"MAPDUCER_CHECKPOINT={self._checkpoint}",
            f"MAPDUCER_MEMORY_SCALE={self._memory_scale}",
            f"{supervision.ATTEMPT_VARIABLE}={self._history.attempt_folder}",
        ]
        rank = [sys.executable, "-I", "-S", _WATCHER, *variables, "--", sys.executable, *self._arguments]
        command = self._launcher.command(self._halvings) + rank
        with self._launcher.standing_by():
            return Launch(self._launcher, command, self._history, self._received).wait()

    def _prepare_restart(self, ending: Ending) -> bool:
        """Record why the ranks ended, and make the next launch fit. Gives False if there is to be none."""
        history = self._history
        lost = self._launcher.drop_lost_nodes()
        reason = f"lost node{'s' * (len(lost) > 1)} {', '.join(lost)}" if lost else str(ending)
        history.end(reason, ending.tasks, None if lost else ending.signal)
        if not (lost or ending.signal or ending.out_of_memory) or self._received or self._gives_up():
            return False
        # A kill for memory may leave no trace. Two in a row, with nothing gained between, are taken for one.
        again = [attempt.signal for attempt in history.attempts[-2:]] == [signal.SIGKILL] * 2
        if not lost and (ending.out_of_memory or (again and not history.attempts[-1].sealed)):
            before = self._launcher.ranks(self._halvings)
            history.memory_steps += 1
            reason += "" if ending.out_of_memory else " again, perhaps for using too much memory"
            change = f" with {self._memory_scale:.0%} of the memory budget"
            change += " and fewer ranks on each node" if self._launcher.ranks(self._halvings) < before else ""
        else:
            change = ""
        ranks = self._launcher.ranks(self._halvings)
        notice(f"{reason}; restart {len(history.attempts)}, on {ranks} rank{'s' * (ranks > 1)}{change}")
        return True

    def _gives_up(self) -> bool:
        history = self._history
        last = history.attempts[-1]
        if history.fruitless_restarts >= _MOST_FRUITLESS:
            why = f"{_MOST_FRUITLESS} restarts that finished no new task"
        elif len(history.attempts) > self._most_restarts:
            why = f"{self._most_restarts} restarts"
        else:
            return False
        tasks = ", ".join(last.tasks[:3]) + (f" and {len(last.tasks) - 3} more" if last.tasks[3:] else "")
        notice(
            f"{last.reason}; giving up after {why}. "
            + (f"It was running {tasks}" if tasks else "No task was seen running")
        )
        return True

    def _leave(self, eviction: Eviction, ending: Ending) -> int:
        history = self._history
        history.end(eviction.value, history.running_tasks())
        if eviction is Eviction.CANCELLED:
            return self._finish(128 + self._received[-1] if self._received else ending.status)
        if eviction is Eviction.REQUEUED:
            return ending.status
        if self._gives_up():
            return self._finish(ending.status)
        if history.requeues >= self._most_requeues:
            notice(f"not finished after {history.requeues} requeues; submit it again to go on")
            return self._finish(ending.status)
        history.requeues += 1
        history.save()
        notice(f"{eviction.value}, so requeueing job {self._launcher.job}")
        try:
            self._launcher.requeue()
        except slurm.SlurmError as error:
            notice(f"could not requeue: {error}")
            return self._finish(ending.status)
        return ending.status

    def _finish(self, status: int) -> int:
        history = self._history
        history.exit_status = status
        history.forget_notes()
        history.save()
        if not self._launcher.job:  # nobody can ask about it
            shutil.rmtree(history.folder, ignore_errors=True)
        if status and any(files for _, _, files in os.walk(self._checkpoint)):
            again = f"the same command with --checkpoint {self._parent}" if self._launcher.job else "the same command"
            notice(f"finished tasks are kept in {self._parent}. To go on from them, give {again}")
        else:
            shutil.rmtree(self._checkpoint, ignore_errors=True)
            if self._parent_is_ours:
                with suppress(OSError):
                    os.rmdir(self._parent)
        return status
