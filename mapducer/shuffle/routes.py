"""The way from one rank to each bucket's owner.

A rank sends to the ranks of its own node and to one rank on each other node, which passes the rows on.
So at 32 nodes of 32 ranks it has 62 peers, and every row crosses the network at most once.
"""

from collections.abc import Sequence

import numpy as np

from mapducer.cluster.world import World


class Routes:
    """Buckets are renumbered as slots, by node and then by owner, so that each peer's share is one range."""

    def __init__(self, world: World, owners: Sequence[int]) -> None:
        places = np.argsort(np.concatenate(world.nodes))
        places_of_owners = places[np.asarray(owners, np.int64)]
        self.buckets = np.argsort(places_of_owners, kind="stable").astype(np.int32)  # of each slot
        self.slots = np.argsort(self.buckets).astype(np.int32)  # of each bucket
        self.peers: list[int] = []  # this rank is among them
        here = world.ranks_on_node()
        firsts = []
        for node in world.nodes:
            self.peers += here if node is here else [node[here.index(world.rank) % len(node)]]
            firsts += here if node is here else node[:1]
        # Where each peer's slots start, and where the last one's end.
        self.bounds = places_of_owners[self.buckets].searchsorted([*places[firsts], world.size])
        at = self.peers.index(world.rank)
        self.mine = range(*self.bounds[at : at + 2].tolist())
