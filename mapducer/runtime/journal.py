"""A stage's finished tasks on the shared filesystem. Each rank appends to one log and one list of seals in each run.

Both files are series of frames: kind (1 byte), length (8), CRC-32 (4), payload. In the log a task is its BLOCK
frames, each an Arrow IPC stream of one batch, and then an END frame with its tally and summary. It counts once
its seal follows in the other file, which is small, so that the leader can plan without reading any data.
"""

import os
import pickle
import struct
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

from mapducer.base.errors import MapducerError
from mapducer.base.fsync import sync_folder
from mapducer.base.pickling import pickled

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_HEADER = struct.Struct("<cQI")
_BLOCK, _END, _SEAL = b"B", b"E", b"S"


class Seal(NamedTuple):
    """A finished task. It names its own partitions, so a later run need not cut tasks as this one did."""

    key: tuple[bytes, bytes]  # digests of its first partition's input, and of all of them
    partitions: int
    number: int | None  # its first partition's, if its code asked for that
    label: str
    facts: frozenset[Any]
    failed: frozenset[str]
    log: str = ""
    start: int = 0
    end: int = 0


class Damaged(MapducerError):
    """A sealed task cannot be read back. Its argument is the seal, and the leader has the task redone."""

    located = True


def frames(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Up to the first bad one."""
    size = os.fstat(file.fileno()).st_size
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        kind, length, checksum = _HEADER.unpack(header)
        if length > size - file.tell():
            return
        payload = file.read(length)
        if crc32(payload, crc32(kind)) != checksum:
            return
        yield kind, payload


def frame(kind: bytes, *payload: Any) -> list[Any]:
    checksum = crc32(kind)
    for piece in payload:
        checksum = crc32(piece, checksum)
    return [_HEADER.pack(kind, sum(map(len, payload)), checksum), *payload]


def seals_in(folder: str) -> list[Seal]:
    """The tasks that any run finished here."""
    found = []
    with suppress(FileNotFoundError):
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".seals")):
            log = os.path.join(folder, name.removesuffix("seals") + "log")
            with suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
                size = os.path.getsize(log)
                seals = (Seal(*pickle.loads(payload))._replace(log=log) for _, payload in frames(file))
                found += [seal for seal in seals if seal.end <= size]
    return found


def pairs_in(block: bytes) -> "Pairs":
    import pyarrow as pa

    from mapducer.storage.pairs import Pairs

    return Pairs(*pa.ipc.open_stream(block).read_next_batch().columns)


def replay(seal: Seal, tick: Callable[[], None]) -> Generator["Pairs", None, Any]:
    """Yields the task's output, and returns what was sealed with it."""
    with suppress(FileNotFoundError), open(seal.log, "rb") as log:
        log.seek(seal.start)
        for kind, payload in frames(log):
            if kind == _END:
                return pickle.loads(payload)
            yield pairs_in(payload)
            tick()
    raise Damaged(seal)


class Syncer:
    """Makes files durable while the next task runs. A frame that does not get there is only redone."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._waiting: dict[str, Future[None]] = {}

    def sync(self, *paths: str) -> None:
        self._waiting = {path: job for path, job in self._waiting.items() if not (job.running() or job.done())}
        for path in paths:
            if path not in self._waiting:
                self._waiting[path] = self._thread.submit(sync_folder, path)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


class Journal:
    """This rank's files for one stage."""

    def __init__(self, folder: str, syncer: Syncer) -> None:
        self._folder, self._syncer = folder, syncer
        self._files: tuple[BinaryIO, BinaryIO] | None = None
        self._start = 0

    def begin(self) -> None:
        """Start an attempt."""
        if self._files is None:
            os.makedirs(self._folder, exist_ok=True)  # another job with the same stage may have removed it
            stem = os.path.join(self._folder, os.urandom(8).hex())
            self._files = open(f"{stem}.log", "xb"), open(f"{stem}.seals", "xb")  # noqa: SIM115
            self._syncer.sync(self._folder)
        self._start = self._files[0].tell()

    def recording(self, batches: Iterable["Pairs"]) -> Iterator["Pairs"]:
        for pairs in batches:
            block = pairs.to_block()
            self._append(0, frame(_BLOCK, block.schema, block.body))
            yield pairs

    def seal(self, seal: Seal, ending: object) -> None:
        """From here on the attempt counts. `replay` gives `ending` back."""
        assert self._files
        log, seals = self._files
        self._append(0, frame(_END, pickled(ending)))
        self._append(1, frame(_SEAL, pickle.dumps(tuple(seal._replace(start=self._start, end=log.tell())))))
        self._syncer.sync(log.name, seals.name)

    def _append(self, file: int, pieces: list[Any]) -> None:
        assert self._files
        try:
            self._files[file].writelines(pieces)
            self._files[file].flush()
        except OSError as error:
            self.close()  # frames after a torn one would not count
            raise MapducerError(f"cannot write the checkpoint in {self._folder}: {error.strerror}") from None

    def close(self) -> None:
        files, self._files = self._files or (), None
        for file in files:
            with suppress(OSError):
                file.close()
