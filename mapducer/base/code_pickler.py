"""cloudpickle, mended for what ordinary scripts hold."""

import dataclasses
import marshal
import pickle
import sys
import uuid
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache, partial, singledispatch
from types import CodeType, FunctionType
from typing import IO, Any, cast
from weakref import WeakSet

import cloudpickle

from mapducer.base.reachable import reachable
from mapducer.base.user_code import is_at_home, is_script, is_users

CACHED: Any = type(lru_cache(len))
_DISPATCHER = cast(FunctionType, singledispatch(len)).__code__

_own_classes: "WeakSet[type]" = WeakSet()  # made in this process
_copied_classes: "WeakSet[type]" = WeakSet()
_sentinels: dict[str, object] = {}
_sentinel_names: dict[object, str] = {}


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> None:
        super().__init__(file, 5, buffer_callback)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is CodeType:  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value, 2),)  # later versions vary with reference counts
        if kind is object:
            return _sentinel, (_name_of_sentinel(value),)
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if kind is cached_property:  # it holds a lock
            return cached_property, (value.func,), {"attrname": value.attrname}
        if kind is CACHED and not _is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is FunctionType and value.__code__ is _DISPATCHER and not _is_importable(value):
            return _dispatcher, (value.__wrapped__,), dict(value.registry), None, None, _register
        reduced = super().reducer_override(value)
        if issubclass(kind, type) and reduced is not NotImplemented and len(reduced) == 6:
            return _reduce_class(value, *reduced)
        return reduced


def is_copy(kind: type) -> bool:
    """Whether a class came here by value, from the process that defined it."""
    return kind in _copied_classes


def match_local_classes(functions: object) -> None:
    """Ranks that each ran the script have each made its local classes. This lets a pickle name the reader's own."""
    trackers = vars(cloudpickle.cloudpickle)
    met: Counter[str] = Counter()
    for kind in reachable(functions):
        if issubclass(type(kind), type) and is_users(sys.modules.get(kind.__module__)) and not is_at_home(kind):
            met[name := f"{kind.__module__}.{kind.__qualname__}"] += 1
            trackers["_DYNAMIC_CLASS_TRACKER_BY_CLASS"][kind] = f"{name} {met[name]}"
            trackers["_DYNAMIC_CLASS_TRACKER_BY_ID"][f"{name} {met[name]}"] = kind
            _own_classes.add(kind)


def _is_importable(value: Any) -> bool:
    return is_at_home(value) and not is_script(sys.modules[value.__module__])


def _reduce_class(kind: type, make: Any, arguments: Any, state: Any, items: Any, pairs: Any, fill: Any) -> Any:
    if kind not in _copied_classes:
        _own_classes.add(kind)
    if vars(kind).get("__slots__") and isinstance(arguments[3], dict):
        # Without its slots the copy's instances would pickle in a form that the original cannot load.
        arguments[3]["__slots__"] = vars(kind)["__slots__"]
    return make, arguments, state, items, pairs, partial(_fill_class, fill)


def _fill_class(fill: Callable[[type, Any], None], kind: type, state: Any) -> None:
    """A class that comes home is the script's own, whose methods must go on seeing the script's globals."""
    if kind not in _own_classes:
        _copied_classes.add(kind)
        fill(kind, state)


def _name_of_sentinel(sentinel: object) -> str:
    if sentinel not in _sentinel_names:
        _remember(uuid.uuid4().hex, sentinel)
    return _sentinel_names[sentinel]


def _sentinel(name: str) -> object:
    """Every copy of one `object()` in a process is the same object, so `is` still finds it."""
    if name not in _sentinels:
        _remember(name, object())
    return _sentinels[name]


def _remember(name: str, sentinel: object) -> None:
    _sentinels[name], _sentinel_names[sentinel] = sentinel, name


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _dispatcher(function: Callable[..., Any]) -> Any:
    return singledispatch(function)


def _register(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
