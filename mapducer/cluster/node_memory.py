"""Bytes that the ranks of a node hold once between them, in a file with no name: a kill leaves nothing."""

import mmap
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from mapducer.cluster.transport import Buffer

_ALIGNMENT = 64


class Address(NamedTuple):
    path: str
    name: str  # in another PID namespace the same path may lead to another file


class NodeMemory:
    """Room for some buffers. Its maker fills it, and then any rank of the node may map it."""

    def __init__(self, sizes: Sequence[int], address: Address | None = None) -> None:
        """Make the room, or open another rank's. Raises OSError if that one is out of reach."""
        self._sizes = sizes
        self._starts = [0]
        for size in sizes:
            self._starts.append(self._starts[-1] + size + -size % _ALIGNMENT)
        if address is None:
            name = f"mapducer-{secrets.token_hex(8)}"
            self._descriptor = _nameless_file(name)
            self.address = Address(f"/proc/{os.getpid()}/fd/{self._descriptor}", name)
            os.ftruncate(self._descriptor, self._starts[-1])
        elif address.name in os.readlink(address.path):
            self._descriptor, self.address = os.open(address.path, os.O_RDONLY), address
        else:
            raise FileNotFoundError(address.path)

    def spans(self, most: int) -> list[tuple[int, int]]:
        """The whole room, as starts and ends at most `most` bytes apart."""
        return [(start, min(start + most, self._starts[-1])) for start in range(0, self._starts[-1], most)]

    def fill(self, buffers: Sequence[Buffer]) -> None:
        for start, buffer in zip(self._starts, buffers):
            self.write(start, buffer)

    def write(self, start: int, data: Buffer) -> None:
        view, done = memoryview(data), 0
        while done < len(view):
            done += os.pwrite(self._descriptor, view[done:], start + done)

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._descriptor, end - start, start)

    def map(self) -> list[memoryview]:
        """The buffers, which outlive `close`. A rank that writes to one gets its own copy of those pages."""
        whole = memoryview(mmap.mmap(self._descriptor, self._starts[-1], access=mmap.ACCESS_COPY))
        return [whole[start : start + size] for start, size in zip(self._starts, self._sizes)]

    def close(self) -> None:
        os.close(self._descriptor)


def _nameless_file(name: str) -> int:
    with suppress(AttributeError, OSError):  # only Linux has it, and some builds of Python leave it out
        return os.memfd_create(name)
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix=name)
    os.unlink(path)
    return descriptor
