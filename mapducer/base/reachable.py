"""The objects that a user's function can reach, found without pickling it."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import resolve_name
from itertools import islice
from opcode import opmap
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeGuard

from mapducer.base.user_code import is_users, is_users_file

# A longer container holds data, and its first items stand for the rest.
_ITEMS = 256
_IMPORT = opmap["IMPORT_NAME"]
_BY_NAME = {"modules", "import_module", "__import__"}
PLAIN = frozenset([type(None), bool, int, float, complex, str, bytes, range])


def reachable(root: object, stop: Callable[[object], bool] = lambda value: False) -> Iterator[Any]:
    """Each object once, nearest first. What lies behind an object for which `stop` is true is left out."""
    seen = {id(root): root}
    waiting = deque([root])
    while waiting:
        value = waiting.popleft()
        yield value
        if value is root or not stop(value):
            for part in _parts(value):
                if type(part) not in PLAIN and id(part) not in seen:
                    seen[id(part)] = part
                    waiting.append(part)


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions, classes and comprehensions written inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(4096)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals, attributes and modules that code may name, also by a string as in `getattr`."""
    words = (word for part in nested(code) for word in (*part.co_names, *part.co_consts))
    return tuple(dict.fromkeys(word for word in words if isinstance(word, str) and len(word) < 200))


@lru_cache(4096)
def _imports(code: CodeType) -> bool:
    return any(_IMPORT in part.co_code[::2] or _BY_NAME & set(part.co_names) for part in nested(code))


def modules_named_by(function: FunctionType) -> Iterator[ModuleType]:
    """The user's loaded modules that a function may import as it runs."""
    if not _imports(function.__code__):
        return
    package = function.__globals__.get("__package__") or ""
    homes = ["", *(resolve_name("." * up, package) + "." for up in range(1, package.count(".") + 2) if package)]
    for home in homes:
        for name in names_in(function.__code__):
            module = sys.modules.get(home + name)
            if module is not None and name != "__main__" and is_users(module):
                yield module


def is_users_function(value: object) -> TypeGuard[FunctionType]:
    return type(value) is FunctionType and is_users_file(value.__code__.co_filename)


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is tuple or kind is list:
        return value[:_ITEMS]  # type: ignore[no-any-return]
    if kind is FunctionType:
        return _function_parts(value)
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is BuiltinMethodType:
        return [value.__self__]
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget]
    if issubclass(kind, ModuleType):
        return ()  # a function gives the attributes that it names
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _is_users_class(value) else ()
    return _instance_parts(value, kind)


def _is_users_class(kind: type) -> bool:
    return is_users(sys.modules.get(kind.__module__))


def _instance_parts(value: Any, kind: type) -> list[Any]:
    parts: list[Any] = [kind] if _is_users_class(kind) else []
    if issubclass(kind, dict):
        parts += islice(dict.values(value), _ITEMS)
    container, members = _layout(kind)
    if container:
        parts += islice(container.__iter__(value), _ITEMS)
    if kind.__dictoffset__:
        with suppress(AttributeError):
            parts += object.__getattribute__(value, "__dict__").values()
    for member in members:
        with suppress(AttributeError):
            parts.append(member.__get__(value))
    return parts


@lru_cache(1024)
def _layout(kind: type) -> tuple[Any, list[Any]]:
    """The built-in container that a class is, if any, and its slots."""
    container = next((base for base in (list, tuple, set, frozenset, deque) if issubclass(kind, base)), None)
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    return container, [member for member in members if type(member) is MemberDescriptorType]


def _function_parts(function: FunctionType) -> list[Any]:
    parts = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            parts.append(cell.cell_contents)
    if is_users_function(function):
        names = names_in(function.__code__)
        parts += [function.__globals__[name] for name in names if name in function.__globals__]
        parts += modules_named_by(function)
        opened = set()
        for part in parts:  # the list grows, so that `package.module.name` is followed
            if issubclass(type(part), ModuleType) and part not in opened and is_users(part):
                opened.add(part)
                parts += [vars(part)[name] for name in names if name in vars(part)]
    return parts
