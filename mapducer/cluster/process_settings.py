"""The process-wide settings that a script can change, and how a rank takes each of them on."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from mapducer.base import environment
from mapducer.base.reachable import is_users_function


class Setting(NamedTuple):
    module: str  # until the script has imported this, the setting has its default
    read: Callable[[Any], Any]  # is given the module, and gives a value that can be compared and shipped
    write: Callable[[Any, Any], object]


def _accessors(module: str, getter: str, setter: str) -> Setting:
    return Setting(module, lambda home: getattr(home, getter)(), lambda home, value: getattr(home, setter)(value))


def _list(module: str, name: str) -> Setting:
    return Setting(module, lambda home: list(getattr(home, name)), lambda home, items: setattr(home, name, list(items)))


def _umask(_os: object) -> int:
    if threading.active_count() > 1:  # os.umask cannot read it without setting it for a moment
        with suppress(OSError), open("/proc/self/status", "rb") as status:
            return int(status.read().partition(b"Umask:")[2].split()[0], 8)
    os.umask(mask := os.umask(0o077))
    return mask


def _decimal(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    fields = {name: getattr(context, name) for name in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")}
    return fields | {"traps": [signal for signal, trapped in context.traps.items() if trapped]}


def _dialects(csv: Any) -> dict[str, dict[str, Any]]:
    fields = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting", "skipinitialspace")
    return {
        name: {field: getattr(csv.get_dialect(name), field) for field in (*fields, "strict")}
        for name in csv.list_dialects()
    }


def _filters(warnings: Any) -> list[Any]:
    return [(action, text, _name(kind), *where) for action, text, kind, *where in warnings.filters]


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


class _NamedCategory(type):
    """Matches a class of warnings by its name, so that a rank need not import the library that defines it."""

    def __subclasscheck__(cls, kind: type) -> bool:
        return any(_name(base) == cls.__doc__ for base in kind.__mro__)


def _set_filters(warnings: Any, filters: list[Any]) -> None:
    # The filters that this rank's libraries added at import stay, behind the driver's.
    ours = [entry for entry in warnings.filters if type(entry[2]) is not _NamedCategory and any(entry[1::2])]
    warnings.resetwarnings()
    for action, text, name, *where in filters:
        warnings.filters.append((action, text, _NamedCategory("Category", (Warning,), {"__doc__": name}), *where))
    warnings.filters += ours


def _output_encoding(_sys: object) -> dict[str, Any]:
    return {name: getattr(sys.stdout, name, None) for name in ("encoding", "errors")}


def _pandas_options(_pandas: object) -> dict[str, Any]:
    """Only those that differ from their defaults, so that a rank need not import pandas for nothing."""
    config = sys.modules["pandas._config.config"]
    changed = {}
    for name, option in config._registered_options.items():
        value = config._global_config
        for step in name.split("."):
            value = value[step]
        if value != option.defval:
            changed[name] = value
    return changed


def _set_pandas_options(pandas: Any, options: dict[str, Any]) -> None:
    for name in _pandas_options(pandas).keys() - options.keys():
        pandas.reset_option(name)
    for name, value in options.items():
        pandas.set_option(name, value)


def _logging() -> Any:
    return import_module("mapducer.cluster.log_settings")


# In the order in which they are applied.
_SETTINGS = {
    "folder": _accessors("os", "getcwd", "chdir"),
    "import path": _list("sys", "path"),
    "arguments": _list("sys", "argv"),
    "umask": Setting("os", _umask, lambda _, mask: os.umask(mask)),
    "recursion limit": _accessors("sys", "getrecursionlimit", "setrecursionlimit"),
    "digits of an int": _accessors("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    "output encoding": Setting("sys", _output_encoding, lambda home, options: home.stdout.reconfigure(**options)),
    "socket timeout": _accessors("socket", "getdefaulttimeout", "setdefaulttimeout"),
    "locale": Setting(
        "locale", lambda home: home.setlocale(home.LC_ALL), lambda home, name: home.setlocale(home.LC_ALL, name)
    ),
    "first weekday": _accessors("calendar", "firstweekday", "setfirstweekday"),
    "decimal context": Setting("decimal", _decimal, lambda home, fields: home.setcontext(home.Context(**fields))),
    "CSV field size": _accessors("csv", "field_size_limit", "field_size_limit"),
    "CSV dialects": Setting(
        "csv", _dialects, lambda home, dialects: [home.register_dialect(name, **dialects[name]) for name in dialects]
    ),
    "pickling": Setting(
        "copyreg",
        lambda home: {kind: way for kind, way in home.dispatch_table.items() if is_users_function(way)},
        lambda home, table: home.dispatch_table.update(table),
    ),
    "start method": Setting(
        "multiprocessing",
        lambda home: home.get_start_method(allow_none=True),
        lambda home, method: home.set_start_method(method, force=True),
    ),
    "warnings": Setting("warnings", _filters, _set_filters),
    "logging": Setting("logging", lambda _: _logging().read(), lambda _, state: _logging().write(state)),
    "numpy errors": Setting("numpy", lambda home: home.geterr(), lambda home, ways: home.seterr(**ways)),
    "numpy printing": Setting(
        "numpy", lambda home: home.get_printoptions(), lambda home, options: home.set_printoptions(**options)
    ),
    "pandas options": Setting("pandas", _pandas_options, _set_pandas_options),
}
_VARIABLES = "environment variables"
_UNCHANGED: dict[str, Any] = {"pandas options": {}, "pickling": {}, "start method": None, "first weekday": 0}


class Survey:
    """One look at the driver's settings: `changes` since `before`, and what the ranks then have, as `sent`."""

    def __init__(self, before: dict[str, Any]) -> None:
        self.sent = dict(before)
        self.changes: dict[str, Any] = {}
        self.sent[_VARIABLES] = environment.snapshot()
        if self.sent[_VARIABLES] != before[_VARIABLES]:
            self.changes[_VARIABLES] = environment.changes(before[_VARIABLES], self.sent[_VARIABLES])
        for name, setting in _SETTINGS.items():
            if module := sys.modules.get(setting.module):
                with suppress(Exception):  # such as a deleted folder, or a module that is half imported
                    value = setting.read(module)
                    if name not in before or before[name] != value:
                        self.sent[name] = self.changes[name] = value


def at_start() -> dict[str, Any]:
    """What ranks that start now are known to have. Their variables differ on purpose, so only changes go."""
    return _UNCHANGED | {_VARIABLES: environment.snapshot()}


def apply(name: str, value: Any) -> None:
    if name == _VARIABLES:
        environment.change(value)
        time.tzset()
    else:
        _SETTINGS[name].write(import_module(_SETTINGS[name].module), value)
