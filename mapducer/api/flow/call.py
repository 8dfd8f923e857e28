"""`run_flow`."""

from collections.abc import Mapping
from typing import Any

from mapducer.api.flow import config, plan, stages
from mapducer.base import machine
from mapducer.cluster.teams import Team
from mapducer.io.databases.mysql_sink import MySqlSink, Target
from mapducer.io.databases.mysql_source import MySqlSource, Table
from mapducer.io.databases.redis_sink import RedisSink
from mapducer.io.databases.redis_source import RedisSource
from mapducer.runtime.job import Job, run_job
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
    """Run a flow, given as a JSON file or as the same in a dict. See docs/flows.md."""

    def decide(team: Team) -> Job[stages.Plan]:
        flow = config.load(path_or_dict)
        workers = flow.transform.workers
        if workers and not team.launched:
            workers = min(workers, machine.usable_cores())
        settings = Settings.parse(workers, not flow.transform.in_ram, memory, scratch, progress=progress, report=report)
        recipe, origin, target = plan.recipe_of(flow), plan.source_of(flow), plan.sink_of(flow)
        source = MySqlSource(origin, recipe.wanted) if isinstance(origin, Table) else RedisSource(origin, recipe.wanted)
        nullable = source.keys_may_be_null or recipe.name == "plugin"
        sink = MySqlSink(target, origin, nullable) if isinstance(target, Target) else RedisSink(target, origin)
        return Job(stages.Plan(source, recipe), sink, settings, team.size_for(workers))

    return run_job(decide, stages.run, comm=comm)
