"""Narrow steps, and the one loop that a run of per-record steps becomes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from traceback import walk_tb
from typing import Any, NamedTuple

from mapducer.plan.interfaces import Form, Task

# What each kind does to the record `x`, given the user's function `f`. The result is `y`.
_STATEMENTS = {
    "map": "{y} = {f}({x})",
    "filter": "if {f}({y} := {x}):",
    "flatMap": "for {y} in {f}({x}):",
    "keyBy": "{y} = {f}({x}), {x}",
    "keys": "{y} = {x}[0]",
    "values": "{y} = {x}[1]",
    "mapValues": "{y} = {x}[0], {f}({x}[1])",
    "flatMapValues": "for {y} in pairs_of({x}[0], {f}({x}[1])):",
}
_LONGEST_LOOP = 12  # Python allows 20 nested blocks
_LOOP_FILE = __file__.removesuffix(".py") + " loop"


class Step(NamedTuple):
    """`function(items, task)` turns a partition's stream in the form `takes` into one in the form `gives`."""

    name: str
    function: Any
    takes: Form = Form.RECORDS
    gives: Form = Form.RECORDS
    spans_partitions: bool = False  # it does not care where partitions end, so it may be given several at once
    per_record: bool = False  # `name` is a kind in _STATEMENTS, and `function` is the user's

    @staticmethod
    def of_records(kind: str, function: Any = None) -> "Step":
        """A step such as map or filter."""
        return Step(kind, function, spans_partitions=True, per_record=True)


def fused(steps: Sequence[Step]) -> Iterator[Step]:
    """The same work, with neighbouring per-record steps as one."""
    loop: list[Step] = []
    for step in [*steps, None]:
        if loop and not (step and step.per_record and len(loop) < _LONGEST_LOOP):
            kinds, functions = zip(*((step.name, step.function) for step in loop))
            yield Step("loop", partial(_run_loop, kinds, functions), spans_partitions=True)
            loop = []
        if step and step.per_record:
            loop.append(step)
        elif step:
            yield step


def _run_loop(kinds: tuple[str, ...], functions: Sequence[Any], records: Iterable[Any], _: Task) -> Iterator[Any]:
    if kinds[-1] == "flatMap":  # chain is quicker than yielding each record
        return chain.from_iterable(_loop((*kinds[:-1], "map"))(records, *functions))
    return _loop(kinds)(records, *functions)


@lru_cache(maxsize=1024)
def _loop(kinds: tuple[str, ...]) -> Callable[..., Iterator[Any]]:
    """A generator, as the built-in `map` would take a leaked StopIteration for the end."""
    lines = [f"def loop(records, {', '.join(f'f{at}' for at in range(len(kinds)))}):", " for x0 in records:"]
    depth = 2
    for at, kind in enumerate(kinds):
        lines.append(" " * depth + _STATEMENTS[kind].format(x=f"x{at}", y=f"x{at + 1}", f=f"f{at}"))
        depth += lines[-1].endswith(":")
    lines.append(f"{' ' * depth}yield x{len(kinds)}")
    names: dict[str, Any] = {"pairs_of": _pairs_of}
    exec(compile("\n".join(lines), _LOOP_FILE, "exec"), names)
    return names["loop"]  # type: ignore[no-any-return]


def _pairs_of(key: object, values: Iterable[Any]) -> Iterator[Any]:
    return ((key, value) for value in values)


def record_at_fault(error: BaseException) -> list[Any]:
    """The record that a per-record function was given when it raised, or nothing."""
    trace = (error.__cause__ if isinstance(error.__cause__, StopIteration) else error).__traceback__
    # Lines 1 and 2 are the loop's head, and each step has the next.
    names = [
        (frame.f_locals, f"x{line - 3}") for frame, line in walk_tb(trace) if frame.f_code.co_filename == _LOOP_FILE
    ]
    return [variables[name] for variables, name in names[-1:] if name in variables]
