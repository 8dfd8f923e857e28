"""Sets of partitions, as ascending ranges that do not touch. A million partitions are then one object."""

from collections.abc import Iterable

Ranges = list[range]


def merged(ranges: Iterable[range]) -> Ranges:
    """The same partitions, each once."""
    result: Ranges = []
    for some in sorted(filter(None, ranges), key=lambda some: some.start):
        if result and some.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, some.stop))
        else:
            result.append(some)
    return result


def without(ranges: Ranges, others: Ranges) -> Ranges:
    """The partitions of `ranges` that are not in `others`."""
    result, place = [], 0
    for some in ranges:
        start = some.start
        while place < len(others) and others[place].stop <= start:
            place += 1
        for other in (others[at] for at in range(place, len(others))):
            if other.start >= some.stop:
                break
            result.append(range(start, other.start))
            start = other.stop
        result.append(range(start, some.stop))
    return list(filter(None, result))


def shared(ranges: Ranges, others: Ranges) -> Ranges:
    """The partitions that are in both."""
    return without(ranges, without(ranges, others))
