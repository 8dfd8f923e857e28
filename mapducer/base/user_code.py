"""Telling the user's own modules from installed ones."""

import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from functools import cache, lru_cache
from types import FrameType, ModuleType
from typing import Any

JOB_MODULE = "__job__"  # a file of functions that a command has loaded
SCRIPTS = ("__main__", JOB_MODULE)

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_ran_jobs: set[ModuleType] = set()


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _PACKAGE]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@cache
def is_users_file(path: str) -> bool:
    return not (os.path.realpath(path) + os.sep).startswith(_installed())


def is_users(module: object) -> bool:
    if not isinstance(module, ModuleType):
        return module is None  # code run from a file that was never imported
    path = vars(module).get("__file__")
    return module.__name__ == "__main__" or bool(path and is_users_file(path))


def is_script(module: object) -> bool:
    """Whether importing the module would run the job: it is the main script, or a job began during its import."""
    if not isinstance(module, ModuleType):
        return False
    if getattr(vars(module).get("__spec__"), "_initializing", False) and is_users(module):
        _ran_jobs.add(module)
    return module.__name__ in SCRIPTS or module in _ran_jobs


def is_at_home(definition: Any) -> bool:
    """Whether a function or class is what its own name leads to."""
    found: Any = sys.modules.get(getattr(definition, "__module__", None) or "")
    for name in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is definition


def users_modules() -> list[ModuleType]:
    return _users_modules(len(sys.modules))


@lru_cache(1)
def _users_modules(_loaded: int) -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if module is not None and is_users(module)]


def running_frames() -> Iterator[FrameType]:
    """The frames of the user's code that led here, and those of the main thread."""
    frame: FrameType | None
    for frame in {sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)}:
        while frame:
            if is_users_file(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith("<frozen"):
                yield frame
            frame = frame.f_back


def loaded_files() -> set[str]:
    paths = (getattr(module, "__file__", None) for module in list(sys.modules.values()) if is_users(module))
    return {path for path in paths if path and os.path.isfile(path)}
