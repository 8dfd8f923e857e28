"""One rank's side of the engine: its budget and spool, and the loop that runs its tasks."""

import copy
import itertools
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mapducer.base import tally
from mapducer.base.errors import describe, notice
from mapducer.cluster import signals
from mapducer.cluster.world import Traffic, World
from mapducer.runtime.progress import Progress
from mapducer.runtime.report import RankReport, Report, Span
from mapducer.runtime.schedule import Queue, Task, scatter
from mapducer.runtime.settings import Settings
from mapducer.storage import allocators, scratch
from mapducer.storage.budget import Budget
from mapducer.storage.spool import Spool
from mapducer.storage.workspace import Workspace

_CHECK_SECONDS = 0.005


class Worker(Workspace):
    def __init__(self, world: World, settings: Settings) -> None:
        """Collective."""
        self.world, self.settings = world, settings
        neighbours = world.ranks_on_node()
        self.host = world.hosts()[world.rank]
        self.budget = Budget(settings.memory) if settings.memory else Budget.share_of_node(len(neighbours))
        if settings.scratch or settings.usedb:
            scratch.choose(settings.scratch)
        if neighbours[0] == world.rank:
            scratch.sweep(settings.scratch)
        self.spool = Spool(0 if settings.usedb else self.budget.spool, settings.scratch)
        self._untune = allocators.tune_for(self.budget)
        self._progress: Progress | None = None
        self._task_size = self._done_before_task = 0
        self._next_check = 0.0
        self.begin(world)

    def begin(self, world: World) -> None:
        """Start a job's books afresh. A worker outlives a job when its spool holds data for the next."""
        self.world = world
        self.totals = tally.Tally()
        self._stages = itertools.count()
        self._started = time.monotonic()
        self._phases: dict[str, float] = {}
        self._spans: list[Span] = []
        self.spool.bytes_spilled = 0
        world.traffic = Traffic()

    def close(self) -> None:
        self.spool.close()
        self._untune()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Collective. A phase ends when every rank has ended it."""
        self.world.phase = name
        started = time.monotonic()
        yield
        self.world.barrier()
        self._phases[name] = self._phases.get(name, 0) + time.monotonic() - started

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Time that the timeline shows as work, and not as waiting."""
        span = Span(self.world.phase or "", time.monotonic() - self._started, 0)
        yield
        if self._spans and self._spans[-1].phase == span.phase and span.start - self._spans[-1].end < 0.01:
            span = self._spans.pop()
        self._spans.append(span._replace(end=time.monotonic() - self._started))

    def run_tasks(self, name: str, tasks: Sequence[Task], run: Callable[[Task], None]) -> None:
        """Collective, with the same tasks on every rank. `run` must leave nothing behind if it raises."""
        world, topic = self.world, str(next(self._stages))
        share = scatter(tasks, world.size)[world.rank]
        queue = None
        with ExitStack() as stack:
            if self.settings.progress:
                sizes = [task.size for task in tasks]
                self._progress = Progress(world, topic, name, sum(sizes), in_bytes=any(size != 1 for size in sizes))
                stack.callback(self._progress.close)
                stack.enter_context(world.attending(self._progress.attend))
            if world.size > 1 and sum(task.rank is None for task in tasks) > world.size:
                queue = Queue(world, share, topic)
                stack.enter_context(queue.sharing())
            with self.phase(name), allocators.fewer_full_collections():
                for task in queue or share:
                    self._run_task(task, run)
        self.totals.stats["tasks_moved"] += queue.taken if queue else 0

    def _run_task(self, task: Task, run: Callable[[Task], None]) -> None:
        self._task_size = task.size
        self._done_before_task = self._progress.done_here if self._progress else 0
        for attempts_left in reversed(range(self.settings.retries + 1)):
            try:
                with self.busy(), tally.counting_in(tally.Tally()) as counted, signals.interruptible():
                    run(task)
                break
            except Exception as error:
                if not attempts_left:
                    raise
                lines = str(describe(error, self.world.phase, self.world.rank)).splitlines()
                notice(f"retrying a task: {' '.join([lines[0], *lines[1:][-1:]])}")
                self.totals.stats["tasks_retried"] += 1
                self.world.check()
        self.totals.absorb(counted)
        self.totals.stats["tasks"] += 1
        self._next_check = 0
        self.tick(lambda: task.size)

    def tick(self, done: Callable[[], int] | None = None) -> None:
        """Call between batches. `done` tells how much of the running task's size is behind it."""
        now = time.monotonic()
        if now >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            if done and self._progress:
                self._progress.done_here = self._done_before_task + min(done(), self._task_size)
            with signals.interruptible(False):
                self.world.check()

    def report(self) -> Report | None:
        """Collective. Rank 0 gets the report."""
        self.totals.stats["bytes_spilled"] = self.spool.bytes_spilled
        seconds: dict[str, float] = {}
        for span in self._spans:
            seconds[span.phase] = seconds.get(span.phase, 0) + span.end - span.start
        mine = RankReport(
            rank=self.world.rank,
            host=self.host,
            seconds=seconds,
            spans=self._spans,
            memory_budget=self.budget.total,
            peak_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024),
            traffic=copy.copy(self.world.traffic),
            totals=dict(self.totals.stats),
        )
        everyone = self.world.gather((mine, self.totals))
        return Report.of(everyone, self._phases) if everyone else None
