"""What a `mapducer()` call asks for."""

from typing import Any, NamedTuple

from mapducer.base.errors import UsageError
from mapducer.io.line_format import LineFormat
from mapducer.io.listing import InputFile
from mapducer.runtime.settings import check_function

_BUILTINS = ("sum", "count", "min", "max", "mean")


class Functions(NamedTuple):
    """Under a launcher each rank uses its own, so they need not be picklable."""

    mapfunc: Any
    reducefunc: Any
    combiner: Any
    outputformat: Any


class Plan(NamedTuple):
    files: list[InputFile]
    builtin: str | None
    map_only: bool
    form: LineFormat | None  # None if outputformat is a function
    sort: bool
    split: int | None
    encoding: str | None


def parse_functions(functions: Functions) -> tuple[str | None, LineFormat | None]:
    """Check them, and give the built-in reducer's name and the `%` format, where these are used."""
    mapfunc, reducefunc, combiner, outputformat = functions
    check_function("mapfunc", mapfunc, "path, handle")
    if reducefunc is None or isinstance(reducefunc, str):
        if reducefunc is not None and reducefunc not in _BUILTINS:
            raise UsageError(f"there is no built-in reducer {reducefunc!r}; use a function or one of {_BUILTINS}")
        if combiner is not None:
            raise UsageError(
                "a combiner needs a reducefunc that is a function; built-in reducers combine by themselves"
            )
    elif reducefunc in (sum, min, max, len):
        name = "count" if reducefunc is len else reducefunc.__name__
        raise UsageError(f'reducefunc is called with (key, values); for the built-in reducer write "{name}"')
    else:
        check_function("reducefunc", reducefunc, "key, values")
    if combiner is not None:
        check_function("combiner", combiner, "key, values")
    if callable(outputformat):
        check_function("outputformat", outputformat, "key, result")
    form = None if callable(outputformat) else LineFormat.parse(outputformat)
    return reducefunc if isinstance(reducefunc, str) else None, form
