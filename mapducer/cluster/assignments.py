"""Settings that a script assigns in installed libraries, as in `Image.MAX_IMAGE_PIXELS = None`.

Installed modules are too many to compare, so the assignments are found in the running code.
"""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from mapducer.base.reachable import nested
from mapducer.base.user_code import is_users, running_frames

_scanned: set[CodeType] = set()
_targets: dict[tuple[str, tuple[str, ...]], None] = {}  # a module, and a dotted name that its code assigns


def to_libraries() -> Iterator[tuple[tuple[str, ...], Any]]:
    """The present value of each such setting, with its module's name and the attributes that lead to it."""
    for frame in running_frames():
        if frame.f_code not in _scanned:
            _scanned.add(frame.f_code)
            _targets.update({(frame.f_globals.get("__name__", ""), name): None for name in _assigned(frame.f_code)})
    for module, (first, *attributes) in list(_targets):
        with suppress(Exception):  # the assignment has not run, or its target is not what it seemed
            value = vars(sys.modules[module]).get(first) or sys.modules[first]
            if not isinstance(value, ModuleType | type):
                continue
            home: ModuleType | None = None
            steps: list[str] = []
            for attribute in attributes:
                if isinstance(value, ModuleType):
                    home, steps = value, []
                elif home is None:
                    home, steps = sys.modules[value.__module__], value.__qualname__.split(".")
                steps.append(attribute)
                value = vars(value)[attribute] if isinstance(value, type) else getattr(value, attribute)
            if home and home is not sys and not is_users(home):
                yield (home.__name__, *steps), value


def _assigned(code: CodeType) -> Iterator[tuple[str, ...]]:
    for part in nested(code):
        name: list[str] = []
        for step in dis.get_instructions(part):
            if step.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF"):
                name = [step.argval]
            elif name and step.opname == "LOAD_ATTR":
                name.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                if name and step.opname == "STORE_ATTR":
                    yield *name, step.argval
                name = []
