"""The leader's view of a stage: what it needs, how it is cut into tasks, and where those run."""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from mapducer.base.units import MIB
from mapducer.plan.identity import Identity, Key, partition_keys, task_key
from mapducer.plan.interfaces import Sink
from mapducer.plan.joins import Shared
from mapducer.plan.nodes import Input, Node, Read, Shuffle, Steps, Stored, is_stored, leaves, lineage
from mapducer.plan.ranges import Ranges, merged
from mapducer.runtime.journal import Seal
from mapducer.runtime.schedule import Task

_TASKS_PER_RANK = 32
_NAMES_SHOWN = 4
_MOST_BUNDLED = 4 * MIB
_WORTH_REBALANCING = 16 * MIB

Unit = tuple[int, int]  # a stored node's id, and a bucket or the first partition of a cached task


@dataclass
class Stage:
    """Some partitions of a node, on their way to a stored node or a sink."""

    node: Node
    output: Stored | Sink
    phase: str
    partitions: Ranges
    seed: int = 0
    identity: Identity | None = None
    folder: str | None = None  # for its journals
    seals: Callable[[], list[Seal]] = list  # the tasks that are finished already
    restores: bool = False  # it has been counted before, and only brings its data back
    keeps_inputs: bool = False  # it will be run again, so even what only it reads must stay
    skipped: dict[str, str] = field(default_factory=dict)  # files known to fail
    keys: dict[range, list[bytes]] = field(default_factory=dict)  # each partition's input, if there is a folder

    @cached_property
    def nodes(self) -> list[Node]:
        return list(lineage([self.node], is_stored))

    @property
    def name(self) -> str:
        """For reports: its phase, and the steps that it runs."""
        names = [name for name, _ in groupby(node.name for node in reversed(self.nodes))][-_NAMES_SHOWN:]
        return f"{self.phase}: {' → '.join(names)}"[:120]

    @property
    def code(self) -> list[Any]:
        """The user's functions in its output."""
        return [code for name in ("code", "combiner") if (code := getattr(self.output, name, None))]

    @property
    def kind(self) -> object:
        """How its tasks' output is laid out, which another kind of stage would misread."""
        return self.phase, type(self.output).__name__, self.output.form.name, len(self.code)

    @property
    def computes(self) -> bool:
        """False if it only moves stored data, which is quicker redone than saved."""
        return bool(self.code or any(node.code for node in self.nodes))

    def find_keys(self) -> bool:
        """Says whether every partition's input can be named."""
        found = {some: partition_keys(self.node, some) for some in self.partitions}
        self.keys = {some: keys for some, keys in found.items() if keys is not None}
        return len(self.keys) == len(found)

    def stored_inputs(self, partitions: Ranges) -> list[tuple[Stored, Ranges]]:
        wanted: defaultdict[Any, Ranges] = defaultdict(list)
        for leaf, some in (found for stretch in partitions for found in leaves(self.node, stretch)):
            if isinstance(leaf, Stored):
                wanted[leaf].append(some)
        return [(node, merged(ranges)) for node, ranges in wanted.items()]


@dataclass
class Holding:
    """What the leader knows of a stored node's data."""

    done: Ranges = field(default_factory=list)  # computed and counted, in this run or an earlier one
    held: Ranges = field(default_factory=list)  # in the ranks' spools
    stages: list[Stage] = field(default_factory=list)  # those that computed it
    key: Key | None = None
    units: dict[int, tuple[int, int]] = field(default_factory=dict)  # each one's rank and weight
    firsts: list[int] = field(default_factory=list)  # a cache's units, ascending
    cuts: Any = None  # a sort's ranges


Holdings = Callable[[Node], Holding]


def unfinished(
    stage: Stage, damaged: set[Seal], max_errors: int, tell: Callable[[str], None]
) -> tuple[list[Task], Ranges]:
    """The tasks that can be read back, and the partitions that must be computed."""
    by_input: defaultdict[bytes, list[Seal]] = defaultdict(list)
    for seal in stage.seals():
        if seal not in damaged and (max_errors or not seal.failed):
            by_input[seal.key[0]].append(seal)
    if not by_input:
        return [], stage.partitions
    replays: list[Task] = []
    rest: Ranges = []
    for some in stage.partitions:
        keys, at = _keys_within(stage, some), some.start
        while at < some.stop:
            place = at - some.start
            seals = by_input.get(keys[place], [])
            found = next(
                (seal for seal in seals if _fits(stage, seal, at, keys[place : place + seal.partitions])), None
            )
            if found:
                seals.remove(found)
                replays.append(Task(at, max(1, found.end - found.start), None, found.partitions, replay=found))
            else:
                rest.append(range(at, at + 1))
            at += found.partitions if found else 1
    if not stage.restores:
        known = {key for keys in stage.keys.values() for key in keys}
        for label in sorted(by_input[key][0].label for key in by_input.keys() - known)[:1]:
            tell(f"the input {label}")
    return replays, merged(rest)


