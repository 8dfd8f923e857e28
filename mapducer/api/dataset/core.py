"""The few primitives from which every dataset operation is derived."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Generic, Protocol, Self, TypeVar
from weakref import WeakSet

from mapducer.api.dataset.storage_level import StorageLevel
from mapducer.base.errors import UsageError, brief
from mapducer.base.units import parse_count
from mapducer.plan.actions import Action
from mapducer.plan.code import Live, Sealed
from mapducer.plan.interfaces import Form, Task
from mapducer.plan.nodes import ByColumn, Cache, Layout, Node, Partitioner, Plan, Shuffle, Steps, is_stored
from mapducer.plan.reductions import side_step
from mapducer.plan.steps import Step
from mapducer.runtime.runner import Runner
from mapducer.storage import columns
from mapducer.storage.pairs import Pairs

T = TypeVar("T")

# A longer chain of fused steps is stored part-way, so that no lineage can overflow the stack.
_DEEPEST = 48


class BadValue(UsageError, ValueError):
    """Raised where PySpark raises ValueError."""


class Owner(Protocol):
    """What a dataset needs of its Context."""

    _runner: Runner
    _datasets: "WeakSet[Any]"
    _numbers: Iterator[int]

    def _checkpoint_folder(self) -> str: ...

    def _seed_or_random(self, seed: int | None) -> int: ...

    def _run(self, plan: Plan) -> None: ...


class Core(Generic[T]):
    """Either a node of the plan, or a narrow step on another dataset.

    As in PySpark, a step's function is sealed, with the values that it captures, when a shuffle, a
    cache, a union or an action is applied.
    """

    _name: str | None

    def __init__(self, context: Owner, node: Node | None) -> None:
        self.context = context
        """The Context that made it."""
        self._node = node
        self._ranks = context._runner.ranks
        self._pending: tuple[Self, Step] | None = None
        self._depth = node.depth if node else 0
        self._partitions = node.partitions if node else 0
        self.partitioner: Partitioner | None = node.partitioner if node else None
        """How its pairs are laid out by key, or None. Datasets with equal partitioners meet without a shuffle."""
        self._cache: Cache | None = None
        self._level = StorageLevel.NONE
        self._id, self._name = next(context._numbers), None
        context._datasets.add(self)

    def __reduce__(self) -> Any:
        raise UsageError("a dataset cannot be used inside another's function; collect and broadcast it, or use join")

    def getNumPartitions(self) -> int:
        """The number of partitions. Nothing is computed."""
        return self._partitions

    def id(self) -> int:
        """A number that no other dataset of its Context has."""
        return self._id

    def name(self) -> str | None:
        """What `setName` was given."""
        return self._name

    def setName(self, name: str) -> Self:
        """Give this dataset a `name` of your own, and return it."""
        self._name = name
        return self

    def __repr__(self) -> str:
        return f"<RDD {self._name or self._id}: {self._partitions} partitions>"

    def _of(self, node: Node) -> Self:
        return type(self)(self.context, node)

    def _with(self, step: Step, keeps_keys: bool = False) -> Self:
        parent = self._of(self._sealed()) if self._depth >= _DEEPEST else self
        child = type(self)(self.context, None)
        child._pending = parent, step
        child._depth, child._partitions = parent._depth + 1, parent._partitions
        child.partitioner = self.partitioner if keeps_keys else None
        return child

    def _then(
        self, name: str, function: Callable[[Iterator[Any], Task], Iterable[Any]], keeps_keys: bool = False
    ) -> Self:
        """A step over each partition's records."""
        return self._with(Step(name, function), keeps_keys)

    def _each(self, kind: str, function: Any = None, keeps_keys: bool = False) -> Self:
        """A step over each record."""
        return self._with(Step.of_records(kind, function), keeps_keys)

    @property
    def _form(self) -> Form:
        return self._pending[1].gives if self._pending else self._node.form  # type: ignore[union-attr]

    def _unstacked(self) -> tuple[Self, list[Step]]:
        """The nearest dataset that is a node, and the steps from there to this one."""
        steps, base = [], self
        while base._pending:
            base, step = base._pending
            steps.append(step)
        return base, steps[::-1]

    def _sealed(self) -> Node:
        """A node for this dataset, with room for more steps on top."""
        base, steps = self._unstacked()
        assert base._node
        node = base._node
        if steps:
            node = Steps(node, steps, Sealed)
            node.partitioner = self.partitioner
        return Cache("long lineage", node) if node.depth >= _DEEPEST else node

    def _sibling(self, other: "Core[Any]") -> Node:
        self._check_sibling(other)
        return other._sealed()

    def _check_sibling(self, other: object) -> None:
        if not isinstance(other, Core) or other.context is not self.context:
            raise UsageError(f"expected a dataset of the same Context, not {brief(other)}")

    def _become(self, node: Node) -> Self:
        self._node, self._pending, self._depth = node, None, node.depth
        return self

    def _moved(self, name: str, partitions: int, addressed: Step) -> Self:
        """`addressed` gives pairs of (partition, record)."""
        shuffle = Shuffle(name, self._with(addressed)._sealed(), Layout.of(partitions, self._ranks), ByColumn())
        return self._of(Steps(shuffle, [side_step("values")], Live))

    def _count_for(self, numPartitions: int | None) -> int:
        return max(1, self._partitions) if numPartitions is None else parse_count("numPartitions", numPartitions, 1)

    def _run(
        self,
        name: str,
        function: Callable[[Iterator[Any]], Any],
        partitions: range | None = None,
        form: Form = Form.RECORDS,
    ) -> list[Any]:
        """`function` of each partition's records."""
        action = Action(name, Sealed(partial(_call, function)), form)
        self.context._run(Plan(self._sealed(), action, name, None if partitions is None else [partitions]))
        return action.results

    def _counts(self, name: str, partitions: range | None = None) -> list[int]:
        """The number of records in each partition."""
        if self._form in (Form.PAIRS, Form.COLUMNS):
            return self._run(name, _rows_in, partitions, self._form)
        return self._run(name, count, partitions)

    def _fetch(self, name: str, partitions: range | None = None) -> list[Any]:
        """The partitions' records, each as it was when it was yielded."""
        blocks = self._run(name, _as_blocks, partitions, Form.COLUMNS)
        records: list[Any] = []
        for block in chain.from_iterable(blocks):
            records += columns.decode(block.to_pairs().keys)
        return records

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> Self:
        """Keep each partition once it is computed: in memory within the budget, and in LMDB past it.

        `storageLevel` changes nothing but what `getStorageLevel` gives.
        """
        if not self._cache:
            parent = self._sealed()
            self._cache = Cache("cache", parent)
            self._cache.depth = parent.depth + 1  # once unpersisted, it is read through
            self._become(self._cache)
        self._cache.enabled, self._level = True, storageLevel
        return self

    def cache(self) -> Self:
        """Keep each partition once it is computed, so that later actions reuse it. The same as `persist()`."""
        return self.persist()

    def unpersist(self, blocking: bool = False) -> Self:
        """Stop keeping the partitions. They are freed at the next action, whatever `blocking` says."""
        if self._cache:
            self._cache.enabled = False
        return self

    @property
    def is_cached(self) -> bool:
        """Whether `cache` or `persist` is in force."""
        return bool(self._cache and self._cache.enabled)

    def getStorageLevel(self) -> StorageLevel:
        """The level that `persist` was given, or `StorageLevel.NONE`."""
        return self._level if self.is_cached else StorageLevel.NONE

    def cleanShuffleDependencies(self, blocking: bool = False) -> None:
        """Has no effect, nor has `blocking`: shuffled data is freed by itself once no dataset needs it."""

    def checkpoint(self) -> None:
        """At the next action, save the data in the checkpoint folder and forget how it was computed."""
        self._make_final("checkpoint", self.context._checkpoint_folder())

    def localCheckpoint(self) -> None:
        """As `checkpoint`, but the data stays with the ranks."""
        self._make_final("localCheckpoint", None)

    def _make_final(self, name: str, folder: str | None) -> None:
        cache = Cache(name, self._sealed())
        cache.is_final, cache.folder = True, folder
        self._become(cache)

    @property
    def is_checkpointed(self) -> bool:
        """Whether `checkpoint` or `localCheckpoint` was called."""
        return isinstance(self._node, Cache) and self._node.is_final

    def isCheckpointed(self) -> bool:
        """Whether an action has saved the data since `checkpoint` or `localCheckpoint` was called."""
        return isinstance(self._node, Cache) and self._node.is_final and self.context._runner.is_stored(self._node)

    def isLocallyCheckpointed(self) -> bool:
        """Whether `localCheckpoint` was called."""
        return isinstance(self._node, Cache) and self._node.is_final and not self._node.folder

    def getCheckpointFile(self) -> str | None:
        """The folder in which `checkpoint` has saved the data, or None."""
        return self._node.folder if isinstance(self._node, Cache) and self.isCheckpointed() else None

    def toDebugString(self) -> bytes:
        """The plan, newest step first. `+-` marks where a stage ends."""
        lines, seen, nodes = [], set(), [(self._sealed(), 0)]
        while nodes:
            node, indent = nodes.pop()
            stored = is_stored(node)
            state = " [stored]" if self.context._runner.is_stored(node) else ""
            lines.append(f"{'   ' * min(indent, 20)}{'+-' if stored else '| '}({node.partitions}) {node.name}{state}")
            if node.id not in seen:
                seen.add(node.id)
                nodes += [(parent, indent + stored) for parent in reversed(node.parents)]
        return "\n".join(lines).encode()


def count(records: Iterable[Any]) -> int:
    return sum(1 for _ in records)


def _rows_in(batches: Iterable[Any]) -> int:
    return sum(map(len, batches))


def _call(function: Callable[[Iterator[Any]], Any], items: Iterator[Any], _: Task) -> Any:
    return function(items)


def _as_blocks(batches: Iterable[Any]) -> list[Any]:
    return [Pairs(column).to_block() for column in batches]
