"""A result for the leader's stdout, held in scratch until the job has succeeded."""

import os
import shutil
import sys

from mapducer.base.leases import Lease
from mapducer.io.output_folder import StagedFolder
from mapducer.storage import scratch


class StandardOutput(StagedFolder):
    """Only rank 0, which shares the leader's machine, can write to `staging`."""

    PART = "stdout"

    def __init__(self, job_name: str, scratch_folder: str | None) -> None:
        self.name = f"the standard output of {job_name}"
        self._scratch_folder = scratch_folder

    def prepare(self) -> None:
        self._lease = Lease(scratch.choose(self._scratch_folder), scratch.PREFIX)
        self.staging = self._lease.path

    def publish(self) -> None:
        sys.stdout.flush()
        with open(os.path.join(self.staging, self.PART), "rb") as result:
            try:
                if hasattr(sys.stdout, "buffer"):
                    shutil.copyfileobj(result, sys.stdout.buffer)
                else:  # a notebook
                    sys.stdout.write(result.read().decode(errors="replace"))
                sys.stdout.flush()
            except BrokenPipeError:  # the reader has seen enough, as `head` does
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def discard(self) -> None:
        if self._lease:
            self._lease.release()
