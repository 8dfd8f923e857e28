"""Digests of all that decides what a function does: its code, and whatever that code can reach.

Each function, class and variable has a digest of its own under a label, and refers to the others by their
labels. So a changed digest names the very thing that was edited.
"""

import importlib.util
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from mapducer.base.user_code import is_users, is_users_file
from mapducer.plan import memos, surroundings
from mapducer.plan.bytecode import Path, summary
from mapducer.plan.value_digest import parts_of, value_digest

_CACHED = type(lru_cache(len))
_BOOKKEEPING = {"__module__", "__doc__", "__slotnames__", "__firstlineno__", "__static_attributes__", "_abc_impl"}
_BOOKKEEPING |= {"__annotations__", "__dataclass_fields__", "_value2member_map_", "__warningregistry__"}
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_MODULE = {"import_module", "__import__"}
_ABSENT = "no such variable"

Getter = Callable[[], Any]


class _Entry(NamedTuple):
    digest: bytes
    leads_to: list[Any]  # the functions, classes and modules that it refers to by label


Variables = dict[str, tuple[Getter, _Entry]]

HASH_SEED = "the seed of hash() (PYTHONHASHSEED)"

# A task that runs in this process may fill a global, as with a model. A resumed run skips that task, so the
# variable goes on counting as it was before, for as long as it stays as the task left it.
_set_by_tasks: dict[str, tuple[bytes, _Entry]] = {}


def digests(value: object, variables: Variables | None = None) -> dict[str, str]:
    """A digest of each thing that decides what `value` does, under a label fit for a message.

    `value` is a function, or anything that holds some. An object with a `__fingerprint__()` method counts as
    what that gives. `variables` gains those that were reached, for `discount_task_changes`.
    """
    return _Reach({} if variables is None else variables).digests(value)


def discount_task_changes(variables: Variables) -> None:
    """Call it after tasks have run in this process: what they changed since `digests` is not the script's doing."""
    for label, (get, before) in variables.items():
        if (now := _entry(get()).digest) != before.digest:
            _set_by_tasks[label] = now, before


def _entry(value: object) -> _Entry:
    leads_to: list[Any] = []
    namesakes: dict[str, int] = {}

    def substitute(part: Any) -> Any:
        kind = type(part)
        if (
            issubclass(kind, type | ModuleType)
            or kind is FunctionType
            or _is_users_method(part)
            or _is_users_callable(part)
        ):
            leads_to.append(part)
            name = _name(part)
            namesakes[name] = namesakes.get(name, 0) + 1
            return name, namesakes[name]
        if hasattr(kind, "__fingerprint__"):
            return kind, part.__fingerprint__()
        if kind is _CACHED:
            return part.__wrapped__, is_users(sys.modules.get(part.__module__)) and memos.cached_by_script(
                part, digests
            )
        if kind is cached_property:
            return part.func
        if part is os.environ:  # the variables that tasks read are recorded as they run
            return "os.environ"
        if (state := surroundings.generator_state(part)) is not NotImplemented:
            return kind, state
        return NotImplemented

    return _Entry(value_digest(value, substitute), leads_to)


def _name(value: Any) -> str:
    if isinstance(value, ModuleType):
        return str(vars(value).get("__name__"))
    if isinstance(value, MethodType):
        return f"{_name(value.__func__)}()"
    if not issubclass(type(value), type | FunctionType):
        return f"a {_name(type(value))}"
    return _qualified(value.__module__, value.__qualname__.replace(".<locals>", ""))


def _qualified(module: object, name: str) -> str:
    return name if not module or str(module).startswith("__") else f"{module}.{name}"


def _is_users_code(function: FunctionType) -> bool:
    """By its file, since a library's decorator gives its wrapper the name and module of what it wraps."""
    file = function.__code__.co_filename
    return not file.startswith("<frozen") and (
        is_users(sys.modules.get(function.__module__)) if file.startswith("<") else is_users_file(file)
    )


def _is_users_method(value: Any) -> bool:
    """Such a method counts by what it uses of its object, so that the object's other methods may be edited."""
    return type(value) is MethodType and type(value.__func__) is FunctionType and _is_users_code(value.__func__)


