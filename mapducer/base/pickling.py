"""Pickling users' data."""

import pickle
from typing import Any

from mapducer.base.errors import UsageError, brief


def pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception:
        import cloudpickle  # far slower, but it copes with lambdas and local classes
    try:
        return cloudpickle.dumps(value, 5)  # type: ignore[no-any-return]
    except Exception as error:
        raise UsageError(f"cannot pickle {brief(value)} ({error}); keys and values must be picklable") from None
