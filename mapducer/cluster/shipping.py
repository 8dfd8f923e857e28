"""Sending functions, with all that they capture, to other processes."""

import io
import os
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mapducer.base.code_pickler import CACHED, CodePickler, is_copy
from mapducer.base.errors import MapducerError, UsageError, brief
from mapducer.base.reachable import PLAIN, modules_named_by, names_in
from mapducer.base.units import MIB
from mapducer.base.user_code import JOB_MODULE, is_at_home, is_script, is_users, users_modules
from mapducer.cluster import hash_seeds
from mapducer.cluster.randomness import shared_generators

Buffers = list[pickle.PickleBuffer]

modules_met: set[str] = set()  # the user's modules that anything shipped so far leads to


class Shipper(CodePickler):
    def __init__(self, parcel: io.BytesIO, buffers: Buffers | None = None) -> None:
        super().__init__(parcel, None if buffers is None else partial(_in_band, buffers))
        self._parcel = parcel
        self.leads_to_modules = False
        self.by_name = False  # send objects that the user's modules hold as the names that they have there
        self._last: object = None  # after a failure, the culprit
        self._definitions: list[tuple[str, str, Any]] = []  # the script's top-level classes and functions

    def ship(self, value: object) -> bytes:
        try:
            self.dump(value)
            self.dump(self._definitions)
        except MapducerError:
            raise
        except Exception as error:
            raise UsageError(
                f"cannot send {brief(self._last)} to the other ranks ({error}). "
                "Create it inside the function that uses it, or in a function marked @per_rank"
            ) from None
        return self._parcel.getvalue()

    def reducer_override(self, value: Any) -> Any:
        self._last = value
        kind = type(value)
        if kind in (FunctionType, CACHED) or issubclass(kind, type):
            return self._reduce_definition(value)
        if issubclass(kind, ModuleType):
            self.leads_to_modules |= meet(value)
        elif (kind is object or (self.by_name and _may_go_by_name(value))) and (place := _place_in_a_module(value)):
            return _variable, (*place, kind.__name__)
        elif kind.__name__ in ("Random", "RandomState"):
            for index, shared in enumerate(shared_generators()):
                if value is shared:  # as in `from random import random`
                    return _shared_generator, (index,)
        return super().reducer_override(value)

    def _reduce_definition(self, value: Any) -> Any:
        module = getattr(value, "__module__", None) or ""
        if module.startswith("mapducer.") and getattr(sys.modules[module], value.__qualname__, None) is value:
            return NotImplemented  # most of an order is ours, and goes by name
        home = sys.modules.get(module)
        self.leads_to_modules |= meet(home)
        if is_script(home) and is_at_home(value) and "." not in value.__qualname__:
            self._definitions.append((value.__module__, value.__qualname__, value))
        if type(value) is not FunctionType:
            return super().reducer_override(value)
        if is_script(sys.modules.get(value.__globals__.get("__name__", ""))):
            reduced = self._dynamic_function_reduce(value)  # also if it stands in for a library's function
        else:
            reduced = super().reducer_override(value)
        if reduced is not NotImplemented and len(reduced) == 6 and isinstance(reduced[1][0], CodeType):
            meet_imports_of(value)
            if {"globals", "eval"} & set(names_in(value.__code__)):
                reduced[2][1]["__globals__"].update(_found_by_name(value))
        return reduced


def ship(value: object, buffers: Buffers | None = None) -> bytes:
    """If `buffers` is given, it gains the large arrays' memory, which is then not copied into the parcel."""
    shipper = Shipper(io.BytesIO(), buffers)
    try:
        parcel = shipper.ship(value)
    except UsageError:  # as after `from database import connection`, where a rank's own import makes another
        if buffers is not None:
            raise
        shipper = Shipper(io.BytesIO())
        shipper.by_name = True
        parcel = shipper.ship(value)
    if shipper.leads_to_modules or b"hash" in parcel:
        hash_seeds.note_shipped(value)
    return parcel


def unship(parcel: bytes | bytearray | memoryview, buffers: Iterable[Any] = ()) -> Any:
    """Outside the script's own process, its classes get their names, so that plain pickle can send instances."""
    reader = pickle.Unpickler(io.BytesIO(parcel), buffers=buffers)
    value = reader.load()
    copies = {}
    for module, name, definition in reader.load():
        if not isinstance(definition, type):
            copies[module, name] = definition
        elif is_copy(definition):
            copies[module, name] = definition
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, definition)
    if copies:
        from mapducer.cluster import pools

        pools.admit(copies, ship, unship)
    return value


def meet(module: Any) -> bool:
    """Note that the ranks will use a module. True if it is one of the user's, which they import."""
    if module is None or not is_users(module):
        return False
    if module.__name__ in modules_met or not is_script(module):
        modules_met.add(module.__name__)
        return True
    if module.__name__ != "__main__":
        cloudpickle.register_pickle_by_value(module)
    return False


def meet_imports_of(function: FunctionType) -> None:
    computes_names = {"import_module", "__import__"} & set(names_in(function.__code__))
    for module in users_modules() if computes_names else modules_named_by(function):
        meet(module)


def _in_band(buffers: Buffers, buffer: pickle.PickleBuffer) -> bool:
    small = memoryview(buffer).nbytes < MIB
    if not small:
        buffers.append(buffer)
    return small


def _found_by_name(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that a function may look up through `globals()` or `eval`."""
    words = set(re.findall(r"\w+", " ".join(names_in(function.__code__))))
    for name, value in list(function.__globals__.items()):
        if not name.startswith("__") and (name in words or type(value) in (*PLAIN, FunctionType, ModuleType, type)):
            with suppress(Exception):  # the function may well not need it
                CodePickler(io.BytesIO()).dump(value)
                yield name, value


def _may_go_by_name(value: object) -> bool:
    """Every rank writing to its own copy of one file would lose lines, and a job's own objects stay on the driver."""
    return not (isinstance(value, io.IOBase) or type(value).__module__.startswith("mapducer."))


def _place_in_a_module(wanted: object) -> tuple[str, str] | None:
    for module in users_modules():
        for name, value in list(vars(module).items()):
            if value is wanted and not name.startswith("__") and not is_script(module):
                meet(module)
                return module.__name__, name
    return None


def _variable(module: str, name: str, kind: str) -> Any:
    variables = vars(import_module(module))
    if kind == "object" and type(variables.get(name)) is not object:
        variables[name] = object()
    if type(variables.get(name)).__name__ != kind:
        raise UsageError(f"cannot send {module}.{name} to the other ranks. Create it in a function marked @per_rank")
    return variables[name]


def _shared_generator(index: int) -> Any:
    if index:
        import_module("numpy.random")
    return shared_generators()[index]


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
