"""Database drivers are extras."""

from importlib import import_module
from typing import Any

from mapducer.base.errors import UsageError


def driver(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(
            f"this flow needs the {module} package, from mapducer's `{extra}` extra. "
            f"In your mapducer checkout, run: pip install '.[{extra}]'"
        ) from None
