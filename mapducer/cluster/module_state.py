"""What a script has set in the user's own modules, which another process would otherwise import afresh."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from mapducer.base.errors import MapducerError
from mapducer.cluster.shipping import modules_met, ship, unship

Place = tuple[str, str, str]  # a module, a class in it or "", and a name in that


def ship_with_modules(value: object) -> bytes:
    """As `ship`, with the variables of each module of the user's that `value` leads to."""
    parcel = ship(value)
    state: dict[Place, bytes] = {}
    done: set[str] = set()
    while modules := (modules_met & sys.modules.keys()) - done:
        done |= modules
        for place, variable in (found for module in sorted(modules) for found in _variables(module)):
            with suppress(MapducerError):  # a lock or a connection: the import makes another
                state[place] = ship(variable)
    return ship(_Parcel(state, parcel)) if state else parcel


def _variables(module: str) -> Iterator[tuple[Place, Any]]:
    for name, value in list(vars(sys.modules[module]).items()):
        if not name.startswith("__") and not isinstance(value, io.IOBase):
            yield (module, "", name), value
        if isinstance(value, type) and value.__module__ == module:
            for member, setting in list(vars(value).items()):
                if not member.startswith("_") and not hasattr(setting, "__get__"):
                    yield (module, name, member), setting


class _Parcel:
    def __init__(self, state: dict[Place, bytes], parcel: bytes) -> None:
        self._contents = state, parcel

    def __reduce__(self) -> Any:
        return _open, self._contents


def _open(state: dict[Place, bytes], parcel: bytes) -> Any:
    for (module, kind, name), theirs in state.items():
        with suppress(Exception):  # what cannot be loaded stays as the import made it
            holder = getattr(import_module(module), kind) if kind else import_module(module)
            # What the script left alone is not replaced, so a sentinel keeps its identity.
            if name not in vars(holder) or ship(vars(holder)[name]) != theirs:
                setattr(holder, name, unship(theirs))
    return unship(parcel)
