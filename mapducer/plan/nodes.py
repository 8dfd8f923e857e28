"""The graph that a door builds. Nodes are plain data; runtime/operators.py reads them."""

import copy
import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from mapducer.base.units import MIB
from mapducer.plan.interfaces import Code, Form, Reader, Sink, Split
from mapducer.plan.ranges import Ranges
from mapducer.plan.steps import Step

Input = tuple["Node", range]

_BUCKETS_PER_RANK = 32
_INPUT_PER_BUCKET = MIB

_ids = itertools.count()


class Partitioner(NamedTuple):
    """How pairs are laid out by key. Two datasets with equal partitioners need no shuffle to meet."""

    partitions: int
    function: Code[Callable[[Any], int]] | None = None  # None is the engine's hash


class Node:
    """Partitions of records, made from those of its parents."""

    partitioner: Partitioner | None = None
    code: Any = None  # whatever holds the user's functions, for the stage's identity

    def __init__(self, name: str, parents: Sequence["Node"], partitions: int, form: Form) -> None:
        self.id = next(_ids)
        self.name, self.partitions, self.form = name, partitions, form
        self.parents = list(parents)
        self.size: int = sum(parent.size for parent in parents)  # a guess at its bytes
        self.depth: int = 1 + max((parent.depth for parent in parents), default=0)  # nested iterators, to read it

    @property
    def options(self) -> object:
        """Plain values for whatever else decides its records."""
        return None

    @property
    def variables(self) -> list[Any]:
        """The broadcasts and accumulators that reading it may use."""
        return variables_of(self.code)

    def inputs(self, partitions: range) -> Iterable[Input]:
        """What these partitions are made from."""
        return [(parent, partitions) for parent in self.parents]


class Read(Node):
    """A partition for each split. The splits stay on the leader, and a task carries only its own."""

    paths: Sequence[str] = ()  # as the user named the input
    listing: Any = None  # on the leader, what a save must not replace

    def __init__(
        self, name: str, splits: Sequence[Split], reader: Reader, totals: Mapping[str, int] | None = None
    ) -> None:
        """`totals` are the report's fields for this input, such as `files_in`."""
        super().__init__(name, [], len(splits), reader.form)
        self.splits, self.totals = splits, totals or {}
        self.code = self.reader = reader
        self.sizes: Sequence[int] = getattr(splits, "sizes", None) or [split.size for split in splits]
        self.size = sum(self.sizes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"splits": (), "sizes": (), "listing": None}


class Steps(Node):
    """Narrow steps, run as one pass."""

    def __init__(self, parent: Node, steps: Sequence[Step], wrap: Callable[[Sequence[Step]], Code[Any]]) -> None:
        """`wrap` is `Sealed` or `Live`."""
        super().__init__(" → ".join(step.name for step in steps), [parent], parent.partitions, steps[-1].gives)
        self.depth = parent.depth + len(steps)
        self.spans_partitions = all(step.spans_partitions for step in steps)
        self.code = wrap(steps)


class Combined(Node):
    """Each partition is made from whole partitions of the parents, wherever those lie."""

    def __init__(
        self,
        name: str,
        parents: Sequence[Node],
        sources: Sequence[Sequence[tuple[int, range]]],
        combine: Callable[..., Iterator[Any]] | None = None,
    ) -> None:
        """`sources` gives each partition's inputs, as a place in `parents` and some of that parent's partitions.

        They follow each other, unless `combine` is given: that gets a function for each, which opens its records.
        """
        super().__init__(name, parents, len(sources), Form.RECORDS if combine else common_form(parents))
        self.sources, self.combine = sources, combine

    @property
    def options(self) -> object:
        return self.name, self.sources

    def inputs(self, partitions: range) -> Iterable[Input]:
        return [(self.parents[place], some) for at in partitions for place, some in self.sources[at]]


