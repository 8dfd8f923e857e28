"""`Context`: where datasets come from."""

import atexit
import builtins
import itertools
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any, Self, TypeVar
from weakref import WeakSet

from mapducer.api.dataset.core import BadValue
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
U = TypeVar("U")

_SENT_WITH_EVERY_STAGE = MIB  # more of the driver's data than this is sent once, and kept by the ranks
_CHECKPOINT_PREFIX = "mapducer-datasets-"

_ended_well = 0  # contexts of this process


class Context(Reading):
    """Makes datasets, as PySpark's SparkContext does. From here on only rank 0 runs the script.

    Args:
        numkids: how many ranks work. By default, all that were launched, or one for each core.
        memory: each rank's budget, such as "512m". Data past it goes to LMDB.
        usedb: keep all cached and shuffled data in LMDB.
        scratch: the folder for LMDB's files.
        retries: how many times a failed task is run again.
        progress: print progress on stderr.
        checkpoint: a shared folder for finished work. After a kill, the same script redoes only the rest.
        depends: other files whose change makes the checkpoint stale.
        report: where to save a report of the whole script, as .json or .html.
        trust_checkpoint: keep the checkpoint's work although the code has changed.
        max_errors: how many input files may fail and be left out.
        profile: find where the time goes.
        sample: read only this share of the input files' bytes, such as 0.01, to try a script.
    """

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
        self._runner = Runner(self._team, settings, self._team.size_for(settings.numkids), _name_of_next())
        self._datasets: WeakSet[RDD[Any]] = WeakSet()
        self._runner.roots = partial(_nodes_of, self._datasets)
        self._checkpoints: list[leases.Lease] = []
        self._seeds = itertools.count()
        self._numbers: Iterator[int] = itertools.count()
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

    def _run(self, plan: Plan) -> None:
        self._has_failed = True
        self._runner.run(plan)
        self._has_failed = False

    def stop(self) -> None:
        """Free the ranks' data and save the report. Leaving a `with` block does this, and so does the script's end."""
        global _ended_well
        if self._is_stopped:
            return
        self._is_stopped = True
        atexit.unregister(self.stop)
        with ExitStack() as cleanup:
            cleanup.callback(self._team.close)
            for lease in self._checkpoints:
                cleanup.callback(lease.release)
            self._runner.close(succeeded=not self._has_failed)
        _ended_well += not self._has_failed
        settings, report = self._runner.settings, self._runner.report()
        if settings.progress and (report.failed or (not self._has_failed and (settings.profile or settings.sample))):
            notice(report.summary())
        self._runner.save_report(report)

    @property
    def defaultParallelism(self) -> int:
        """How many partitions `parallelize` makes by default: one for each rank."""
        return self._runner.ranks

    @property
    def defaultMinPartitions(self) -> int:
        """The `minPartitions` of a file that is read without one."""
        return self.defaultParallelism

    @property
    def reports(self) -> list[Report]:
        """One for each stage that the last action ran."""
        return self._runner.reports

    def setLogLevel(self, logLevel: str) -> None:
        """Has no effect, whatever the `logLevel`: there is no log to quieten."""

    def broadcast(self, value: T) -> Broadcast[T]:
        """Send `value` to each rank once, however many tasks use it. Functions read the result's `.value`."""
        return self._runner.broadcast(value)

    def accumulator(self, value: T, accum_param: AccumulatorParam[T] | None = None) -> Accumulator[T]:
        """A total, starting at `value`, that tasks `add` to and the driver reads as `.value`.

        A total that is not a number needs an `accum_param`.
        """
        return self._runner.accumulator(value, accum_param)

    def setCheckpointDir(self, dirName: PathLike) -> None:
        """Let `RDD.checkpoint` save its data in a private subfolder of `dirName`, which `stop` removes."""
        folder = os.path.abspath(parse_path("dirName", dirName))
        try:
            os.makedirs(folder, exist_ok=True)
            leases.sweep(folder, _CHECKPOINT_PREFIX)
            self._checkpoints.append(leases.Lease(folder, _CHECKPOINT_PREFIX))
        except OSError as error:
            raise UsageError(f"cannot keep checkpoints in {folder!r}: {error.strerror}") from None

    def getCheckpointDir(self) -> str | None:
        """The private folder that `setCheckpointDir` made, or None."""
        return self._checkpoints[-1].path if self._checkpoints else None

    def runJob(
        self,
        rdd: RDD[T],
        partitionFunc: Callable[[Iterator[T]], Iterable[U]],
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[U]:
        """All that `partitionFunc(records)` gives for these `partitions` of `rdd`. `allowLocal` has no effect."""
        mapped = rdd.mapPartitions(partitionFunc)
        if partitions is None:
            return mapped.collect()
        if unknown := [at for at in partitions if not 0 <= at < rdd.getNumPartitions()]:
            raise BadValue(f"there is no partition {unknown[0]} among {rdd.getNumPartitions()}")
        return [record for at in partitions for record in mapped._fetch("runJob", builtins.range(at, at + 1))]

    def _seed_or_random(self, seed: int | None) -> int:
        """A resumed script gets the seeds that its first run drew."""
        draw = partial(random.SystemRandom().getrandbits, 64)
        return self._runner.remember(f"seed {next(self._seeds)}", draw) if seed is None else seed

    def _checkpoint_folder(self) -> str:
        if not self._checkpoints:
            raise UsageError("checkpoint() needs a folder: call setCheckpointDir first, or use localCheckpoint()")
        return self._checkpoints[-1].path

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        """The items of `c`, in order, in `numSlices` partitions: by default, one for each rank."""
        count = self.defaultParallelism if numSlices is None else parse_count("numSlices", numSlices, 1)
        items = c if isinstance(c, builtins.range) else list(c)
        # PySpark deals a list out in batches, and scripts can see its boundaries.
        batch = 1 if isinstance(items, builtins.range) else max(1, min(len(items) // count, 1024))
        batches = -(-len(items) // batch)
        bounds = [at * batches // count * batch for at in builtins.range(count + 1)]
        slices = [Slice.of(items[start:end]) for start, end in pairwise(bounds)]
        source = Read("parallelize", slices, SliceReader())
        is_big = sum(len(piece.records.parcel) for piece in slices) > _SENT_WITH_EVERY_STAGE
        return self._dataset(self, Cache("the driver's data", source) if is_big else source)

    def range(self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None) -> RDD[int]:
        """The numbers of `range(start, end, step)`, or of `range(start)`, in `numSlices` partitions."""
        return self.parallelize(
            builtins.range(0, start, step) if end is None else builtins.range(start, end, step), numSlices
        )

    def emptyRDD(self) -> RDD[Any]:
        """A dataset with no records and no partitions."""
        return self._dataset(self, Read("emptyRDD", [], SliceReader()))

    def union(self, rdds: Sequence[RDD[T]]) -> RDD[T]:
        """The records of each of `rdds`, in turn."""
        return rdds[0]._union(rdds[1:]) if rdds else self.emptyRDD()


def _name_of_next() -> str:
    """Says which checkpoint is the next Context's. One that is made after a failure takes over from it."""
    name = f"{os.path.abspath(sys.argv[0])}"
    if element := environment.variable("SLURM_ARRAY_TASK_ID"):
        name += f" [{element}]"
    return f"{name} ({_ended_well + 1})" if _ended_well else name


def _nodes_of(datasets: Iterable[RDD[Any]]) -> list[Any]:
    return [dataset._node for dataset in list(datasets) if dataset._node]
