"""Sizes and counts, as users type them and as messages show them."""

import operator
import re
from typing import Any

from mapducer.base.errors import UsageError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", re.IGNORECASE)


def parse_size(name: str, size: str | int) -> int:
    """Bytes for a size such as "64m". Suffixes are powers of 1024."""
    match = _SIZE.fullmatch(str(size))
    count = int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())) if match else 0
    if count < 1:
        raise UsageError(f'{name} must be a size such as "256m" (suffix b, k, m, g or t), not {size!r}')
    return count


def parse_count(name: str, count: Any, least: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__") or count < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {count!r}")
    return operator.index(count)


def show_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
