"""The driver's side of a Context: from an action to the stages that it needs, and freeing what is unreachable."""

import copy
import heapq
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakSet, WeakValueDictionary, finalize

from mapducer.api.dataset.nodes import Checkpointed, Node, Stored, lineage
from mapducer.api.dataset.session import Order, Outcome, Session, carry_out
from mapducer.api.dataset.shared import Accumulator, Broadcast, Sealed
from mapducer.base.errors import KidDied, UsageError, notice
from mapducer.base.pickling import pickled
from mapducer.cluster.teams import team_for_driver
from mapducer.runtime.report import Report
from mapducer.runtime.settings import Settings
from mapducer.storage import scratch

_context_ids = itertools.count()
_SWEEPS_PER_ACTION = 64  # each walks the whole plan


class Driver:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._team = team_for_driver()
        self._settings = settings()
        self.ranks = self._team.size_for(self._settings.numkids)
        self.datasets: WeakSet[Any] = WeakSet()
        self.broadcasts: WeakValueDictionary[int, Broadcast[Any]] = WeakValueDictionary()
        self.accumulators: WeakValueDictionary[int, Accumulator[Any]] = WeakValueDictionary()
        self.reports: list[Report] = []
        self.stopped = False
        self._id = next(_context_ids)
        self._held: WeakValueDictionary[int, Stored] = WeakValueDictionary()  # the ranks may hold their data
        self._dead_nodes: list[int] = []
        self._delivered: set[int] = set()  # broadcasts

    def run(
        self, node: Node, name: str, function: Callable[[int, Iterator[Any]], Any], partitions: Iterable[int]
    ) -> list[Any]:
        """`function` of each partition's number and records, in the order given."""
        if self.stopped:
            raise UsageError("this Context has been stopped; make a new one")
        sealed, numbers = Sealed(function), list(partitions)
        self.reports = []
        for restarts_left in reversed(range(self._settings.retries + 1)):
            try:
                self._fill_what_is_missing(node, numbers)
                results = self._order(partial(_run_action, _fused(node), name, sealed, numbers))
                break
            except KidDied as error:
                if not restarts_left:
                    raise
                notice(f"{error}; restarting the action")
        return [pickle.loads(results.pop(number)) for number in numbers]

    def _fill_what_is_missing(self, target: Node, numbers: list[int]) -> None:
        self._sweep(target)
        stages = _missing_stages(target, numbers)
        stride = 1 + len(stages) // _SWEEPS_PER_ACTION
        while stages:
            node, partitions = stages.pop()
            if node.id not in self._held:
                self._held[node.id] = node
                finalize(node, self._dead_nodes.append, node.id)
            self._order(partial(_fused(node, filling=True).fill, partitions))
            node.ready.update(partitions)
            if isinstance(node, Checkpointed):
                node.cut_lineage()
            if not len(stages) % stride:
                self._sweep(target)

    def _sweep(self, target: Node) -> None:
        """Free the data of nodes that no dataset reads, now or through nodes that are not stored yet."""
        roots = [target, *(dataset.node for dataset in self.datasets if dataset.node)]
        reachable = {node.id for node in lineage(roots)}
        for node in list(self._held.values()):
            # A checkpoint cannot be computed again, so it stays for as long as any lineage leads to it.
            if (node.id not in reachable or not node.enabled) and not isinstance(node, Checkpointed):
                self._forget(node)

    def _forget(self, node: Stored) -> None:
        del self._held[node.id]
        self._dead_nodes.append(node.id)
        node.ready.clear()

    def _order(self, stage: Callable[[Session], Any] | None) -> Any:
        live = {key: broadcast.sealed for key, broadcast in self.broadcasts.items() if broadcast.sealed and stage}
        new = {key: sealed for key, sealed in live.items() if key not in self._delivered}
        dead_nodes = self._dead_nodes.copy()  # the collector may add to it at any moment
        order = Order(self._id, self._settings, dead_nodes, list(self._delivered - live.keys()), new, stage)
        try:
            outcome: Outcome | None = self._team.run(partial(carry_out, order), self.ranks)
        except BaseException:
            if self._team.lost_its_ranks:
                self._start_over()
            raise
        del self._dead_nodes[: len(dead_nodes)]
        self._delivered = set(live)
        if not outcome:
            return None
        assert outcome.report
        self.reports.append(outcome.report)
        for key, total in pickle.loads(outcome.accumulated).items():
            if accumulator := self.accumulators.get(key):
                accumulator.add(total)
        return outcome.result

    def _start_over(self) -> None:
        scratch.sweep(self._settings.scratch)
        self._delivered = set()
        for node in list(self._held.values()):
            if not (isinstance(node, Checkpointed) and node.folder):
                self._forget(node)

    def stop(self) -> None:
        if not self.stopped:
            self.stopped = True
            try:
                if not self._team.lost_its_ranks:
                    self._order(None)
            finally:
                self._team.close()


def _missing_stages(target: Node, numbers: list[int]) -> list[tuple[Stored, list[int]]]:
    """The stored nodes to fill, with the partitions needed of each. The last comes first."""
    wanted = {target.id: (target, set(numbers))}
    newest_first = [-target.id]
    stages = []
    while newest_first:
        node, partitions = wanted.pop(-heapq.heappop(newest_first))
        if isinstance(node, Stored) and node.enabled and (partitions := node.to_fill(partitions)):
            stages.append((node, sorted(partitions)))
        for partition in partitions if node.parents else ():
            for place, at in node.inputs(partition):
                parent = node.parents[place]
                if parent.id not in wanted:
                    wanted[parent.id] = parent, set()
                    heapq.heappush(newest_first, -parent.id)
                wanted[parent.id][1].add(at)
    return stages


def _fused(node: Any, filling: bool = False, copies: dict[int, Node] | None = None) -> Any:
    """A copy of the part of the plan that one stage runs: up to the stored nodes that it reads."""
    copies = {} if copies is None else copies
    if node.id not in copies:
        copies[node.id] = twin = copy.copy(node)
        ends_here = isinstance(node, Stored) and node.enabled and not filling
        twin.parents = [] if ends_here else [_fused(parent, copies=copies) for parent in node.parents]
    return copies[node.id]


def _run_action(node: Node, name: str, function: Sealed, partitions: list[int], session: Session) -> dict[int, bytes]:
    results = {}

    def use(partition: int, records: Iterator[Any]) -> None:
        results[partition] = pickled(function.open()(partition, records))

    node.run(session, name, partitions, use)
    return {number: result for some in session.worker.world.gather(results) for number, result in some.items()}
