"""A flow plugin: each key's median. Values from Redis arrive as text, and a missing one as None."""

import statistics


def mapfunc(key, value):
    if value is not None:
        yield key, float(value)


def reducefunc(key, values):
    return statistics.median(values)
