"""The trees that collective calls and alarms travel along."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

# A failure costs three messages for each neighbour, so with at most six no rank sends twenty.
_MOST_CHILDREN = 5
_CHILDREN_ELSEWHERE = 3  # of those, for the first rank of a group


class Tree(NamedTuple):
    """One rank's place in a tree whose root is rank 0."""

    parent: int | None
    children: list[int]

    @property
    def neighbours(self) -> list[int]:
        return self.children if self.parent is None else [self.parent, *self.children]


def tree_over(groups: Sequence[Sequence[int]], rank: int) -> Tree:
    """A tree within each group, and one over the groups' first ranks: so only one edge enters each group.

    Walking it depth first visits the groups, and the ranks of each, in the order given.
    """
    mine = next(group for group in groups if rank in group)
    near = _place(mine, rank, _MOST_CHILDREN - min(_CHILDREN_ELSEWHERE, len(groups) - 1), _MOST_CHILDREN)
    if near.parent is not None:
        return near
    far = _place([group[0] for group in groups], rank, _CHILDREN_ELSEWHERE, _CHILDREN_ELSEWHERE)
    return Tree(far.parent, near.children + far.children)


def _place(members: Sequence[int], rank: int, at_root: int, below: int) -> Tree:
    """The first member is the root. The rest are cut into so many even stretches, each a tree of the same kind."""
    index, parent, first, end, count = members.index(rank), None, 0, len(members), at_root
    while True:
        cuts = sorted({first + 1 + (end - first - 1) * part // count for part in range(count + 1)})
        if first == index:
            return Tree(parent, [members[cut] for cut in cuts[:-1]])
        part = bisect_right(cuts, index)
        parent, first, end, count = members[first], cuts[part - 1], cuts[part], below


def nodes(hosts: Sequence[str]) -> list[list[int]]:
    """The ranks of each host."""
    ranks: dict[str, list[int]] = {}
    for rank, host in enumerate(hosts):
        ranks.setdefault(host, []).append(rank)
    return list(ranks.values())


def stretches(hosts: Sequence[str]) -> list[list[int]]:
    """Consecutive ranks on one host. These are the nodes, unless the launcher placed ranks on them in turn."""
    return [list(ranks) for _, ranks in groupby(range(len(hosts)), hosts.__getitem__)]
