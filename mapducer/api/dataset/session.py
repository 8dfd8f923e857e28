"""A Context as each rank holds it between stages: a worker, and the data that it keeps."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from mapducer.api.dataset import shared
from mapducer.base.pickling import pickled
from mapducer.base.tally import Tally
from mapducer.cluster.world import World
from mapducer.runtime.report import Report
from mapducer.runtime.settings import Settings
from mapducer.runtime.shuffle import Shuffle
from mapducer.runtime.worker import Worker
from mapducer.storage import columns
from mapducer.storage.drain import drain
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Pile


class Session:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.piles: dict[int, dict[int, Pile]] = {}  # by node, then by partition
        self.shuffles: dict[int, list[Shuffle]] = {}  # by node, one for each parent

    def forget(self, node_id: int) -> None:
        for pile in self.piles.pop(node_id, {}).values():
            pile.free()
        for shuffle in self.shuffles.pop(node_id, []):
            shuffle.free()

    def pairs_in(self, batches: Iterable[Pairs]) -> Iterator[Any]:
        runs = self._runs(batches)
        return chain.from_iterable(zip(columns.decode(run.keys), columns.decode(run.values)) for run in runs)

    def values_in(self, batches: Iterable[Pairs]) -> Iterator[Any]:
        return chain.from_iterable(columns.decode(run.values) for run in self._runs(batches))

    def _runs(self, batches: Iterable[Pairs]) -> Iterator[Pairs]:
        for pairs in batches:
            yield from pairs.runs()
            self.worker.tick()


def as_values(records: Iterable[Any], between_batches: Callable[[], None] = lambda: None) -> Iterator[Pairs]:
    """Records of any shape, as the values of pairs."""
    return drain(zip(repeat(None), records), between_batches)


class Order(NamedTuple):
    """One stage, with the housekeeping that is due before it."""

    context_id: int
    settings: Settings
    dead_nodes: list[int]
    dead_broadcasts: list[int]
    new_broadcasts: dict[int, shared.Sealed]
    stage: Callable[[Session], Any] | None  # None ends the session


class Outcome(NamedTuple):
    result: Any
    report: Report | None
    accumulated: bytes


_sessions: dict[int, Session] = {}


def carry_out(order: Order, world: World) -> Outcome | None:
    for broadcast_id in order.dead_broadcasts:
        shared.broadcasts.pop(broadcast_id, None)
    if order.stage is None:
        if session := _sessions.pop(order.context_id, None):
            session.worker.close()
        return None
    shared.broadcasts.update(order.new_broadcasts)
    if world.any(order.context_id not in _sessions):
        _sessions[order.context_id] = Session(Worker(world, order.settings))
    session = _sessions[order.context_id]
    worker = session.worker
    worker.begin(world)
    for node_id in order.dead_nodes:
        session.forget(node_id)
    result = order.stage(session)
    accumulated, worker.totals.accumulated = worker.totals.accumulated, {}
    total = Tally()
    for some in world.gather(pickled(accumulated)):
        total.absorb(Tally(accumulated=pickle.loads(some)))
    return Outcome(result, worker.report(), pickled({key: value for key, (value, _) in total.accumulated.items()}))
