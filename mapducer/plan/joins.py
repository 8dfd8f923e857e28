"""Joins that share their work evenly, for readers that do not care which partition a pair is in.

A small side goes to every rank, and the big side stays where it is. Otherwise the bigger side's shuffle deals the
rows of hot keys to all ranks in turn, and only the other side's rows of those keys go to every rank.
"""

from collections.abc import Iterable
from typing import NamedTuple, cast

from mapducer.base.units import MIB
from mapducer.plan import reductions
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import ByHash, Input, Layout, Node, Read, Shuffle, Steps, Union, lineage

_SMALL_SIDE = 4 * MIB
_WORTH_SPREADING = 16 * MIB
_GROWING_STEPS = {"flatMap", "flatMapValues", "mapPartitions", "mapPartitionsWithIndex", "pipe"}


class Shared(Shuffle):
    """All the parent's pairs as one partition, of which every rank gets a copy while a stage reads it."""

    def __init__(self, name: str, parent: Node) -> None:
        super().__init__(name, parent, Layout(1), once=True)


class Probe(Node):
    """Each partition of a big side, joined to the whole of a shared one."""

    def __init__(self, name: str, big: Node, shared: Shared, keep_big: bool, how: str) -> None:
        """`how` is "left" or "right", the side that `big` is; or "filter", for just its pairs that match."""
        super().__init__(name, [big, shared], big.partitions, Form.PAIRS)
        self.keep_big, self.how = keep_big, how

    @property
    def options(self) -> object:
        return self.keep_big, self.how

    def inputs(self, partitions: range) -> Iterable[Input]:
        return [(self.parents[0], partitions), (self.parents[1], range(1))]


class Spreading(NamedTuple):
    """Routes by hash into `partitions`, but deals the rows of hot keys to the spare buckets, one on each rank."""

    partitions: int
    first_spare: int  # as a partition
    spares: int


class Spares(Node):
    """A partition for each spare bucket of a Spreading shuffle, with its pairs or only their distinct keys."""

    def __init__(self, shuffle: Shuffle, only_keys: bool) -> None:
        routing = cast(Spreading, shuffle.routing)
        super().__init__("hot keys", [shuffle], routing.spares, Form.PAIRS)
        self.only_keys, self._first, self._span = only_keys, routing.first_spare, shuffle.layout.span

    @property
    def options(self) -> object:
        return self.only_keys

    def inputs(self, partitions: range) -> Iterable[Input]:
        starts = (self._first + at * self._span for at in partitions)
        return [(self.parents[0], range(start, start + 1)) for start in starts]


def evenly(name: str, sides: list[Shuffle], keeps: list[bool], ranks: int, may_spread: bool) -> Node | None:
    """The pairs of `reductions.joined`, in other partitions. None if that is as good.

    Which rows are spread depends on how they were batched, so a job that may resume must not allow it.
    """
    at = int(sides[1].size > sides[0].size)
    big, other, how = sides[at].parents[0], sides[1 - at], ("left", "right")[at]
    if big.size < _WORTH_SPREADING or not big.partitions:
        return None
    node: Node
    if (
        not keeps[1 - at]
        and other.size <= min(_SMALL_SIDE, big.size // (4 * ranks))
        and _is_size_known(other.parents[0])
    ):
        node = Probe(name, big, Shared(name, other.parents[0]), keeps[at], how)
    elif may_spread and ranks > 1 and isinstance(other.routing, ByHash):
        spread = _spreading(name, big, other.layout, ranks)
        left, right = (other, spread) if at else (spread, other)
        usual = reductions.joined(name, left, right, keeps[0], keeps[1])
        usual.partitions = other.partitions
        matches = Probe("hot keys", other, Shared("hot keys", Spares(spread, only_keys=True)), False, "filter")
        node = Union([usual, Probe(name, Spares(spread, only_keys=False), Shared("hot keys", matches), keeps[at], how)])
    else:
        return None
    node.size = big.size + other.size
    return node


def _spreading(name: str, parent: Node, layout: Layout, ranks: int) -> Shuffle:
    first_spare = -(-layout.partitions // layout.span) * layout.span
    routing = Spreading(layout.partitions, first_spare, ranks)
    return Shuffle(name, parent, layout._replace(partitions=first_spare + ranks * layout.span), routing)  # type: ignore[arg-type]


def _is_size_known(node: Node) -> bool:
    """A size is that of the input, so it says little of a dataset that a function or a join may have multiplied."""
    nodes = list(lineage([node]))
    steps = {step for node in nodes if isinstance(node, Steps) for step in node.name.split(" → ")}
    reads_files = all(node.totals for node in nodes if isinstance(node, Read))
    may_grow = _GROWING_STEPS if reads_files else _GROWING_STEPS | {"mapBatches"}
    return not steps & may_grow and all(len(node.parents) < 2 or isinstance(node, Union) for node in nodes)
