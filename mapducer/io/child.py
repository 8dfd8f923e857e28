"""Running a shell command as a filter, without deadlock and without orphans."""

import fcntl
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import IO, Any

from mapducer.base import environment, tally
from mapducer.base.errors import MapducerError, TaskError
from mapducer.base.units import KIB, MIB
from mapducer.io import shell

_PIPE_SIZE = MIB
_SMALL_READ, _FILL_SECONDS = 32 * KIB, 0.001
_STDERR_KEPT = 2 * KIB
_LONGEST_LOG_LINE = 64 * KIB
# Whole lines that a pipe takes in one piece, so that ranks do not cut into each other's.
_ATOMIC_RUN = re.compile(rb"(?s:.{0,4095})\n|.*\n")
_COUNTER = re.compile(rb"^reporter:counter:([^,\n]*),([^\n]*),\s*(-?\d+)\s*?\n", re.MULTILINE)

# Leads the child's process group, and kills it when our end of the pipe closes, even by SIGKILL.
_WATCHDOG = "trap '' USR1 TERM INT HUP; read; kill -KILL 0"


class ChildFailed(TaskError):
    status = 0


@dataclass
class Child:
    name: str  # such as "mapper 3"
    command: str
    variables: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    reports_counters: bool = False
    shown: str | None = None  # what the user wrote, if that was not a shell command

    def run(self, stdin: Iterable[Any], meanwhile: Callable[[], None]) -> Generator[bytes]:
        """Feed it pieces of bytes, and yield what it prints. Raises at the end if it failed."""
        with ExitStack() as stack:
            process = self._start(stack)
            assert process.stdin and process.stdout and process.stderr
            log = _Log(self.name, self.reports_counters)
            feeder = _Feeder(process.stdin, stdin)
            pipes = stack.enter_context(selectors.DefaultSelector())
            pipes.register(process.stdin, selectors.EVENT_WRITE)
            pipes.register(process.stdout, selectors.EVENT_READ)
            pipes.register(process.stderr, selectors.EVENT_READ)
            while True:
                status = process.poll()
                # Something that it left running may hold stderr open, or stdout after a failure.
                over = status is not None and (status != 0 or process.stdout.closed)
                ready = pipes.select(0 if over else 0.002 if process.stdout.closed else 0.1)
                for pipe in (key.fileobj for key, _ in ready):
                    assert not isinstance(pipe, int)
                    data = None if pipe is process.stdin else os.read(pipe.fileno(), _PIPE_SIZE)
                    if data == b"" or (data is None and not feeder.feed()):
                        pipes.unregister(pipe)
                        pipe.close()  # type: ignore[attr-defined]
                    elif data and pipe is process.stdout:
                        yield data
                        if len(data) < _SMALL_READ and len(ready) == 1:  # waking for each write costs both sides
                            time.sleep(_FILL_SECONDS)
                    elif data:
                        log.add(data)
                if over:
                    break
                meanwhile()
            log.finish()
            if status:
                failure = ChildFailed(self._failure(status, log.tail))
                failure.status = status
                raise failure

    def _start(self, stack: ExitStack) -> "subprocess.Popen[bytes]":
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            watchdog = stack.enter_context(
                subprocess.Popen(["bash", "-c", _WATCHDOG], stdin=pipe, stdout=nowhere, stderr=nowhere, process_group=0)
            )
            process = stack.enter_context(
                subprocess.Popen(
                    ["bash", "-c", shell.script_for(self.command)],
                    bufsize=0,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    cwd=self.cwd,
                    env=environment.for_child(**self.variables),
                    process_group=watchdog.pid,
                )
            )
        except OSError as error:
            raise MapducerError(f"cannot start {self.name}: {error}") from None
        stack.callback(os.killpg, watchdog.pid, signal.SIGKILL)
        for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
            with suppress(AttributeError, OSError):  # Linux only, and rationed
                fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        return process

    def _failure(self, status: int, stderr: bytes) -> str:
        number = -status if status < 0 else status - 128
        ending = f"exited with status {status}"
        if number in signal.valid_signals() and number < signal.SIGRTMIN:
            ending = f"was killed by {signal.Signals(number).name}"
        message = f"{self.name} ({self.shown or self.command}) {ending}"
        if status == 1 and not self.shown:
            message += ". If that is only a grep that matched nothing, write it as { grep ... || [ $? = 1 ]; }"
        if stderr.strip():
            message += f"\nIts stderr ended with:\n{stderr.decode(errors='backslashreplace').rstrip()}"
        return message


class _Feeder:
    def __init__(self, pipe: IO[bytes], pieces: Iterable[Any]) -> None:
        os.set_blocking(pipe.fileno(), False)
        self._pipe = pipe
        self._pieces = filter(len, pieces)
        self._rest = memoryview(b"")

    def feed(self) -> bool:
        """Write what fits. False once there is no more to write, or the child has stopped reading."""
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        if not self._rest:
            return False
        try:
            self._rest = self._rest[self._pipe.write(self._rest) or 0 :]
        except BrokenPipeError:
            return False
        return True


class _Log:
    """Passes a child's stderr on, whole lines at a time, each tagged."""

    def __init__(self, name: str, reports_counters: bool) -> None:
        self.tail = b""
        self._tag = f"[{name}] ".encode()
        self._reports_counters = reports_counters
        self._partial = b""

    def add(self, data: bytes) -> None:
        lines, newline, self._partial = (self._partial + data).rpartition(b"\n")
        self._pass_on(lines + newline)
        if len(self._partial) > _LONGEST_LOG_LINE:
            self.finish()

    def finish(self) -> None:
        if self._partial:
            self.add(b"\n")

    def _pass_on(self, lines: bytes) -> None:
        if self._reports_counters:
            for group, name, amount in _COUNTER.findall(lines):
                tally.counter((group + b"/" + name).decode(errors="replace")).add(int(amount))
            lines = _COUNTER.sub(b"", lines)
        if lines:
            self.tail = (self.tail + lines[-_STDERR_KEPT:])[-_STDERR_KEPT:]
            tagged = self._tag + lines[:-1].replace(b"\n", b"\n" + self._tag) + b"\n"
            with suppress(OSError):
                for run in _ATOMIC_RUN.findall(tagged):
                    sys.stderr.write(run.decode(errors="backslashreplace"))
                    sys.stderr.flush()


def whole_lines(pieces: Iterable[bytes], size: int) -> Iterator[bytes]:
    """The same bytes in runs of at least `size` that end at a newline. A last line without one gets one."""
    held: list[bytes] = []
    held_size = 0
    for piece in pieces:
        held_size += len(piece)
        end = piece.rfind(b"\n") + 1 if held_size >= size else 0
        if end:
            yield b"".join([*held, memoryview(piece)[:end]])
            held, held_size = [piece[end:]], len(piece) - end
        else:
            held.append(piece)
    if rest := b"".join(held):
        yield rest if rest.endswith(b"\n") else rest + b"\n"
