"""The user's modules as the driver has them. A rank imports them itself, and is sent what may differ."""

import hashlib
import importlib
import importlib.util
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, EnumType
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from mapducer.base.errors import MapducerError
from mapducer.base.reachable import PLAIN, is_users_function
from mapducer.base.user_code import is_at_home, is_script, is_users
from mapducer.cluster import assignments, shipping
from mapducer.cluster.shipping import Shipper, unship


class Key(NamedTuple):
    """A step into a dict. A string is a step to an attribute."""

    key: Any


Place = tuple[Any, ...]  # a module's name, then the steps from the module to a value


class Kind(Enum):
    IMPORT = 1  # the module must be loaded, from this file, and hold these names
    RELOAD = 2
    DEFINITION = 3  # the place holds the function or class that the module defines there
    VALUE = 4
    ALIAS = 5  # the place holds the same object as an earlier one
    DELETED = 6


Change = tuple[Place, Kind, Any]
Sent = dict[Place, tuple[Any, bytes | None]]  # each place's object, and its digest if it can change

_FIXED = PLAIN | {ModuleType, BuiltinFunctionType, CodeType, object}
_DEEPEST = 5  # steps into a value that cannot be pickled whole
_ABSENT = object()
_modules_loaded = 0


class Survey:
    """One look at the driver's modules: `changes` since `before`, and what the ranks then have, as `sent`."""

    def __init__(self, before: Sent) -> None:
        global _modules_loaded
        self._before = before
        self.sent: Sent = {}
        self._imports: list[Change] = []
        self._changes: list[Change] = []
        self._holders: dict[int, Place] = {}
        self._new_modules, _modules_loaded = _modules_loaded != len(sys.modules), len(sys.modules)
        for place, value in assignments.to_libraries():
            self._value(place, value)
        done: set[str] = set()
        while names := shipping.modules_met - done:
            done |= names
            for name in sorted(names):
                if (module := sys.modules.get(name)) is not None and is_users(module):
                    self._module(name, module)
        gone = [place for place in before.keys() - self.sent.keys() if len(place) == 2 and place[0] in done]
        self.changes = [*self._imports, *self._changes, *((place, Kind.DELETED, None) for place in gone)]

    def _is_new(self, place: Place, value: object, digest: bytes | None = None) -> bool:
        self.sent[place] = value, digest
        last = self._before.get(place)
        return last is None or last[0] is not value or last[1] != digest

    def _module(self, name: str, module: ModuleType) -> None:
        if self._is_new((name,), module.__spec__):  # a reload gives a module a new spec
            kind = Kind.RELOAD if (name,) in self._before else Kind.IMPORT
            self._imports.append(((name,), kind, (getattr(module, "__file__", None), set(vars(module)))))
        for variable, value in list(vars(module).items()):
            if not variable.startswith("__") and not isinstance(value, io.IOBase):
                self._member((name, variable), value)

    def _member(self, place: Place, value: Any) -> None:
        if type(value) in _FIXED or not _is_defined_at(place, value):
            self._value(place, value)
            return
        if self._is_new(place, value, b""):
            self._changes.append((place, Kind.DEFINITION, None))
        if isinstance(value, type):
            self._class(place, value)
            return
        with suppress(AttributeError):
            for _ in range(_DEEPEST):
                if is_users_function(value):
                    self._function(place, value)
                place, value = (*place, "__wrapped__"), value.__wrapped__

    def _class(self, place: Place, kind: type) -> None:
        for name, member in list(vars(kind).items()):
            if isinstance(member, FunctionType | staticmethod | classmethod):
                if is_users_function(getattr(member, "__func__", member)):
                    self._member((*place, name), member)
            elif not (name.startswith(("__", "_abc_")) or hasattr(member, "__get__") or isinstance(kind, EnumType)):
                self._member((*place, name), member)

    def _function(self, place: Place, function: FunctionType) -> None:
        # The code goes too, because the file may have been edited since the driver imported it.
        if self._new_modules or (*place, "__code__") not in self._before:
            shipping.meet_imports_of(function)
        self._value((*place, "__code__"), function.__code__)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._value((*place, name), defaults)
        for name, value in list(vars(function).items()):
            if not name.startswith("__") and not callable(value):
                self._value((*place, name), value)

    def _value(self, place: Place, value: Any) -> None:
        last = self._before.get(place)
        if last and last[0] is value and last[1] is None:
            self.sent[place] = last
            return
        fixed = _is_fixed(value)
        if not fixed and (holder := self._holders.get(id(value))):
            if self._is_new(place, value, self.sent[holder][1]):
                self._changes.append((place, Kind.ALIAS, holder))
            return
        try:
            parcel = _ship(value)
        except MapducerError:  # such as a lock or a connection: the rank keeps what its import made
            self.sent[place] = value, b""
            for step, part in _parts(value) if len(place) < _DEEPEST else ():
                self._value((*place, step), part)
            return
        self._holders[id(value)] = place
        if self._is_new(place, value, None if fixed else hashlib.sha1(parcel, usedforsecurity=False).digest()):
            self._changes.append((place, Kind.VALUE, parcel))


