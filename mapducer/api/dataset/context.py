"""`Context`: where datasets come from."""

import atexit
import builtins
import itertools
import os
import random
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any, Self, TypeVar
from weakref import WeakSet

from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.reading import Paths, Reading
from mapducer.api.dataset.slices import Slice, SliceReader
from mapducer.base import environment, leases
from mapducer.base.errors import UsageError, notice
from mapducer.base.units import MIB, parse_count
from mapducer.cluster.teams import team_for_driver
from mapducer.plan.nodes import Cache, Plan, Read
from mapducer.plan.shared import Accumulator, AccumulatorParam, Broadcast
from mapducer.runtime.report import Report
from mapducer.runtime.runner import Runner
from mapducer.runtime.settings import PathLike, Settings, parse_path

T = TypeVar("T")

_SENT_WITH_EVERY_STAGE = MIB  # more of the driver's data than this is sent once, and kept by the ranks
_CHECKPOINT_PREFIX = "mapducer-datasets-"

_ended_well = 0  # contexts of this process


class Context(Reading):
    """Stands in for PySpark's SparkContext. From here on only rank 0 runs the script; see docs/datasets.md."""

    def __init__(
        self,
        numkids: int | None = None,
        *,
        memory: str | int | None = None,
        usedb: bool = False,
        scratch: PathLike | None = None,
        retries: int = 0,
        progress: bool = True,
        checkpoint: PathLike | None = None,
        depends: Paths = (),
        report: PathLike | None = None,
        trust_checkpoint: bool = False,
        max_errors: int = 0,
        profile: bool = False,
        sample: float | None = None,
    ) -> None:
        self._team = team_for_driver()
        settings = Settings.parse(
            *(numkids, usedb, memory, scratch, retries, progress, checkpoint, depends, report),
            *(trust_checkpoint, max_errors, profile, sample),
        )
        self.runner = Runner(self._team, settings, self._team.size_for(settings.numkids), _name_of_next())
        self.datasets: WeakSet[RDD] = WeakSet()
        self.runner.roots = partial(_nodes_of, self.datasets)
        self._checkpoints: list[leases.Lease] = []
        self._seeds = itertools.count()
        self._has_failed = self._is_stopped = False
        atexit.register(self.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error and not (isinstance(error, SystemExit) and not error.code):
            self._has_failed = True
        self.stop()

    def __reduce__(self) -> Any:
        raise UsageError("the Context cannot be used inside a dataset's function; only the driver makes datasets")

    def run(self, plan: Plan) -> None:
        self._has_failed = True
        self.runner.run(plan)
        self._has_failed = False

    def stop(self) -> None:
        global _ended_well
        if self._is_stopped:
            return
        self._is_stopped = True
        atexit.unregister(self.stop)
        with ExitStack() as cleanup:
            cleanup.callback(self._team.close)
            for lease in self._checkpoints:
                cleanup.callback(lease.release)
            self.runner.close(succeeded=not self._has_failed)
        _ended_well += not self._has_failed
        settings, report = self.runner.settings, self.runner.report()
        if settings.progress and (settings.profile or settings.sample or report.failed):
            notice(report.summary())
        self.runner.save_report(report)

    @property
    def defaultParallelism(self) -> int:
        return self.runner.ranks

    @property
    def reports(self) -> list[Report]:
        """One for each stage that the last action ran."""
        return self.runner.reports

    def setLogLevel(self, logLevel: str) -> None:
        """There is no log to quieten, but most PySpark scripts call this."""

    def broadcast(self, value: T) -> Broadcast[T]:
        return self.runner.broadcast(value)

    def accumulator(self, value: T, accum_param: AccumulatorParam[T] | None = None) -> Accumulator[T]:
        return self.runner.accumulator(value, accum_param)

    def setCheckpointDir(self, dirName: PathLike) -> None:
        """Checkpoints go in a private subfolder, which `stop` removes."""
        folder = os.path.abspath(parse_path("dirName", dirName))
        try:
            os.makedirs(folder, exist_ok=True)
            leases.sweep(folder, _CHECKPOINT_PREFIX)
            self._checkpoints.append(leases.Lease(folder, _CHECKPOINT_PREFIX))
        except OSError as error:
            raise UsageError(f"cannot keep checkpoints in {folder!r}: {error.strerror}") from None

    def seed_or_random(self, seed: int | None) -> int:
        """A resumed script gets the seeds that its first run drew."""
        draw = partial(random.SystemRandom().getrandbits, 64)
        return self.runner.remember(f"seed {next(self._seeds)}", draw) if seed is None else seed

    def checkpoint_folder(self) -> str:
        if not self._checkpoints:
            raise UsageError("checkpoint() needs a folder: call setCheckpointDir first, or use localCheckpoint()")
        return self._checkpoints[-1].path

    def parallelize(self, c: Iterable[Any], numSlices: int | None = None) -> RDD:
        count = self.defaultParallelism if numSlices is None else parse_count("numSlices", numSlices, 1)
        items = c if isinstance(c, builtins.range) else list(c)
        # PySpark deals a list out in batches, and scripts can see its boundaries.
        batch = 1 if isinstance(items, builtins.range) else max(1, min(len(items) // count, 1024))
        batches = -(-len(items) // batch)
        bounds = [at * batches // count * batch for at in builtins.range(count + 1)]
        slices = [Slice.of(items[start:end]) for start, end in pairwise(bounds)]
        source = Read("parallelize", slices, SliceReader())
        is_big = sum(len(piece.records.parcel) for piece in slices) > _SENT_WITH_EVERY_STAGE
        return RDD(self, Cache("the driver's data", source) if is_big else source)

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD:
        return self.parallelize(
            builtins.range(0, start, step) if end is None else builtins.range(start, end, step), numSlices
        )

    def emptyRDD(self) -> RDD:
        return RDD(self, Read("emptyRDD", [], SliceReader()))

    def union(self, rdds: Sequence[RDD]) -> RDD:
        return rdds[0]._union(rdds[1:]) if rdds else self.emptyRDD()


def _name_of_next() -> str:
    """Says which checkpoint is the next Context's. One that is made after a failure takes over from it."""
    name = f"{os.path.abspath(sys.argv[0])}"
    if element := environment.variable("SLURM_ARRAY_TASK_ID"):
        name += f" [{element}]"
    return f"{name} ({_ended_well + 1})" if _ended_well else name


def _nodes_of(datasets: Iterable[RDD]) -> list[Any]:
    return [dataset.node for dataset in list(datasets) if dataset.node]
