"""What reading and writing CSV must agree on."""

from typing import NamedTuple


class Dialect(NamedTuple):
    sep: str
    quote: str | None
    escape: str | None
    multiline: bool | None
