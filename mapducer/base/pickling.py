"""Pickling users' data."""

import io
import pickle
from typing import Any

from mapducer.base.errors import UsageError, brief


def pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception:
        from mapducer.base.code_pickler import CodePickler  # far slower, but it copes with lambdas and local classes
    try:
        CodePickler(parcel := io.BytesIO()).dump(value)
    except Exception as error:
        raise UsageError(f"cannot pickle {brief(value)} ({error}); keys and values must be picklable") from None
    return parcel.getvalue()
