"""`mapducer flow check|run|prepare|validate|benchmark FILE`."""

from collections.abc import Callable
from functools import wraps
from itertools import islice
from typing import Any

from mapducer.base.errors import MapducerError
from mapducer.base.units import parse_count
from mapducer.cli import flags

_DIFFERENCES_SHOWN = 10


def register(commands: Any) -> None:
    summary = "roll up a MySQL table or Redis hashes, as a JSON file describes"
    actions = commands.add_parser("flow", help=summary, description=summary).add_subparsers(
        required=True, metavar="ACTION"
    )
    for action in (check, run, prepare, validate, benchmark):
        parser = flags.add_command(actions, action.__name__, action, action.__doc__ or "")
        parser.add_argument("file", metavar="FILE")
        if action is prepare:
            parser.add_argument("--rows", metavar="N", type=int, help="default: 100000")
            parser.add_argument("--keys", metavar="K", type=int, help="distinct keys (default: 1000)")
            parser.add_argument("--overwrite", action="store_true", help="replace the data that is there")
        elif action in (run, benchmark):
            flags.add_memory_flags(parser)
            flags.add_report_flags(parser)


def _on_leader(action: Callable[..., str]) -> Callable[..., None]:
    """Under a launcher, do it and print its answer once."""

    @wraps(action)
    def once(**options: Any) -> None:
        from mapducer.cluster import signals
        from mapducer.cluster.teams import team_for_call

        def step() -> None:
            with signals.interruptible():
                print(action(**options), flush=True)

        with team_for_call() as team:
            team.lead(step)

    return once


@_on_leader
def check(file: str) -> str:
    """check the file without connecting"""
    from mapducer.api.flow import config

    config.load(file)
    return "config check pass"


def run(file: str, **options: Any) -> None:
    """run the flow"""
    from mapducer.api.flow.call import run_flow

    run_flow(file, **options)
    _on_leader(lambda: "flow done")()


@_on_leader
def prepare(file: str, rows: int = 100_000, keys: int = 1000, overwrite: bool = False) -> str:
    """fill the source with demo rows"""
    from mapducer.api.flow import config, demo, plan

    demo.fill(
        plan.source_of(config.load(file)), parse_count("--rows", rows, 0), parse_count("--keys", keys, 1), overwrite
    )
    return "prepare done"


@_on_leader
def validate(file: str) -> str:
    """recompute the result in one process, and compare it with the sink"""
    from mapducer.api.flow import config, plan, validation

    flow = config.load(file)
    found = validation.differences(plan.source_of(flow), plan.recipe_of(flow), plan.sink_of(flow))
    if first := list(islice(found, _DIFFERENCES_SHOWN)):
        raise MapducerError("\n  ".join(["validate failed; the first differences:", *first]))
    return "validate pass"


def benchmark(file: str, **options: Any) -> None:
    """run the flow, and print where the time went"""
    from mapducer.api.flow.call import run_flow

    report = run_flow(file, **options)
    groups = {"source": ("source",), "transform": ("shuffle", "transform"), "sink": ("survey", "sink", "publish")}
    seconds = {name: sum(report.phases.get(phase, 0) for phase in phases) for name, phases in groups.items()}
    lines = [f"{name:<10}{time:8.3f} s" for name, time in (seconds | {"total": report.seconds}).items()]
    lines.append(f"{report.records_in:,} rows, {report.records_in / report.seconds:,.0f} rows/s")
    _on_leader(lambda: "\n".join(lines))()
