"""One launch of the ranks, from its start to a verdict on how it ended."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

from mapducer.launch import watcher
from mapducer.launch.history import History
from mapducer.launch.launchers import Launcher

_STOP_SECONDS = 12.0  # longer than the ranks give each other
_STRAGGLER_SECONDS = 30.0
_LOOK_SECONDS = 5.0
# srun's exit status for this is 1, as for any error.
_OUT_OF_MEMORY = re.compile(
    rb"(?im)^(?:srun:|slurmstepd\S*:|\[[^]]*\]) error: .*(?:out of memory|oom.kill|exceeded .*memory limit)"
)
_TASK_KILLED = re.compile(rb"srun: error: \S+: tasks? \S+: (?!Exited|Terminated|User defined)")


@dataclass
class Ending:
    status: int  # as a shell would give it
    signal: int | None = None  # set if a rank was killed
    host: str | None = None
    out_of_memory: bool = False
    tasks: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        where = f" on {self.host}" if self.host else ""
        if self.out_of_memory:
            return f"a rank{where} was killed for using too much memory"
        if self.signal:
            names = {number.value: number.name for number in signal.Signals}
            return f"a rank{where} was killed by {names.get(self.signal, f'signal {self.signal}')}"
        return f"failed with exit status {self.status}" if self.status else "finished"


class Launch:
    """A running launcher. `received` is where the supervisor's handlers put the signals that it gets."""

    def __init__(self, launcher: Launcher, command: list[str], history: History, received: list[int]) -> None:
        self._launcher, self._history, self._received = launcher, history, received
        self._out_of_memory = False
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE if launcher.job else None)
        self._relay = threading.Thread(target=self._pass_on, args=[self._process.stderr], daemon=True)
        self._relay.start()

    def _pass_on(self, errors: IO[bytes] | None) -> None:
        if errors:
            with errors:
                while line := errors.readline(1 << 16):
                    self._out_of_memory |= bool(_OUT_OF_MEMORY.search(line))
                    if _TASK_KILLED.match(line):  # perhaps with its watcher
                        self._history.mark(watcher.BROKEN)
                    with suppress(OSError):
                        sys.stderr.buffer.write(line)
                        sys.stderr.buffer.flush()

    def wait(self) -> Ending:
        stopped = self._watch()
        self._relay.join(_STOP_SECONDS)
        status = self._process.returncode
        if stopped and not status and not self._launcher.job:  # mpiexec may give 0 for ranks that it stopped
            status = 128 + signal.SIGTERM
        return self._verdict(128 - status if status < 0 else status)

    def _ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _watch(self) -> bool:
        """Wait for the launcher to end. Gives True if we had to stop it."""
        look_at, give_up_at = time.monotonic() + _LOOK_SECONDS, float("inf")
        while not self._ends_within(0.2):
            now = time.monotonic()
            if now >= look_at and give_up_at == float("inf"):
                look_at = now + _LOOK_SECONDS
                if any(note.get("status") for note in self._history.rank_notes()):
                    give_up_at = now + _STRAGGLER_SECONDS  # some launchers leave the others waiting for that rank
            if self._received or self._launcher.out_of_time() or now >= give_up_at:
                asked = self._launcher.stop_signal(self._received[-1] if self._received else signal.SIGTERM)
                for number in (asked, signal.SIGTERM, signal.SIGKILL):
                    self._process.send_signal(number)
                    if self._ends_within(_STOP_SECONDS):
                        break
                self._process.wait()
                return True
        return False

    def _verdict(self, status: int) -> Ending:
        """The first rank to end gives the cause: the others only followed it."""
        first = next((note for note in self._history.rank_notes() if note.get("status")), None)
        if first is None:
            if not status:
                return Ending(0)
            ending = Ending(status, tasks=self._history.running_tasks())
            if self._history.has(watcher.STARTED):  # the watchers went with their ranks. MPICH gives the bare signal
                ending.signal = status if status in (signal.SIGKILL, signal.SIGTERM) else max(0, status - 128) or None
        else:
            status = first["status"]
            ending = Ending(128 - status if status < 0 else status, host=first["host"])
            ending.tasks = first["tasks"] or self._history.running_tasks()
            if status < 0 or status - 128 in (signal.SIGTERM, signal.SIGUSR1):
                ending.signal = ending.status - 128
            ending.out_of_memory = ending.signal == signal.SIGKILL and first.get("out_of_memory", False)
        if ending.signal in (signal.SIGINT, signal.SIGPIPE):  # the user's doing, and no accident
            ending.signal = None
        ending.out_of_memory |= self._out_of_memory
        return ending
