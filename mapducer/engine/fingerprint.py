"""A digest of everything that decides a job's result, the same from run to run if nothing changed."""

import copyreg
import hashlib
import io
import os
import pickle
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, MappingView
from functools import cache
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def fingerprint(identity: object, files: Iterable[str]) -> str:
    """Covers `identity` with the code and values that its functions use, the user's modules, and `files`."""
    digest = _Digest()
    sources = {getattr(module, "__file__", None) for module in list(sys.modules.values()) if _is_users(module)}
    for path in sorted(path for path in sources if path and os.path.isfile(path)):
        with open(path, "rb") as source:
            digest.write(source.read())
    _Walker(digest).dump((sys.version_info[:2], identity, [stamp for path in files for stamp in stamps(path)]))
    return digest.sha.hexdigest()


def stamps(path: str) -> Iterator[tuple[str, int, int]]:
    """The path, size and modification time of a file, or of each file under a folder."""
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in sorted(inside) if os.path.isdir(path) else [path]:
        status = os.stat(file)
        yield file, status.st_size, status.st_mtime_ns


@cache
def _installed() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), _PACKAGE]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def _is_users(module: object) -> bool:
    if not isinstance(module, types.ModuleType):
        return module is None  # code run from a file that was never imported
    path = vars(module).get("__file__")
    return module.__name__ == "__main__" or bool(path and not _is_installed(path))


@cache
def _is_installed(path: str) -> bool:
    return os.path.realpath(path).startswith(_installed())


class _Digest:
    def __init__(self) -> None:
        self.sha = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.sha.update(data)


class _Walker(pickle.Pickler):
    """Pickles into a digest. Nothing loads the result, so any object may stand for another."""

    def __init__(self, digest: _Digest) -> None:
        super().__init__(digest, 4)

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):  # their order changes with the hash seed
            return sorted(map(_digest_of, value))
        return None

    def reducer_override(self, value: Any) -> Any:
        if value is tuple or isinstance(value, types.BuiltinFunctionType):
            return NotImplemented
        if isinstance(value, types.ModuleType):
            return _stand_in(value.__name__)
        if isinstance(value, types.CodeType):
            return _stand_in((value.co_code, value.co_consts, value.co_names, value.co_varnames))
        if isinstance(value, types.FunctionType | type):
            return _stand_in((value.__module__, value.__qualname__, _contents(value)))
        if isinstance(value, staticmethod | classmethod | property):
            return _stand_in(value.fget if isinstance(value, property) else value.__func__)
        if isinstance(value, types.MethodType):
            return _stand_in((value.__self__, value.__func__))
        if isinstance(value, types.MappingProxyType):
            return _stand_in(dict(value))
        if hasattr(type(value), "cache_info"):
            return _stand_in(value.__wrapped__)
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            return _stand_in(_outline(value))
        return _stand_in(reduced if isinstance(reduced, str) else _listed(reduced))


def _outline(value: Any) -> object:
    """What can be seen of an object that does not pickle, such as an open file or a lock."""
    if isinstance(value, io.IOBase) and not value.closed:
        name = getattr(value, "name", None)
        return list(stamps(name)) if not value.writable() and isinstance(name, str) and os.path.isfile(name) else None
    if isinstance(value, MappingView):
        return list(value)  # type: ignore[call-overload]
    return type(value), getattr(value, "__dict__", None), re.sub("0x[0-9a-f]+", "", repr(value))


def _stand_in(state: object) -> Any:
    # State is pickled after the object is memoised, so cycles end.
    return tuple, ([None],), [state]


def _listed(reduced: tuple[Any, ...]) -> list[Any]:
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _digest_of(value: object) -> bytes:
    if type(value) in (str, int, bytes):
        return ascii(value).encode()
    digest = _Digest()
    _Walker(digest).dump(value)
    return digest.sha.digest()


def _contents(value: types.FunctionType | type) -> object:
    users = _is_users(sys.modules.get(value.__module__))
    if isinstance(value, type):
        members = {name: member for name, member in vars(value).items() if name != "__slotnames__"}
        return (value.__bases__, members) if users else None
    cells = []
    for cell in value.__closure__ or ():
        try:
            cells.append(cell.cell_contents)
        except ValueError:
            cells.append(None)
    if not users:
        return cells  # a library's decorator may wrap the user's function
    names = sorted(_names(value.__code__))
    used = {name: value.__globals__[name] for name in names if name in value.__globals__}
    modules = [module for module in [*used.values(), *cells] if isinstance(module, types.ModuleType)]
    attributes = [[vars(module).get(name) for name in names] for module in modules if _is_users(module)]
    return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, used, attributes


def _names(code: types.CodeType) -> set[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)
