"""Objects as text that holds all their data: never an address, or a summary meant for a screen."""

import contextvars
import dataclasses
import re
import sys
from collections import UserString, deque
from collections.abc import ItemsView, Iterable, KeysView, Mapping, Sequence, Sized, ValuesView
from itertools import repeat
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from mapducer.base.errors import UsageError, brief

PLAIN = frozenset({str, int, float, bool, bytes, type(None)})

_CALL = re.compile(r"\((?<=\w\()").search
_ADDRESS = re.compile(r"(?:at|@) 0x[0-9a-fA-F]{6,}(?=[>;,])")
_COLLECTIONS = (list, tuple, set, frozenset, deque, KeysView, ValuesView, ItemsView)
_FLAT = (str, bytes, bytearray, memoryview, range, UserString)
_TABLE_METHODS = ("__array__", "__arrow_c_array__", "__arrow_c_stream__", "toarray")


class WholeText:
    """Calls functions that turn objects into text, with numpy's arrays printed in full, and checks what they give."""

    def __init__(self) -> None:
        # numpy keeps its print options in a context variable, so other code on this thread keeps its own.
        self.call = contextvars.copy_context().run
        self.call(np.set_printoptions, threshold=sys.maxsize, linewidth=sys.maxsize, floatmode="unique")

    def of(self, value: Any) -> str:
        """`str(value)`, checked."""
        return self.checked(self.call(str, value), value)

    def checked(self, text: str, value: Any, key: Any = None) -> str:
        """The text that was made from `value` and `key`, with arrays on one line. Raises if it lost any data."""
        # The text of plain values and their containers seldom has these marks, and that of other objects does.
        marked = "<" in text or "\n" in text or "..." in text or "…" in text or ("(" in text and _CALL(text))
        if marked or type(value).__name__ == "MaskedArray":
            return self.call(_inspected, text, (key, value))
        return text


def _inspected(text: str, value: Any) -> str:
    held = _contents(value)
    for address in _ADDRESS.finditer(text):
        if not _is_data(address[0], held):
            shown = text[text.rfind("<", 0, address.start()) : address.end() + 1][-120:]
            raise UsageError(
                f"{shown or address[0]} is an object's address, not its data. Give a str, or list(...) of an "
                'iterator, or define __repr__; the format "pickle" keeps objects as they are'
            )
    has_arrays = False
    for item in held:
        if type(item) not in PLAIN:
            has_arrays |= isinstance(item, np.ndarray)
            if _is_summarised(item) and (str(item) in text or repr(item) in text):
                raise UsageError(
                    f"the text of a {type(item).__name__} is a summary that can cut or round its data: {brief(item)}. "
                    'Convert it first, as with .tolist() or .to_dict(); the format "pickle" keeps objects as they are'
                )
    return re.sub(r"\n+ +", " ", text) if has_arrays else text


def _is_data(mark: str, held: list[Any]) -> bool:
    """Does one of the user's own strings hold this?"""
    raw = mark.encode()
    return any(mark in item if isinstance(item, str) else isinstance(item, bytes) and raw in item for item in held)


def _is_summarised(item: Any) -> bool:
    if isinstance(item, np.ma.MaskedArray):
        return bool(item.size > 100)  # it is cut whatever the print options say
    if isinstance(item, (np.ndarray, np.generic, Number, dict, *_FLAT, *_COLLECTIONS)):
        return False
    if isinstance(item, re.Match) or any(hasattr(type(item), method) for method in _TABLE_METHODS):
        return True
    if not isinstance(item, Sized) or not (dots := re.search(r"\.\.\.|…", f"{item} {item!r}")):
        return False
    return not _is_data(dots[0], _contents(item))


def _contents(value: Any) -> list[Any]:
    """A value and all that its text may show. Attributes are followed only one deep, as they may lead to a lot."""
    found, seen, waiting = [], set(), [(value, True)]
    while waiting:
        item, may_open = waiting.pop()
        found.append(item)
        if type(item) not in PLAIN and id(item) not in seen:
            seen.add(id(item))
            members = _members(item)
            if members is None and may_open:
                members, may_open = getattr(item, "__dict__", {}).values(), False
            waiting += zip(members or (), repeat(may_open))
    return found


def _members(item: Any) -> Iterable[Any] | None:
    if isinstance(item, (Sequence, *_COLLECTIONS)) and not isinstance(item, _FLAT):
        return item
    if isinstance(item, Mapping):
        return [*item, *item.values()]
    if isinstance(item, np.ndarray):
        return item.ravel().tolist() if item.dtype.kind in "OSU" else ()
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item) if field.repr]
    return vars(item).values() if isinstance(item, SimpleNamespace) else None