def _is_users_callable(value: Any) -> bool:
    """Such an object is a variable in its own right, as a task may fill it."""
    kind = type(value)
    return callable(value) and not hasattr(kind, "__fingerprint__") and is_users(sys.modules.get(kind.__module__))


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _step(get: Getter, how: str, key: Any) -> Getter | None:
    """The part of a value that code picks, if it can be had without running anything."""
    value = get()
    kind = type(value)
    if how == "[":
        found = key in value if kind is dict else kind in (list, tuple) and type(key) is int and 0 <= key < len(value)
        return partial(_part, get, lambda holder: holder[key]) if found else None
    if issubclass(kind, ModuleType):
        found = is_users(value) or (value is sys and key == "argv")
    elif issubclass(kind, type):
        found = kind is type and not hasattr(vars(value).get(key), "__get__") and not key.startswith("__")
    else:
        found = not hasattr(kind, "__fingerprint__") and not isinstance(kind.__getattribute__, FunctionType)
        member = next((vars(base)[key] for base in kind.__mro__ if key in vars(base)), None)
        if found and type(member) is FunctionType and _is_users_code(member) and key not in _attributes(value):
            return partial(_part, get, attrgetter(key))
        found = found and not hasattr(member, "__get__") and kind is not FunctionType
    return partial(_part, get, lambda holder: vars(holder)[key]) if found and key in _attributes(value) else None


