"""The leader's side of a checkpoint: a private folder, with notes of finished stages and a folder for each stage.

mapducer-checkpoint-UID-NAME/2/manifest.json    the ranks that the first run laid its partitions out for
                               *.notes          one for each run: frames, as in a journal
                               STAGE/           journals
"""

import hashlib
import json
import os
import pickle
import shutil
import stat
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

from mapducer.base import leases
from mapducer.base.errors import MapducerError, UsageError, notice
from mapducer.base.fsync import sync_folder
from mapducer.plan.identity import Identity, Key
from mapducer.runtime import journal
from mapducer.runtime.facts import Checker
from mapducer.runtime.journal import Seal

T = TypeVar("T")

FORMAT = 2
# Stages that nothing needs any more, kept all the same: an edit to the stage after one makes it needed again.
_SPARE_STAGES = 4
_HEAD, _BODY = b"H", b"N"
_IN_USE = "in-use-"


class Checkpoint:
    def __init__(self, parent: str, job_name: str, ranks: int, trusting: bool, relaid: bool = False) -> None:
        """Find this job's checkpoint, or start one that is laid out for `ranks`. `relaid` insists on that layout."""
        self.home = home_of(parent, job_name)
        self._folder = os.path.join(self.home, str(FORMAT))
        self._trusting, self._checker = trusting, Checker(trusting)
        make_private(parent, self.home)
        os.makedirs(self._folder, exist_ok=True)
        self._lease = leases.Lease(self.home, _IN_USE)
        self.ranks = self._layout_ranks(ranks, relaid)
        self._notes: dict[tuple[str, str], tuple[str, int]] = {}  # by kind and name: a file, and a place in it
        self._stages: defaultdict[str, list[Identity]] = defaultdict(list)  # of earlier runs, by place and by name
        for name in sorted(name for name in os.listdir(self._folder) if name.endswith(".notes")):
            self._index(os.path.join(self._folder, name))
        self._log: BinaryIO | None = None
        self._syncer = journal.Syncer()
        self._spare: deque[list[str]] = deque()
        self._has_told = False

    def _layout_ranks(self, ranks: int, relaid: bool) -> int:
        path = os.path.join(self._folder, "manifest.json")
        with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            if (earlier := int(json.load(file)["ranks"])) == ranks or not relaid:
                return earlier
        with open(path, "w", encoding="ascii") as manifest:
            json.dump({"ranks": ranks}, manifest)
        return ranks

    def _index(self, path: str) -> None:
        with open(path, "rb") as file:
            frames = journal.frames(file)
            for _, head in frames:
                start = file.tell()
                if body := next(frames, None):
                    kind, exact, trusting = pickle.loads(head)
                    self._notes[kind, exact] = self._notes[kind, trusting] = path, start
                    if kind == "began":
                        key, place, parts = pickle.loads(body[1])
                        for name in (place, trusting):
                            self._stages[name].append(Identity(Key(*key), place, parts))

    def read(self, kind: str, key: Key) -> Any:
        """A note, or None."""
        for name in key[: 1 + self._trusting]:
            if place := self._notes.get((kind, name)):
                with open(place[0], "rb") as file:
                    file.seek(place[1])
                    return pickle.loads(next(journal.frames(file))[1])
        return None

    def write(self, kind: str, key: Key, note: object, durable: bool = False) -> None:
        try:
            if self._log is None:
                # Named in order of time, so that a later run's note wins.
                runs = sum(name.endswith(".notes") for name in os.listdir(self._folder))
                self._log = open(os.path.join(self._folder, f"{runs:06}-{os.urandom(4).hex()}.notes"), "xb")  # noqa: SIM115
                sync_folder(self._folder)
            self._log.writelines(journal.frame(_HEAD, pickle.dumps((kind, *key))))
            self._notes[kind, key.exact] = self._log.name, self._log.tell()
            self._log.writelines(journal.frame(_BODY, pickle.dumps(note, 5)))
            self._log.flush()
        except OSError as error:
            self._log = None
            raise MapducerError(f"cannot write the checkpoint in {self._folder}: {error.strerror}") from None
        if durable:
            sync_folder(self._log.name)
        elif kind == "stage":  # which ends a stage's notes
            self._syncer.sync(self._log.name, self._folder)

    def remember(self, kind: str, key: Key, make: Callable[[], T]) -> T:
        """What `make` gave when a run first asked."""
        if (value := self.read(kind, key)) is None:
            self.write(kind, key, value := make(), durable=True)
        return value  # type: ignore[no-any-return]

    def begin(self, identity: Identity) -> tuple[str, Callable[[], list[Seal]]]:
        """The folder for a stage's journals, and a function that lists its finished tasks.

        What those tasks read is checked now. Their data may be needed much later, when the script has moved on.
        """
        folders = self._folders(identity)
        earlier = self._stages.get(identity.place, [])
        if earlier and len(folders) == 1 and not any(other.key.exact == identity.key.exact for other in earlier):
            self.tell(identity.change_since(earlier[-1]))
        if ("began", identity.key.exact) not in self._notes:
            self.write("began", identity.key, (tuple(identity.key), identity.place, identity.parts))
        exact = Key(identity.key.exact, identity.key.exact)
        then = self.read("environment", exact) if len(folders) == 1 else None  # trusted tasks had their own
        if (now := self._checker.begin(then)) != then:
            self.write("environment", exact, now, durable=then is not None)
        os.makedirs(folders[0], exist_ok=True)
        return folders[0], partial(_seals, folders, self._stale(_seals(folders, set())))

    def _folders(self, identity: Identity) -> list[str]:
        trusted = self._stages.get(identity.key.trusting, []) if self._trusting else []
        names = dict.fromkeys(other.key.exact for other in [identity, *reversed(trusted)])
        return [os.path.join(self._folder, name) for name in names]

    def _stale(self, seals: list[Seal]) -> set[tuple[str, int]]:
        """The places of those tasks that read something which has changed since."""
        changes = self._checker.changes([seal.facts for seal in seals])
        stale = [(seal, change) for seal, change in zip(seals, changes) if change]
        redone = {seal.key for seal, change in zip(seals, changes) if not change}
        # A task may have been sealed in several runs. The latest seal is the one that the last change broke.
        if lost := [(os.path.getmtime(seal.log), change) for seal, change in stale if seal.key not in redone]:
            self.tell(max(lost)[1])
        return {(seal.log, seal.start) for seal, _ in stale}

    def holds(self, facts: Iterable[Any]) -> bool:
        (change,) = self._checker.changes([facts])
        if change:
            self.tell(change)
        return not change

    def tell(self, change: str) -> None:
        """Only the first change is named, as later ones mostly follow from it."""
        if not self._has_told:
            self._has_told = True
            notice(f"{change} has changed since the checkpoint was made, so the work that depends on it is redone")

    def retire(self, identity: Identity) -> None:
        """No remaining work needs this stage's output."""
        self._spare.append(self._folders(identity))
        if len(self._spare) > _SPARE_STAGES:
            for folder in self._spare.popleft():
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        self._syncer.close()
        if self._log:
            self._log.close()
        self._lease.release()

    def remove(self, keep_notes: bool = False) -> None:
        """After `close`. A checkpoint that another live job shares is left for that job to remove."""
        if any(leases.leases_in(self.home, _IN_USE).values()):
            return
        if not keep_notes:
            return shutil.rmtree(self.home, ignore_errors=True)
        with suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in filter(os.DirEntry.is_dir, entries):
                shutil.rmtree(entry.path, ignore_errors=True)


def _seals(folders: list[str], stale: set[tuple[str, int]]) -> list[Seal]:
    return [seal for folder in folders for seal in journal.seals_in(folder) if (seal.log, seal.start) not in stale]


def home_of(parent: str, job_name: str) -> str:
    name = hashlib.sha256(os.fsencode(job_name)).hexdigest()[:16]
    return os.path.join(parent, f"mapducer-checkpoint-{os.geteuid()}-{name}")


def make_private(parent: str, home: str) -> None:
    try:
        os.makedirs(parent, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(home, 0o700)
        status = os.lstat(home)
    except OSError as error:
        raise UsageError(f"cannot use checkpoint {parent!r}: {error.strerror}; choose another folder") from None
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
        raise UsageError(f"{home} is not a private folder of yours; remove it or choose another checkpoint")
