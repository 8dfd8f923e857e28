"""The trees that collective calls and alarms travel along."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_RADIX = 8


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
    near = _place(mine, rank)
    if near.parent is not None:
        return near
    far = _place([group[0] for group in groups], rank)
    return Tree(far.parent, near.children + far.children)


def _place(members: Sequence[int], rank: int) -> Tree:
    """A member's parent is found by clearing the lowest digit of its index that is not zero."""
    index, step = members.index(rank), 1
    children: list[int] = []
    while step < len(members) and index % (step * _RADIX) == 0:
        children += members[index + step : index + step * _RADIX : step]
        step *= _RADIX
    return Tree(members[index - index % (step * _RADIX)] if index else None, children)


def nodes(hosts: Sequence[str]) -> list[list[int]]:
    """The ranks of each host."""
    ranks: dict[str, list[int]] = {}
    for rank, host in enumerate(hosts):
        ranks.setdefault(host, []).append(rank)
    return list(ranks.values())


def stretches(hosts: Sequence[str]) -> list[list[int]]:
    """Consecutive ranks on one host. These are the nodes, unless the launcher placed ranks on them in turn."""
    return [list(ranks) for _, ranks in groupby(range(len(hosts)), hosts.__getitem__)]
