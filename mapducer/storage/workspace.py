"""The memory and disk that one rank works in."""

from collections.abc import Callable

from mapducer.storage.budget import Budget
from mapducer.storage.spool import Spool


class Workspace:
    """What grouping, sorting and joining need of a rank."""

    def __init__(self, budget: Budget, spool: Spool) -> None:
        self.budget, self.spool = budget, spool

    def tick(self, done: Callable[[], int] | None = None) -> None:
        """Call between batches, so that the rank can answer others and notice a failure.

        `done` tells how many bytes of the split in hand have been read.
        """
