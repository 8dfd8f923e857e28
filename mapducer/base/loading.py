"""Importing much at once."""

import gc
import sys
from importlib import import_module
from types import ModuleType

from mapducer.base import environment

# OpenBLAS starts a thread a core as numpy loads, and each spins for 2**28 cycles while other ranks need the cores.
_SPIN = "OPENBLAS_THREAD_TIMEOUT"


def load(name: str) -> ModuleType:
    """Import one of our modules. What that makes lives on, so the collector would spend its passes for nothing."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        with environment.extended({_SPIN: environment.variable(_SPIN) or "20"}):
            return import_module(name)
    finally:
        gc.freeze()  # and back, which puts it all in the oldest generation without a pass
        gc.unfreeze()
        gc.enable()
