"""A result for the leader's stdout, held in scratch until the job has succeeded."""

import os
import shutil
import sys
from typing import IO

from mapducer.base.leases import Lease
from mapducer.io.contents import Chunks, Contents
from mapducer.io.part_sink import LocalPartSink, Part
from mapducer.storage import scratch


class StandardOutput(LocalPartSink):
    """The parts, end to end in the order of their partitions."""

    on_leader = True
    _durable = False

    def __init__(self, job_name: str, scratch_folder: str | None, contents: Contents | None = None) -> None:
        self.name = f"the standard output of {job_name}"
        super().__init__(self.name, contents or Chunks())
        self._scratch_folder = scratch_folder

    def prepare(self) -> None:
        self._lease = Lease(scratch.choose(self._scratch_folder), scratch.PREFIX)
        self.staging = self._lease.path

    def commit(self, receipts: list[Part]) -> None:
        try:
            sys.stdout.flush()
            for part in filter(None, receipts):
                with open(os.path.join(self.staging, part.name), "rb") as file:
                    _print(file)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def close(self) -> None:
        if self._lease:
            self._lease.release()


def _print(file: IO[bytes]) -> None:
    if hasattr(sys.stdout, "buffer"):
        shutil.copyfileobj(file, sys.stdout.buffer)
    else:  # a notebook
        sys.stdout.write(file.read().decode(errors="replace"))
    sys.stdout.flush()
