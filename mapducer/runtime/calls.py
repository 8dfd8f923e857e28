"""A collective call with one plan, whichever door it came through."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from mapducer.base.errors import notice
from mapducer.cluster import signals
from mapducer.cluster.teams import Team, team_for_call
from mapducer.plan import code
from mapducer.plan.code import Live
from mapducer.plan.interfaces import Sink
from mapducer.plan.nodes import Node, Plan
from mapducer.runtime.report import Report
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import Settings


class Call(NamedTuple):
    """What a door makes of its arguments."""

    settings: Settings
    size: int  # working ranks
    sink: Sink
    graph: Callable[[Runner], Node]  # builds the node whose partitions go to the sink
    phase: str = "write"


def run_call(decide: Callable[[Team], Call], own: Sequence[Live[Any]] = (), comm: Any = None) -> Report:
    """Collective. `decide` runs on the leader. Of the functions in `own`, a rank that runs the script uses its own."""

    def lead() -> Report:
        with signals.interruptible():
            call = decide(team)
        runner = Runner(team, call.settings, call.size, call.sink.name, call.sink)
        succeeded = False
        try:
            runner.run(Plan(call.graph(runner), call.sink, call.phase))
            succeeded = True
        finally:
            runner.close(succeeded)
        report = runner.report()
        if call.settings.progress and report.per_rank:
            notice(report.summary())
        runner.save_report(report)
        return report

    with team_for_call(comm) as team, code.on_every_rank(own) if team.runs_own_code else nullcontext():
        return team.lead(lead)
