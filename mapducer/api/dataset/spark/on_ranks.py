"""What a task may ask: where it runs, and where the added files are."""

import atexit
import json
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache

from mapducer.api.dataset.spark.unsupported import Partial
from mapducer.base import environment
from mapducer.base.errors import UsageError
from mapducer.base.task_info import TaskInfo, task
from mapducer.io.filesystems import is_url, resolve

_FILES = "MAPDUCER_SPARK_FILES"  # a variable, because the driver's environment reaches every rank


class TaskContext(Partial):
    """The task that is running."""

    @classmethod
    def get(cls) -> "TaskContext | None":
        """The running task, or None in the driver."""
        return None if type(task()) is TaskInfo else cls()

    def partitionId(self) -> int:
        """The number of the partition in hand."""
        return task().partition

    def attemptNumber(self) -> int:
        """How many times the task has been tried before."""
        return task().attempt

    def cpus(self) -> int:
        """The cores that a task is meant to use."""
        return 1


class SparkFiles:
    """Finds what `addFile` or `--files` added. Nothing is copied, so every node must see those paths."""

    @classmethod
    def get(cls, filename: str) -> str:
        """The absolute path of the file that was added as `filename`."""
        name, slash, rest = filename.partition("/")
        if path := added_files().get(name):
            return path + slash + rest
        return os.path.join(cls.getRootDirectory(), filename)

    @classmethod
    def getRootDirectory(cls) -> str:
        """A folder of this process, with a link to each added file."""
        for name, path in added_files().items():
            with suppress(FileExistsError):
                os.symlink(path, os.path.join(_private_folder(), name))
        return _private_folder()


@cache
def _private_folder() -> str:
    folder = tempfile.mkdtemp(prefix="mapducer-files-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def added_files() -> dict[str, str]:
    return dict(json.loads(environment.variable(_FILES) or "{}"))


def add_file(given: str) -> str:
    """Gives its absolute path. `path#name` adds it under another name."""
    path, _, alias = (given, "", "") if os.path.exists(given) else given.partition("#")
    if is_url(path := resolve(path)) or not os.path.exists(path):
        raise UsageError(f"cannot add {path!r}: there is no such local file")
    path, files = os.path.abspath(path), added_files()
    if files.setdefault(name := alias or os.path.basename(path), path) != path:
        raise UsageError(f"cannot add {path!r}: {files[name]!r} was already added as {name!r}")
    os.environ[_FILES] = json.dumps(files)
    return path
