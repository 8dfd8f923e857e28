"""Single values, as databases hold them."""

import decimal
import json
import uuid
from collections.abc import Mapping
from datetime import date, time, timedelta
from fractions import Fraction
from typing import Any

from mapducer.base.errors import UsageError, brief


def text_or_bytes(raw: bytes | None) -> str | bytes | None:
    try:
        return None if raw is None else raw.decode()
    except UnicodeError:
        return raw


def number(raw: bytes) -> int | decimal.Decimal:
    """An int, or else a Decimal, so that nothing is rounded."""
    text = raw.decode(errors="replace")
    try:
        value = decimal.Decimal(text)
        if value.is_finite() and abs(value.adjusted()) < 400 and "_" not in text:
            return int(value) if value.as_tuple().exponent == 0 else value
    except decimal.InvalidOperation:
        pass
    raise UsageError(f"the value {brief(text)} is not a number. Mend or filter out that row, or use count or a plugin")


def plain(value: Any) -> Any:
    """A result as None, an int, a float, a Decimal, a str or bytes. Containers become JSON."""
    value = _unwrapped(value)
    if isinstance(value, list | tuple | Mapping):
        return _json(value)
    return int(value) if isinstance(value, int) else value


def _unwrapped(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M") and hasattr(value, "astype"):
        value = value.astype(str)  # `tolist` would turn nanosecond times into ints
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, int | float | decimal.Decimal | bytes | str | list | tuple | Mapping):
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=_json)
    if isinstance(value, date | time | timedelta | uuid.UUID | Fraction) or _has_whole_text(value):
        return str(value)
    raise UsageError(
        f"a database cannot hold {brief(value)}, of type {type(value).__name__}. Give a number, text, a list or a dict"
    )


def _has_whole_text(value: object) -> bool:
    """An object's default text is its address, and that of an array or a frame is cut short."""
    kind = type(value)
    return (kind.__str__, kind.__repr__) != (object.__str__, object.__repr__) and not (
        hasattr(value, "shape") or " at 0x" in str(value)
    )


def _json(value: Any) -> str:
    value = _unwrapped(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, Mapping):
        names = (name if isinstance(name, str) else _json(name) for name in map(_unwrapped, value))
        return f"{{{', '.join(f'{_json(name)}: {_json(item)}' for name, item in zip(names, value.values()))}}}"
    if isinstance(value, bytes):
        raise UsageError(f"JSON cannot hold the bytes {brief(value)}; decode them")
    return f"{value:f}" if isinstance(value, decimal.Decimal) else json.dumps(value, ensure_ascii=False)


def as_bytes(value: Any) -> bytes:
    """A plain value's text."""
    if isinstance(value, bytes):
        return value
    return (f"{value:f}" if isinstance(value, decimal.Decimal) else str(value)).encode()
