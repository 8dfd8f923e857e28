"""Spark's settings."""

import os
import re
from collections.abc import Iterable
from typing import Any, Self

from mapducer.base.errors import UsageError

EXECUTOR_ENV = "spark.executorEnv."

submitted: dict[str, str] = {}  # the settings on the command line
job_options: dict[str, Any] = {}  # our own flags there, as arguments for Context


class SparkConf:
    """Named settings, as strings. With `loadDefaults` it starts with those of the command line."""

    def __init__(self, loadDefaults: bool = True) -> None:
        self._settings = dict(submitted) if loadDefaults else {}

    def set(self, key: str, value: object) -> Self:
        """Set `key` to the text of `value`."""
        self._settings[key] = str(value)
        return self

    def setIfMissing(self, key: str, value: object) -> Self:
        """Set `key` to `value`, unless it is set."""
        return self if self.contains(key) else self.set(key, value)

    def setAll(self, pairs: Iterable[tuple[str, object]]) -> Self:
        """Set each of `pairs` of a key and a value."""
        for key, value in pairs:
            self.set(key, value)
        return self

    def setMaster(self, value: str) -> Self:
        """A `value` such as "local[4]" sets the default parallelism. No master is ever contacted."""
        return self.set("spark.master", value)

    def setAppName(self, value: str) -> Self:
        """Name the script `value`."""
        return self.set("spark.app.name", value)

    def setSparkHome(self, value: str) -> Self:
        """Keep `value`, which has no effect."""
        return self.set("spark.home", value)

    def setExecutorEnv(
        self, key: str | None = None, value: str | None = None, pairs: Iterable[tuple[str, str]] | None = None
    ) -> Self:
        """Give tasks the environment variable `key` with `value`, or all those of `pairs`."""
        return self.setAll((EXECUTOR_ENV + name, text) for name, text in ([(key, value)] if key else pairs or ()))

    def get(self, key: str, defaultValue: str | None = None) -> str | None:
        """The value of `key`, or else `defaultValue`."""
        return self._settings.get(key, defaultValue)

    def getAll(self) -> list[tuple[str, str]]:
        """Every key, with its value."""
        return list(self._settings.items())

    def contains(self, key: str) -> bool:
        """Whether `key` is set."""
        return key in self._settings

    def toDebugString(self) -> str:
        """A line of `key=value` for each setting."""
        return "\n".join(f"{key}={value}" for key, value in sorted(self._settings.items()))


def local_threads(master: str) -> int | None:
    """The N of `local[N]`. None if the master leaves that to the machine or the cluster."""
    if not (found := re.fullmatch(r"local(?:\[(\d+)(?:\s*,\s*\d+)?\])?", master)):
        return None
    if not (threads := int(found[1] or 1)):
        raise UsageError(f"the master {master!r} has no threads; use local[*] or a number from 1")
    return threads


def read_properties(path: str) -> dict[str, str]:
    """A file with a key on each line, and its value after a space, `=` or `:`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [re.match(r"\s*([^#!\s=:][^\s=:]*)\s*[=:]?\s*(.*?)\s*$", line) for line in file]
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the properties file {os.path.abspath(path)!r}: {error}") from None
    return {line[1]: line[2] for line in lines if line}
