"""The leader's side of a checkpoint: a private folder that belongs to one fingerprint."""

import hashlib
import json
import os
import shutil
import stat
from contextlib import suppress
from typing import Any, NamedTuple

from mapducer.base.errors import UsageError, notice
from mapducer.base.machine import sync_folder

FORMAT = 1


class Checkpoint(NamedTuple):
    folder: str
    fingerprint: str
    ranks: int  # of the first run. Tasks are cut for this many, so that they are the same on a resume

    @staticmethod
    def open(parent: str, job_name: str, fingerprint: str, ranks: int) -> "Checkpoint":
        """Find this job's checkpoint, or start one. A stale one is deleted."""
        name = hashlib.sha256(os.fsencode(job_name)).hexdigest()[:16]
        home = os.path.join(parent, f"mapducer-checkpoint-{os.geteuid()}-{name}")
        try:
            os.makedirs(parent, exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(home, 0o700)
            status = os.lstat(home)
        except OSError as error:
            raise UsageError(f"cannot use checkpoint {parent!r}: {error.strerror}; choose another folder") from None
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
            raise UsageError(f"{home} is not a private folder of yours; remove it or choose another checkpoint")
        # The fingerprint names the inner folder, so not even a half-deleted stale one can be mistaken.
        current = f"{FORMAT}-{fingerprint}"
        for stale in set(os.listdir(home)) - {current}:
            notice("the inputs, code or options have changed since the checkpoint was made; starting afresh")
            shutil.rmtree(os.path.join(home, stale), ignore_errors=True)
        checkpoint = Checkpoint(os.path.join(home, current), fingerprint, ranks)
        os.makedirs(checkpoint.folder, exist_ok=True)
        if manifest := checkpoint.read("manifest"):
            return checkpoint._replace(ranks=manifest["ranks"])
        for name in os.listdir(checkpoint.folder):  # logs mean nothing without their manifest
            os.unlink(os.path.join(checkpoint.folder, name))
        checkpoint.write("manifest", {"ranks": ranks})
        sync_folder(home)
        return checkpoint

    def read(self, name: str) -> Any:
        """A note, or None if it is missing or was cut short."""
        with (
            suppress(FileNotFoundError, ValueError),
            open(os.path.join(self.folder, f"{name}.json"), "rb") as file,
        ):
            return json.load(file)
        return None

    def write(self, name: str, note: object) -> None:
        with open(os.path.join(self.folder, f"{name}.json"), "w", encoding="ascii") as file:
            json.dump(note, file)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(self.folder)

    def remove(self) -> None:
        shutil.rmtree(os.path.dirname(self.folder), ignore_errors=True)
