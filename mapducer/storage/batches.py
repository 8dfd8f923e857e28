"""`Batch`: many pairs at once, as columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mapducer.base.errors import UsageError, brief

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs


class Batch:
    """The pairs `zip(keys, values)`, without a Python object for each.

    A column is a numpy array, anything Arrow-compatible (pyarrow, Polars, pandas), a list, or a tuple
    of columns, which gives tuples. `values` may also be one number, string or None, for every key.
    """

    def __init__(self, keys: Any, values: Any = None) -> None:
        self.keys, self.values = keys, values

    def __len__(self) -> int:
        from mapducer.storage import foreign

        def lengths(keys: Any) -> Iterator[int]:
            if isinstance(keys, tuple):
                return (length for field in keys for length in lengths(field))
            return iter([] if foreign.is_scalar(keys) else [len(keys)])

        return next(lengths(self.keys), 1)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """The pairs, as Python objects."""
        from mapducer.storage import columns

        return (pair for run in self.to_pairs().runs() for pair in columns.decode(run.as_records()))

    def __eq__(self, other: object) -> bool:
        """Are the pairs equal, in order? Arrays among them are compared whole."""
        if not isinstance(other, Batch):
            return NotImplemented
        return len(self) == len(other) and all(map(_equal, self, other))

    def __repr__(self) -> str:
        return f"Batch({brief(self.keys)}, {brief(self.values)})"

    def to_pairs(self) -> "Pairs":
        """The engine's own copy of the columns."""
        from mapducer.storage import foreign
        from mapducer.storage.pairs import Pairs

        if foreign.is_scalar(self.keys):
            raise UsageError(f"a Batch needs a column of keys, not {brief(self.keys)}")
        keys = foreign.to_column(self.keys)
        values = foreign.to_column(self.values, len(keys))
        if len(keys) != len(values):
            raise UsageError(f"a Batch has {len(keys):,} keys but {len(values):,} values")
        return Pairs(keys, values)


def _equal(first: Any, second: Any) -> bool:
    import numpy as np

    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    return bool(first == second)
