"""Which rows have equal keys, as a dict would judge it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapducer.shuffle.hashing import hash_keys
from mapducer.storage import columns
from mapducer.storage.columns import BINARY, BOOL, FLOAT, INT, NULL, STRING, Column, Indices


class Coded(NamedTuple):
    codes: Indices  # each row's place in `distinct`
    distinct: Column  # the first of each run of equal keys, in order of appearance


def code_keys(keys: Column) -> Coded:
    if columns.is_dense(keys, STRING, BINARY, INT):
        encoded = keys.dictionary_encode()
        return Coded(encoded.indices.to_numpy(), encoded.dictionary)
    codes = _codes(keys)
    # Codes are given in order of appearance, so a key first appears where the running maximum rises.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return Coded(codes, keys.take(firsts))


class KeyIndex:
    """Finds keys among some distinct ones."""

    def __init__(self, distinct: Column) -> None:
        self._distinct = distinct

    def find(self, keys: Column) -> Indices:
        """Each key's place among the distinct ones, or -1."""
        count = len(self._distinct)
        codes = code_keys(columns.concat([self._distinct, keys])).codes[count:]
        return np.where(codes < count, codes, -1)


def equal_to(key: Column, keys: Column) -> Indices:
    """Which rows equal the one key in `key`."""
    if key.type == keys.type and all(columns.is_dense(side, STRING, BINARY, INT) for side in (key, keys)):
        return columns.compute("equal", keys, key[0]).to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    return _codes(columns.concat([key, keys]))[1:] == 0  # type: ignore[no-any-return]


def _codes(keys: Column) -> Indices:
    if columns.is_dense(keys, FLOAT):
        keys = pa.array(keys.to_numpy() + 0.0)  # -0.0 becomes 0.0
    elif columns.is_tuples(keys):
        first, *rest = keys.flatten()
        codes = _codes(first)
        for field in rest:
            codes = _codes(pa.array(codes.astype(np.int64) << 32 | _codes(field)))
        return codes
    elif keys.type == NULL:
        return np.zeros(len(keys), np.int32)
    elif keys.type not in (STRING, BINARY, INT, BOOL):
        seen: dict[object, int] = {}
        try:
            return np.array([seen.setdefault(key, len(seen)) for key in columns.decode(keys)], np.int32)
        except TypeError:
            hash_keys(keys)  # its refusal names the key and the fix
            raise
    return keys.dictionary_encode(null_encoding="encode").indices.to_numpy()  # type: ignore[no-any-return]