def coalesced(parent: Node, partitions: int) -> Combined:
    """Consecutive partitions joined, so that there are `partitions` of them."""
    bounds = [at * parent.partitions // partitions for at in range(partitions + 1)] if partitions else []
    return Combined("coalesce", [parent], [[(0, range(*ends))] for ends in itertools.pairwise(bounds)])


class Union(Node):
    """One parent's partitions, and then the next one's."""

    def __init__(self, parents: Sequence[Node]) -> None:
        super().__init__("union", parents, sum(parent.partitions for parent in parents), common_form(parents))
        self.depth = max(parent.depth + (not isinstance(parent, Union)) for parent in parents)
        self._operands = vars(self).pop("parents")

    @cached_property
    def parents(self) -> list[Node]:  # type: ignore[override]
        """Unions of unions are flattened, and only when they are read, so that building one in a loop is linear."""
        found, waiting = [], self._operands[::-1]
        while waiting:
            if isinstance(node := waiting.pop(), Union):
                waiting += node._operands[::-1]
            else:
                found.append(node)
        return found

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate((parent.partitions for parent in self.parents), initial=0))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"parents": self.parents, "_operands": []}

    def inputs(self, partitions: range) -> Iterator[Input]:
        start = partitions.start
        while start < partitions.stop:
            place = bisect_right(self._starts, start) - 1
            first, end = self._starts[place], min(self._starts[place + 1], partitions.stop)
            yield self.parents[place], range(start - first, end - first)
            start = end


def common_form(nodes: Sequence[Node]) -> Form:
    forms = {node.form for node in nodes}
    return forms.pop() if len(forms) == 1 else Form.RECORDS if Form.RECORDS in forms else Form.COLUMNS


class Stored(Node):
    """A node that a stage of its own computes, and the ranks keep."""

    _enabled = True
    is_final = False  # it is computed whole, and then forgets its parent
    folder: str | None = None  # where a copy that outlives the ranks is kept
    holding: Any = None  # what the leader knows of its data

    def __init__(self, name: str, parent: Node, partitions: int, form: Form, phase: str, once: bool) -> None:
        """`phase` names the stage in reports. `once` promises that one stage reads it, which may then free it early."""
        super().__init__(name, [parent], partitions, form)
        self.phase, self.once = phase, once
        self.depth = 0

    @property
    def enabled(self) -> bool:
        """If not, it is read through, and what it held counts no more."""
        return self._enabled

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        self._enabled = enabled
        if self.holding and not enabled:
            self.holding.done = []

    def alone(self) -> Self:
        """A copy for the ranks, without what lies behind it."""
        twin = copy.copy(self)
        twin.parents, twin.holding = [], None
        return twin


class Cache(Stored):
    """The parent's partitions, each kept where it was computed."""

    def __init__(
        self, name: str, parent: Node, phase: str = "cache", once: bool = False, form: Form | None = None
    ) -> None:
        form = form or parent.form
        super().__init__(name, parent, parent.partitions, form if form is Form.PAIRS else Form.COLUMNS, phase, once)
        self.partitioner = parent.partitioner


