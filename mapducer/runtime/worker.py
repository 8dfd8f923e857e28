"""One rank's side of the runner: its budget and spool, and the loop that runs its tasks."""

import copy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

from mapducer.base import environment, machine, tally, task_info
from mapducer.base.errors import describe, notice
from mapducer.base.pickling import pickled
from mapducer.base.tally import Tally
from mapducer.cluster import hash_seeds, randomness, signals
from mapducer.cluster.world import Traffic, World
from mapducer.plan import code, shared
from mapducer.runtime import journal, observed, profiler
from mapducer.runtime.attempt import Attempt
from mapducer.runtime.journal import Damaged, Journal, Seal
from mapducer.runtime.orders import Housekeeping, Order, Outcome, too_many_failures
from mapducer.runtime.outputs import Output, output_for
from mapducer.runtime.progress import Progress
from mapducer.runtime.report import RankReport, Span
from mapducer.runtime.schedule import Queue, Task
from mapducer.runtime.settings import Settings
from mapducer.runtime.store import Store
from mapducer.storage import allocators, scratch
from mapducer.storage.budget import Budget
from mapducer.storage.pairs import Pairs, rechunk
from mapducer.storage.spool import Spool
from mapducer.storage.workspace import Workspace

_CHECK_SECONDS = 0.005
_UNATTENDED_SECONDS = 0.02


class Worker(Workspace):
    """It outlives a stage, since its spool holds data for the next."""

    def __init__(self, world: World, settings: Settings) -> None:
        """Collective."""
        neighbours = world.ranks_on_node()
        budget = Budget(settings.memory) if settings.memory else Budget.share_of_node(len(neighbours))
        if scale := environment.variable("MAPDUCER_MEMORY_SCALE"):
            budget = Budget(int(budget.total * float(scale)), budget.origin)
        if settings.scratch or settings.usedb:
            scratch.choose(settings.scratch)
        if neighbours[0] == world.rank:
            scratch.sweep(settings.scratch)
        self.hashes_differ = world.any(world.broadcast(hash("text")) != hash("text"))
        super().__init__(
            budget, Spool(0 if settings.usedb else budget.spool, settings.scratch, neighbours[0] == world.rank)
        )
        self.settings, self.store, self.syncer = settings, Store(self), journal.Syncer()
        self._untune = allocators.tune_for(budget)
        self._broadcasts: set[int] = set()
        self._stage: _StageRun | None = None

    def run(self, world: World, chores: Housekeeping, order: Order, tasks: list[Task]) -> Outcome:
        """Collective."""
        self._tidy(world, chores)
        for node, block in order.cuts.items():
            self.store.cuts[node] = block.to_pairs().keys
        output = output_for(order.node, order.output, self, self.store)
        self._stage = _StageRun(self, world, order, output)
        try:
            return self._stage.run(tasks)
        finally:
            self._stage = None

    def _tidy(self, world: World, chores: Housekeeping) -> None:
        for node, partitions in chores.dead_nodes:
            self.store.free(node, partitions)
        for key in chores.dead_broadcasts:
            shared.received.pop(key, None)
            self._broadcasts.discard(key)
        for payload in chores.new_broadcasts:
            pieces = None if world.rank else payload.pieces()
            shared.received[payload.id] = shared.Delivery(world.share(pieces) if world.size > 1 else pieces)  # type: ignore[arg-type]
            self._broadcasts.add(payload.id)
        for own in code.own() if self.hashes_differ else ():
            hash_seeds.check_hash_use(own.open())
        if chores.check:
            chores.check.check()
            world.barrier()

    def tick(self, done: Callable[[], int] | None = None) -> None:
        if self._stage:
            self._stage.tick(done)

    def close(self) -> None:
        for key in self._broadcasts:
            shared.received.pop(key, None)
        self.syncer.close()
        self.spool.close()
        self._untune()


