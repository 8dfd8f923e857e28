"""k-means on points scattered round three centres."""

import numpy as np

from mapducer import Context

CENTRES = np.array([[0.0, 0.0], [10.0, 0.0], [5.0, 8.0]])


def assign(point, centres):
    return int(((centres - point) ** 2).sum(axis=1).argmin()), (point, 1)


with Context() as sc:
    points = sc.range(6000).map(lambda n: CENTRES[n % 3] + np.random.default_rng(n).normal(size=2)).cache()
    centres = np.array(points.take(3))
    for _ in range(5):
        sums = points.map(lambda point, centres=centres: assign(point, centres))
        totals = sums.reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1])).collectAsMap()
        centres = np.array([total / count for _, (total, count) in sorted(totals.items())])
    print(centres.round(2).tolist())
