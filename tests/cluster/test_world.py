"""One contract for every kind of World."""

import operator
import time

import numpy as np
import pytest

from mapducer import MapducerError
from mapducer.cluster.teams import team_for_call


def contract(world):
    rank, size = world.rank, world.size
    assert world.broadcast(("zero", rank)) == ("zero", 0)
    assert world.gather(rank) == ([] if rank else list(range(size)))
    assert world.allgather(rank) == list(range(size))
    assert (world.any(rank == size - 1), world.any(False)) == (True, False)
    assert world.scatter(None if rank else [[peer] * 999 for peer in range(size)]) == [rank] * 999
    assert world.reduce([rank], operator.add) == list(range(size)) or rank
    for length in (3, 300_000):
        shared = world.share(None if rank else {"numbers": np.arange(length), "text": "x" * length})
        assert (shared["numbers"] == np.arange(length)).all() and shared["text"] == "x" * length
        shared["numbers"][0] = rank
        world.barrier()
        assert shared["numbers"][0] == rank
    parcels = world.alltoall([bytes([rank]) * (peer * 100_001) for peer in range(size)])
    assert list(map(bytes, parcels)) == [bytes([peer]) * (rank * 100_001) for peer in range(size)]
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
