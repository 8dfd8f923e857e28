"""Word count over documents that are already in memory."""

from mapducer import Context

DOCUMENTS = ["the tide comes in", "the tide goes out", "the boats go out with the tide"]

with Context() as sc:
    counts = sc.parallelize(DOCUMENTS).flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b)
    print(counts.top(3, key=lambda pair: pair[1]))
