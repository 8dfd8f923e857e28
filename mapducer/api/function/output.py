"""What `outputformat` asks for."""

from typing import Any, NamedTuple

from mapducer.base.errors import UsageError
from mapducer.io.contents import Contents, Lines, for_records
from mapducer.io.formats.base import Format
from mapducer.io.formats.names import parse_format
from mapducer.io.formats.text import Text
from mapducer.io.line_format import LineFormat
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form
from mapducer.runtime.settings import check_function


class Output(NamedTuple):
    contents: Contents
    line: Live[Any] | None = None  # makes a line of a key and its result. With none, `contents` gets the pairs


def parse_output(outputformat: Live[Any]) -> Output:
    given = outputformat.open()
    if isinstance(given, str) and "%" in given:
        return Output(Lines(), Live(LineFormat.parse(given)))
    if callable(given) and not (isinstance(given, type) and issubclass(given, Format)):
        check_function("outputformat", given, "key, result")
        return Output(Lines(), outputformat)
    try:
        file_format = parse_format("outputformat", given)
    except UsageError as error:
        raise UsageError(
            f'{error}. It may also be a function of the key and the result, or have a field for each, as "%s\\t%s" has'
        ) from None
    if type(file_format) is Text:
        line = LineFormat.parse("%s %s" if file_format.key else "%.0s%s")
        return Output(Lines(file_format.compression, file_format.extension), Live(line))
    return Output(for_records(file_format, Form.PAIRS))