def _keys_within(stage: Stage, some: range) -> list[bytes]:
    whole = next(whole for whole in stage.keys if some.start in whole)
    return stage.keys[whole][some.start - whole.start : some.stop - whole.start]


def _fits(stage: Stage, seal: Seal, first: int, keys: list[bytes]) -> bool:
    if task_key(keys) != seal.key or seal.number not in (None, first):
        return False
    return not stage.skipped or seal.failed >= stage.skipped.keys() & paths_in(stage, range(first, first + len(keys)))


def paths_in(stage: Stage, partitions: range) -> set[str]:
    reads = ((leaf, some) for leaf, some in leaves(stage.node, partitions) if isinstance(leaf, Read))
    return {path for leaf, some in reads for split in leaf.splits[some.start : some.stop] for path in split.paths}


def cut(stage: Stage, partitions: Ranges, holdings: Holdings, ranks: int) -> Iterator[tuple[Task, dict[Unit, int]]]:
    """Tasks, each with the weight of the stored units that it reads.

    Partitions share a task if they share a bucket, or if they are small and every rank still gets many tasks.
    """
    most = max(1, sum(map(len, partitions)) // (ranks * _TASKS_PER_RANK))
    base = stage.node
    while isinstance(base, Steps):
        base = base.parents[0]
    for some in partitions:
        first, size = some.start, 0
        units: dict[Unit, int] = {}
        for at in some:
            own_size, own = (base.sizes[at], {}) if isinstance(base, Read) else _needs(base, at, holdings)
            if own or units:
                joins = own.keys() == units.keys() and not own_size
            else:
                joins = at - first < most and size + own_size <= _MOST_BUNDLED
            if at > first and not joins:
                yield _task(stage, range(first, at), size + sum(units.values())), units
                first, size = at, 0
            size, units = size + own_size, own
        yield _task(stage, range(first, some.stop), size + sum(units.values())), units


def _needs(node: Node, partition: int, holdings: Holdings) -> tuple[int, dict[Unit, int]]:
    """A partition's bytes of input files, and its stored units."""
    size, units = 0, dict[Unit, int]()
    for leaf, some in leaves(node, range(partition, partition + 1)):
        if isinstance(leaf, Read):
            size += sum(leaf.sizes[some.start : some.stop])
        elif some and not isinstance(leaf, Shared):
            holding = holdings(leaf)
            units |= {(leaf.id, unit): holding.units[unit][1] for unit in _units((leaf, some), holding)}
    return size, units


def _units(stored: Input, holding: Holding) -> Sequence[int]:
    node, some = stored
    if isinstance(node, Shuffle):
        return range(node.layout.buckets_of(some.start).start, node.layout.buckets_of(some.stop - 1).stop)
    return holding.firsts[bisect_right(holding.firsts, some.start) - 1 : bisect_right(holding.firsts, some.stop - 1)]


def _task(stage: Stage, partitions: range, size: int) -> Task:
    splits = defaultdict(list)
    for leaf, some in leaves(stage.node, partitions):
        if isinstance(leaf, Read):
            splits[leaf.id].append((some.start, leaf.splits[some.start : some.stop]))
    key = task_key(_keys_within(stage, partitions)) if stage.folder else None
    return Task(partitions.start, max(1, size), None, len(partitions), dict(splits), key)


def place(
    cut_tasks: list[tuple[Task, dict[Unit, int]]], home: Callable[[Unit], int], ranks: int, rebalance: bool
) -> tuple[list[Task], list[tuple[Unit, int, int]]]:
    """Each task goes where most of its data is. Also gives the units to copy for that, as (unit, from, to)."""
    tasks = []
    for task, units in cut_tasks:
        weights: Counter[int] = Counter()
        for unit, weight in units.items():
            weights[home(unit)] += weight + 1
        tasks.append(task._replace(rank=weights.most_common(1)[0][0] % ranks) if weights else task)
    if rebalance:
        _rebalance(tasks, ranks)
    copies = {(unit, home(unit), task.rank or 0) for task, (_, units) in zip(tasks, cut_tasks) for unit in units}
    return tasks, sorted(copy for copy in copies if copy[1] != copy[2])


def _rebalance(tasks: list[Task], ranks: int) -> None:
    """If a few heavy keys would keep one rank busy, move its other tasks to the least loaded ranks."""
    loads = [0] * ranks
    for task in tasks:
        loads[task.rank or 0] += task.size * (task.rank is not None)
    fair = max(sum(loads) // ranks, *(task.size for task in tasks), 0)
    if max(loads) - fair <= max(_WORTH_REBALANCING, max(loads) // 8):
        return
    lightest = sorted((load, rank) for rank, load in enumerate(loads))
    for at, task in sorted(enumerate(tasks), key=lambda placed: -placed[1].size):
        load, rank = lightest[0]
        if task.rank is not None and loads[task.rank] > fair and load + task.size < loads[task.rank] - task.size // 2:
            loads[task.rank] -= task.size
            loads[rank] += task.size
            heapq.heapreplace(lightest, (load + task.size, rank))
            tasks[at] = task._replace(rank=rank)
