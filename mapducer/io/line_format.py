"""A checked `%` format for a key and its result."""

import re
from typing import NamedTuple

from mapducer.base.errors import UsageError

_FIELD = re.compile(r"%%|(%[#0 +-]*\d*(?:\.\d*)?[diouxXeEfFgGcrsa])")


class LineFormat(NamedTuple):
    pattern: str  # ends in a newline
    key_field: str
    literals: tuple[str, ...] | None  # the text around the fields, if both are a plain %s

    @staticmethod
    def parse(form: object) -> "LineFormat":
        fields = [field for field in _FIELD.findall(form) if field] if isinstance(form, str) else []
        if not isinstance(form, str) or len(fields) != 2 or "%" in _FIELD.sub("", form):
            raise UsageError(
                f'outputformat must have one field for the key and one for the result, such as "%s\\t%s", '
                f"or be a function of the two; got {form!r}"
            )
        pattern = form if form.endswith("\n") else form + "\n"
        plain = fields == ["%s", "%s"] and "%%" not in form
        return LineFormat(pattern, fields[0], tuple(pattern.split("%s")) if plain else None)
