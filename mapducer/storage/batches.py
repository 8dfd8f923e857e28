"""`Batch`: many pairs at once, as columns."""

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

    def to_pairs(self) -> "Pairs":
        from mapducer.storage import foreign
        from mapducer.storage.pairs import Pairs

        if foreign.is_scalar(self.keys):
            raise UsageError(f"a Batch needs a column of keys, not {brief(self.keys)}")
        keys = foreign.to_column(self.keys)
        values = foreign.to_column(self.values, len(keys))
        if len(keys) != len(values):
            raise UsageError(f"a Batch has {len(keys):,} keys but {len(values):,} values")
        return Pairs(keys, values)
