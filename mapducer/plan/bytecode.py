"""What a function's code does and which names it uses, without its comments, docstring or line numbers."""

import dis
import hashlib
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# The steps that code takes from a name: `config.limits["a"]` is ((".", "limits"), ("[", "a")).
Path = tuple[tuple[str, Any], ...]

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_FILLER = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CALLING_FLAGS = 0x3AC  # *args, **kwargs, and the kinds of generator


class Summary(NamedTuple):
    """It covers nested functions and comprehensions too."""

    digest: bytes
    globals: tuple[tuple[str, Path], ...]
    cells: tuple[tuple[str, Path], ...]
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]  # the module, its leading dots, and the names taken from it
    names: frozenset[str]  # every global and attribute name
    of_self: tuple[Path, ...]  # the uses of its first argument


@lru_cache(maxsize=4096)
def summary(code: CodeType) -> Summary:
    steps: list[dis.Instruction] = []
    position = {}
    for step in dis.get_instructions(code):
        position[step.offset] = len(steps)
        if step.opname == "STORE_NAME" and step.argval == "__firstlineno__":
            steps.pop()
        elif step.opname not in _FILLER:
            steps.append(step)
    handlers = [
        (position.get(entry.start), position.get(entry.end), position.get(entry.target), entry.depth)
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    actions = [
        (step.opname, position[step.argval] if step.opcode in _JUMPS else _operand(step, code)) for step in steps
    ]
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _CALLING_FLAGS
    digest = hashlib.sha256(ascii((signature, code.co_varnames, actions, handlers)).encode()).digest()

    used, cells, imports, names = [], [], [], set(code.co_names)
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            used.append((step.argval, _path(steps, at + 1)))
        elif step.opname in ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"):
            cells.append((step.argval, _path(steps, at + 1)))
        elif step.opname == "IMPORT_NAME":
            imports.append((step.argval, steps[at - 2].argval, steps[at - 1].argval or ()))
    for inner in (summary(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        used += inner.globals
        cells += inner.cells
        imports += inner.imports
        names |= inner.names
    first = code.co_varnames[0] if code.co_argcount else None
    of_self = [path for name, path in cells if name == first] + [()] * (not first or "super" in names)
    for at, step in enumerate(steps):
        if "LOAD_FAST" in step.opname:  # newer Pythons load two variables in one step
            loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            of_self += [()] * (first in loaded[:-1]) + [_path(steps, at + 1)] * (first == loaded[-1])
    cells = [use for use in cells if use[0] in code.co_freevars]
    return Summary(digest, _once(used), _once(cells), _once(imports), frozenset(names), _once(of_self))


def _once(uses: list[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(uses))


def _operand(step: dis.Instruction, code: CodeType) -> object:
    if step.opcode in dis.hasconst:
        return _constant(code.co_consts[step.arg or 0])
    return step.argval if step.opcode in dis.hasname else step.arg


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return summary(value).digest
    if isinstance(value, frozenset):
        return "set", sorted(ascii(_constant(member)) for member in value)
    if isinstance(value, tuple):
        return [_constant(member) for member in value]
    return ("int", hex(value)) if type(value) is int else value  # a huge int has no decimal form


def _path(steps: list[dis.Instruction], at: int) -> Path:
    path = []
    while at + 1 < len(steps):
        step, following = steps[at], steps[at + 1]
        subscript = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if step.opname in _ATTRIBUTE:
            path.append((".", step.argval))
            at += 1
        elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and subscript and type(step.argval) in (str, int):
            path.append(("[", step.argval))
            at += 2
        else:
            break
    return tuple(path)
