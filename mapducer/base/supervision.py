"""What ranks and their supervisor tell each other, through files in a status folder.

The folder is on a shared filesystem, so nothing is written there for each task:

    history.json        the supervisor's record of every attempt
    ATTEMPT/stage.json  rank 0's progress
    ATTEMPT/sealed      exists once a new task has reached the checkpoint
    ATTEMPT/*.rank      how a rank ended, or the task that it is in; see `launch/watcher.py`
    ATTEMPT/*.end       a rank's own word on why it is about to end

Without a supervisor, nothing is written.
"""

import json
import os
import socket
import time
from contextlib import suppress
from functools import cache
from typing import Any

from mapducer.base import environment

ATTEMPT_VARIABLE = "MAPDUCER_ATTEMPT"
TASK_FILE_VARIABLE = "MAPDUCER_TASK_FILE"
HISTORY, STAGE, SEALED = "history.json", "stage.json", "sealed"
_LABEL_BYTES, _SLOTS = 512, 256  # a slot for each kid


def write_json(path: str, value: object) -> None:
    """Replace a file in one step, so that a reader never sees half of it."""
    draft = f"{path}.{os.getpid()}.tmp"
    with open(draft, "w", encoding="ascii") as file:
        json.dump(value, file)
    os.replace(draft, path)


def read_json(path: str) -> Any:
    """A file's value, or None if it is missing or cut short."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return json.load(file)
    return None


def attempt_folder() -> str | None:
    return environment.variable(ATTEMPT_VARIABLE)


def _note(name: str, value: object) -> None:
    if folder := attempt_folder():
        with suppress(OSError):  # a full disk must not fail the job for the sake of its status
            write_json(os.path.join(folder, name), value)


def note_stage(name: str, done: int, total: int, seconds: float) -> None:
    _note(STAGE, {"name": name, "done": done, "total": total, "seconds": seconds})


@cache  # once for each process
def note_sealed() -> None:
    if folder := attempt_folder():
        with suppress(OSError):
            os.close(os.open(os.path.join(folder, SEALED), os.O_CREAT | os.O_WRONLY, 0o666))


def note_end(status: int) -> None:
    """Give the real exit status before an abort hides it. A negative one is a signal that killed a worker."""
    _note(f"{socket.gethostname()}-{os.getpid()}.end", {"status": status, "at": time.time()})


@cache
def _task_file() -> int | None:
    if path := environment.variable(TASK_FILE_VARIABLE):
        with suppress(OSError):
            return os.open(path, os.O_RDWR)
    return None


def note_task(rank: int, label: str) -> None:
    """Put the running task's label in memory that outlives this process. An empty label means no task."""
    if (file := _task_file()) is not None:
        text = label.encode(errors="backslashreplace")[: _LABEL_BYTES - 1]
        os.pwrite(file, text.ljust(_LABEL_BYTES, b"\0"), rank % _SLOTS * _LABEL_BYTES)


@cache
def _own_task_file() -> int | None:
    return os.memfd_create("tasks") if hasattr(os, "memfd_create") else None


def task_file_for_kids() -> dict[str, str]:
    """The variable that makes kids name their tasks where `task_of` can read them, supervised or not."""
    if _task_file() is None and (file := _own_task_file()) is not None:
        return {TASK_FILE_VARIABLE: f"/proc/{os.getpid()}/fd/{file}"}
    return {}


def task_of(rank: int) -> str:
    """The label of the task that a kid is in, or died in."""
    file = _task_file() or _own_task_file()
    slot = os.pread(file, _LABEL_BYTES, rank % _SLOTS * _LABEL_BYTES) if file else b""
    return slot.rstrip(b"\0").decode(errors="replace")


def restarts() -> list[dict[str, Any]]:
    """The attempts that came before this one."""
    folder = attempt_folder()
    history = folder and read_json(os.path.join(os.path.dirname(folder), HISTORY))
    return history["attempts"][:-1] if history else []
