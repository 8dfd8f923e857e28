"""With no launcher: fresh interpreters on this machine, supervised by the calling process."""

import itertools
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

from mapducer.base import environment, machine, supervision
from mapducer.base.errors import JobInterrupted, KidDied, MapducerError
from mapducer.base.pickling import pickled
from mapducer.cluster import hash_seeds, leftovers, signals
from mapducer.cluster.local_world import read_frame, send
from mapducer.cluster.module_state import ScriptState
from mapducer.cluster.world import GRACE_SECONDS, dumps

T = TypeVar("T")

# The caller's import path comes first, so that the kid finds this package and the user's modules.
_START = "import sys; sys.path[:] = sys.argv[2:]; from mapducer.cluster.kid import main; main()"


class Kids:
    def __init__(self, count: int) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lines: list[socket.socket] = []
        self._state = ScriptState()
        self._mark = uuid.uuid4().hex
        _supervised.add(self)
        try:
            self._start(count)
        except OSError as error:
            self.close(gently=False)
            raise KidDied(f"could not start {count} worker processes ({error}); lower numkids") from None

    @property
    def alive(self) -> bool:
        return bool(self._processes)

    def _start(self, count: int) -> None:
        variables = environment.for_child(**machine.thread_share(count), **{leftovers.MARK: self._mark})
        if not variables.get("PYTHONHASHSEED", "").isdigit():
            variables["PYTHONHASHSEED"] = "0"  # so that `hash` gives every kid the same numbers
        variables |= supervision.task_file_for_kids()
        python = [sys.executable, *_interpreter_options()]
        for rank in range(count):
            ours, theirs = socket.socketpair()
            ours.setblocking(True)  # whatever default timeout the script has set
            self._lines.append(ours)
            with theirs:
                self._processes.append(
                    subprocess.Popen(
                        [*python, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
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
        self._hashes_differ = pickle.loads(read_frame(self._lines[0])) != hash("text")

    def run(self, work: Callable[..., T], inputs: Sequence[object] | None = None) -> T:
        """Run `work(world, inputs[rank])` on every kid, and give rank 0's result.

        If a kid dies or sticks, all are ended.
        """
        with self._state.shipping(work) as parcel:
            if self._hashes_differ:
                hash_seeds.check_against_driver()
            return self._run(parcel, inputs)  # type: ignore[no-any-return]

    def _run(self, parcel: bytes, inputs: Sequence[object] | None) -> Any:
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
        return result

    def _await_answers(self) -> tuple[Any, MapducerError | None]:
        answers = {}
        deadline = None
        with selectors.DefaultSelector() as selector:
            for rank, line in enumerate(self._lines):
                selector.register(line, selectors.EVENT_READ, rank)
            while selector.get_map():
                events = selector.select(0.05)
                for ready, _ in events:
                    answers[ready.data] = self._answer(ready.data)
                    selector.unregister(ready.fileobj)
                for rank, process in enumerate([] if events else self._processes):
                    # A child that a library forked may hold a dead kid's socket open.
                    if process.poll() is not None and not selector.select(0):
                        raise self._death(rank)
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
            result, error, stuck = pickle.loads(read_frame(self._lines[rank]))
        except ConnectionError:
            raise self._death(rank) from None
        if stuck:
            error.silent = False
            raise error
        return result, error

    def _death(self, rank: int) -> KidDied:
        try:
            status = self._processes[rank].wait(2)
        except subprocess.TimeoutExpired:
            return KidDied(f"rank {rank} lost its connection; a task must not close files that it did not open")
        task = supervision.task_of(rank)
        error = KidDied(f"rank {rank} {_ending(status, f'the task for {task}' if task else 'the job')}")
        if status < 0:
            error.killed_by = -status
        return error

    def disown(self) -> None:
        """In a child that the script has forked, which must neither use the kids nor keep them alive."""
        for line in self._lines:
            line.close()
        self._processes, self._lines = [], []

    def close(self, gently: bool = True) -> None:
        """End the kids. Gently, they run their exit handlers and flush their files first."""
        for line in self._lines:
            if gently:
                send(line, b"")
            line.close()
        deadline = time.monotonic() + (GRACE_SECONDS if gently else 0.5)
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            process.kill()
        if any([process.wait() for process in self._processes]):  # noqa: C419  (each must be waited for)
            leftovers.end_marked(self._mark)
        self._processes, self._lines = [], []


_supervised: "WeakSet[Kids]" = WeakSet()


def _disown_all() -> None:
    for kids in _supervised:
        kids.disown()


os.register_at_fork(after_in_child=_disown_all)


def _interpreter_options() -> list[str]:
    """Such as -O and -X utf8, but none that would make a kid ignore PYTHONHASHSEED."""
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [option for option in options if option not in ("-E", "-I")]


def _ending(status: int, work: str) -> str:
    if status >= 0:
        return f"exited with status {status} in the middle of {work}"
    hint = "; if it ran out of memory, lower `memory` or `numkids`" if -status == signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name} in the middle of {work}{hint}"
