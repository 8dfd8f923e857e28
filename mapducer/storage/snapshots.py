"""Values as they are now, for records that user code may change after it has yielded them."""

import datetime
import pickle
from decimal import Decimal
from typing import Any

import numpy as np

from mapducer.base.pickling import pickled

IMMUTABLE = frozenset(
    [int, float, bool, str, bytes, type(None), datetime.date, datetime.datetime, datetime.timedelta, Decimal]
)
DEEPEST = 12  # Arrow cannot store types nested past 64 levels, and deep ones are quicker pickled
WIDEST_ROW = 32  # wider tuples and dicts are quicker pickled
_ARRAY = np.ndarray
_only_immutable = IMMUTABLE.issuperset


class Pickled(bytes):
    """An object as it was at one moment."""

    __slots__ = ()


def snapshot(value: Any, depth: int = 0) -> Any:
    """Something for `columns.encode` that later changes to `value` cannot reach."""
    kind = type(value)
    if kind is tuple and depth < DEEPEST:
        if len(value) == 2:  # such as (total, count): common enough to spare it the loops
            first, second = value
            if type(first) in IMMUTABLE:
                return value if type(second) in IMMUTABLE else (first, snapshot(second, depth + 1))
            return snapshot(first, depth + 1), second if type(second) in IMMUTABLE else snapshot(second, depth + 1)
        for item in value:
            if type(item) not in IMMUTABLE:
                break
        else:
            return value
        if len(value) <= WIDEST_ROW:
            copy = []
            for item in value:
                copy.append(item if type(item) in IMMUTABLE else snapshot(item, depth + 1))
            return tuple(copy)
    elif kind is _ARRAY:
        if value.dtype.kind in "biufc":
            return value.copy()
    elif (kind is dict or kind is list) and _only_immutable(map(type, value.values() if kind is dict else value)):
        return value.copy()
    return Pickled(pickled(value))


def thawed(value: Any, depth: int = 0) -> Any:
    """Undo `snapshot` inside a tuple that is about to be pickled whole."""
    if type(value) is tuple and depth < DEEPEST and not _only_immutable(map(type, value)):
        return tuple([pickle.loads(item) if type(item) is Pickled else thawed(item, depth + 1) for item in value])
    return value
