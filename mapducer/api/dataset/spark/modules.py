"""The modules that `import pyspark…` gives."""

import sys
import threading
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.spark.conf import SparkConf
from mapducer.api.dataset.spark.context import VERSION, SparkContext
from mapducer.api.dataset.spark.on_ranks import SparkFiles, TaskContext
from mapducer.api.dataset.spark.rdd import portable_hash
from mapducer.api.dataset.spark.sql import DataFrame, Row, SparkSession, SQLContext
from mapducer.api.dataset.spark.unsupported import Missing
from mapducer.api.dataset.statistics import BoundedFloat, StatCounter
from mapducer.api.dataset.storage_level import StorageLevel
from mapducer.plan.shared import Accumulator, AccumulatorParam, Broadcast


class Serializer:
    """Accepted by `SparkContext`, where it has no effect."""


def _named(*things: Any, **others: Any) -> dict[str, Any]:
    return {thing.__name__: thing for thing in things} | others


_SERIALIZERS = dict.fromkeys(["MarshalSerializer", "CPickleSerializer", "PickleSerializer"], Serializer)
_SESSIONS = _named(SparkSession, SQLContext, HiveContext=SQLContext)
_CORE = {
    "accumulators": _named(Accumulator, AccumulatorParam),
    "broadcast": _named(Broadcast),
    "conf": _named(SparkConf),
    "context": _named(SparkContext, SparkConf),
    "files": _named(SparkFiles),
    "rdd": _named(RDD, BoundedFloat, portable_hash, PipelinedRDD=RDD),
}
_MODULES = {
    "pyspark": _named(SparkConf, SparkContext, SparkFiles, RDD, StorageLevel, Broadcast, TaskContext)
    | _named(Accumulator, AccumulatorParam, Row, InheritableThread=threading.Thread, __version__=VERSION)
    | _named(SQLContext, HiveContext=SQLContext)
    | _SERIALIZERS,
    **{f"{package}.{name}": names for name, names in _CORE.items() for package in ("pyspark", "pyspark.core")},
    "pyspark.resultiterable": {"ResultIterable": list},
    "pyspark.serializers": _SERIALIZERS,
    "pyspark.statcounter": _named(StatCounter),
    "pyspark.storagelevel": _named(StorageLevel),
    "pyspark.taskcontext": _named(TaskContext),
    "pyspark.version": {"__version__": VERSION},
    "pyspark.sql": _named(Row, DataFrame) | _SESSIONS,
    "pyspark.sql.context": _SESSIONS,
    "pyspark.sql.session": _SESSIONS,
    # These are named so that, after `import *`, their use is refused and is not a NameError.
    "pyspark.sql.types": _named(Row)
    | {name: Missing(name, (), {}) for name in ("StructType", "StructField", "ArrayType", "MapType")},
    "pyspark.sql.functions": {name: Missing(name, (), {}) for name in ("col", "lit", "udf")},
}


class _Importer(Loader):
    """Any module under `pyspark` can be imported, and so can any name from it."""

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "pyspark" else None

    def exec_module(self, module: ModuleType) -> None:
        names = _MODULES.get(module.__name__, {})
        vars(module).update(names, __all__=list(names), __getattr__=partial(_other_name, module.__name__))


def _other_name(module: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    path = f"{module}.{name}"
    return import_module(path) if path in _MODULES else Missing(path, (), {})


def install() -> None:
    """Called by on_path/pyspark.py, whose place the new module takes."""
    sys.meta_path.insert(0, importer := _Importer())
    sys.modules["pyspark"] = module = module_from_spec(ModuleSpec("pyspark", importer, is_package=True))
    importer.exec_module(module)
