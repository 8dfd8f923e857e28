"""Turning a stream from one form into another."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from mapducer.plan.interfaces import Form
from mapducer.storage import columns, weights
from mapducer.storage.drain import drain, encoded
from mapducer.storage.pairs import Pairs


def converted(items: Iterable[Any], given: Form, wanted: Form, tick: Callable[[], None]) -> Iterator[Any]:
    """`tick` is called between batches."""
    if given is wanted:
        return iter(items)
    if given is Form.PAIRS and wanted is Form.COLUMNS:
        return (pairs.as_records() for pairs in items)
    if given is Form.COLUMNS and wanted is Form.PAIRS:
        return (Pairs.of_records(column) for column in items)
    records = items if given is Form.RECORDS else chain.from_iterable(_decoded(items, given, tick))
    if wanted is Form.RECORDS:
        return iter(records)
    return drain(records, tick) if wanted is Form.PAIRS else encoded(records, tick)


def _decoded(items: Iterable[Any], form: Form, tick: Callable[[], None]) -> Iterator[Iterable[Any]]:
    for item in items:
        if form is Form.GROUPS:
            yield zip(columns.decode(item.keys), *item.sides)
        elif form is Form.PAIRS:
            yield from (zip(columns.decode(run.keys), columns.decode(run.values)) for run in item.runs())
        else:
            yield from map(columns.decode, weights.runs(item))
        tick()