def _is_defined_at(place: Place, value: Any) -> bool:
    """True unless the script has put something else where the module defined a function or a class."""
    if not (callable(value) or isinstance(value, classmethod)):
        return False
    if isinstance(value, FunctionType) and is_script(sys.modules.get(value.__globals__.get("__name__", ""))):
        return False
    with suppress(Exception):
        return bool(value.__module__ == place[0] and value.__qualname__ == ".".join(place[1:]))
    return False


def _is_fixed(value: Any) -> bool:
    """Whether the same object always pickles alike."""
    if type(value) in (tuple, frozenset):
        return all(map(_is_fixed, value))
    if isinstance(value, FunctionType | type):
        return is_at_home(value) and not is_script(sys.modules[value.__module__])
    return type(value) in _FIXED or getattr(type(value), "_never_changes", False) is True


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from ((Key(key), part) for key, part in list(value.items()) if type(key) in PLAIN)
    elif isinstance(value, SimpleNamespace) or is_users(sys.modules.get(type(value).__module__)):
        yield from list(getattr(value, "__dict__", {}).items())


class _ModuleShipper(Shipper):
    """A lambda or closure that a module holds goes on using the module's own globals."""

    is_driver = True

    def reducer_override(self, value: Any) -> Any:
        if self.is_driver and hasattr(type(value), "_reduce_for_tasks"):  # an accumulator
            return value._reduce_for_tasks()
        reduced = super().reducer_override(value)
        if is_users_function(value) and reduced is not NotImplemented and len(reduced) == 6:
            home = sys.modules.get(value.__globals__.get("__name__", ""))
            if home and vars(home) is value.__globals__ and not is_script(home):
                shipping.meet(home)
                make, (code, _, *others), state, *rest = reduced
                state[1]["__globals__"] = {}
                return make, (code, _Globals(home.__name__), *others), state, *rest
        return reduced


class _Globals:
    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> Any:
        return vars, (sys.modules[self._module],)


def _ship(value: object, is_driver: bool = True) -> bytes:
    shipper = _ModuleShipper(io.BytesIO())
    shipper.is_driver = is_driver
    return shipper.ship(value)


# On a rank

_definitions: dict[Place, Any] = {}  # what the import put where the driver now has something else
_changed: set[Place] = set()


def apply(changes: list[Change]) -> None:
    importlib.invalidate_caches()
    for place, kind, content in changes:
        # What cannot be loaded stays as it is. If a task needs a module that failed, its own import says why.
        with suppress(Exception, SystemExit):
            if kind in (Kind.IMPORT, Kind.RELOAD):
                _load(place[0], content[0], kind is Kind.RELOAD)
                _drop_others(vars(sys.modules[place[0]]), content[1])
            elif kind is Kind.DEFINITION:
                if place in _definitions:
                    _put(place, _definitions.pop(place))
            elif kind is Kind.DELETED:
                delattr(sys.modules[place[0]], place[1])
            elif kind is Kind.ALIAS:
                _put(place, _get(content))
            else:
                _replace(place, content)


def _load(name: str, path: str | None, again: bool) -> None:
    if again:
        for place in [place for place in _definitions if place[0] == name]:
            del _definitions[place]
    if name in sys.modules:
        if not again:
            return
    elif _can_be_found(name):
        importlib.import_module(name)
        return
    # The script loaded it by its path, or has reloaded it. Its source is read, as bytecode can lag an edit.
    spec: Any = importlib.util.spec_from_file_location(name, path)
    known = name in sys.modules
    module = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    try:
        exec(spec.loader.source_to_code(spec.loader.get_data(path), path), vars(module))
    except BaseException:
        if not known:
            del sys.modules[name]
        raise


def _drop_others(variables: dict[str, Any], names: set[str]) -> None:
    """The driver has deleted them. A submodule that only this rank has imported stays."""
    for name in variables.keys() - names:
        if not name.startswith("__") and not isinstance(variables[name], ModuleType):
            del variables[name]


def _can_be_found(name: str) -> bool:
    with suppress(ModuleNotFoundError):
        return importlib.util.find_spec(name) is not None
    return False


def _replace(place: Place, parcel: bytes) -> None:
    ours = _get(place)
    if place[-1] == "__code__":
        theirs = unship(parcel)
        if ours != theirs and ours.co_qualname == theirs.co_qualname:
            _put(place, theirs)
        return
    # What the script has left as the import made it is not replaced, so other references to it stay good.
    if place not in _changed and ours is not _ABSENT:
        _changed.add(place)
        with suppress(MapducerError):
            if _ship(ours, is_driver=False) == parcel:
                return
    if _is_defined_at(place, ours):
        _definitions.setdefault(place, ours)
    _put(place, unship(parcel))


def _get(place: Place) -> Any:
    value: Any = importlib.import_module(place[0])
    for step in place[1:]:
        if isinstance(step, Key):
            value = value.get(step.key, _ABSENT)
        else:
            value = vars(value).get(step, _ABSENT) if isinstance(value, type) else getattr(value, step, _ABSENT)
    return value


def _put(place: Place, value: object) -> None:
    holder, step = _get(place[:-1]), place[-1]
    if isinstance(step, Key):
        holder[step.key] = value
    elif isinstance(holder, type | ModuleType):
        setattr(holder, step, value)
    else:
        object.__setattr__(holder, step, value)  # a frozen dataclass too
