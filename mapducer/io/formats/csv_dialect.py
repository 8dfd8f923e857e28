"""What reading and writing CSV must agree on."""

from typing import NamedTuple


class Dialect(NamedTuple):
    sep: str
    quote: str | None
    escape: str | None
    multiline: bool | None

    @property
    def doubts_quotes(self) -> bool:
        """Files with commas or semicolons quote their fields. In others, a quote is as often plain text."""
        return self.multiline is None and self.sep not in ",;"
