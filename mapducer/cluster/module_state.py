"""How the script's modules and settings reach the ranks: with each order go the changes since the last."""

import io
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mapducer.base.errors import MapducerError
from mapducer.base.units import MIB
from mapducer.base.user_code import SCRIPTS, is_at_home
from mapducer.cluster import process_settings, user_modules
from mapducer.cluster.shipping import Shipper, ship, unship

_THIS_PROCESS = uuid.uuid4().bytes


class ScriptState:
    """What one set of ranks has been sent. Make it when they start."""

    def __init__(self) -> None:
        self._settings = process_settings.at_start()
        self._modules: user_modules.Sent = {}
        self._classes: set[type] = set()

    @contextmanager
    def shipping(self, order: object) -> Iterator[bytes]:
        """Gives the parcel for `unship` to open on each rank. After an error, its changes go again with the next."""
        parcel = ship(order)
        settings = process_settings.Survey(self._settings)
        # Stored records may hold instances of the script's classes, although no function names them.
        classes = [kind for kind in _script_classes() if kind not in self._classes]
        early, late = _each_shipped(settings.changes.items()), _each_shipped(classes)
        modules = user_modules.Survey(self._modules)
        if early or late or modules.changes:
            parcel = ship(_Parcel(_THIS_PROCESS, early, modules.changes, late, parcel))
        yield parcel
        self._settings, self._modules = settings.sent, modules.sent
        self._classes.update(classes)


def _script_classes() -> Iterator[type]:
    for script in filter(None, map(sys.modules.get, SCRIPTS)):
        for value in list(vars(script).values()):
            if issubclass(type(value), type) and value.__module__ == script.__name__ and is_at_home(value):
                yield value


class _SmallParcel(io.BytesIO):
    """Nothing says that the ranks need these values, so one that has captured a lot is left behind."""

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MIB:
            raise OverflowError
        return super().write(data)


def _each_shipped(values: Any) -> list[bytes]:
    parcels = []
    for value in values:
        with suppress(MapducerError):
            parcels.append(Shipper(_SmallParcel()).ship(value))
    return parcels


class _Parcel:
    def __init__(self, *contents: object) -> None:
        self._contents = contents

    def __reduce__(self) -> Any:
        return _open, self._contents


def _open(
    sender: bytes, settings: list[bytes], modules: list[user_modules.Change], classes: list[bytes], parcel: bytes
) -> Any:
    if sender != _THIS_PROCESS:
        # Settings go first, for the imports that need them, and again last, as an import may change them.
        _apply_settings(settings)
        if modules:
            user_modules.apply(modules)
            _apply_settings(settings)
        for kind in classes:
            with suppress(Exception):
                unship(kind)
    return unship(parcel)


def _apply_settings(settings: list[bytes]) -> None:
    for setting in settings:
        with suppress(Exception):  # such as a folder or a locale that this node lacks
            process_settings.apply(*unship(setting))
