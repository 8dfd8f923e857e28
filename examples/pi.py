"""Estimate π by throwing darts at a square."""

import random

from mapducer import Context

DARTS = 1_000_000


def hits(partition, darts):
    draw = random.Random(partition).random
    yield sum(draw() ** 2 + draw() ** 2 < 1 for _ in darts)


with Context() as sc:
    print(4 * sc.range(DARTS, numSlices=8).mapPartitionsWithIndex(hits).sum() / DARTS)
