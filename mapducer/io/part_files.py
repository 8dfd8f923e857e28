"""Writing one part of a staged output folder."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mapducer.base import tally
from mapducer.base.errors import MapducerError, UsageError
from mapducer.io.part_sink import LocalPartSink
from mapducer.runtime.worker import Worker


def check_reachable(worker: Worker, output: LocalPartSink) -> None:
    """Collective."""
    if not os.path.isdir(output.staging):
        raise UsageError(f"rank {worker.world.rank} on {worker.host} cannot see {output.name}; use a shared filesystem")
    worker.world.barrier()


def append(output: LocalPartSink, name: str, pieces: Iterable[Any], last: bool = True) -> None:
    """Add all of a task's bytes to a part or, if it raises, none. The `last` task makes the part durable."""
    with _Part(output, name) as part:
        start = part.tell()
        try:
            for piece in pieces:
                part.write_all(piece)
            if last:
                os.fsync(part.fileno())
        except Exception:
            part.truncate(start)
            raise
        tally.current().stats.update(bytes_out=part.tell() - start, files_out=int(last))


def write(output: LocalPartSink, name: str, pieces: Iterable[Any]) -> None:
    """A whole part, in place of any that a killed process began."""
    Path(output.staging, name).unlink(missing_ok=True)
    append(output, name, pieces)


class _Part(io.FileIO):
    def __init__(self, output: LocalPartSink, name: str) -> None:
        super().__init__(os.path.join(output.staging, name), "a")
        self._output = output

    def write_all(self, data: Any) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self.write(rest) :]
        except OSError as error:
            raise MapducerError(f"cannot write to {self._output.name}: {error.strerror}. Free some space") from None
