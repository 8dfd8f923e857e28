"""The leader's dealings with the ranks: sending stages, knowing what they hold, and bringing back what was lost."""

import itertools
import os
import pickle
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any
from weakref import WeakSet, finalize

from mapducer.base import leases
from mapducer.base.errors import JobInterrupted, KidDied, MapducerError, notice
from mapducer.base.tally import Tally
from mapducer.cluster import signals
from mapducer.cluster.teams import Team
from mapducer.plan.identity import Key
from mapducer.plan.interfaces import Sink
from mapducer.plan.joins import Shared
from mapducer.plan.nodes import Node, Read, Shuffle, Stored, is_stored, lineage, pruned, variables_of
from mapducer.plan.ranges import Ranges, merged, shared, without
from mapducer.plan.shared import Payload
from mapducer.runtime import orders, ranks, stages
from mapducer.runtime.journal import Damaged, Seal
from mapducer.runtime.orders import Housekeeping, Order, Outcome
from mapducer.runtime.report import RankReport, Report, Restart
from mapducer.runtime.schedule import Task, scatter
from mapducer.runtime.settings import Settings
from mapducer.runtime.stages import Holding, Stage
from mapducer.storage import scratch

Cuts = Callable[[Stage, Any], Any]  # keeps a sort's ranges, or finds those that were kept

# A rank may itself lead a job inside a task, so two processes must not give out the same numbers.
_runner_ids = itertools.count(int.from_bytes(os.urandom(6)) << 16)


@dataclass
class Result:
    """What a stage gave."""

    tallies: list[bytes]
    receipts: list[Any]  # for each partition, if it wrote to a sink
    ranks: list[RankReport] = field(default_factory=list)  # none if it was taken from the checkpoint
    phases: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0

    def report_of(self, tallies: list[Tally]) -> Report:
        if not self.ranks:
            tallies = [counted.resumed() for counted in tallies]
        report = Report.of(list(zip_longest(self.ranks, tallies)), self.phases)
        report.per_rank = self.ranks
        report.seconds = self.seconds
        return report


