"""Steering the memory allocators, which otherwise cost page faults or hold on to too much."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from mapducer.base.units import MIB
from mapducer.storage.budget import Budget

_RARER = 10


def tune_for(budget: Budget) -> Callable[[], None]:
    """Gives a function that undoes it."""
    # Having freed one big block, glibc keeps smaller ones for reuse, and arrays stop costing page faults.
    bytes(min(budget.bucket // 2, 30 * MIB))
    usual = pa.default_memory_pool()
    # With one allocator, what Arrow frees is reused for received blocks, and the other way round.
    pa.set_memory_pool(pa.system_memory_pool())
    return lambda: pa.set_memory_pool(usual)


@contextmanager
def fewer_full_collections() -> Iterator[None]:
    """Batches outlive young collections, and so set off full ones that find nothing. Young garbage goes as usual."""
    usual = gc.get_threshold()
    gc.set_threshold(*usual[:2], usual[2] * _RARER)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
