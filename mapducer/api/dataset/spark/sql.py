"""The little of `pyspark.sql` that RDD scripts use: a session to get a context from, `read.text` and `Row`."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Self

from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.reading import Paths
from mapducer.api.dataset.spark.conf import SparkConf
from mapducer.api.dataset.spark.context import VERSION, SparkContext
from mapducer.api.dataset.spark.unsupported import Partial, refuse


class Row(tuple[Any, ...]):
    """A tuple with named fields: `Row(name="Ada")`. `Row("name", "age")` can be called to make such rows."""

    __slots__ = ()
    __fields__: ClassVar[list[str]]

    def __new__(cls, *values: Any, **fields: Any) -> Any:
        if values and fields:
            raise ValueError("a Row takes values or named fields, but not both")
        return _row(tuple(fields), fields.values()) if fields else tuple.__new__(cls, values)

    def __call__(self, *values: Any) -> "Row":
        if len(values) > len(self):
            raise ValueError(f"{len(values)} values are too many for the fields {tuple(self)}")
        return _row(tuple(self), values)

    @property
    def _names(self) -> list[str]:
        return getattr(type(self), "__fields__", [])

    def asDict(self, recursive: bool = False) -> dict[str, Any]:
        """The fields by name. With `recursive`, rows inside it become dicts too."""
        if not self._names:
            raise TypeError("this Row's fields have no names")
        return dict(zip(self._names, map(_plain, self) if recursive else self))

    def __getitem__(self, place: Any) -> Any:
        return tuple.__getitem__(self, self._names.index(place) if isinstance(place, str) else place)

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(f"this Row has no field {name!r}")
        return self[name]

    def __contains__(self, item: object) -> bool:
        return item in (self._names or tuple(self))

    def __reduce__(self) -> Any:
        return (_row, (tuple(self._names), tuple(self))) if self._names else (Row, tuple(self))

    def __repr__(self) -> str:
        if not self._names:
            return f"<Row({', '.join(map(repr, self))})>"
        return f"Row({', '.join(f'{name}={value!r}' for name, value in zip(self._names, self))})"


@lru_cache(1024)
def _row_class(names: tuple[str, ...]) -> type[Row]:
    return type("Row", (Row,), {"__slots__": (), "__fields__": list(names)})


def _row(names: tuple[str, ...], values: Iterable[Any]) -> Row:
    return tuple.__new__(_row_class(names), values)


def _line_as_row(line: str) -> Row:
    return _row(("value",), (line,))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.asDict(True) if isinstance(value, Row) else value


class DataFrame(Partial):
    """What `read.text` gives. Only its `rdd` can be used."""

    def __init__(self, rdd: RDD[Row]) -> None:
        self.rdd = rdd


class DataFrameReader(Partial):
    def __init__(self, context: SparkContext) -> None:
        self._context = context

    def text(self, paths: Paths, wholetext: bool = False, **options: object) -> DataFrame:
        """A `Row(value=…)` for each line of `paths` or, with `wholetext`, each file. Other `options` are refused."""
        if options:
            refuse(f"read.text({min(options)}=…)")
        texts = self._context.wholeTextFiles(paths).values() if wholetext else self._context.textFile(paths, 1)
        return DataFrame(texts.map(_line_as_row))


class Builder(Partial):
    """Collects the settings of a session."""

    def __init__(self) -> None:
        self._conf = SparkConf(loadDefaults=False)

    def __get__(self, _session: object, _kind: object) -> "Builder":
        return Builder()

    def config(
        self,
        key: str | None = None,
        value: object = None,
        conf: SparkConf | None = None,
        *,
        map: Mapping[str, object] | None = None,
    ) -> Self:
        """Set `key` to `value`, or all the settings of `conf` or `map`."""
        self._conf.setAll(conf.getAll() if conf else map.items() if map else [(key, value)] if key else ())
        return self

    def master(self, master: str) -> Self:
        """As `SparkConf.setMaster(master)`."""
        return self.config("spark.master", master)

    def appName(self, name: str) -> Self:
        """Give the script a `name`."""
        return self.config("spark.app.name", name)

    def enableHiveSupport(self) -> Self:
        """Has no effect."""
        return self

    def getOrCreate(self) -> "SparkSession":
        """A session on the running context, or on a new one."""
        session = SparkSession.getActiveSession() or SparkSession(SparkContext.getOrCreate(self._conf))
        session.conf.setAll(self._conf.getAll())
        return session


class SparkSession(Partial):
    """A way to `sparkContext`, and to `read.text(path).rdd`."""

    builder = Builder()
    Builder = Builder
    version = VERSION
    _newest: ClassVar["SparkSession | None"] = None

    def __init__(self, sparkContext: SparkContext) -> None:
        self.sparkContext = self._sc = sparkContext
        self.conf, self.read, self._jvm = sparkContext.getConf(), DataFrameReader(sparkContext), sparkContext._jvm
        SparkSession._newest = self

    @classmethod
    def getActiveSession(cls) -> "SparkSession | None":
        """The newest session, if its context is running."""
        session = cls._newest
        return session if session and session.sparkContext is SparkContext._active_spark_context else None

    def newSession(self) -> "SparkSession":
        """Another session on the same context."""
        return SparkSession(self.sparkContext)

    def stop(self) -> None:
        """Stop the context."""
        self.sparkContext.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self.sparkContext.__exit__(*failure)


class SQLContext(Partial):
    """Scripts often make one and never use it."""

    def __init__(self, sparkContext: SparkContext, sparkSession: SparkSession | None = None) -> None:
        self.sparkSession, self.read = sparkSession or SparkSession(sparkContext), DataFrameReader(sparkContext)
