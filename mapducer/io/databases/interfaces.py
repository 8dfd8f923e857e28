"""What a flow needs of a database, besides what the runner does."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from mapducer.base.units import MIB
from mapducer.plan.interfaces import Form, Sink
from mapducer.plan.nodes import Layout, Node

_ASSUMED_SIZE = 16 * MIB  # a bucket that turns out too big is split again


class Wanted(enum.Enum):
    """What a transform needs of the value."""

    NOTHING = enum.auto()
    NUMBER = enum.auto()  # which may come multiplied by a power of ten
    ANYTHING = enum.auto()


class Shard(NamedTuple):
    """A split of a database. Nothing tells how big it is, or whether it has changed."""

    work: Any = None
    size: int = MIB
    identity: None = None
    paths: Sequence[str] = ()


class RowSource(ABC):
    """Made on the leader, where it looks at the database."""

    scale: int | None = None  # values are decimals, which come as ints this many places too big
    example: tuple[Any, Any] = ("", 0)  # a row with the types of the real ones
    keys_may_be_null = False

    @abstractmethod
    def rows(self, ranks: int) -> Node:
        """A node of (key, value) pairs."""


class RowSink(Sink):
    form = Form.PAIRS
    surveys = True  # so nothing is written until the whole result is known

    def input(self, results: Node, ranks: int) -> Node:
        """The node whose partitions it is to be given, for a node of results."""
        return results


def layout(ranks: int) -> Layout:
    """For a shuffle of rows or names, with a partition for each bucket."""
    return Layout.of(ranks, ranks, _ASSUMED_SIZE).flattened()
