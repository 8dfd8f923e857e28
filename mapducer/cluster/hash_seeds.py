"""Python salts `hash()` of text afresh in each process, unless PYTHONHASHSEED is set."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import Any

from mapducer.base.errors import UsageError
from mapducer.base.reachable import is_users_function, nested, reachable
from mapducer.base.user_code import running_frames

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")

_shared_with_driver: str | None = None  # a shipped function that uses `hash`, if the driver does too


def check_hash_use(value: object) -> None:
    """Refuse a function that calls `hash`. For ranks whose hash seeds differ."""
    if user := _hash_user(value):
        raise UsageError(
            f"{user} uses hash(), which gives each of these ranks different numbers. "
            "Set PYTHONHASHSEED=0 in the environment of the launch, or use a stable hash such as zlib.crc32"
        )


def note_shipped(value: object) -> None:
    global _shared_with_driver
    if not _shared_with_driver and any(_calls_hash(frame.f_code, frame.f_globals) for frame in running_frames()):
        _shared_with_driver = _hash_user(value)


def check_against_driver() -> None:
    """Refuse a script that calls `hash` both itself and in its tasks. For a driver whose seed the kids lack."""
    global _shared_with_driver
    user, _shared_with_driver = _shared_with_driver, None
    if user:
        raise UsageError(
            f"{user} uses hash(), and so does the script itself, but each gets different numbers. "
            "Start the script with PYTHONHASHSEED=0 in its environment, or use a stable hash such as zlib.crc32"
        )


def _calls_hash(code: CodeType, names: dict[str, Any], depth: int = 3) -> bool:
    called = _globals_called(code)
    return ("hash" in called and "hash" not in names) or any(
        _calls_hash(function.__code__, function.__globals__, depth - 1)
        for function in filter(is_users_function, map(names.get, called if depth else ()))
    )


@lru_cache(1024)
def _globals_called(code: CodeType) -> frozenset[str]:
    """By the code and its comprehensions, but not by the functions that it merely defines."""
    called = set()
    steps = list(dis.get_instructions(code))
    for index, step in enumerate(steps[:-1]):
        # A callee is loaded with a NULL: before it up to Python 3.12, and after it since.
        beside = steps[index + 1 if sys.version_info >= (3, 13) else index - 1]
        if step.opname in _GLOBAL_LOADS and ("NULL" in step.argrepr or beside.opname == "PUSH_NULL"):
            called.add(step.argval)
        elif isinstance(step.argval, CodeType) and step.argval.co_name.endswith(("comp>", "<genexpr>")):
            called |= _globals_called(step.argval)
    return frozenset(called)


def _hash_user(root: object) -> str | None:
    for value in reachable(root, _is_hash_method):
        if value is hash:
            return "the job"
        if is_users_function(value) and _names_hash(value.__code__, "hash" in value.__globals__):
            return f"{value.__qualname__} ({value.__code__.co_filename}, line {value.__code__.co_firstlineno})"
    return None


def _is_hash_method(value: object) -> bool:
    return is_users_function(value) and getattr(value, "__name__", None) == "__hash__"


@lru_cache(1024)
def _names_hash(code: CodeType, shadowed: bool) -> bool:
    return any(
        step.argval == "__hash__" or (step.argval == "hash" and step.opname in _GLOBAL_LOADS and not shadowed)
        for part in nested(code)
        if part.co_name != "__hash__" and {"hash", "__hash__"} & set(part.co_names)
        for step in dis.get_instructions(part)
        if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST"
    )
