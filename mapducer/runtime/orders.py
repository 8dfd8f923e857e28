"""What the leader asks of the ranks, and what they answer."""

from typing import Any, NamedTuple

from mapducer.base.errors import TaskError
from mapducer.plan.interfaces import Sink
from mapducer.plan.nodes import Node, Stored
from mapducer.plan.ranges import Ranges
from mapducer.plan.shared import Payload
from mapducer.runtime.report import RankReport
from mapducer.runtime.settings import Settings
from mapducer.runtime.stages import Unit


class Housekeeping(NamedTuple):
    """What is due before a stage."""

    runner: int
    settings: Settings
    dead_nodes: list[tuple[int, Ranges | None]]  # each with the partitions to drop, or None for all
    dead_broadcasts: list[int]
    new_broadcasts: list[Payload]
    check: Sink | None
    is_first: bool  # the ranks may not all have a worker yet


class Order(NamedTuple):
    """One stage. Each rank gets its own tasks beside it."""

    node: Node
    output: Stored | Sink
    name: str
    phase: str
    seed: int
    folder: str | None  # for journals
    skipped: dict[str, str]  # files known to fail
    copies: list[tuple[Unit, int, int]]  # what to copy first, from which rank to which
    shared: list[int]  # the nodes of which every rank needs a copy
    cuts: dict[int, Any]  # the ranges of each sort that it fills or reads, once they are chosen
    stealing: bool
    keeps_inputs: bool
    total: int  # the sizes of the tasks that are computed, and not read back
    in_bytes: bool


class Outcome(NamedTuple):
    """One rank's part in a stage."""

    report: RankReport
    phases: dict[str, float]
    tally: bytes  # pickled, as accumulators may hold the script's own classes
    finished: list[tuple[int, frozenset[str], Any]]  # each task's number, failed files and receipts
    units: dict[int, int]  # the weight of what it now holds
    cuts: Any


def too_many_failures(failed: dict[str, str], allowed: int) -> TaskError:
    """The error for one failed file more than `max_errors`."""
    names = ", ".join(map(repr, list(failed)[:5])) + ", …" * (len(failed) > 5)
    error = TaskError(
        f"{len(failed):,} files failed ({names}), and max_errors is {allowed}. The last:\n{[*failed.values()][-1]}"
    )
    error.located = True
    return error
