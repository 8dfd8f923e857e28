"""Sending functions, with all that they capture, to other processes."""

import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakSet

import cloudpickle

from mapducer.base.errors import MapducerError, UsageError, brief
from mapducer.base.units import MIB
from mapducer.base.user_code import is_users
from mapducer.cluster.randomness import shared_generators

JOB_MODULE = "__job__"  # a file of functions, loaded by `load_script`

_SCRIPTS = ("__main__", JOB_MODULE)
_CACHED: Any = type(lru_cache(len))
_own_classes: "WeakSet[type]" = WeakSet()
modules_met: set[str] = set()  # the user's modules that anything shipped so far leads to


class _Tracer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, parcel: io.BytesIO, buffers: list[pickle.PickleBuffer] | None) -> None:
        super().__init__(parcel, pickle.HIGHEST_PROTOCOL, None if buffers is None else partial(_in_band, buffers))
        self.last: object = None  # after a failure, the culprit
        self.script_classes: list[type] = []

    def reducer_override(self, value: object) -> Any:
        self.last = value
        modules_met.update(filter(_is_users_import, _modules_named_by(value)))
        for index, shared in enumerate(shared_generators()):
            if value is shared:  # as in `from random import random`
                return _shared_generator, (index,)
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name from tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHED) and value.__module__ in _SCRIPTS:  # it would go by a name that kids lack
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        _own_classes.add(value)
        if value.__module__ in _SCRIPTS:
            self.script_classes.append(value)
        return *reduced[:5], partial(_fill_class, reduced[5])


def _in_band(buffers: list[pickle.PickleBuffer], buffer: pickle.PickleBuffer) -> bool:
    small = memoryview(buffer).nbytes < MIB
    if not small:
        buffers.append(buffer)
    return small


def _modules_named_by(value: object) -> Sequence[Any]:
    if isinstance(value, CodeType):  # it may import them as it runs
        return value.co_names
    if isinstance(value, ModuleType):
        return [value.__name__]
    return [value.__module__] if isinstance(value, FunctionType | type | _CACHED) else []


def _is_users_import(name: str) -> bool:
    return name not in _SCRIPTS and sys.modules.get(name) is not None and is_users(sys.modules[name])


def _shared_generator(index: int) -> Any:
    if index:
        import_module("numpy.random")
    return shared_generators()[index]


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _fill_class(fill: Callable[[type, Any], None], kind: type, state: Any) -> None:
    """A class that comes home is the script's own, whose methods must go on seeing the script's globals."""
    if kind not in _own_classes:
        fill(kind, state)


def ship(value: object, buffers: list[pickle.PickleBuffer] | None = None) -> bytes:
    """If `buffers` is given, it gains the large arrays' memory, which is then not copied into the parcel."""
    parcel = io.BytesIO()
    tracer = _Tracer(parcel, buffers)
    try:
        tracer.dump(value)
        tracer.dump(tracer.script_classes)
    except MapducerError:
        raise
    except Exception as error:
        raise UsageError(
            f"cannot send {brief(tracer.last)} to the other ranks ({error}). Create it inside the function that uses it"
        ) from None
    return parcel.getvalue()


def unship(parcel: bytes | bytearray | memoryview, buffers: Iterable[Any] = ()) -> Any:
    """Outside the script's own process, its classes get their names, so that plain pickle can send instances."""
    reader = pickle.Unpickler(io.BytesIO(parcel), buffers=buffers)
    value = reader.load()
    for kind in reader.load():
        if kind not in _own_classes and kind.__qualname__.isidentifier():
            setattr(sys.modules.setdefault(kind.__module__, ModuleType(kind.__module__)), kind.__name__, kind)
    return value


def load_script(path: str) -> ModuleType:
    """Run a file that defines functions, as a module whose functions can be shipped."""
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"cannot read {path!r}: {error.strerror}") from None
    module = sys.modules[JOB_MODULE] = ModuleType(JOB_MODULE)
    module.__file__ = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(module.__file__))
    cloudpickle.register_pickle_by_value(module)
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module
