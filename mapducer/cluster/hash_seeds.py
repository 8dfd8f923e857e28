"""Python salts `hash()` of text afresh in each process, unless PYTHONHASHSEED is set."""

import dis
from functools import lru_cache
from types import CodeType

from mapducer.base.errors import UsageError
from mapducer.base.reachable import is_users_function, nested, reachable


def check_hash_use(value: object) -> None:
    """Refuse a function that calls `hash`. For ranks whose hash seeds differ."""
    if user := _hash_user(value):
        raise UsageError(
            f"{user} uses hash(), which gives each of these ranks different numbers. "
            "Set PYTHONHASHSEED=0 in the environment of the launch, or use a stable hash such as zlib.crc32"
        )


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


_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
