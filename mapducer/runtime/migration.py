"""Checkpoints of format 1, which version 0.1.0 wrote for `mapducer()` and streaming jobs.

    mapducer-checkpoint-UID-NAME/1-FINGERPRINT/manifest.json    the ranks that tasks were cut for
                                               *.log            frames, as in a journal

A task is its BLOCK frames and then a SEAL with its phase, number, first offset and tally. Nothing there says
which input a number stands for, so this module repeats how that version cut its tasks.
"""

import glob
import io
import json
import os
import pickle
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

from mapducer.base.errors import notice
from mapducer.base.tally import Tally
from mapducer.base.units import MIB
from mapducer.plan.identity import task_key
from mapducer.plan.interfaces import Form
from mapducer.plan.nodes import ByColumn, Cache, Read
from mapducer.runtime import checkpoint, journal
from mapducer.runtime.journal import Journal, Seal
from mapducer.runtime.stages import Stage

if TYPE_CHECKING:
    from mapducer.storage.pairs import Pairs

_BLOCK, _SEAL = b"B", b"S"
_TASKS_PER_RANK, _MOST_BUNDLED, _MOST_BUCKETS = 32, 4 * MIB, 64
_COMPRESSED = (".gz", ".bgz", ".bz2", ".xz", ".zst")
_MARKERS = {"_SUCCESS", "_FAILURE", "_temporary"}


class _Task(NamedTuple):
    log: str
    start: int
    tally: Any


