"""What a `mapducer()` call asks for."""

from functools import partial
from typing import Any, NamedTuple

from mapducer.api.function import steps
from mapducer.base.errors import UsageError
from mapducer.io.line_format import LineFormat
from mapducer.plan import reductions
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import Cache, Layout, Node, Shuffle, Steps, coalesced
from mapducer.plan.steps import Step
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import check_function

_BUILTINS = ("sum", "count", "min", "max", "mean")


class Functions(NamedTuple):
    """Under a launcher each rank uses its own, so they need not be picklable."""

    mapfunc: Live[Any]
    reducefunc: Live[Any]
    combiner: Live[Any]
    outputformat: Live[Any]


def graph(functions: Functions, source: Node, runner: Runner, unpacked_size: int, sort: bool) -> Node:
    """From the mapper's pairs to one partition of lines for each rank."""
    builtin, line_format = parse_functions(functions)
    form, parts = Live(line_format) if line_format else functions.outputformat, runner.size
    counting, formatting = _pairs_step("map", steps.counted), _pairs_step("format", partial(steps.lines, form))
    if functions.reducefunc.open() is None:
        node = _by_part(Steps(source, [counting, formatting], Live), parts, "map")
    else:
        combiner = None
        if builtin:
            combiner = Live(partial(steps.builtin, builtin))
        elif functions.combiner.open():
            combiner = Live(partial(steps.combining, functions.combiner))
        # Each bucket is a task, and a part is the results of consecutive buckets.
        layout = Layout.of(runner.ranks, runner.ranks, unpacked_size).flattened()
        shuffle = Shuffle("shuffle", Steps(source, [counting], Live), layout, combiner=combiner, once=True)
        if builtin:
            node = Steps(reductions.aggregated(builtin, shuffle), [formatting], Live)
        else:
            reducing = Step(
                "reduce", partial(steps.reduced_lines, functions.reducefunc, form), Form.GROUPS, Form.PAIRS, True
            )
            node = Steps(reductions.grouped("group", [shuffle]), [reducing], Live)
        node = Cache("results", node, "reduce", once=True)
        node = coalesced(node, parts) if runner.ranks == parts else _by_part(node, parts, "write")
    return Steps(node, [reductions.sort_step()], Live) if sort else node


def _pairs_step(name: str, function: Any) -> Step:
    return Step(name, function, Form.PAIRS, Form.PAIRS, spans_partitions=True)


def _by_part(lines: Node, parts: int, phase: str) -> Node:
    return Shuffle("parts", lines, Layout(parts), phase=phase, once=True)


def parse_functions(functions: Functions) -> tuple[str | None, LineFormat | None]:
    """Check them, and give the built-in reducer's name and the `%` format, where these are used."""
    mapfunc, reducefunc, combiner, outputformat = (function.open() for function in functions)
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