class _StageRun:
    def __init__(self, worker: Worker, world: World, order: Order, output: Output) -> None:
        self._worker, self._world, self._order, self._output = worker, world, order, output
        self._settings = worker.settings
        self._started = self._attended = time.monotonic()
        self._progress = Progress(world, order.name, order.total, order.in_bytes, self._settings.progress)
        self._journal = Journal(order.folder, worker.syncer) if order.folder else None
        self._is_last_try = not (self._settings.retries or self._settings.max_errors)
        self._totals = Tally()
        self._spans: list[Span] = []
        self._attempt: Attempt | None = None
        self._done_before_task = 0

    def run(self, tasks: list[Task]) -> Outcome:
        world, order, spool = self._world, self._order, self._worker.spool
        world.phase, world.traffic, spool.bytes_spilled = order.phase, Traffic(), 0
        spool.peak_in_tmpfs = 0
        queue = Queue(world, tasks) if order.stealing else None
        with ExitStack() as stack:
            stack.enter_context(tally.counting_in(self._totals))
            stack.enter_context(closing(self._progress))
            stack.enter_context(world.attending(self._progress.attend))
            if self._journal:
                stack.enter_context(closing(self._journal))
            if self._settings.profile:
                stack.enter_context(profiler.sampling(self._totals))
            stack.enter_context(self._worker.store.borrowing(world, order.copies))
            for node in order.shared if world.size > 1 else ():
                stack.enter_context(self._worker.store.sharing(world, node))
            if queue:
                stack.enter_context(world.attending(queue.attend))
            with self._output.running(world, self._is_last_try), allocators.fewer_full_collections():
                with self._answering(bool(queue) or self._output.has_exchange):
                    finished = [self._run_task(task) for task in queue or tasks]
                mapped = time.monotonic() - self._started
            if queue:  # others may still ask
                world.barrier()
        seconds = time.monotonic() - self._started
        phases = (
            {order.phase: mapped, "shuffle": seconds - mapped} if self._output.has_exchange else {order.phase: seconds}
        )
        self._totals.stats.update(tasks_moved=queue.taken if queue else 0, bytes_spilled=spool.bytes_spilled)
        return Outcome(self._report(), phases, pickled(self._totals), finished, self._output.units, self._output.cuts)

    @contextmanager
    def _answering(self, needed: bool) -> Iterator[None]:
        """Attend to other ranks from a thread whenever user code has not yielded for a while."""
        if not (needed and self._world.size > 1 and self._world.threads_allowed):
            yield
            return
        over = threading.Event()

        def answer() -> None:
            while not over.wait(_UNATTENDED_SECONDS):
                if time.monotonic() - self._attended > _UNATTENDED_SECONDS:
                    self._world.attend()

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def tick(self, done: Callable[[], int] | None) -> None:
        now = time.monotonic()
        if now - self._attended >= _CHECK_SECONDS:
            self._attended = now
            if done and self._attempt and not self._attempt.task.replay:
                within = min(self._attempt.bytes_behind + done(), self._attempt.task.size)
                self._progress.done_here = self._done_before_task + within
            with signals.interruptible(False):
                self._world.check()

    def _run_task(self, task: Task) -> tuple[int, frozenset[str], Any]:
        """Try it until it works, without any file that `max_errors` lets it leave out."""
        world, order, settings = self._world, self._order, self._settings
        started, paths = time.monotonic(), task.paths()
        label = task.replay.label if task.replay else _label(task, paths)
        failed = {path: order.skipped[path] for path in paths if path in order.skipped}
        tries = retries = 0
        while True:
            self._progress.started(label)
            self._attempt = None
            try:
                counted, receipts = profiler.call_named(label, partial(self._try, task, label, tries, failed))
                break
            except Exception as error:
                culprit = self._attempt and self._attempt.failed_file
                can_skip = settings.max_errors and culprit and culprit not in failed
                if isinstance(error, Damaged) or not (retries < settings.retries or can_skip):
                    raise
                message = str(describe(error, world.phase, world.rank))
            lines, tries = message.splitlines(), tries + 1
            if retries < settings.retries:
                retries += 1
                notice(f"retrying a task: {' '.join([lines[0], *lines[1:][-1:]])}")
                self._totals.stats["tasks_retried"] += 1
            elif culprit:
                if len(paths) > task.partitions:
                    culprit, message = self._failing_alone(task, culprit, failed, tries) or (culprit, message)
                failed[culprit], retries = message, 0
                if len(known := self._totals.failed | failed) > settings.max_errors:
                    raise too_many_failures(known, settings.max_errors)
            world.check()
        self._add_span(started)
        if paths:
            counted.slowest = [(time.monotonic() - started, label)]
        self._totals.absorb(counted)
        self._progress.finished(sealed=bool(self._journal and not task.replay))
        self._progress.done_here = self._done_before_task = self._done_before_task + task.size * (not task.replay)
        world.check()
        return task.number, frozenset(counted.failed), receipts

    def _failing_alone(self, task: Task, in_hand: str, failed: dict[str, str], tries: int) -> tuple[str, str] | None:
        """A step may read ahead, so the file at fault may be one before that in hand. Gives it and its error."""
        paths = task.paths()
        for path in reversed(paths[: paths.index(in_hand) + 1] if in_hand in paths else []):
            others = dict.fromkeys(paths, "")
            del others[path]
            try:
                if path not in failed:
                    self._try(task, path, tries, others, keep=False)
            except Exception as error:
                return path, str(describe(error, self._world.phase, self._world.rank))
        return None

    def _try(self, task: Task, label: str, tries: int, failed: dict[str, str], keep: bool = True) -> tuple[Tally, Any]:
        world, output, summary = self._world, self._output, list[Any]()
        counted = Tally(failed=dict(failed))
        counted.stats["tasks"] = 1
        with ExitStack() as stack:
            key = f"{task.number} {label}".encode(errors="replace")
            adopt = partial(self._adopt, stack.enter_context(randomness.task_streams(self._order.seed, key)))
            attempt = self._attempt = Attempt(task, self._worker, self._worker.store, adopt, self._progress.started)
            attempt.rank, attempt.local_rank, attempt.attempt = (
                world.rank,
                world.ranks_on_node().index(world.rank),
                tries,
            )
            attempt.max_errors, attempt.skipped = self._settings.max_errors, frozenset(failed)
            attempt.is_last_try = self._is_last_try and not self._order.keeps_inputs
            for context in (closing(attempt), task_info.running(attempt), tally.counting_in(counted)):
                stack.enter_context(context)
            if self._settings.checkpoint:
                counted.facts = stack.enter_context(observed.watching())
            stack.enter_context(signals.interruptible())
            if task.replay:
                saved: list[Tally] = []
                receipts = output.consume(attempt, self._replayed(task.replay, saved, summary), summary)
                return saved[0].resumed(), receipts
            batches = output.produce(attempt, summary)
            if not keep:
                return counted, sum(map(len, batches))
            if self._journal:
                self._journal.begin()
                batches = self._journal.recording(rechunk(batches, self._worker.budget.chunk))
            receipts = output.consume(attempt, batches, summary)
        if self._journal:
            number = task.number if attempt.asked_for_partition else None
            seal = Seal(task.key, task.partitions, number, label, frozenset(counted.facts), frozenset(failed))
            with self._world.failing_the_job():  # its output is kept already, so it must not be tried again
                self._journal.seal(seal, (counted, summary))
        return counted, receipts

    def _replayed(self, seal: Seal, saved: list[Tally], summary: list[Any]) -> Iterator[Pairs]:
        counted, summary[:] = yield from journal.replay(seal, self._worker.tick)
        saved.append(counted)

    def _adopt(self, reseed: Callable[[object], None], function: object) -> None:
        if self._worker.hashes_differ and not self._totals.stats["tasks"]:
            hash_seeds.check_hash_use(function)
        reseed(function)

    def _add_span(self, started: float) -> None:
        """Time that the timeline shows as work, and not as waiting."""
        span = Span(self._order.phase, started - self._started, time.monotonic() - self._started)
        if self._spans and span.start - self._spans[-1].end < 0.01:
            span = span._replace(start=self._spans.pop().start)
        self._spans.append(span)

    def _report(self) -> RankReport:
        resident = machine.peak_memory()
        return RankReport(
            rank=self._world.rank,
            host=self._world.hosts()[self._world.rank],
            seconds={self._order.phase: sum(span.end - span.start for span in self._spans)},
            spans=self._spans,
            memory_budget=self._worker.budget.total,
            peak_memory=resident + self._worker.spool.peak_in_tmpfs,
            traffic=copy.copy(self._world.traffic),
            totals=dict(self._totals.stats),
        )


def _label(task: Task, paths: list[str]) -> str:
    if not paths:
        return f"partition {task.number}"
    return paths[0] if len(paths) == 1 else f"{paths[0]} to {paths[-1]} ({len(paths):,} files)"
