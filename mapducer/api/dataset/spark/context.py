"""`SparkContext`: a `Context` that is made, and reads files, as PySpark's is and does."""

import getpass
import importlib
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from mapducer.api.dataset.context import Context
from mapducer.api.dataset.core import BadValue, T
from mapducer.api.dataset.rdd import RDD
from mapducer.api.dataset.reading import Paths
from mapducer.api.dataset.spark import inputs, on_ranks
from mapducer.api.dataset.spark.conf import EXECUTOR_ENV, SparkConf, job_options, local_threads, submitted
from mapducer.api.dataset.spark.rdd import SparkRDD
from mapducer.api.dataset.spark.unsupported import Partial, refused
from mapducer.base import environment, machine
from mapducer.base.errors import UsageError
from mapducer.base.units import parse_count
from mapducer.io.listing import Listing
from mapducer.io.splits import Splits
from mapducer.plan.interfaces import Reader

VERSION = "4.3.0"  # of the PySpark that this follows
_CHECKS_OUTPUT = "spark.hadoop.validateOutputSpecs"  # scripts turn it off to replace an earlier result


class SparkContext(Context):
    """A `Context` with PySpark's arguments.

    Args:
        master: "local[N]" sets the default parallelism and, without a launcher, the most ranks.
        appName: the script's name.
        pyFiles: modules and zip files for `addPyFile`.
        environment: variables for the tasks.
        conf: other settings. `sparkHome`, `batchSize`, `serializer` and the JVM's arguments have no effect.
    """

    version = VERSION
    pythonVer = "{}.{}".format(*sys.version_info)
    uiWebUrl = None
    _dataset = SparkRDD
    _active_spark_context: ClassVar["SparkContext | None"] = None

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
        batchSize: int = 0,
        serializer: object = None,
        conf: SparkConf | None = None,
        **_for_the_jvm: object,
    ) -> None:
        if SparkContext._active_spark_context:
            raise BadValue("a SparkContext is already running; stop it first, or use SparkContext.getOrCreate()")
        self._conf = conf = SparkConf().setAll(conf.getAll() if conf else ())
        self.master = master or conf.get("spark.master") or "local[*]"
        self.appName = appName or conf.get("spark.app.name") or os.path.basename(sys.argv[0])
        self.sparkHome = sparkHome or conf.get("spark.home")
        self.startTime = int(time.time() * 1000)
        self.applicationId = f"local-{self.startTime}"
        conf.setMaster(self.master).setAppName(self.appName).set("spark.app.id", self.applicationId)
        conf.setExecutorEnv(pairs=(environment or {}).items())
        self.environment = {
            key.removeprefix(EXECUTOR_ENV): value for key, value in conf.getAll() if key.startswith(EXECUTOR_ENV)
        }
        self._threads, self._properties = local_threads(self.master), dict[str, str]()
        self._parallelism = _count_in(conf, "spark.default.parallelism")
        self._start(pyFiles or ())

    def _start(self, modules: Sequence[str]) -> None:
        os.environ.update({name: value for name, value in self.environment.items() if name != "PYTHONHASHSEED"})
        for path in modules:
            self.addPyFile(path)
        kids = None if environment.launcher() or not self._threads else min(self._threads, machine.usable_cores())
        options: dict[str, Any] = {"numkids": kids, **job_options}
        self._overwrites = options.pop("overwrite", False) or self._conf.get(_CHECKS_OUTPUT, "") in ("false", "False")
        super().__init__(**options)
        SparkContext._active_spark_context = self

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> "SparkContext":
        """The running context, or else a new one with `conf`."""
        return SparkContext._active_spark_context or cls(conf=conf)

    def stop(self) -> None:
        if SparkContext._active_spark_context is self:
            SparkContext._active_spark_context = None
        super().stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    @property
    def defaultParallelism(self) -> int:
        """`spark.default.parallelism`, or the N of `local[N]`, or the number of ranks."""
        return self._parallelism or self._threads or super().defaultParallelism

    @property
    def defaultMinPartitions(self) -> int:
        return min(self.defaultParallelism, 2)

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        return super().parallelize(c, None if numSlices is None else int(numSlices))

    def textFile(
        self,
        name: Paths,
        minPartitions: int | None = None,
        use_unicode: bool = True,
        encoding: str = "utf-8",
        errors: str = "replace",
    ) -> RDD[Any]:
        return super().textFile(name, minPartitions, use_unicode, encoding, errors)

    def wholeTextFiles(  # type: ignore[override]
        self, path: Paths, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD[tuple[str, Any]]:
        """Each file of `path` as its URL and its text or, without `use_unicode`, bytes. `minPartitions` is unused."""
        return self._read_with("wholeTextFiles", path, inputs.WholeFiles(True, use_unicode), False, minPartitions)

    def binaryFiles(self, path: Paths, minPartitions: int | None = None) -> RDD[tuple[str, bytes]]:
        """Each file of `path` as its URL and its bytes, as they are stored. `minPartitions` is unused."""
        return self._read_with("binaryFiles", path, inputs.WholeFiles(False, False), False, minPartitions)

    def _read_with(
        self, name: str, paths: Paths, reader: Reader, can_be_cut: bool, minPartitions: int | None
    ) -> RDD[Any]:
        try:
            return super()._read_with(name, paths, reader, can_be_cut, minPartitions)
        except UsageError as error:  # in PySpark, a missing input fails only the actions that need it
            return self.parallelize([str(error)], 1).flatMap(_fail)

    def _listed(self, paths: Sequence[str], can_be_cut: bool, least: int | None) -> tuple[Listing, Splits]:
        listing, least = inputs.listing_of(paths), least or self.defaultMinPartitions
        if can_be_cut and not self._runner.settings.sample:
            return listing, inputs.LineSplits(listing.files, least)
        return listing, Splits.for_dataset(listing.files, can_be_cut, least, self._runner.settings.sample)

    def addFile(self, path: str, recursive: bool = False) -> None:
        """Let `SparkFiles.get` find `path` by its name. It may be a folder, whatever `recursive` says."""
        on_ranks.add_file(os.fspath(path))

    @staticmethod
    def addPyFile(path: str) -> None:
        """Let the driver and the tasks import from `path`: a module or a zip file."""
        path = on_ranks.add_file(os.fspath(path))
        sys.path.insert(1, os.path.dirname(path) if path.endswith(".py") else path)
        importlib.invalidate_caches()

    @property
    def listFiles(self) -> list[str]:
        """The URLs of the added files."""
        return [f"file:{path}" for path in on_ranks.added_files().values()]

    def getConf(self) -> SparkConf:
        """A copy of the settings."""
        return SparkConf().setAll(self._conf.getAll())

    @classmethod
    def setSystemProperty(cls, key: str, value: str) -> None:
        """Give the setting `key` this `value` in contexts that are made later."""
        submitted[key] = value

    def setLocalProperty(self, key: str, value: str) -> None:
        """Keep `value` for `getLocalProperty(key)`."""
        self._properties[key] = value

    def getLocalProperty(self, key: str) -> str | None:
        """What `setLocalProperty` was given for `key`."""
        return self._properties.get(key)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        """Keep `groupId` and `description` as local properties. `interruptOnCancel` has no effect."""
        self.setLocalProperty("spark.jobGroup.id", groupId)
        self.setJobDescription(description)

    def setJobDescription(self, value: str) -> None:
        """Keep `value` as a local property."""
        self.setLocalProperty("spark.job.description", value)

    def sparkUser(self) -> str:
        """Who runs the script."""
        return getpass.getuser()

    @property
    def _jvm(self) -> "JVM":
        return JVM(org=JVM(apache=JVM(log4j=_NoLog())))

    @property
    def _jsc(self) -> "JVM":
        return JVM()

    addArchive = refused("SparkContext.addArchive")
    statusTracker = refused("SparkContext.statusTracker")
    cancelJobGroup = cancelAllJobs = refused("cancelling a job")
    sequenceFile = hadoopFile = hadoopRDD = newAPIHadoopFile = newAPIHadoopRDD = refused("Hadoop's InputFormat")


class JVM(Partial, SimpleNamespace):
    """Scripts reach into the JVM to quieten log4j. Anything else there is refused."""


class _NoLog:
    def __getattr__(self, _name: str) -> Self:
        return self

    def __call__(self, *_arguments: object) -> Self:
        return self


def _count_in(conf: SparkConf, key: str) -> int | None:
    text = conf.get(key)
    return None if text is None else parse_count(key, int(text) if text.strip().isdigit() else text, 1)


def _fail(message: str) -> Iterator[Any]:
    raise UsageError(message)
