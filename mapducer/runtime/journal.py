"""A rank's side of a checkpoint: finished tasks' output, in one log a rank a run.

A log is a series of frames: kind (1 byte), length (8), CRC-32 (4), payload. A task is its BLOCK frames,
each an Arrow IPC stream of one batch, and then a SEAL that gives its stage, number, first offset and tally.
A log counts up to its first bad frame.
"""

import os
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from mapducer.base import tally
from mapducer.base.errors import MapducerError
from mapducer.base.machine import sync_folder
from mapducer.cluster.world import dumps
from mapducer.runtime.schedule import Task
from mapducer.runtime.worker import Worker
from mapducer.storage.pairs import Pairs, rechunk

Produce = Callable[[Task], Iterable[Pairs]]

_HEADER = struct.Struct("<cQI")
_BLOCK, _SEAL = b"B", b"S"


class _Place(NamedTuple):
    log: str
    start: int


def _frames(log: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    size = os.fstat(log.fileno()).st_size
    while len(header := log.read(_HEADER.size)) == _HEADER.size:
        kind, length, checksum = _HEADER.unpack(header)
        if length > size - log.tell():
            return
        payload = log.read(length)
        if crc32(payload, crc32(kind)) != checksum:
            return
        yield kind, payload


class Journal:
    def __init__(self, worker: Worker, folder: str | None) -> None:
        """Collective. The ranks share out the checking of earlier runs' logs. With no folder it keeps nothing."""
        self._worker, self._folder = worker, folder
        self._log: BinaryIO | None = None
        self._syncer = ThreadPoolExecutor(1)
        self._syncing: Future[None] | None = None
        self._finished: dict[tuple[str, int], _Place] = {}
        if folder:
            world = worker.world
            logs = world.broadcast([] if world.rank else [name for name in os.listdir(folder) if name.endswith(".log")])
            found = [
                task for name in logs[world.rank :: world.size] for task in self._sealed(os.path.join(folder, name))
            ]
            self._finished = dict(task for some in world.allgather(found) for task in some)

    def _sealed(self, path: str) -> Iterator[tuple[tuple[str, int], _Place]]:
        with open(path, "rb") as log:
            for kind, payload in _frames(log):
                if kind == _SEAL:
                    stage, number, start, _ = pickle.loads(payload)
                    yield (stage, number), _Place(path, start)
                self._worker.tick()

    def is_finished(self, stage: str, number: int) -> bool:
        return (stage, number) in self._finished

    def keeping(self, stage: str, produce: Produce) -> Produce:
        """`produce`, but a task that an earlier run finished is read back, and any other is saved."""
        if not self._folder:
            return produce

        def resumable(task: Task) -> Iterator[Pairs]:
            if place := self._finished.get((stage, task.number)):
                return self._replay(place)
            return self._record(stage, task, produce)

        return resumable

    def _replay(self, place: _Place) -> Iterator[Pairs]:
        with open(place.log, "rb") as log:
            log.seek(place.start)
            for kind, payload in _frames(log):
                if kind == _SEAL:
                    tally.current().absorb(pickle.loads(payload)[3])
                    tally.current().stats["tasks_resumed"] += 1
                    return
                yield Pairs(*pa.ipc.open_stream(payload).read_next_batch().columns)
                self._worker.tick()
        raise MapducerError(f"the checkpoint file {place.log} changed while it was in use; run the job again")

    def _record(self, stage: str, task: Task, produce: Produce) -> Iterator[Pairs]:
        log = self._open_log()
        start = log.tell()
        # Only what `produce` counts is saved: the consumer will count its share again on a replay.
        counted = tally.Tally()
        for chunk in tally.apart(counted, rechunk(produce(task), self._worker.budget.chunk)):
            block = chunk.to_block()
            self._append(log, _BLOCK, block.schema, block.body)
            yield chunk
        self._append(log, _SEAL, dumps((stage, task.number, start, counted)))
        log.flush()
        # The next task runs while this one reaches the disk.
        earlier, self._syncing = self._syncing, self._syncer.submit(os.fsync, log.fileno())
        if earlier:
            earlier.result()
        tally.current().absorb(counted)

    def _open_log(self) -> BinaryIO:
        assert self._folder
        if self._log is None:
            self._log = open(os.path.join(self._folder, f"{os.urandom(8).hex()}.log"), "xb")  # noqa: SIM115
            sync_folder(self._folder)
        return self._log

    def _append(self, log: BinaryIO, kind: bytes, *payload: Any) -> None:
        checksum = crc32(kind)
        for piece in payload:
            checksum = crc32(piece, checksum)
        try:
            log.writelines([_HEADER.pack(kind, sum(map(len, payload)), checksum), *payload])
        except OSError:
            self._log = None  # frames after a torn one would not count
            raise

    def close(self) -> None:
        self._syncer.shutdown()
        if self._log:
            self._log.close()
