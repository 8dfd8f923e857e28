"""One contract for every kind of World."""

import operator
import os
import pickle
import random
import time

import numpy as np
import psutil
import pytest
from launchers import wait_for
from simulated_world import Network

from mapducer import MapducerError
from mapducer.base import syncing
from mapducer.cluster import world as world_module
from mapducer.cluster.teams import team_for_call


def contract(world):
    rank, size = world.rank, world.size
    assert world.broadcast(("zero", rank)) == ("zero", 0)
    assert world.gather(rank) == ([] if rank else list(range(size)))
    assert world.allgather(rank) == list(range(size))
    assert (world.any(rank == size - 1), world.any(False)) == (True, False)
    assert world.scatter(None if rank else [[peer] * 999 for peer in range(size)]) == [rank] * 999
    assert world.reduce([rank], operator.add) == list(range(size)) or rank
    for length in (3, 140_000):
        shared = world.share(None if rank else {"numbers": np.arange(length), "text": "x" * length})
        assert (shared["numbers"] == np.arange(length)).all() and shared["text"] == "x" * length
        shared["numbers"][0] = rank
        world.barrier()
        assert shared["numbers"][0] == rank
    parcels = world.alltoall([bytes([rank]) * (peer % 3 * 40_001) for peer in range(size)])
    assert list(map(bytes, parcels)) == [bytes([peer]) * (rank % 3 * 40_001) for peer in range(size)]
    parcels = world.alltoall([b"x" * (rank + 1 == peer == 1) for peer in range(size)])  # most ranks take no part
    assert b"".join(parcels) == b"x" * (rank == 1)
    if size > 1:
        mail = []
        world.post((rank + 1) % size, "ring", rank)
        world.post((rank + 1) % size, "never read")
        with world.attending(lambda: mail.extend(world.messages("ring"))):
            world.wait_until(lambda: mail)
        assert mail == [((rank - 1) % size, (rank - 1) % size)]
    return size


def last_rank_fails(world):
    if world.rank == world.size - 1:
        raise ValueError("mine")
    world.alltoall([b""] * world.size)


@pytest.mark.parametrize("ranks", [1, 2, 3, 10])
def test_contract_holds_before_and_after_a_failure(launcher, ranks):
    def job():
        with team_for_call() as team:
            before = team.run(contract, ranks)
            with pytest.raises(MapducerError, match=rf"(?s)rank {ranks - 1} .*ValueError: mine"):
                team.run(last_rank_fails, ranks)
            return before, team.run(contract, ranks)

    assert set(launcher.returned(ranks, job)) == {(ranks, ranks)}


def test_a_rank_slow_to_leave_one_run_still_gets_the_next_runs_alarm(launcher):
    def lag_behind(world):
        receive = world._transport.receive

        def late_receive():
            time.sleep(0.05)  # as when a rank loses the processor just before its last look at the messages
            return receive()

        if world.rank == 0:
            world._transport.receive = late_receive

    def job():
        with team_for_call() as team:
            team.run(lag_behind, 2)
            for _ in range(2):
                with pytest.raises(MapducerError, match="ValueError: mine"):
                    team.run(last_rank_fails, 2)
            return team.run(contract, 2)

    assert set(launcher.returned(2, job, timeout=30)) == {2}


@pytest.mark.parametrize("seed", range(12))
def test_contract_holds_on_any_placement_and_in_any_order(seed):
    draw = random.Random(seed)
    hosts = [draw.choice("abcdefghijk"[: 1 + seed]) for _ in range(draw.choice([2, 9, 20]))]
    hosts = sorted(hosts) if seed % 2 else hosts
    for before, error, after in Network(hosts, seed).run(contract, last_rank_fails, contract):
        assert before == after == len(hosts)
        assert f"rank {len(hosts) - 1} " in str(error)


@pytest.mark.parametrize("seed", range(30))
def test_ranks_that_fail_at_any_point_leave_all_with_one_error(seed):
    draw = random.Random(seed)
    failures = {draw.randrange(24): draw.randrange(7) for _ in range(draw.choice([1, 2, 24]))}

    def work(world):
        calls = [
            world.barrier,
            lambda: world.broadcast(1),
            lambda: world.post((world.rank + 5) % world.size, "never read", bytes(5000)),
            lambda: world.scatter(range(world.size)),
            lambda: world.reduce(1, operator.add),
            lambda: world.share(np.arange(10)),
            lambda: None,
        ]
        for step, call in enumerate(calls):
            if failures.get(world.rank) == step:
                raise ValueError(step)
            call()

    results = Network.of(2, 12, seed).run(work, lambda world: world.allgather(world.rank))
    assert len({str(error) for error, _ in results}) == 1 and "ValueError" in str(results[0][0])
    assert all(after == list(range(24)) for _, after in results)


def test_a_shared_value_crosses_the_network_once_for_each_node():
    for value in (np.arange(500_000), list(range(200_000))):
        network = Network(list("abcd" * 5))
        results = network.run(lambda world, value=value: sum(world.share(None if world.rank else value)[::1000]))
        assert results == [sum(value[::1000])] * 20
        assert 2.9 < network.bytes_between_nodes() / len(pickle.dumps(value)) < 3.1


def test_ranks_that_cannot_see_each_others_files_get_copies(monkeypatch):
    monkeypatch.setattr(os, "readlink", lambda path: "another process's file")
    results = Network.of(2, 3).run(lambda world: world.share(None if world.rank else np.arange(3_000_000)).sum())
    assert results == [sum(range(3_000_000))] * 6


@pytest.mark.parametrize(("ranks", "size"), [(3, 64 << 20), pytest.param(8, 10**9, marks=pytest.mark.slow)])
def test_a_node_holds_a_shared_array_once(launcher, ranks, size):
    def work(world):
        def held():
            world.barrier()
            return sum(world.allgather(psutil.Process().memory_full_info().pss))

        before, files = held(), set(os.listdir("/dev/shm"))
        shared = world.share(None if world.rank else np.ones(size, np.uint8))
        assert np.count_nonzero(shared) == size
        assert not [name for name in set(os.listdir("/dev/shm")) - files if "mapducer" in name]
        return (held() - before) / size

    def job():
        with team_for_call() as team:
            return team.run(work, ranks)

    assert 0.9 < launcher.returned(ranks, job)[0] < 1.2


def test_a_slow_fsync_does_not_use_up_the_grace_period(launcher):
    def work(world):
        world_module.GRACE_SECONDS = 2
        os.fsync = lambda descriptor: time.sleep(5)
        world.barrier()
        if world.rank == 1:
            wait_for(lambda: os.path.exists("part"))  # or the alarm may catch rank 2 still in the barrier
            raise ValueError("mine")
        if world.rank == 2:
            with open("part", "w") as part:
                syncing.fsync(part.fileno())
                part.write("synced")

    def job():
        with team_for_call() as team, pytest.raises(MapducerError, match="ValueError: mine"):
            team.run(work, 3)

    launcher.returned(3, job)
    assert (launcher.folder / "part").read_text() == "synced"
