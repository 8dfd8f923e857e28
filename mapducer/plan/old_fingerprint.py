"""A digest of everything that decides a job's result, the same from run to run if nothing changed."""

import copyreg
import dis
import hashlib
import importlib.util
import io
import os
import pickle
import re
import sys
import types
from collections.abc import Iterable, Iterator, MappingView
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from mapducer.base.user_code import is_users, is_users_file, loaded_files


def fingerprint(identity: object, files: Iterable[str]) -> str:
    """Covers `identity` with the code and values that its functions use, the user's modules, and `files`."""
    digest = _Digest()
    for path in sorted(loaded_files()):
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


def _sources_imported_by(code: types.CodeType, package: str | None) -> list[bytes]:
    """The user's modules that a function imports as it runs, and those that they import in turn."""
    waiting = _imports(code)
    waiting |= {package.partition(".")[0]} if waiting and package else set()  # an import may be relative
    seen, sources = set(), []
    while waiting:
        seen.add(name := waiting.pop())
        for source in map(Path.read_bytes, _users_files(name)):
            sources.append(source)
            waiting |= _imports_in(source) - seen
    return sorted(sources)


def _users_files(name: str) -> list[Path]:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(name):
            folders = filter(is_users_file, spec.submodule_search_locations or ())
            own = [Path(spec.origin)] if spec.origin and spec.has_location and is_users_file(spec.origin) else []
            return list(
                filter(Path.is_file, [file for folder in folders for file in Path(folder).rglob("*.py")] or own)
            )
    return []


@lru_cache(maxsize=1024)
def _imports_in(source: bytes) -> set[str]:
    try:
        return _imports(compile(source, "", "exec"))
    except (SyntaxError, ValueError):
        return set()


def _imports(code: types.CodeType) -> set[str]:
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return {step.argval.partition(".")[0] for step in steps if step.opname == "IMPORT_NAME"}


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
    users = is_users(sys.modules.get(value.__module__))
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
    names = sorted({name for code in _nested(value.__code__) for name in code.co_names})
    used = {name: value.__globals__[name] for name in names if name in value.__globals__}
    modules = [module for module in [*used.values(), *cells] if isinstance(module, types.ModuleType)]
    attributes = [[vars(module).get(name) for name in names] for module in modules if is_users(module)]
    imported = _sources_imported_by(value.__code__, value.__globals__.get("__package__"))
    outside = used, attributes, imported, sys.argv if "argv" in names else None
    return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), cells, outside


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
