"""PageRank of a four-page web."""

from operator import add

from mapducer import Context

EDGES = [("a", "b"), ("a", "c"), ("b", "c"), ("c", "a"), ("d", "c")]


def shares(page):
    name, (targets, rank) = page
    yield name, 0.0  # keeps a page that nothing links to
    for target in targets:
        yield target, rank / len(targets)


with Context() as sc:
    links = sc.parallelize(EDGES).groupByKey().cache()
    ranks = links.mapValues(lambda _: 1.0)
    for _ in range(30):
        # Both sides are partitioned alike, so the join moves nothing.
        ranks = links.join(ranks).flatMap(shares).reduceByKey(add).mapValues(lambda total: 0.15 + 0.85 * total)
    print({page: round(rank, 3) for page, rank in sorted(ranks.collect())})
