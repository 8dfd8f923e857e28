"""A digest of a value that depends on its content alone: not on addresses, hash seeds or which parts are shared."""

import copyreg
import gc
import hashlib
import io
import marshal
import mmap
import os
import re
import sys
from collections.abc import Callable, Iterator, MappingView
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, GeneratorType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from mapducer.base.file_state import file_state
from mapducer.base.user_code import is_users
from mapducer.plan.bytecode import summary

ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_PLAIN = ATOMS | {list, tuple, dict, set, frozenset}
_PLAIN_DEPTH = 5
_ROUNDS = 64

# Gives what stands for a value, or NotImplemented to let its content count.
Substitute = Callable[[Any], Any]


class _Node(NamedTuple):
    head: bytes
    children: list[Any]
    ordered: bool = True


def value_digest(root: object, substitute: Substitute) -> bytes:
    """Each part's digest comes from its children's. Parts that lie on a cycle are left to `_refine`."""
    if type(root) in ATOMS or _is_plain(root):
        return _plain_digest(root)
    done: dict[int, bytes] = {}
    open_nodes: dict[int, _Node] = {}
    alive = []  # so that no id is used twice
    stack: list[tuple[Any, bool]] = [(root, False)]
    while stack:
        value, visited = stack.pop()
        key = id(value)
        if visited:
            if all(id(child) in done for child in open_nodes[key].children):
                done[key] = _combine(open_nodes.pop(key), done)
        elif key not in done and key not in open_nodes:
            alive.append(value)
            if value is not root and (type(value) in ATOMS or _is_plain(value)):
                done[key] = _plain_digest(value)
            else:
                node = open_nodes[key] = _node(value, substitute)
                stack.append((value, True))
                stack += [(child, False) for child in reversed(node.children)]
    return _refine(id(root), open_nodes, done) if open_nodes else done[id(root)]


def _plain_digest(value: Any) -> bytes:
    return hashlib.sha256(marshal.dumps(value, 2)).digest()  # version 2 records no sharing


def _combine(node: _Node, digests: dict[int, bytes]) -> bytes:
    parts = [digests[id(child)] for child in node.children]
    return hashlib.sha256(node.head + b"\0" + b"".join(parts if node.ordered else sorted(parts))).digest()


def _refine(root: int, nodes: dict[int, _Node], digests: dict[int, bytes]) -> bytes:
    """Colour refinement: digest each node with its neighbours, until a round tells no more of them apart."""
    digests.update(dict.fromkeys(nodes, bytes(32)))
    colours: set[bytes] = set()
    for _ in range(_ROUNDS):
        latest = {key: _combine(node, digests) for key, node in nodes.items()}
        digests.update(latest)
        known, colours = len(colours), set(latest.values())
        if len(colours) == known:
            break
    return hashlib.sha256(digests[root] + b"".join(sorted(colours))).digest()


def _is_plain(value: object) -> bool:
    """Shallow built-in containers of atoms, which marshal writes quickly and with their sets in order."""
    level = [value]
    for _ in range(_PLAIN_DEPTH):
        kinds = set(map(type, level))
        if kinds <= ATOMS:
            return True
        if not kinds <= _PLAIN:
            return False
        level = gc.get_referents(*level)
    return False


def _node(value: Any, substitute: Substitute) -> _Node:
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        return _Node(kind.__name__.encode(), list(value), kind in (list, tuple))
    if kind is dict:
        return _Node(b"dict", [list(value), list(value.values())])
    if (stand_in := substitute(value)) is not NotImplemented:
        return _Node(b"stand-in", [stand_in])
    numpy = sys.modules.get("numpy")
    if numpy and (kind in (numpy.ndarray, numpy.memmap) or issubclass(kind, numpy.generic)):
        return _Node(b"array", [kind.__name__, str(value.dtype), value.shape, _elements(value)])
    return _Node(b"object", parts_of(value) + _files_of(value))


def _files_of(value: Any) -> list[Any]:
    """A library's object may stand for a file that compiled code has opened, as a model or an HDF5 file does."""
    module = type(value).__module__
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "mapducer" or is_users(sys.modules.get(module)):
        return []
    paths = []
    with suppress(Exception):
        paths += [path for name, path in vars(value).items() if re.search("path|file", name)]
        if getattr(value, "mode", "r") != "r":
            return []
        paths.append(value.filename)
    return [file_state(path) for path in paths if type(path) is str and os.path.isfile(path)]


def _elements(array: Any) -> object:
    if array.dtype.hasobject or array.dtype.names or array.dtype.kind == "T":
        return array.tolist()  # their bytes hold addresses or padding
    if getattr(array, "filename", None) and array.mode == "r":  # it may be far larger than memory
        place = array.ctypes.data - sys.modules["numpy"].frombuffer(array._mmap, "u1").ctypes.data
        return file_state(os.fspath(array.filename)), array.offset, place, array.strides
    return hashlib.sha256(array.ravel().view("u1") if array.nbytes else b"").digest()


def parts_of(value: Any) -> list[Any]:
    """An object's type and state, mostly as pickle would take it apart."""
    kind = type(value)
    if kind is CodeType:
        return [summary(value).digest]
    if kind is MethodType:
        return [value.__self__, value.__func__]
    if kind is BuiltinFunctionType:
        owner = value.__self__
        return [value.__qualname__, owner.__name__ if isinstance(owner, ModuleType) else owner]
    if kind is GeneratorType:
        return [value.gi_code, value.gi_frame and dict(value.gi_frame.f_locals)]
    if kind in (bytearray, memoryview):
        return [kind, bytes(value)]
    if kind is MappingProxyType:
        return [dict(value)]
    if issubclass(kind, staticmethod | classmethod):
        return [kind, value.__func__]
    if issubclass(kind, property):
        return [kind, value.fget, value.fset]
    if issubclass(kind, set | frozenset):
        return [kind, set(value), getattr(value, "__dict__", None)]
    if issubclass(kind, MappingView):
        return [kind, list(value)]
    if kind.__module__ == "torch" and hasattr(kind, "detach"):  # a tensor's pickle holds an address
        with suppress(Exception):
            data = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
            return [str(value.dtype), tuple(value.shape), data.numpy()]
    try:
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # it pickles by name
            return [kind, reduced]
        return [kind, *(list(part) if isinstance(part, Iterator) else part for part in reduced)]
    except Exception:
        return [kind, _outline(value)]


def _outline(value: Any) -> object:
    """What can be seen of an object that does not pickle, such as an open file, a database or a lock."""
    with suppress(Exception):
        if isinstance(value, io.IOBase):
            name = getattr(value, "name", None)
            return file_state(name) if isinstance(name, str) and not value.closed and not value.writable() else None
        if isinstance(value, mmap.mmap):
            return hashlib.sha256(value).digest()
        if (sqlite := sys.modules.get("sqlite3")) and isinstance(value, sqlite.Connection):
            files = [row[2] for row in value.execute("PRAGMA database_list")]
            return [file_state(file) for file in files] if all(files) else list(value.iterdump())
        if type(value).__module__ != "_thread":
            return getattr(value, "__dict__", None), re.sub("0x[0-9a-f]+", "", repr(value))
    return None
