"""What a `mapducer()` call asks for."""

from functools import partial
from typing import Any, NamedTuple

from mapducer.api.function import steps
from mapducer.api.function.output import Output
from mapducer.base.errors import UsageError
from mapducer.plan import reductions
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import Cache, Layout, Node, Shuffle, Steps, coalesced
from mapducer.plan.steps import Step
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import check_function

_BUILTINS = ("sum", "count", "min", "max", "mean", "first")


class Functions(NamedTuple):
    """Under a launcher each rank uses its own, so they need not be picklable."""

    mapfunc: Live[Any]
    reducefunc: Live[Any]
    combiner: Live[Any]
    outputformat: Live[Any]


def graph(
    functions: Functions,
    output: Output,
    source: Node,
    runner: Runner,
    unpacked_size: int,
    sort: bool,
    parts: int | None,
) -> Node:
    """From the mapper's pairs to a partition for each part."""
    reducefunc = functions.reducefunc.open()
    once = not output.contents.surveys  # a survey reads the results before they are written
    counting = _pairs_step("map", steps.counted)
    formatting = [_pairs_step("format", partial(steps.lines, output.line))] if output.line else []
    if reducefunc is None:
        node = _by_part(Steps(source, [counting, *formatting], Live), parts or runner.size, "map", once)
        return _sorted(node, sort)
    combiner = None
    if isinstance(reducefunc, str):
        combiner = Live(partial(steps.builtin, reducefunc))
    elif functions.combiner.open():
        combiner = Live(partial(steps.combining, functions.combiner))
    # Each bucket is a task, and a part is the results of consecutive buckets. That saves moving the results,
    # but only a number of parts that the ranks can share evenly keeps them all busy.
    grouping = parts if parts and parts % runner.ranks == 0 else runner.ranks
    layout = Layout.of(grouping, runner.remember("ranks for buckets", lambda: runner.ranks), unpacked_size).flattened()
    shuffle = Shuffle("shuffle", Steps(source, [counting], Live), layout, combiner=combiner, once=True)
    if isinstance(reducefunc, str):
        node = reductions.aggregated(reducefunc, shuffle)
        node = Steps(node, formatting, Live) if formatting else node
    else:
        reduce = partial(steps.reduced, functions.reducefunc, output.line)
        reducing = Step("reduce", reduce, Form.GROUPS, Form.PAIRS, spans_partitions=True)
        node = Steps(reductions.grouped("group", [shuffle]), [reducing], Live)
    node, parts = Cache("results", node, "reduce", once=once), parts or runner.size
    return _sorted(coalesced(node, parts) if grouping == parts else _by_part(node, parts, "write", once), sort)


def _sorted(node: Node, sort: bool) -> Node:
    return Steps(node, [reductions.sort_step()], Live) if sort else node


def _pairs_step(name: str, function: Any) -> Step:
    return Step(name, function, Form.PAIRS, Form.PAIRS, spans_partitions=True)


def _by_part(results: Node, parts: int, phase: str, once: bool) -> Node:
    return Shuffle("parts", results, Layout(parts), phase=phase, once=once)


def check_functions(functions: Functions) -> None:
    mapfunc, reducefunc, combiner, _ = (function.open() for function in functions)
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