class Layout(NamedTuple):
    """How a shuffle's partitions map to buckets: the units that are sent, stored and grouped.

    Few partitions are each cut into `fanout` buckets, which fit the processor's cache. Many partitions share
    buckets, `span` to each, so that the number of blocks follows the bytes.
    """

    partitions: int
    fanout: int = 1
    span: int = 1
    together: int = 1  # consecutive buckets that go to one rank

    @staticmethod
    def of(partitions: int, ranks: int, size: int = 0) -> "Layout":
        """Give the `size` of the data unless each partition must keep its records in input order."""
        most = ranks * _BUCKETS_PER_RANK
        fanout = max(1, min(most, size // _INPUT_PER_BUCKET) // partitions)
        return Layout(partitions, fanout, -(-partitions // most), fanout)

    @property
    def buckets(self) -> int:
        return -(-self.partitions * self.fanout // self.span)

    def buckets_of(self, partition: int) -> range:
        return range(partition * self.fanout // self.span, -(-(partition + 1) * self.fanout // self.span))

    def owner(self, bucket: int, ranks: int) -> int:
        return bucket // self.together % ranks

    def flattened(self) -> "Layout":
        """The same buckets on the same ranks, each a partition of its own, and so a task."""
        return self._replace(partitions=self.partitions * self.fanout, fanout=1)


class ByHash(NamedTuple):
    """Routes by the engine's hash of the key."""


class ByFunction(NamedTuple):
    """Routes by the user's function of the key, modulo the partitions."""

    function: Code[Callable[[Any], int]]


class ByColumn(NamedTuple):
    """The keys, or the values, are the partitions' numbers."""

    side: str = "keys"


class ByRange(NamedTuple):
    """Routes by ranges of keys, cut at a sample. The parent must be a Cache of pairs."""

    descending: bool = False


Routing = ByHash | ByFunction | ByColumn | ByRange


class Shuffle(Stored):
    """The parent's pairs, each in the partition that `routing` gives it, in input order."""

    def __init__(
        self,
        name: str,
        parent: Node,
        layout: Layout,
        routing: Routing = ByHash(),  # noqa: B008
        combiner: Code[Callable[[], Any]] | None = None,
        phase: str = "map",
        once: bool = False,
    ) -> None:
        """`combiner` opens to a function that makes an Aggregator, which shrinks a task's output before it moves."""
        super().__init__(name, parent, layout.partitions, Form.PAIRS, phase, once)
        if isinstance(routing, ByFunction) and layout.span > 1:  # the function is not asked twice about a key
            layout = Layout(layout.partitions, together=layout.span)
        self.layout, self.routing, self.combiner = layout, routing, combiner
        self.function = routing.function if isinstance(routing, ByFunction) else None

    @property
    def variables(self) -> list[Any]:
        return variables_of(self.combiner) + variables_of(self.function)

    def inputs(self, partitions: range) -> Iterable[Input]:
        return [(parent, range(parent.partitions)) for parent in self.parents]

    @property
    def options(self) -> object:
        return self.layout[:3], type(self.routing).__name__, () if self.function else self.routing


class Reduce(Node):
    """What a function makes of each bucket of some shuffles that have one layout and routing."""

    def __init__(self, name: str, parents: Sequence[Shuffle], code: Code[Callable[..., Any]], form: Form) -> None:
        """`code` opens to `function(piles, task, consume)`, with a pile for each parent, which yields in `form`.

        With `consume` it may empty the piles. Any PAIRS that it yields must have keys from the piles.
        """
        super().__init__(name, parents, parents[0].partitions, form)
        self.partitioner = parents[0].partitioner
        self.code = code


class Plan(NamedTuple):
    """What a door asks of the runner: some partitions of a node, written to a sink."""

    node: Node
    sink: Sink
    phase: str = "write"
    partitions: Ranges | None = None  # None is all of them


def variables_of(code: object) -> list[Any]:
    return getattr(code, "variables", [])


def is_stored(node: Node) -> bool:
    return isinstance(node, Stored) and node.enabled


def leaves(node: Node, partitions: range) -> Iterator[Input]:
    """The splits and the stored partitions that reading these partitions comes down to."""
    waiting = [(node, partitions)]
    while waiting:
        node, partitions = waiting.pop()
        if isinstance(node, Read) or is_stored(node):
            yield node, partitions
        else:
            waiting += reversed(list(node.inputs(partitions)))


def lineage(roots: Iterable[Node], ends_at: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """The roots and their ancestors, each once, but none behind a node at which the walk `ends_at`."""
    waiting, seen = list(roots), set()
    while waiting:
        node = waiting.pop()
        if node.id not in seen:
            seen.add(node.id)
            yield node
            if not ends_at(node):
                waiting += reversed(node.parents)


def pruned(node: Node, copies: dict[int, Node] | None = None) -> Node:
    """A copy of the part of the graph that one stage runs: up to the stored nodes that it reads."""
    copies = {} if copies is None else copies
    if node.id not in copies:
        copies[node.id] = twin = node.alone() if isinstance(node, Stored) else copy.copy(node)
        twin.parents = [] if is_stored(node) else [pruned(parent, copies) for parent in node.parents]
    return copies[node.id]