class _Tally:
    """Takes the attributes of that version's tally."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _Tally if name == "Tally" else super().find_class(module, name)


class OldCheckpoint:
    """It is only ever read, until the job has succeeded."""

    def __init__(self, folder: str, ranks: int) -> None:
        self.folder, self.ranks = folder, ranks
        self._tasks: defaultdict[str, dict[int, _Task]] = defaultdict(dict)
        self._buckets = 0  # of the reduce phase
        self._keys_have_moved = False

    @staticmethod
    def find(parent: str, job_name: str) -> "OldCheckpoint | None":
        # A job that wrote to stdout was named after its mapper alone.
        for name in dict.fromkeys([job_name, job_name.rpartition(" on [")[0] or job_name]):
            home = checkpoint.home_of(parent, name)
            for path in glob.glob(os.path.join(glob.escape(home), "1-*", "manifest.json")):
                checkpoint.make_private(parent, home)
                with suppress(ValueError), open(path, "rb") as manifest:
                    return OldCheckpoint(os.path.dirname(path), json.load(manifest)["ranks"])
        return None

    @property
    def choices(self) -> dict[str, object]:
        """Choices of layout that give the buckets which that version had."""
        return {"ranks for buckets": max(2, -(-self.ranks // 32))}

    def migrate(self, stage: Stage) -> None:
        """Copy the stage's finished tasks to its journals, unless an earlier run has. The map stage comes first."""
        reads = [node for node in stage.nodes if isinstance(node, Read)]
        phase = "map" if reads else "reduce"
        is_bytes = isinstance(stage.output, Cache) and stage.output.form is Form.COLUMNS
        is_streaming = is_bytes or isinstance(getattr(stage.output, "routing", None), ByColumn)
        partitions = [range(at, at + 1) for at in range(stage.node.partitions)]
        if reads:
            pieces = [piece for split in reads[0].splits for piece in split.pieces]  # type: ignore[attr-defined]
            if change := self._changed_input([piece.file for piece in pieces]):
                return notice(f"{change} has changed since version 0.1.0 made the checkpoint; starting afresh")
            self._index()
            if not is_streaming:
                partitions = _bundles([piece.size for piece in pieces], self.ranks)
                size = sum(piece.size * (4 if piece.file.path.lower().endswith(_COMPRESSED) else 1) for piece in pieces)
                self._buckets = self.ranks * max(1, min(_MOST_BUCKETS, size // MIB) // self.ranks)
        tasks = self._tasks.pop(phase, {})
        same_buckets = len(partitions) == self._buckets and (len(tasks) == self._buckets or not self._keys_have_moved)
        if (reads or is_streaming or same_buckets) and max(tasks, default=0) < len(partitions):
            self._copy(stage, [(partitions[number], task) for number, task in sorted(tasks.items())], is_streaming)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(os.path.dirname(self.folder))

    def _changed_input(self, files: list[Any]) -> str | None:
        """Tasks go by number, so a file that has come or gone would put every later one in the wrong place."""
        made = os.stat(os.path.join(self.folder, "manifest.json")).st_mtime_ns
        for file in files:
            if file.modified > made:
                return f"the input {file.path}"
        for folder in {os.path.dirname(os.path.abspath(file.absolute)) for file in files} - {os.getcwd()}:
            if os.stat(folder).st_mtime_ns > made:
                return f"the folder {folder}"
            names = [
                os.path.join(folder, name) for name in os.listdir(folder) if name[0] == "_" and name not in _MARKERS
            ]
            for name in names:  # that version read some of what is now skipped
                if not any(os.path.abspath(file.absolute).startswith(name) for file in files):
                    return f"the way that {name} is read"
        return None

    def _index(self) -> None:
        for path in glob.glob(os.path.join(glob.escape(self.folder), "*.log")):
            with open(path, "rb") as log:
                for kind, payload in journal.frames(log):
                    if kind == _SEAL:
                        phase, number, start, counted = _Unpickler(io.BytesIO(payload)).load()
                        self._tasks[phase][number] = _Task(path, start, counted)
                    # Times with microseconds now hash to other buckets. They are among the pickled keys.
                    elif b"datetime" in payload or b"pandas._libs.tslibs" in payload:
                        self._keys_have_moved |= "large_binary" in str(journal.pairs_in(payload).keys.type)

    def _copy(self, stage: Stage, tasks: list[tuple[range, _Task]], is_streaming: bool) -> None:
        assert stage.folder
        keys = [key for some in stage.partitions for key in stage.keys[some]]
        done = {seal.key for seal in stage.seals()}
        with closing(journal.Syncer()) as syncer, closing(Journal(stage.folder, syncer)) as new:
            for partitions, task in tasks:
                if (key := task_key(keys[partitions.start : partitions.stop])) in done:
                    continue
                counted = Tally(task.tally.stats, task.tally.counters, task.tally.heaviest)
                counted.stats["tasks"] = 1
                batches = _batches(task)
                if is_streaming and isinstance(stage.output, Cache):
                    batches = _as_printed(batches, counted)
                new.begin()
                rows = sum(map(len, new.recording(batches)))
                number = partitions.start if is_streaming else None
                seal = Seal(key, len(partitions), number, f"partition {partitions.start}", frozenset(), frozenset())
                new.seal(seal, (counted, [rows] if isinstance(stage.output, Cache) else []))


def _bundles(sizes: list[int], ranks: int) -> list[range]:
    most, bundles, total = max(1, len(sizes) // (ranks * _TASKS_PER_RANK)), list[range](), 0
    for at, size in enumerate(sizes):
        if bundles and len(bundles[-1]) < most and total + size <= _MOST_BUNDLED:
            bundles[-1], total = range(bundles[-1].start, at + 1), total + size
        else:
            bundles.append(range(at, at + 1))
            total = size
    return bundles


def _batches(task: _Task) -> Iterator["Pairs"]:
    with open(task.log, "rb") as log:
        log.seek(task.start)
        for _, payload in takewhile(lambda frame: frame[0] == _BLOCK, journal.frames(log)):
            yield journal.pairs_in(payload)


def _as_printed(batches: Iterator["Pairs"], counted: Tally) -> Iterator["Pairs"]:
    """What a command printed was kept as keys, and its lines were counted only as they were written."""
    import pyarrow as pa

    from mapducer.storage.pairs import Pairs

    for pairs in batches:
        counted.stats["records_out"] += sum(text.count(b"\n") for text in pairs.keys.to_pylist())
        yield Pairs(pa.nulls(len(pairs)), pairs.keys)
