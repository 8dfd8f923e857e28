"""Steering the memory allocators, which otherwise cost page faults or hold on to too much."""

from collections.abc import Callable

import pyarrow as pa

from mapducer.base.units import MIB
from mapducer.storage.budget import Budget


def tune_for(budget: Budget) -> Callable[[], None]:
    """Gives a function that undoes it."""
    # Having freed one big block, glibc keeps smaller ones for reuse, and arrays stop costing page faults.
    bytes(min(budget.bucket // 2, 30 * MIB))
    usual = pa.default_memory_pool()
    # With one allocator, what Arrow frees is reused for received blocks, and the other way round.
    pa.set_memory_pool(pa.system_memory_pool())
    return lambda: pa.set_memory_pool(usual)
