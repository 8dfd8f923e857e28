"""Lines of text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from mapducer.base.errors import UsageError, brief
from mapducer.io.formats.base import Format
from mapducer.io.source import Source


@dataclass(kw_only=True)
class Text(Format):
    """A record is a line, without its line ending. With `binary=True` lines are read as bytes."""

    binary: bool = False

    default_suffix = ".txt"

    @property
    def splittable(self) -> bool:
        """Always, at line ends."""
        return True

    def read(self, source: Source) -> Iterator[list[Any]]:
        if self.binary:
            yield from (block.splitlines() for block in source.blocks(raw=True))
            return
        for block in source.blocks():
            lines = lines_in(source.decode(block))
            source.line += len(lines)
            yield lines

    def write(self, file: IO[bytes], chunks: Iterable[list[Any]], schema: None) -> None:
        from mapducer.io.lines import texts

        for chunk in filter(None, chunks):
            try:
                file.write(_joined(chunk))
            except TypeError:  # not every record is a str
                file.writelines(map(_joined, texts(chunk)))


def lines_in(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _joined(lines: list[str]) -> bytes:
    try:
        return "\n".join([*lines, ""]).encode()
    except UnicodeEncodeError as error:
        line = error.object[error.object.rfind("\n", 0, error.start) + 1 : error.end]
        raise UsageError(f"the line {brief(line)} holds a lone surrogate, which UTF-8 cannot store") from None