class Executor:
    def __init__(self, team: Team, settings: Settings, size: int, tell: Callable[[str], None]) -> None:
        """`tell` is given the name of an input that has changed since the checkpoint."""
        self._team, self._settings, self._size, self._tell = team, settings, size, tell
        self._id = next(_runner_ids)
        self._in_use: WeakSet[Stored] = WeakSet()
        self._dead_nodes: list[tuple[int, Ranges | None]] = []
        self._delivered: dict[int, Payload] = {}
        self._dead_broadcasts: list[int] = []
        self._damaged: set[Seal] = set()
        self._failed: dict[str, str] = {}
        self._lease: leases.Lease | None = None
        self._has_workers = False
        self.restarts: list[Restart] = []
        self._is_set_up = False
        self.check: Sink | None = None  # a sink that every rank must reach, checked before the next stage's work

    def private_folder(self) -> str:
        self._lease = self._lease or leases.Lease(scratch.choose(self._settings.scratch), scratch.PREFIX)
        return self._lease.path

    def holding(self, node: Node) -> Holding:
        assert isinstance(node, Stored)
        if node.holding is None:
            node.holding = Holding()
            finalize(node, self._dead_nodes.append, (node.id, None))
        return node.holding  # type: ignore[no-any-return]

    def is_complete(self, node: Node) -> bool:
        return is_stored(node) and sum(map(len, self.holding(node).done)) == node.partitions

    def filled_with(self, node: Stored, wanted: Ranges) -> Ranges:
        """The partitions that come when these are asked for. If files may fail, a later split could undo an earlier."""
        is_whole = isinstance(node, Shuffle) or node.is_final or self._settings.max_errors
        return merged([range(node.partitions)]) if is_whole else wanted

    def stage_for(self, node: Stored, partitions: Ranges) -> Stage:
        if not node.parents:
            raise MapducerError(f"the data of {node.name} was lost with a worker process; use checkpoint() instead")
        parent = node.parents[0]
        return Stage(
            parent, node, node.phase, merged([range(parent.partitions)]) if isinstance(node, Shuffle) else partitions
        )

    def mark_done(self, stage: Stage, key: Key | None) -> None:
        node = stage.output
        assert isinstance(node, Stored)
        holding = self.holding(node)
        if holding.done:  # a cache that is filled a few partitions at a time
            key = key and holding.key and key.then_with(holding.key)
        else:
            holding.stages = []
        holding.key = key
        holding.done = merged(holding.done + self.filled_with(node, stage.partitions))
        # The holding belongs to the node, so it must not lead back to it.
        holding.stages.append(replace(stage, output=None, restores=True))  # type: ignore[arg-type]
        self._in_use.add(node)
        if node.is_final and holding.held == holding.done:
            node.parents = []
            holding.stages = [replace(holding.stages[-1], node=Node(node.name, [], 0, node.form))] * bool(stage.folder)

    def note_failures(self, failed: dict[str, str]) -> None:
        if len(known := self._failed | failed) > self._settings.max_errors:
            raise orders.too_many_failures(known, self._settings.max_errors)
        self._failed = known

    def run(self, target: Stage, cuts: Cuts) -> Result:
        """Run a stage, after restoring any input that the ranks do not hold."""
        restarts_left = self._settings.retries
        waiting = [target]
        node = target.output
        if isinstance(node, Stored) and shared(self.holding(node).held, self.filled_with(node, target.partitions)):
            self._drop_data(node)  # it was never counted, or has been unpersisted since
        while True:
            stage = waiting[-1]
            replays, rest = stages.unfinished(stage, self._damaged, self._settings.max_errors, self._tell)
            if lacking := self._lacking(stage, rest):
                waiting.append(lacking)
                continue
            began, result = time.time(), None
            try:
                result = self._attempt(stage, replays, rest, cuts)
            except Damaged as error:
                self._damaged.add(error.args[0])
                continue
            except KidDied as error:
                if not restarts_left:
                    raise
                restarts_left -= 1
                retries = self._settings.retries
                notice(f"{error}; restarting the stage ({retries - restarts_left} of {retries})")
                self.restarts.append(Restart(began, time.time() - began, self._size, str(error)))
                del waiting[1:]
                continue
            finally:
                if not result and isinstance(node := stage.output, Stored):  # what the ranks kept of it does not count
                    self._dead_nodes.append((node.id, None if isinstance(node, Shuffle) else stage.partitions))
            if result and waiting.pop() is target:
                return result

    def _lacking(self, stage: Stage, partitions: Ranges) -> Stage | None:
        for node, wanted in stage.stored_inputs(partitions):
            holding = self.holding(node)
            if missing := without(self.filled_with(node, wanted), holding.held):
                for earlier in holding.stages:
                    if isinstance(node, Shuffle):
                        return replace(earlier, output=node)
                    if shared(earlier.partitions, missing):  # all of it, as its seals may span partitions
                        return replace(earlier, output=node, partitions=without(earlier.partitions, holding.held))
                return replace(self.stage_for(node, missing), restores=True, seed=stage.seed + 1)
        return None

    def _attempt(self, stage: Stage, replays: list[Task], rest: Ranges, cuts: Cuts) -> Result | None:
        """None means that it must be run again, without the files that have now failed."""
        started, output = time.monotonic(), stage.output
        if rest and isinstance(output, Stored) and not output.parents:
            raise MapducerError(f"the files of {output.name} are damaged or gone; run the script again")
        limits = [getattr(node.code, "concurrency", None) for node in stage.nodes if isinstance(node, Read)]
        if isinstance(output, Sink):
            limits += [output.concurrency, 1 if output.on_leader else None]
        width = min([self._size, *filter(None, limits)])
        holdings = {node.id: self.holding(node) for node in stage.nodes if is_stored(node)}
        tasks, copies = stages.place(
            list(stages.cut(stage, rest, self.holding, width)),
            lambda unit: holdings[unit[0]].units[unit[1]][0],
            width,
            rebalance=stage.computes and any(isinstance(node, Shuffle) for node in stage.nodes),
        )
        sizes = [task.size for task in tasks]
        tasks += replays
        if isinstance(output, Shuffle):
            self.holding(output).cuts = self.holding(output).cuts or cuts(stage, None)
        order = Order(
            pruned(stage.node),
            output.alone() if isinstance(output, Stored) else output,
            stage.name,
            stage.phase,
            stage.seed,
            stage.folder if stage.folder and os.path.isdir(stage.folder) else None,  # or it has been retired
            stage.skipped,
            copies,
            sorted({node.id for node in stage.nodes if isinstance(node, Shared)}),
            {
                node.id: found
                for node in [output, *stage.nodes]
                if isinstance(node, Shuffle) and (found := self.holding(node).cuts)
            },
            stealing=1 < width == self._size < sum(task.rank is None for task in tasks),
            keeps_inputs=stage.keeps_inputs,
            total=sum(sizes),
            in_bytes=sum(sizes) > len(sizes),
        )
        try:
            outcomes = self._send(stage, order, scatter(tasks, width) + [[]] * (self._size - width))
        finally:
            for node in stage.nodes:
                if isinstance(node, Stored) and node.once and not stage.keeps_inputs:
                    self._drop_data(node)
        finished = sorted((entry for outcome in outcomes for entry in outcome.finished), key=lambda entry: entry[0])
        if [number for number, *_ in finished] != sorted(task.number for task in tasks):
            raise MapducerError(f"not every task of {stage.phase} finished exactly once; this is a bug in mapducer")
        if self._read_failed_files(stage, tasks, outcomes):
            return None
        if isinstance(output, Stored):
            self._note_held(stage, output, outcomes)
            if kept := outcomes[0].cuts:
                self.holding(output).cuts = cuts(stage, kept)
        return Result(
            [outcome.tally for outcome in outcomes],
            [receipt for *_, receipts in finished for receipt in receipts or ()],
            [outcome.report for outcome in outcomes],
            _phases(outcomes),
            time.monotonic() - started,
        )

    def _read_failed_files(self, stage: Stage, tasks: list[Task], outcomes: list[Outcome]) -> bool:
        """A file that failed in one task must contribute nothing through another, which read another split of it."""
        failed_in = {number: failed for outcome in outcomes for number, failed, _ in outcome.finished}
        if not any(failed_in.values()):
            return False
        for outcome in outcomes:
            stage.skipped = pickle.loads(outcome.tally).failed | stage.skipped
        self.note_failures(stage.skipped)
        return any(
            stage.skipped.keys()
            & stages.paths_in(stage, range(task.number, task.number + task.partitions)) - failed_in[task.number]
            for task in tasks
        )

    def _note_held(self, stage: Stage, node: Stored, outcomes: list[Outcome]) -> None:
        holding = self.holding(node)
        if isinstance(node, Shuffle):
            holding.units = {
                bucket: (node.layout.owner(bucket, self._size), 0) for bucket in range(node.layout.buckets)
            }
        for rank, outcome in enumerate(outcomes):
            holding.units |= {unit: (rank, weight) for unit, weight in outcome.units.items()}
        holding.firsts = sorted(holding.units)
        holding.held = merged(holding.held + self.filled_with(node, stage.partitions))
        self._in_use.add(node)

    def _send(self, stage: Stage, order: Order, shares: list[list[Task]]) -> list[Outcome]:
        variables = [variable for node in stage.nodes for variable in node.variables]
        variables += (
            stage.output.variables
            if isinstance(stage.output, Stored)
            else variables_of(getattr(stage.output, "code", None))
        )
        new = {key: payload for key, payload in _payloads(variables).items() if key not in self._delivered}
        dead_nodes = self._dead_nodes.copy()  # the collector may add to it at any moment
        chores = Housekeeping(
            self._id,
            self._settings,
            dead_nodes,
            self._dead_broadcasts,
            list(new.values()),
            self.check,
            not self._is_set_up,
        )
        self._has_workers = True
        try:
            outcomes: list[Outcome] = self._team.run(partial(ranks.carry_out, chores, order), self._size, shares)
        except BaseException:
            self._dead_broadcasts += new
            if self._team.lost_its_ranks:
                self._start_over()
            raise
        del self._dead_nodes[: len(dead_nodes)]
        self._dead_broadcasts, self.check = [], None
        self._delivered |= new
        self._is_set_up = True
        return outcomes

    def _start_over(self) -> None:
        scratch.sweep(self._settings.scratch)  # ranks that were killed could not clean up
        self._delivered, self._has_workers, self._is_set_up = {}, False, False
        for node in self._in_use:
            self._drop_data(node)

    def _drop_data(self, node: Stored) -> None:
        holding = self.holding(node)
        holding.held, holding.units = [], {}
        self._dead_nodes.append((node.id, None))

    def sweep(self, roots: list[Node]) -> None:
        """Free what no plan over these roots can read."""
        reachable = list(lineage(roots, self.is_complete))
        ids = {node.id for node in reachable}
        for node in list(self._in_use):
            # A final cache cannot be computed again, so it stays for as long as any lineage leads to it.
            if (node.id not in ids or not node.enabled) and not node.is_final:
                self._in_use.discard(node)
                self._drop_data(node)
                self.holding(node).done = []
        used = _payloads(variable for node in reachable for variable in node.variables)
        for key, payload in list(self._delivered.items()):
            if payload.destroyed or not (key in used or payload.handle()):
                self._dead_broadcasts.append(self._delivered.pop(key).id)

    def sources(self, roots: list[Node]) -> list[Stage]:
        """The stages whose journals would bring back the data of these nodes."""
        saved = lineage(
            roots, lambda node: self.is_complete(node) and all(stage.folder for stage in self.holding(node).stages)
        )
        return [stage for node in saved if is_stored(node) for stage in self.holding(node).stages]

    def finals(self) -> list[Node]:
        """The caches that cannot be computed again."""
        return [node for node in self._in_use if node.is_final]

    def close(self) -> None:
        try:
            if self._has_workers and not self._team.lost_its_ranks:
                self._team.run(partial(ranks.dismiss, self._id), self._size)
        except KidDied:  # its work was done
            self._start_over()
        except JobInterrupted as stop:  # the outcome is settled; a rank that was not dismissed cleans up at exit
            signals.postpone(stop.signal)
        finally:
            if self._lease:
                self._lease.release()


def _phases(outcomes: list[Outcome]) -> dict[str, float]:
    """A stage's tasks end when the last rank's do, and the rest is its shuffle."""
    phase, *tail = outcomes[0].phases
    tasks = max(outcome.phases[phase] for outcome in outcomes)
    return {phase: tasks} | {name: max(sum(outcome.phases.values()) for outcome in outcomes) - tasks for name in tail}


def _payloads(variables: Iterable[Any]) -> dict[int, Payload]:
    """The broadcasts among these, and those that they hold in turn."""
    found: dict[int, Payload] = {}
    waiting = list(variables)
    while waiting:
        if isinstance(payload := waiting.pop(), Payload) and payload.id not in found and not payload.destroyed:
            found[payload.id] = payload
            waiting += payload.variables
    return found
