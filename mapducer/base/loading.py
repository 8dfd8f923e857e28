"""Importing much at once."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def load(name: str) -> ModuleType:
    """Import one of our modules. What that makes lives on, so the collector would spend its passes for nothing."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()  # and back, which puts it all in the oldest generation without a pass
        gc.unfreeze()
        gc.enable()
