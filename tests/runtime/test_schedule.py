"""Every task runs exactly once, at whatever moments the answering thread gives tasks away."""

import random
from collections import Counter

import pytest
from simulated_world import Network

from mapducer.runtime.schedule import Queue, Task, scatter


class Preempted:
    """A queue's lock, before and after which other ranks, and this rank's answering thread, may get to run."""

    def __init__(self, network, world, queue):
        self.network, self.world, self.queue = network, world, queue
        self.answering = self.was_busy = False

    def attend(self):
        self.answering = True
        self.queue.attend()
        self.answering = False

    def let_others_run(self):
        while self.network.random.random() < 0.5:
            self.network.pause(self.world.rank)
            self.world.attend()

    def __enter__(self):
        if not self.answering:
            # The thread may have taken the lock earlier, and so not have seen what was written without it.
            busy, self.queue._busy = self.queue._busy, self.was_busy
            self.let_others_run()
            self.queue._busy = busy

    def __exit__(self, *_):
        if not self.answering:
            self.was_busy = self.queue._busy
            self.let_others_run()


def tasks_run(seed, ranks, shares):
    network = Network.of(1, ranks, seed)

    def work(world):
        queue, ran = Queue(world, shares[world.rank]), []
        queue._lock = lock = Preempted(network, world, queue)
        with world.attending(lock.attend):
            for task in queue:
                ran.append(task)
                lock.let_others_run()
            world.barrier()
        return ran

    return network.run(work)


@pytest.mark.parametrize("ranks", [2, 3, 5, 18])
def test_no_task_is_lost_or_run_twice(ranks):
    for seed in range(500 // ranks):
        draw = random.Random(seed)
        shares = [[] for _ in range(ranks)]
        for number in range(count := draw.randrange(4 * ranks)):
            rank = draw.choice([0, 1, draw.randrange(ranks)])
            shares[rank].append(Task(number, rank=rank if draw.random() < 0.1 else None))
        results = tasks_run(seed, ranks, shares)
        assert sorted(task.number for ran in results for task in ran) == list(range(count)), seed
        assert all(task.rank in (None, rank) for rank, ran in enumerate(results) for task in ran)


def test_one_ranks_tasks_spread_to_ranks_that_are_not_its_neighbours():
    results = tasks_run(0, 40, [list(map(Task, range(2000)))] + [[]] * 39)
    assert sum(map(bool, results)) > 20


def test_scatter_evens_out_sizes_around_pinned_tasks():
    tasks = [Task(0, 100, rank=1), *(Task(number, 10) for number in range(1, 21))]
    shares = scatter(tasks, 3)
    assert Counter(task for share in shares for task in share) == Counter(tasks) and tasks[0] in shares[1]
    assert max(sum(task.size for task in share) for share in shares) <= 110
