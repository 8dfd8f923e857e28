"""The few primitives from which every dataset operation is derived."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from mapducer.api.dataset.nodes import Checkpointed, Kept, Node, Partitioner, Piped, Source, Step, Stored, lineage
from mapducer.api.dataset.session import as_values
from mapducer.api.dataset.shuffles import Moved
from mapducer.base.errors import UsageError, brief
from mapducer.base.units import parse_count
from mapducer.io.output_folder import OutputFolder
from mapducer.runtime.settings import Settings
from mapducer.storage import columns

if TYPE_CHECKING:
    from mapducer.api.dataset.context import Context

# A longer chain of fused steps is stored part-way, so that no lineage can overflow the stack.
_DEEPEST = 48


class BadValue(UsageError, ValueError):
    """Raised where PySpark raises ValueError."""


class Core:
    """Either a node of the plan, or a narrow step on another dataset.

    As in PySpark, a step's function is sealed, with the values that it captures, when a shuffle, a
    cache, a union or an action is applied.
    """

    def __init__(self, context: "Context", node: Node | None) -> None:
        self.context = context
        self.node = node
        self._ranks = context.defaultParallelism
        self._pending: tuple[Core, str, Step] | None = None
        self._depth = node.depth if node else 0
        self._partitions = node.partitions if node else 0
        self.partitioner: Partitioner | None = node.partitioner if node else None
        self._cache: Kept | None = None
        context.driver.datasets.add(self)

    def __reduce__(self) -> Any:
        raise UsageError("a dataset cannot be used inside another's function; collect and broadcast it, or use join")

    def getNumPartitions(self) -> int:
        return self._partitions

    def _of(self, node: Node) -> Self:
        return type(self)(self.context, node)

    def _then(self, name: str, step: Step, keeps_keys: bool = False) -> Self:
        parent = self._of(self._sealed()) if self._depth >= _DEEPEST else self
        child = type(self)(self.context, None)
        child._pending = parent, name, step
        child._depth, child._partitions = parent._depth + 1, parent._partitions
        child.partitioner = self.partitioner if keeps_keys else None
        return child

    def _sealed(self) -> Node:
        """A node for this dataset, with room for more steps on top."""
        names, steps, base = [], [], self
        while base._pending:
            base, name, step = base._pending
            names.append(name)
            steps.append(step)
        assert base.node
        node = Piped(" → ".join(reversed(names)), base.node, steps[::-1], self.partitioner) if steps else base.node
        return Kept("long lineage", node, self._ranks) if node.depth >= _DEEPEST else node

    def _sibling(self, other: "Core") -> Node:
        self._check_sibling(other)
        return other._sealed()

    def _check_sibling(self, other: object) -> None:
        if not isinstance(other, Core) or other.context is not self.context:
            raise UsageError(f"expected a dataset of the same Context, not {brief(other)}")

    def _become(self, node: Node) -> Self:
        self.node, self._pending, self._depth = node, None, node.depth
        return self

    def _moved(self, name: str, partitions: int, addressed: Step) -> Self:
        """`addressed` gives pairs of (partition, record)."""
        return self._of(Moved(name, [self._then(name, addressed)._sealed()], partitions, self._ranks))

    def _count_for(self, numPartitions: int | None) -> int:
        return max(1, self._partitions) if numPartitions is None else parse_count("numPartitions", numPartitions, 1)

    def _run(
        self, name: str, function: Callable[[Iterator[Any]], Any], partitions: Iterable[int] | None = None
    ) -> list[Any]:
        """`function` of each partition's records."""
        return self._run_numbered(name, lambda _, records: function(records), partitions)

    def _run_numbered(
        self, name: str, function: Callable[[int, Iterator[Any]], Any], partitions: Iterable[int] | None = None
    ) -> list[Any]:
        numbers = range(self._partitions) if partitions is None else partitions
        return self.context.driver.run(self._sealed(), name, function, numbers)

    def _fetch(self, name: str, partitions: Iterable[int] | None = None) -> list[Any]:
        """The partitions' records, each as it was when it was yielded."""
        blocks = self._run(name, lambda records: [pairs.to_block() for pairs in as_values(records)], partitions)
        records: list[Any] = []
        for block in chain.from_iterable(blocks):
            records += columns.decode(block.to_pairs().values)
        return records

    def _refuse_to_replace_input(self, output: OutputFolder) -> None:
        for node in lineage([self._sealed()]):
            if isinstance(node, Source) and node.listing:
                node.listing.refuse_to_overlap(output.name, Settings())

    def persist(self, storageLevel: object = None) -> Self:
        """Keep each partition once it is computed: in memory within the budget, and in LMDB past it."""
        if not self._cache:
            parent = self._sealed()
            self._cache = Kept("cache", parent, self._ranks)
            self._cache.depth = parent.depth + 1  # once unpersisted, it is read through
            self._become(self._cache)
        self._cache.enabled = True
        return self

    def cache(self) -> Self:
        return self.persist()

    def unpersist(self, blocking: bool = False) -> Self:
        if self._cache:
            self._cache.enabled = False
        return self

    @property
    def is_cached(self) -> bool:
        return bool(self._cache and self._cache.enabled)

    def checkpoint(self) -> None:
        """At the next action, save the data in the checkpoint folder and forget how it was computed."""
        self._become(Checkpointed(self._sealed(), self._ranks, self.context.checkpoint_folder()))

    def localCheckpoint(self) -> None:
        """As `checkpoint`, but the data stays with the ranks."""
        self._become(Checkpointed(self._sealed(), self._ranks, None))

    def isCheckpointed(self) -> bool:
        return isinstance(self.node, Checkpointed) and not self.node.parents

    def toDebugString(self) -> bytes:
        """The plan, newest step first. `+-` marks where a stage ends."""
        lines, seen, nodes = [], set(), [(self._sealed(), 0)]
        while nodes:
            node, indent = nodes.pop()
            stored = isinstance(node, Stored) and node.enabled
            state = " [stored]" if isinstance(node, Stored) and node.is_complete else ""
            lines.append(f"{'   ' * min(indent, 20)}{'+-' if stored else '| '}({node.partitions}) {node.name}{state}")
            if node.id not in seen:
                seen.add(node.id)
                nodes += [(parent, indent + stored) for parent in reversed(node.parents)]
        return "\n".join(lines).encode()
