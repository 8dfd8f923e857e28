"""Telling the user's own modules from installed ones."""

import os
import site
import sys
import sysconfig
from functools import cache
from types import ModuleType

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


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


def loaded_files() -> set[str]:
    paths = (getattr(module, "__file__", None) for module in list(sys.modules.values()) if is_users(module))
    return {path for path in paths if path and os.path.isfile(path)}
