"""The real scheduler, exchange and failure code on a simulated cluster. Run it for the table in docs/scaling.md."""

import sys
from collections import Counter
from contextlib import closing
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
from simulated_world import Network

from mapducer.runtime.schedule import Queue, Task, scatter
from mapducer.shuffle import outboxes
from mapducer.shuffle.exchange import Exchange
from mapducer.storage import allocators
from mapducer.storage.budget import Budget
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Spool
from mapducer.storage.workspace import Workspace

ROW_BYTES = 16
# Nodes, ranks on each, and a rank's tasks and rows.
CASES = [(4, 4, 4, 250_000), (4, 4, 256, 250_000), (4, 4, 4, 2_000_000), (1, 32, 2, 32_000), (8, 32, 2, 32_000)]
CASES += [(32, 32, 2, 32_000)]


class Shuffled(NamedTuple):
    network: Network
    data_peers: int  # the most that any rank has
    blocks: int
    tasks_taken: int


def output_of(task, rows, buckets):
    """Keys are buckets, and values are places in the sequential program's output."""
    return np.random.default_rng(task).integers(0, buckets, rows), task * rows + np.arange(rows)


def digest(keys, values, buckets):
    """For each bucket, a number that depends on its values and on their order."""
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    places = 1 + np.arange(len(keys)) - keys.searchsorted(keys)
    sums = np.zeros(buckets, np.int64)
    np.add.at(sums, keys, values * places)
    return sums


def shuffle(nodes, ranks_on_node, tasks_per_rank, rows_per_rank, buckets_per_rank, memory=1 << 30):
    """Schedule tasks, exchange their output, and compare every bucket with the sequential program's."""
    network, size = Network.of(nodes, ranks_on_node), nodes * ranks_on_node
    tasks, buckets, rows = size * tasks_per_rank, size * buckets_per_rank, rows_per_rank // tasks_per_rank
    owners, data_pairs = np.arange(buckets) % size, set()

    def work(world):
        def noting_post(rank, topic, body=None):
            if topic.endswith(" data"):
                data_pairs.add(frozenset([world.rank, rank]))
            post(rank, topic, body)

        post, world.post = world.post, noting_post
        space = Workspace(Budget(memory), Spool(memory, None))
        queue = Queue(world, world.scatter(None if world.rank else scatter(list(map(Task, range(tasks))), size)))
        exchange = Exchange(space, world, owners, eager=True)
        with closing(space.spool):
            with exchange.running(), world.attending(queue.attend):
                for task in queue:
                    pairs = Pairs(*map(pa.array, output_of(task.number, rows, buckets)))
                    exchange.write(task.number, [pairs], lambda pairs: pairs.keys.to_numpy())
                    network.pause(world.rank)
                world.barrier()
            blocks = sum(len(pile.entries) for pile in exchange.piles.values())
            mine = Pairs.concat(pairs for pile in exchange.piles.values() for pairs in pile.consume())
        keys, values = mine.keys.to_numpy(), mine.values.to_numpy()
        assert (keys % size == world.rank).all()
        return world.gather((digest(keys // size, values, buckets_per_rank), blocks, queue.taken))

    untune = allocators.tune_for(Budget(memory))  # Arrow's own allocator keeps a heap for each thread
    with mock.patch.object(outboxes, "_SLOW_LINK", 0):  # compression goes by the clock, and counts must repeat
        gathered = network.run(work)[0]
    untune()
    assert isinstance(gathered, list), gathered
    digests, blocks, taken = zip(*gathered)
    expected, counts = np.zeros(buckets, np.int64), np.zeros(buckets, np.int64)
    for first in range(0, tasks, 64):
        outputs = [output_of(task, rows, buckets) for task in range(first, min(first + 64, tasks))]
        keys, values = map(np.concatenate, zip(*outputs))
        expected += digest(keys, values, buckets)
        np.add.at(expected, keys, values * counts[keys])
        counts += np.bincount(keys, minlength=buckets)
    assert (np.array(digests).T.ravel() == expected).all()
    peers = Counter(rank for pair in data_pairs for rank in pair)
    return Shuffled(network, max(peers.values()), sum(blocks), sum(taken))


def fail_everywhere(nodes, ranks_on_node):
    network = Network.of(nodes, ranks_on_node)
    errors = network.run(lambda world: 1 / 0)
    assert len(set(map(str, errors))) == 1 and "ZeroDivisionError" in str(errors[0])
    return network


def sent(counts):
    """The mean and the most for a rank."""
    totals = Counter()
    for (sender, _), count in counts.items():
        totals[sender] += count
    return totals.total() / len(totals), max(totals.values())


def main():
    print("| ranks | nodes | tasks | MB a rank | data peers | messages | bytes sent | between nodes | blocks |")
    print("|--:" * 9 + "|")
    for nodes, on_node, tasks, rows in CASES:
        size, data = nodes * on_node, nodes * on_node * rows * ROW_BYTES
        network, peers, blocks, _ = shuffle(nodes, on_node, tasks, rows, buckets_per_rank=8)
        cells = [f"{size:,}", nodes, f"{size * tasks:,}", f"{data / size / 1e6:.2g}", peers]
        cells += ["{:.0f} / {}".format(*sent(network.messages)), f"{network.bytes.total() / data:.2f}"]
        print("|", " | ".join(map(str, [*cells, f"{network.bytes_between_nodes() / data:.2f}", blocks // size])), "|")
        sys.stdout.flush()
    (idle := Network.of(32, 32)).run(lambda world: None)
    for name, network in {"A run that does nothing": idle, "An error on every rank": fail_everywhere(32, 32)}.items():
        mean, most = sent(network.messages)
        print(f"{name}, at 1,024 ranks: {mean:.1f} messages a rank, and {most} from the busiest.")


if __name__ == "__main__":
    main()
