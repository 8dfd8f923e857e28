"""Logistic regression by gradient descent. A record is a block of rows, so numpy does the arithmetic."""

from functools import partial

import numpy as np

from mapducer import Context

TRUE_WEIGHTS = np.array([2.0, -1.0, 0.5])
BLOCKS, ROWS = 8, 5000


def chance(features, weights):
    return 1 / (1 + np.exp(-features @ weights))


def make_block(seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(ROWS, 3))
    return features, random.random(ROWS) < chance(features, TRUE_WEIGHTS)


def gradient(block, weights):
    features, labels = block
    return features.T @ (chance(features, weights) - labels)


with Context() as sc:
    blocks = sc.range(BLOCKS).map(make_block).cache()
    weights = np.zeros(3)
    for _ in range(40):
        weights -= 4 * blocks.map(partial(gradient, weights=weights)).sum() / (BLOCKS * ROWS)
    print(weights.round(2).tolist())
