"""The exchange alone: every row reaches its bucket's owner in order, at a cost that follows the bytes."""

import random
import socket
from collections import defaultdict
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from launchers import my_rank
from simulated_world import Network

from mapducer import MapducerError
from mapducer.base import tally
from mapducer.cluster.teams import team_for_call
from mapducer.shuffle import outboxes
from mapducer.shuffle.exchange import Exchange
from mapducer.storage import columns
from mapducer.storage.budget import Budget
from mapducer.storage.pairs import Pairs
from mapducer.storage.spool import Spool
from mapducer.storage.workspace import Workspace

KIB, MIB = 1 << 10, 1 << 20


def workspace(memory):
    return Workspace(Budget(memory), Spool(memory // 2, None))


def by_key(pairs):
    return pairs.keys.to_numpy()


def as_pairs(rows):
    return Pairs(columns.encode([key for key, _ in rows]), columns.encode([value for _, value in rows]))


def as_rows(batches):
    return [row for pairs in batches for row in zip(columns.decode(pairs.keys), columns.decode(pairs.values))]


def random_tasks(draw, buckets):
    """Batches of (bucket, value) by task: empty, tiny and big ones, skewed or not, with several types of value."""
    tasks = {}
    for task in draw.sample(range(2**31), draw.choice([0, 3, 40])):
        hot, width = draw.choice([0, 0.9]), draw.choice([0, 1, 1, 300])
        tasks[task] = [
            [
                (0 if draw.random() < hot else draw.randrange(buckets), f"{task} {batch} {row}" * width or row)
                for row in range(draw.choice([0, 1, 30, 300 if width < 300 else 40]))
            ]
            for batch in range(draw.randrange(4))
        ]
    return tasks


def exchanged(world, memory, owners, tasks, eager):
    """This rank's buckets. Tasks run on scattered ranks, out of order, and if they may, fail once first."""

    def failing(batches):
        yield from batches
        raise KeyError

    space = workspace(memory)
    with closing(space.spool):
        exchange = Exchange(space, world, owners, eager)
        with exchange.running():
            for task in list(tasks)[world.rank :: world.size]:
                if not eager:
                    with pytest.raises(KeyError):
                        exchange.write(task, failing(map(as_pairs, tasks[task])), by_key)
                exchange.write(task, map(as_pairs, tasks[task]), by_key)
        buckets = {bucket: as_rows(pile) for bucket, pile in exchange.piles.items()}
        for bucket, pile in exchange.piles.items():
            assert owners[bucket] == world.rank and pile.rows == len(buckets[bucket])
            assert set(as_rows(pile.sample(2))) <= set(buckets[bucket])
            assert as_rows(pile.consume()) == buckets[bucket] and not pile.rows
        assert space.spool._memory_size == 0
    return buckets


def sequential(tasks):
    buckets = defaultdict(list)
    for task in sorted(tasks):
        for batch in tasks[task]:
            for row in batch:
                buckets[row[0]].append(row)
    return buckets


def united(results):
    assert not [result for result in results if isinstance(result, Exception)]
    return {bucket: rows for result in results for bucket, rows in result.items()}


@pytest.mark.parametrize("seed", range(40))
def test_buckets_hold_what_a_sequential_program_would_put_there(seed):
    draw = random.Random(seed)
    hosts = [draw.choice("abcd"[: 1 + seed % 4]) for _ in range(draw.choice([1, 2, 5, 11]))]
    owners = [draw.randrange(len(hosts)) for _ in range(draw.choice([1, 3, 50, 400]))]
    tasks, memory = random_tasks(draw, len(owners)), draw.choice([16 * KIB, 256 * KIB, 64 * MIB])
    results = Network(hosts, seed).run(lambda world: exchanged(world, memory, owners, tasks, eager=seed % 3 > 0))
    assert united(results) == sequential(tasks)


def test_real_ranks_give_the_same(launcher):
    tasks = {task: [[(row * row % 7, f"{task} {row}" * 40) for row in range(task * 300)]] for task in range(12)}

    def job():
        def work(world):
            return [world.gather(exchanged(world, size, [0, 2, 1, 1, 0], tasks, True)) for size in (MIB, 64 * MIB)]

        socket.gethostname = lambda: f"node{my_rank() // 2}"  # so that under MPI some rows are passed on
        with team_for_call() as team:
            return [united(results) == sequential(tasks) for results in team.run(work, 3)]

    assert launcher.returned(3, job)[0] == [True, True]


def test_a_bucket_bigger_than_memory_is_put_in_order_from_shuffled_crumbs():
    tasks = {task: [[(0, f"{task} {row}") for row in range(40)]] for task in random.Random(1).sample(range(900), 900)}
    assert united(Network(["a"]).run(lambda world: exchanged(world, 16 * KIB, [0], tasks, True))) == sequential(tasks)


def numbers(count, buckets, seed):
    keys = np.random.default_rng(seed).integers(0, buckets, count)
    return Pairs(pa.array(keys), pa.array(np.arange(count)))


def test_blocks_follow_the_bytes_and_not_the_tasks():
    def blocks(tasks):
        def work(world):
            exchange = Exchange(workspace(64 * MIB), world, [bucket % 2 for bucket in range(128)], eager=True)
            with exchange.running():
                for task in range(world.rank, tasks, 2):
                    exchange.write(task, [numbers(1_000_000 // tasks, 128, task)], by_key)
            return sum(len(pile.entries) for pile in exchange.piles.values())

        network = Network.of(1, 2)
        return sum(network.run(work)), network.messages.total()

    (few_blocks, few_messages), (many_blocks, many_messages) = blocks(2), blocks(1000)
    assert many_blocks <= 2 * few_blocks <= 2 * 16_000_000 // (16 * KIB)
    assert many_messages <= 3 * few_messages


def test_rows_move_while_the_task_runs_and_a_busy_peer_holds_up_only_a_window():
    network = Network.of(1, 2)

    def work(world):
        def batches():
            for seed in range(12):
                yield numbers(262_144, 1, seed)
            in_flight.append(network.bytes[1, 0])

        space = workspace(16 * MIB)
        exchange = Exchange(space, world, [0], eager=True)
        with closing(space.spool), exchange.running():
            if world.rank:
                exchange.write(0, batches(), by_key)
        return exchange.piles[0].rows

    in_flight = []
    assert network.run(work) == [12 * 262_144, 0]
    assert 4 * MIB < in_flight[0] < 13 * MIB


@pytest.mark.parametrize(
    ("hosts", "slow", "compressed"), [("ab", True, True), ("ab", False, False), ("aa", True, False)]
)
def test_only_a_slow_link_between_nodes_gets_compressed_data(monkeypatch, hosts, slow, compressed):
    monkeypatch.setattr(outboxes, "_SLOW_LINK", 1e15 if slow else 1)
    tasks = {0: [[(0, f"row {row}" * 20) for row in range(20_000)]]}
    network = Network(list(hosts))
    assert united(network.run(lambda world: exchanged(world, 256 * KIB, [1], tasks, True))) == sequential(tasks)
    assert (network.bytes.total() < 1_500_000) == compressed


def test_a_rank_that_cannot_store_what_arrives_fails_the_job_and_everything_is_freed():
    def work(world):
        space = spaces[world.rank]
        if world.rank == 3:
            space.spool.put = lambda block: 1 / 0
        exchange = Exchange(space, world, range(6), eager=True)
        with exchange.running():
            if world.rank != 3:
                exchange.write(world.rank, [numbers(200_000, 6, seed) for seed in range(3)], by_key)

    spaces = [workspace(64 * MIB) for _ in range(6)]
    for error in Network.of(2, 3).run(work):
        assert isinstance(error, MapducerError) and "rank 3" in str(error) and "ZeroDivisionError" in str(error)
    assert [space.spool._memory_size for space in spaces] == [0] * 6


def test_bytes_shuffled_counts_each_row_that_changed_ranks_once():
    def work(world):
        exchange = Exchange(workspace(64 * MIB), world, range(4), eager=True)
        with exchange.running():
            exchange.write(world.rank, [numbers(100_000, 4, world.rank)], by_key)

    with tally.counting_in(tally.Tally()) as counted:
        assert Network.of(2, 2).run(work) == [None] * 4
    assert counted.stats["bytes_shuffled"] == pytest.approx(400_000 * 16 * 3 / 4, rel=0.02)
