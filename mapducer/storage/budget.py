"""One rank's memory budget, and the share of it that each part of the engine may use."""

from dataclasses import dataclass

from mapducer.base import machine
from mapducer.base.units import KIB, MIB


@dataclass(frozen=True)
class Budget:
    total: int
    origin: str = "the memory option"

    @staticmethod
    def share_of_node(ranks_on_node: int) -> "Budget":
        """Half of the node's limit is left to user code, the interpreters and the page cache."""
        limit, origin = machine.node_memory()
        return Budget(limit // 2 // ranks_on_node, origin)

    @property
    def spool(self) -> int:
        """Blocks kept in memory: half, less what messages and LMDB's maps take at any budget."""
        return max(self.total // 4, self.total // 2 - 16 * MIB)

    @property
    def chunk(self) -> int:
        """Records routed at a time. The cap keeps them in the processor's cache."""
        return _between(16 * KIB, self.total // 4, 4 * MIB)

    @property
    def round(self) -> int:
        """Bytes sent, and bytes received, in one round of the exchange."""
        return _between(64 * KIB, self.total // 4, 4 * MIB)

    @property
    def bucket(self) -> int:
        """Records grouped or sorted at a time. Working on them takes about three times as much."""
        return _between(_between(32 * KIB, 2 * self.total, 20 * MIB), self.total // 6, 128 * MIB)

    @property
    def objects(self) -> int:
        """One key's values as Python objects, while a bucket is in memory."""
        return max(self.total // 2, 32 * MIB)

    @property
    def window(self) -> int:
        """Records combined at a time on the map side."""
        return self.bucket // 4


def _between(least: int, size: int, most: int) -> int:
    return max(least, min(size, most))
