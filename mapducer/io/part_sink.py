"""What the sinks that write a file for each partition share."""

import errno
import io
import os
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any, NamedTuple

from mapducer.base import tally
from mapducer.base.errors import MapducerError, UsageError
from mapducer.base.fsync import sync_file
from mapducer.base.leases import Lease
from mapducer.io.contents import Contents
from mapducer.plan.interfaces import Sink, Task

SUCCESS = "_SUCCESS"

_STEM = r"part-([mr]-)?\d+"
_EXTENSIONS = r"(\.(txt|csv|tsv|jsonl|parquet|pickle))?(\.(gz|zst))?"


class Part(NamedTuple):
    """The receipt for a part."""

    name: str
    size: int


class PartSink(Sink):
    """Stages a file for each partition. Subclasses say where, and how the files are published."""

    parts: int | None = None  # their number, if the user chose it

    def __init__(self, shown: str, contents: Contents, overwrite: bool = False, part_name: str = "part-%05d") -> None:
        self._shown, self._contents, self._part_name = shown, contents, part_name
        self.overwrite, self.form, self.surveys = overwrite, contents.form, contents.surveys

    @property
    def identity(self) -> object:
        return self._part_name, self.parts, self._contents.identity

    def survey(self, items: Iterator[Any], task: Task) -> Any:
        return self._contents.survey(items)

    def settle(self, surveys: list[Any]) -> None:
        self._contents.settle(surveys)

    def write(self, items: Iterator[Any], task: Task) -> Part | None:
        if task.partition < self._contents.first_part:
            return None
        name = self._part_name % task.partition + self._contents.extension
        with self._create(name) as file:
            self._contents.write(file, items, task)
            size = file.tell()
        tally.current().stats.update(bytes_out=size, files_out=1)
        return Part(name, size)

    @abstractmethod
    def _create(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """A staged file, in place of any that an earlier attempt began."""

    def refuse_to_hold(self, *paths: str | None) -> None:
        """Raise if one of these local paths is inside the output."""

    def _is_ours(self, name: str) -> bool:
        """Only such files are ever deleted."""
        own = re.sub(r"%\d*d", r"\\d+", re.escape(self._part_name))
        pattern = f"{SUCCESS}|({_STEM}|{own})({_EXTENSIONS}|{re.escape(self._contents.extension)})"
        return re.fullmatch(pattern, name) is not None

    def _refuse_to_replace(self, strangers: list[str], holds_result: bool) -> None:
        if strangers:
            raise UsageError(
                f"the output {self._shown!r} holds {strangers[0]!r}, which is not one of our parts and is never "
                "deleted. Move it, or choose another folder"
            )
        if holds_result and not self.overwrite:
            raise UsageError(
                f"the output {self._shown!r} holds an earlier result. "
                "Pass overwrite=True (--overwrite) to replace it, or choose another folder"
            )

    def _lost_race(self) -> MapducerError:
        return MapducerError(f"something else wrote to {self._shown!r} during this job; choose another output folder")


class LocalPartSink(PartSink):
    """Stages its files in the folder `staging`, under the leader's lease."""

    staging = ""
    _lease: Lease | None = None
    _durable = True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lease": None}

    @contextmanager
    def _create(self, name: str) -> Iterator[IO[bytes]]:
        path = os.path.join(self.staging, name)
        with _explained(self.name):
            if os.path.exists(path):  # a new file, in case the earlier attempt is not quite dead
                os.unlink(path)
            raw = _File(path, self.name)
        with raw:
            file = io.BufferedWriter(raw, 1 << 16)
            yield file
            with _explained(self.name):
                file.flush()
                if self._durable:
                    sync_file(raw.fileno())
                raw.close()  # NFS may report a failed write only now


class _File(io.FileIO):
    """Its errors name the output, and so cannot be taken for those of the user's code that runs meanwhile."""

    def __init__(self, path: str, output: str) -> None:
        super().__init__(path, "w")  # not O_APPEND, for which Lustre gives a file one stripe
        self._output = output

    def write(self, data: Any) -> int:
        with _explained(self._output):
            return super().write(data)


@contextmanager
def _explained(output: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = ". Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise MapducerError(f"cannot write to {output}: {error.strerror}{fix}") from None
