"""The record of a job's attempts, which outlives a requeue. `base/supervision.py` shows the folder."""

import glob
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mapducer.base import supervision


@dataclass
class Attempt:
    """One launch of the ranks."""

    began: float
    ranks: int
    ended: float | None = None
    reason: str = ""  # why it ended
    sealed: bool = False  # it finished a new task
    tasks: list[str] = field(default_factory=list)  # running when it ended
    signal: int | None = None  # that killed its first rank


@dataclass
class History:
    folder: str
    command: list[str]
    attempts: list[Attempt] = field(default_factory=list)
    requeues: int = 0
    memory_steps: int = 0  # how many times the job has been made smaller
    exit_status: int | None = None

    @staticmethod
    def folder_of(job: str, beside: str) -> str:
        return os.path.join(beside, f"mapducer-{job}.status")

    @staticmethod
    def read(folder: str) -> "History | None":
        saved = supervision.read_json(os.path.join(folder, supervision.HISTORY))
        if not saved:
            return None
        return History(**saved | {"folder": folder, "attempts": [Attempt(**attempt) for attempt in saved["attempts"]]})

    def save(self) -> None:
        with suppress(OSError):  # the job can go on without it
            supervision.write_json(os.path.join(self.folder, supervision.HISTORY), asdict(self))

    @property
    def attempt_folder(self) -> str:
        """Where the ranks of the latest attempt leave their notes."""
        return os.path.join(self.folder, str(len(self.attempts)))

    def begin(self, ranks: int) -> None:
        self.forget_notes()
        self.attempts.append(Attempt(time.time(), ranks))
        self.forget_notes()
        os.makedirs(self.attempt_folder, exist_ok=True)
        self.save()

    def end(self, reason: str, tasks: list[str], signal: int | None = None, at: float | None = None) -> None:
        attempt = self.attempts[-1]
        attempt.ended, attempt.reason, attempt.tasks, attempt.signal = at or time.time(), reason, tasks, signal
        attempt.sealed = self.has(supervision.SEALED)
        self.save()

    def forget_notes(self) -> None:
        shutil.rmtree(self.attempt_folder, ignore_errors=True)

    def has(self, name: str) -> bool:
        """Whether a rank has made this file. It lists the folder, because NFS remembers "not found"."""
        with suppress(OSError):
            return name in os.listdir(self.attempt_folder)
        return False

    def mark(self, name: str) -> None:
        with suppress(OSError):
            Path(self.attempt_folder, name).touch()

    def last_heard(self) -> float:
        """When the latest attempt last gave a sign of life."""
        with suppress(OSError):
            return os.path.getmtime(self.attempt_folder)
        return self.attempts[-1].began

    def stage(self) -> dict[str, Any] | None:
        return supervision.read_json(os.path.join(self.attempt_folder, supervision.STAGE))  # type: ignore[no-any-return]

    def rank_notes(self) -> list[dict[str, Any]]:
        """The watchers' notes, earliest first. What a rank said of its own end overrides what its watcher saw."""
        notes: dict[str, dict[str, Any]] = {}
        for kind in ("rank", "end"):
            for name in glob.glob(f"*.{kind}", root_dir=self.attempt_folder):
                if note := supervision.read_json(os.path.join(self.attempt_folder, name)):
                    process = os.path.splitext(name)[0]
                    notes.setdefault(process, {"host": process.rpartition("-")[0], "tasks": []}).update(note)
        return sorted(notes.values(), key=lambda note: note["at"])

    def running_tasks(self) -> list[str]:
        """The long tasks, or those that the ranks were in when they were stopped."""
        return [task for note in self.rank_notes() for task in note["tasks"]]

    @property
    def fruitless_restarts(self) -> int:
        """How many restarts in a row, up to now, have finished no new task."""
        count = 0
        for attempt in self.attempts[1:]:
            count = 0 if attempt.sealed else count + 1
        return count
