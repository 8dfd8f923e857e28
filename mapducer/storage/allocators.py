"""Steering the memory allocators, which otherwise cost page faults or hold on to too much."""

import ctypes
import gc
import math
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from mapducer.base.units import MIB
from mapducer.storage.budget import Budget

_RARER = 10
_BESIDE_BUDGET = 120 * MIB  # the interpreter and its libraries
_M_MMAP_THRESHOLD, _OWN_MAPPING = -3, 8 * MIB  # bigger buffers then go back to the system as soon as they are freed
_WORTH_TRIMMING = 16 * MIB
_FASTEST_GROWTH = 20e9  # bytes a second


class _Trimmer:
    """glibc keeps freed buffers that lie between live ones. Giving them back costs page faults later."""

    limit = _level = math.inf
    _next_look = 0.0

    def watch(self, limit: float) -> None:
        self._next_look = 0.0
        self.limit = self._level = limit if hasattr(ctypes.CDLL(None), "malloc_trim") else math.inf

    def __call__(self) -> None:
        """Call between chunks."""
        if self.limit == math.inf or time.monotonic() < self._next_look:
            return
        if (resident := _resident()) > self._level:
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING)
            ctypes.CDLL(None).malloc_trim(0)
            self._level, resident = math.inf, _resident()
        self._level = max(self.limit, min(self._level, resident + _WORTH_TRIMMING))
        self._next_look = time.monotonic() + (self._level - resident) / _FASTEST_GROWTH


def _resident() -> int:
    with open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE


trim = _Trimmer()


def tune_for(budget: Budget) -> Callable[[], None]:
    """Gives a function that undoes it."""
    # Having freed one big block, glibc keeps smaller ones for reuse, and arrays stop costing page faults.
    pa.allocate_buffer(min(budget.bucket // 2, 30 * MIB), pa.system_memory_pool())
    usual = pa.default_memory_pool()
    # With one allocator, what Arrow frees is reused for received blocks, and the other way round.
    pa.set_memory_pool(pa.system_memory_pool())
    trim.watch(budget.total + _BESIDE_BUDGET if os.path.exists("/proc/self/statm") else math.inf)

    def undo() -> None:
        pa.set_memory_pool(usual)
        trim.watch(math.inf)

    return undo


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Batches outlive young collections, and so set off full ones that find nothing. Young garbage goes as usual."""
    usual = gc.get_threshold()
    gc.set_threshold(*usual[:2], usual[2] * _RARER)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
