"""Where the leader's orders arrive on a rank. The worker, and with it numpy and Arrow, loads with the first."""

from typing import TYPE_CHECKING

from mapducer.base.loading import load
from mapducer.cluster import exits
from mapducer.cluster.world import World
from mapducer.runtime.orders import Housekeeping, Order, Outcome
from mapducer.runtime.schedule import Task

if TYPE_CHECKING:
    from mapducer.runtime.worker import Worker

_workers: dict[int, "Worker"] = {}


def carry_out(chores: Housekeeping, order: Order, world: World, tasks: list[Task]) -> list[Outcome]:
    """Collective. Rank 0 gets every rank's outcome."""
    if chores.is_first:
        dismiss(chores.runner, world)
        _workers[chores.runner] = load("mapducer.runtime.worker").Worker(world, chores.settings)
    return world.gather(_workers[chores.runner].run(world, chores, order, tasks))


def dismiss(runner: int, _: World) -> None:
    """Free all that this rank holds for a runner."""
    if worker := _workers.pop(runner, None):
        worker.close()


def _dismiss_all() -> None:
    """A kid whose supervisor was killed gets no order to."""
    while _workers:
        _workers.popitem()[1].close()


exits.at_exit(_dismiss_all)
