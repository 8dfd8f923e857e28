"""Values for MySQL's JSON columns. Its parser rounds numbers, so each document is built from SQL's own literals."""

import json
from decimal import Decimal
from typing import Any

from mapducer.base.errors import UsageError, brief
from mapducer.io.databases.mysql.connection import Expression
from mapducer.io.databases.values import as_bytes


def expression(value: Any) -> Expression | None:
    """SQL for the document that a plain value's text spells."""
    if value is None:
        return None
    try:
        document = json.loads(as_bytes(value), parse_float=Decimal, parse_int=Decimal)
        return Expression(f"JSON_EXTRACT(JSON_ARRAY({_sql(document)}), '$[0]')")
    except ValueError as error:
        raise UsageError(f"a JSON column cannot hold the result {brief(value)} ({error}); use a TEXT column") from None


def _sql(value: Any) -> str:
    if isinstance(value, list):
        return f"JSON_ARRAY({', '.join(map(_sql, value))})"
    if isinstance(value, dict):
        return f"JSON_OBJECT({', '.join(f'{_sql(name)}, {_sql(item)}' for name, item in value.items())})"
    if isinstance(value, str):
        return f"_utf8mb4 x'{value.encode().hex()}'"
    if value is None or isinstance(value, bool):
        return str(value).upper().replace("NONE", "NULL")
    if isinstance(value, Decimal):  # NaN and Infinity come as floats
        whole, _, places = f"{value.copy_abs():f}".partition(".")
        if len(whole.lstrip("0") + places) <= 65 and len(places) <= 30:
            return f"{value:f}"
        if Decimal(repr(float(value))) == value:
            return f"{value:e}"
    raise ValueError("a number would be changed")
