"""MapReduce for people who already have a cluster and a scheduler."""

from typing import TYPE_CHECKING, Any

from mapducer.base.errors import JobInterrupted, MapducerError, TaskError, UsageError
from mapducer.base.loading import load
from mapducer.base.per_rank import per_rank
from mapducer.base.task_info import task
from mapducer.cluster import exits

if TYPE_CHECKING:
    from mapducer.api.dataset.context import Context
    from mapducer.api.dataset.rdd import RDD
    from mapducer.api.flow.call import run_flow
    from mapducer.api.function.call import mapducer
    from mapducer.api.streaming.call import stream
    from mapducer.base.tally import counter
    from mapducer.cli.flags import job_parser
    from mapducer.launch.submission import submit
    from mapducer.plan.shared import AccumulatorParam
    from mapducer.runtime.report import Report
    from mapducer.storage.batches import Batch

__version__ = "0.2.0"
__all__ = [
    "RDD",
    "AccumulatorParam",
    "Batch",
    "Context",
    "JobInterrupted",
    "MapducerError",
    "Report",
    "TaskError",
    "UsageError",
    "counter",
    "job_parser",
    "mapducer",
    "per_rank",
    "run_flow",
    "stream",
    "submit",
    "task",
]

# Loaded on first use, so that importing the package starts no MPI and loads no heavy library.
_HOMES = {
    "AccumulatorParam": "plan.shared",
    "Context": "api.dataset.context",
    "RDD": "api.dataset.rdd",
    "Batch": "storage.batches",
    "Report": "runtime.report",
    "counter": "base.tally",
    "job_parser": "cli.flags",
    "mapducer": "api.function.call",
    "run_flow": "api.flow.call",
    "stream": "api.streaming.call",
    "submit": "launch.submission",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mapducer' has no attribute {name!r}")
    return getattr(load(f"mapducer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


exits.watch_if_launched()
