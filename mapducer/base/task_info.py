"""`task()`: where the running function is."""

from collections.abc import Iterator
from contextlib import contextmanager


class TaskInfo:
    """Where a function is running. Outside a job every number is 0."""

    rank = 0
    """This process's number in the job."""
    local_rank = 0
    """Its number among the ranks of its node: use it to choose a GPU."""
    attempt = 0
    """0, or how many times this task has been tried before."""
    start = 0
    """The byte offset in its file of the split that is being read."""

    @property
    def partition(self) -> int:
        """The number of the partition, or of the split, that is being read."""
        return 0

    def __repr__(self) -> str:
        return f"<task on rank {self.rank}: partition {self.partition}, attempt {self.attempt}>"


_current = TaskInfo()


def task() -> TaskInfo:
    """The running task's `rank`, `local_rank`, `partition`, `attempt` and `start`. Call it inside your function."""
    return _current


@contextmanager
def running(info: TaskInfo) -> Iterator[None]:
    global _current
    before, _current = _current, info
    try:
        yield
    finally:
        _current = before