def _attributes(value: object) -> Mapping[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _part(get: Getter, pick: Callable[[Any], Any]) -> Any:
    try:
        return pick(get())
    except (AttributeError, LookupError, TypeError):
        return _ABSENT


class _Reach:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._digests: dict[str, bytes] = {}
        self._wholes: dict[str, list[str]] = {}  # for `config.rate`, ["config"]
        self._waiting: deque[Any] = deque()
        self._labels: dict[object, tuple[str, Any]] = {}
        self._uses: Counter[str] = Counter()
        self._scopes: dict[int, str] = {}
        self._names: set[str] = set()
        self._docs: dict[str, object] = {}
        self._draws = False

    def digests(self, value: object) -> dict[str, str]:
        self._add("an argument", value)
        while self._waiting:
            label, found = self._waiting.popleft()
            if isinstance(found, ModuleType):
                self._module(found)
            elif isinstance(found, type):
                self._class(label, found)
            elif isinstance(found, MethodType):
                self._method(label, found)
            elif isinstance(found, FunctionType):
                self._function(label, found)
            else:
                self._variable(label, partial(parts_of, found))
        for label, setting in [*self._surroundings()]:
            self._add(label, setting)
        self._digests["an argument"] = self._digests.pop("an argument")  # the vaguest label comes last
        return {
            label: digest.hex()[:32]
            for label, digest in self._digests.items()
            if not any(whole in self._digests for whole in self._wholes.get(label, ()))
        }

    def _surroundings(self) -> Iterator[tuple[str, object]]:
        yield from surroundings.settings()
        if self._draws or "random" in self._names:
            yield from surroundings.seeds()
        if self._names & {"parse_args", "parse_known_args", "argv"} and not any(
            label.startswith("sys.argv") for label in self._digests
        ):
            yield "sys.argv", sys.argv[1:]
        if self._names & {"__doc__", "getdoc"}:
            yield "a docstring", self._docs

    def _add(self, label: str, value: object) -> None:
        self._record(label, _entry(value))

    def _record(self, label: str, entry: _Entry) -> None:
        # Two lambdas have one name, so the digest also says which of them is meant.
        targets = [self._label(target) for target in entry.leads_to]
        namesakes = sorted(set(targets)) != sorted(set(map(_name, entry.leads_to)))
        self._digests[label] = _entry((entry.digest, targets)).digest if namesakes else entry.digest

    def _label(self, value: Any) -> str:
        key = (id(value.__self__), id(value.__func__)) if isinstance(value, MethodType) else id(value)
        if key not in self._labels:
            label = _name(value) if isinstance(value, ModuleType) else self._unique(_name(value))
            self._labels[key] = label, value
            self._waiting.append((label, value))
        return self._labels[key][0]

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name} #{self._uses[name]}"

    def _variable(self, label: str, get: Getter, path: Path = ()) -> None:
        """Count the part of a variable that `path` picks, or else all of it."""
        wholes: list[str] = []
        for how, key in path:
            if self._as_before_tasks(label, get) or not (inner := _step(get, how, key)):
                break
            if isinstance(holder := get(), ModuleType):  # so that a variable has one label, however it is reached
                self._digests.setdefault(f"the import of {label}", _entry(_name(holder)).digest)
                label, wholes = f"{_name(holder)}.{key}", []
            else:
                wholes.append(label)
                label += f".{key}" if how == "." else f"[{key!r}]"
            get = inner
        if label not in self._digests:
            entry = self._as_before_tasks(label, get) or _entry(get())
            self._variables[label] = get, entry
            self._wholes[label] = wholes
            self._record(label, entry)

    def _as_before_tasks(self, label: str, get: Getter) -> _Entry | None:
        after, before = _set_by_tasks.get(label, (None, None))
        return before if after and after == _entry(get()).digest else None

    def _method(self, label: str, method: Any) -> None:
        owner = method.__self__
        if id(owner) not in self._scopes:
            self._scopes[id(owner)] = self._unique(f"the {type(owner).__name__}'s self")
        self._add(f"the method {label}", (method.__func__, self._scopes[id(owner)]))
        for path in summary(method.__code__).of_self:
            self._variable(self._scopes[id(owner)], lambda: owner, path)

    def _function(self, label: str, function: FunctionType) -> None:
        home = str(function.__globals__.get("__name__") or function.__module__)
        code = summary(function.__code__)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        defaults = function.__defaults__, function.__kwdefaults__
        title = f"the function {label}"
        if home == "mapducer.base.per_rank" and hasattr(function, "__wrapped__"):
            self._add(title, (function.__wrapped__, memos.loaded_by_script(function, digests)))
        elif not _is_users_code(function):  # its closure may hold the user's function
            self._package(home)
            own = (code.digest, defaults) if home.startswith("mapducer.") else None
            self._variable(title, lambda: (own, [*map(_content, cells.values())]))
        else:
            self._names |= code.names
            self._docs[label] = function.__doc__
            self._add(title, code.digest)
            self._variable(f"a default or attribute of {label}", lambda: (defaults, vars(function)))
            for name, path in code.cells:
                self._variable(f"{label}'s {name}", partial(_content, cells[name]), path)
            self._globals(function, home)
            for name, level, taken in code.imports:
                with suppress(ImportError):
                    self._import(importlib.util.resolve_name("." * level + name, _package_of(function)), taken)

    def _globals(self, function: FunctionType, home: str) -> None:
        code, namespace = summary(function.__code__), function.__globals__
        if id(namespace) not in self._scopes:  # copies of one module's functions may have globals of their own
            self._scopes[id(namespace)] = self._unique(f"{home} ").removeprefix(f"{home} ").strip()
        uses = list(code.globals)
        named = {name for name, _ in uses}
        if named & _ANY_GLOBAL:
            uses += [(name, ()) for name in sorted(namespace) if not name.startswith("_")]
        if "hash" in named and "hash" not in namespace and function.__name__ != "__hash__":
            self._add(HASH_SEED, None)  # only the runner knows which seed the tasks will have
        if code.names & _ANY_MODULE or {"sys", "modules"} <= code.names:
            for name, module in sorted(sys.modules.items()):
                if is_users(module) and not name.startswith("__"):
                    self._import(name, ())
        for name, path in uses:
            if name in namespace or not hasattr(sys.modules["builtins"], name):
                label = _qualified(home, name) + self._scopes[id(namespace)]
                self._variable(label, partial(namespace.get, name, _ABSENT), path)

    def _import(self, name: str, taken: tuple[str, ...]) -> None:
        """If the script has not imported the module, the ranks record it when they do."""
        top = name.partition(".")[0]
        self._package(top)
        if top in sys.stdlib_module_names or top == "mapducer" or surroundings.package_version(top):
            return

        def get() -> object:
            if (module := sys.modules.get(name)) is None:
                return None
            return [vars(module).get(key) for key in taken] if taken else [module, sys.modules.get(top)]

        self._variable(f"the import of {', '.join(taken)}{' from ' * bool(taken)}{name}, in a function", get)

    def _class(self, label: str, kind: type) -> None:
        if not is_users(sys.modules.get(kind.__module__)):
            self._package(kind.__module__)
            if getattr(sys.modules[kind.__module__], kind.__name__, None) is kind or kind.__module__ == "builtins":
                return
            if not kind.__flags__ & 1 << 9 or kind.__module__.startswith("mapducer."):  # only heap types are made late
                return
        self._docs[label] = kind.__doc__
        self._add(f"the class {label}", (type(kind), kind.__bases__))
        self._variable(f"an attribute of {label}", partial(_members, kind))

    def _module(self, module: ModuleType) -> None:
        if not is_users(module) and not any(map(is_users_file, vars(module).get("__path__", ()))):
            self._package(_name(module))
            return
        namespace = vars(module)
        for name in sorted(namespace):
            if not name.startswith("__") or name == "__getattr__":
                self._variable(f"{_name(module)}.{name}", partial(namespace.get, name, _ABSENT))

    def _package(self, module: str) -> None:
        name = module.partition(".")[0]
        if name in sys.stdlib_module_names or name == "mapducer":
            self._draws |= name == "random"
        elif version := surroundings.package_version(name):
            self._draws |= name != "numpy" or module.startswith("numpy.random")
            self._add(f"the version of {name}", version)


def _members(kind: type) -> list[tuple[str, object]]:
    slot = GetSetDescriptorType | MemberDescriptorType
    members = vars(kind)
    return [
        (name, members[name]) for name in sorted(members.keys() - _BOOKKEEPING) if not isinstance(members[name], slot)
    ]


def _package_of(function: FunctionType) -> str | None:
    return function.__globals__.get("__package__")
