"""The parent of one rank: `watcher.py NAME=VALUE... -- COMMAND...`.

A launcher's exit status does not tell a killed rank from one that raised, and a killed rank cannot say what it
was doing. So this process waits for the rank, and leaves a note in the attempt's folder (`base/supervision.py`).

It is run as a file and imports only the standard library, to stay small and to keep out of MPI.
"""

import json
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

STARTED, BROKEN = "started", "broken"  # files that say that some rank has started, and that one was killed
_LABEL_BYTES = 512
_LONG_TASK_TICKS = 10


def oom_kills() -> int:
    """How many processes the kernel has killed on this node for want of memory."""
    with suppress(OSError), open("/proc/vmstat", "rb") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith(b"oom_kill "))
    return 0


class Watcher:
    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        self._folder = variables["MAPDUCER_ATTEMPT"]
        self._labels = os.memfd_create("tasks") if hasattr(os, "memfd_create") else None
        if self._labels is not None:
            variables["MAPDUCER_TASK_FILE"] = f"/proc/{os.getpid()}/fd/{self._labels}"
        self._oom_kills = oom_kills()
        self._seen: list[str] = []
        self._noted: list[str] = []
        self._ticks = 0
        self._signal = self._ticks_since_signal = 0
        self._followed = False  # we killed the rank, because another was killed
        self._mark(STARTED)
        self._rank = os.posix_spawn(command[0], command, os.environ | variables)
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._signalled)

    def wait(self) -> int:
        """The rank's exit status, or minus the signal that killed it."""
        signal.signal(signal.SIGALRM, self._tick)
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
        status = os.waitstatus_to_exitcode(os.waitpid(self._rank, 0)[1])
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self._followed:
            self._note(self._seen)
        elif status or self._noted:
            tasks = self._tasks() or (self._seen if self._signal else [])
            self._note(tasks, status=status, out_of_memory=oom_kills() > self._oom_kills)
            if status < 0:
                with suppress(OSError):
                    self._mark(BROKEN)
        return status

    def _mark(self, name: str) -> None:
        os.close(os.open(os.path.join(self._folder, name), os.O_CREAT | os.O_WRONLY, 0o666))

    def _follow_a_killed_rank(self) -> None:
        """Without it the others cannot stop cleanly, and would only wait until they are aborted."""
        with suppress(OSError):
            if self._signal == signal.SIGTERM and os.path.exists(os.path.join(self._folder, BROKEN)):
                self._followed = True
                os.kill(self._rank, signal.SIGKILL)

    def _signalled(self, number: int, _frame: object) -> None:
        if number != signal.SIGUSR2:  # that one is the script's own business
            self._signal = number
            self._seen = self._tasks() or self._seen
            self._follow_a_killed_rank()

    def _tick(self, _number: int, _frame: object) -> None:
        if self._signal:
            self._follow_a_killed_rank()
            # Launchers signal the rank too. This is for a signal that was sent to us alone.
            self._ticks_since_signal += 1
            if self._ticks_since_signal == 3:
                with suppress(ProcessLookupError):
                    os.kill(self._rank, self._signal)
            return
        tasks = self._tasks()
        self._ticks = self._ticks + 1 if tasks == self._seen else 0
        self._seen = tasks
        if self._ticks == 0:  # an earlier kill on this node has nothing to do with this task
            self._oom_kills = oom_kills()
        # Only long tasks reach the shared filesystem, in case this process is killed with the rank.
        lasting = tasks if self._ticks >= _LONG_TASK_TICKS else []
        if lasting != self._noted:
            self._note(lasting)

    def _tasks(self) -> list[str]:
        """The labels that `supervision.note_task` has left: one, or one for each of the rank's kids."""
        data = b"" if self._labels is None else os.pread(self._labels, os.fstat(self._labels).st_size, 0)
        slots = (data[at : at + _LABEL_BYTES].rstrip(b"\0") for at in range(0, len(data), _LABEL_BYTES))
        return [slot.decode(errors="replace") for slot in slots if slot]

    def _note(self, tasks: list[str], **ending: object) -> None:
        self._noted = tasks
        host = socket.gethostname()
        note = {"host": os.environ.get("SLURMD_NODENAME", host), "tasks": tasks, "at": time.time(), **ending}
        path = os.path.join(self._folder, f"{host}-{self._rank}.rank")
        with suppress(OSError), open(path, "w", encoding="ascii") as file:
            json.dump(note, file)


def main() -> None:
    split = sys.argv.index("--")
    variables = dict(setting.split("=", 1) for setting in sys.argv[1:split])
    try:
        watcher = Watcher(sys.argv[split + 1 :], variables)
    except OSError as error:
        sys.exit(f"mapducer: cannot start a rank on {socket.gethostname()}: {error}. Every node must see that path")
    status = watcher.wait()
    if status < 0:  # end the same way, so that the launcher stops the other ranks
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # KILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    main()
