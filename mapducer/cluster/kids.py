"""With no launcher: fresh interpreters on this machine, supervised by the calling process."""

import itertools
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from mapducer.base import environment, machine
from mapducer.base.errors import JobInterrupted, KidDied, MapducerError
from mapducer.base.pickling import pickled
from mapducer.cluster import signals
from mapducer.cluster.local_world import receive, send
from mapducer.cluster.module_state import ship_with_modules
from mapducer.cluster.world import GRACE_SECONDS, dumps

T = TypeVar("T")

# The caller's import path comes first, so that the kid finds this package and the user's modules.
_START = "import sys; sys.path[:] = sys.argv[2:]; from mapducer.cluster.kid import main; main()"


class Kids:
    def __init__(self, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lines: list[socket.socket] = []
        try:
            self._start(count)
        except OSError as error:
            self.close(gently=False)
            raise KidDied(f"could not start {count} worker processes ({error}); lower numkids") from None

    @property
    def alive(self) -> bool:
        return bool(self._processes)

    def _start(self, count: int) -> None:
        variables = environment.for_child(**machine.thread_share(count))
        if not variables.get("PYTHONHASHSEED", "").isdigit():
            variables["PYTHONHASHSEED"] = "0"  # so that `hash` gives every kid the same numbers
        for rank in range(count):
            ours, theirs = socket.socketpair()
            ours.setblocking(True)  # whatever default timeout the script has set
            self._lines.append(ours)
            with theirs:
                self._processes.append(
                    subprocess.Popen(
                        [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                        pass_fds=[theirs.fileno()],
                        stdin=subprocess.DEVNULL,
                        env=variables,
                    )
                )
            send(ours, dumps((rank, count, sys.argv)))
        # Pairs are handed over one at a time, so that no process holds ranks² descriptors.
        for ranks in itertools.combinations(range(count), 2):
            for rank, end in zip(ranks, socket.socketpair()):
                with end:
                    socket.send_fds(self._lines[rank], [b"."], [end.fileno()])
                    self._lines[rank].recv(1)

    def run(self, work: Callable[..., T], inputs: Sequence[object] | None = None) -> T:
        """Run `work(world, inputs[rank])` on every kid, and give rank 0's result.

        If a kid dies or sticks, all are ended.
        """
        parcel = ship_with_modules(work)
        arguments = [pickled(() if inputs is None else (inputs[rank],)) for rank in range(len(self._lines))]
        try:
            for line, own in zip(self._lines, arguments):
                send(line, parcel)
                send(line, own)
            result, error = self._await_answers()
        except BaseException:
            self.close(gently=False)
            if number := signals.pending():
                signals.forget()
                raise JobInterrupted(number) from None
            raise
        if isinstance(error, JobInterrupted):
            signals.forget()
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def _await_answers(self) -> tuple[Any, MapducerError | None]:
        answers = {}
        deadline = None
        with selectors.DefaultSelector() as selector:
            for rank, line in enumerate(self._lines):
                selector.register(line, selectors.EVENT_READ, rank)
            while selector.get_map():
                for ready, _ in selector.select(0.05):
                    answers[ready.data] = self._answer(ready.data)
                    selector.unregister(ready.fileobj)
                if number := signals.pending():
                    if deadline is None:
                        deadline = time.monotonic() + GRACE_SECONDS
                        for process in self._processes:
                            process.send_signal(number)
                    elif time.monotonic() > deadline:
                        raise JobInterrupted(number)
        return answers[0]

    def _answer(self, rank: int) -> tuple[Any, MapducerError | None]:
        try:
            result, error, stuck = pickle.loads(receive(self._lines[rank])[1])
        except ConnectionError:
            raise KidDied(f"rank {rank} {_ending(self._processes[rank].wait())}") from None
        if stuck:
            error.silent = False
            raise error
        return result, error

    def close(self, gently: bool = True) -> None:
        """End the kids. Gently, they run their exit handlers and flush their files first."""
        for line in self._lines:
            if gently:
                send(line, b"")
            line.close()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS if gently else 0.2)
            process.kill()
            process.wait()
        self._processes, self._lines = [], []


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status} in the middle of the job"
    hint = "; if it ran out of memory, lower `memory` or `numkids`" if -status == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"
