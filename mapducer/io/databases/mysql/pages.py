"""Cutting a page of packed rows into typed columns."""

import numpy as np

from mapducer.base.errors import UsageError
from mapducer.io.databases import fields
from mapducer.io.databases.interfaces import Wanted
from mapducer.io.databases.mysql.schema import END, NULL, UNSPELLABLE, TableColumn
from mapducer.storage import buffers, columns
from mapducer.storage.columns import BINARY, FLOAT, STRING, Column
from mapducer.storage.pairs import Pairs


def parse(page: bytes, key: TableColumn, value: TableColumn | None, wanted: Wanted) -> Pairs:
    data = np.frombuffer(page, np.uint8)
    ends = np.flatnonzero(data == END)
    starts = np.concatenate([[0], ends[:-1] + 1])

    def column(place: int, described: TableColumn) -> Column:
        raw = columns.excerpts(page, starts[place::2], ends[place::2])
        firsts = data[starts[place::2]]
        if (firsts == UNSPELLABLE).any():
            raise UsageError(
                f"the column {described.name!r} holds text that does not convert from {described.charset} to Unicode "
                "and back, so different values could merge. Mend those rows, or read it through a view as BINARY"
            )
        if described.nullable:
            raw = buffers.take(raw, np.arange(len(raw)), firsts != NULL)
        if described.kind == "binary":
            raw = columns.encode([text and bytes.fromhex(text.decode()) for text in raw.to_pylist()]).cast(BINARY)
        return raw

    keys = column(0, key)
    if key.kind != "binary":
        keys = fields.as_numbers(keys) if key.kind == "int" else fields.as_text(keys)
    return Pairs(keys, _typed(column(1, value), value, wanted) if value else None)


def _typed(raw: Column, value: TableColumn, wanted: Wanted) -> Column:
    if value.kind == "float":
        return raw.cast(STRING).cast(FLOAT)
    if wanted is Wanted.NUMBER:
        return fields.as_numbers(columns.without(raw, b".") if value.scale else raw)
    if value.kind in ("int", "decimal"):
        return fields.as_numbers(raw)
    return raw if value.kind == "binary" else fields.as_text(raw)
