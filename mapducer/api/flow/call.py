"""`run_flow`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mapducer.api.flow import config, plan
from mapducer.base import machine
from mapducer.cluster.teams import Team
from mapducer.runtime.calls import Call, run_call
from mapducer.runtime.report import Report
from mapducer.runtime.settings import PathLike, Settings


def run_flow(
    path_or_dict: PathLike | Mapping[str, Any],
    *,
    memory: str | int | None = None,
    scratch: PathLike | None = None,
    progress: bool = True,
    report: PathLike | None = None,
    comm: Any = None,
) -> Report:
    """Roll up a MySQL table or Redis hashes into another. Under a launcher, every rank makes this call.

    Args:
        path_or_dict: A flow file, or the same as a dict. docs/flows.md describes it.
        memory: Each rank's budget, such as "2g". The default is its share of half the node.
        scratch: A folder for what does not fit in memory.
        progress: Print progress and a summary to stderr.
        report: A file to save the report in.
        comm: An mpi4py communicator to run on, in place of all ranks.

    Raises MapducerError, on every rank, if anything fails.
    """

    def decide(team: Team) -> Call:
        flow = config.load(path_or_dict)
        workers = flow.transform.workers
        if workers and not team.launched:
            workers = min(workers, machine.usable_cores())
        settings = Settings.parse(workers, not flow.transform.in_ram, memory, scratch, progress=progress, report=report)
        size = team.size_for(workers)
        node, sink = plan.plan_of(flow, size)
        # Nothing shows whether a database has changed, so even a supervised flow starts afresh.
        return Call(replace(settings, checkpoint=None, supervised=False), size, sink, lambda _: node, "sink")

    return run_call(decide, comm=comm)
