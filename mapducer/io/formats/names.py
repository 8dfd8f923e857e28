"""Formats by name, such as "jsonl.zst"."""

import re
from collections.abc import Callable
from functools import partial

from mapducer.base.errors import UsageError, brief
from mapducer.io.formats.base import Format
from mapducer.io.formats.csv import Csv
from mapducer.io.formats.json_lines import JsonLines
from mapducer.io.formats.parquet import Parquet
from mapducer.io.formats.pickle import Pickle
from mapducer.io.formats.text import Text

_FORMATS: dict[str, Callable[..., Format]] = {
    "text": Text,
    "csv": Csv,
    "tsv": partial(Csv, "\t"),
    "jsonl": JsonLines,
    "parquet": Parquet,
    "pickle": Pickle,
}
_NAME = re.compile(rf"({'|'.join(_FORMATS)})(?:\.(gz|zst))?")


def parse_format(option: str, value: object) -> Format:
    """The format that the user gave as `option`: a name, a Format, or a Format's class."""
    if isinstance(value, type) and issubclass(value, Format):
        return value()
    if isinstance(value, Format):
        return value
    if isinstance(value, str) and (match := _NAME.fullmatch(value.lower())):
        return _FORMATS[match[1]](compression=match[2])
    raise UsageError(
        f"{option} must be one of {', '.join(map(repr, _FORMATS))}, perhaps ending in .gz or .zst, "
        f"or a format from mapducer.formats; got {brief(value)}"
    )
