"""Costs that must not grow with the square of the ranks, counted on a simulated cluster."""

import pytest
from thousand_ranks import ROW_BYTES, fail_everywhere, sent, shuffle


@pytest.mark.parametrize("side", [6, pytest.param(32, marks=pytest.mark.slow)])
def test_a_rank_has_few_peers_and_blocks_follow_the_bytes(side):
    ranks, rows = side * side, 8000
    network, peers, blocks, taken = shuffle(side, side, tasks_per_rank=4, rows_per_rank=rows, buckets_per_rank=8)
    assert peers <= 2 * side - 2
    assert blocks == 8 * ranks
    assert taken > 0
    assert sent(network.messages)[0] < 8 * side + 100
    assert network.bytes_between_nodes() < 2.2 * ranks * rows * ROW_BYTES  # a run of one row doubles its size


def test_an_error_on_each_of_a_thousand_ranks_sends_few_messages():
    assert sent(fail_everywhere(32, 32).messages)[1] < 20
