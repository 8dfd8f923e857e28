"""What a checkpoint means for a runner: which stages and results of an earlier run still stand."""

import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mapducer.base import environment
from mapducer.base.errors import notice
from mapducer.base.file_state import tree_state
from mapducer.base.tally import Tally
from mapducer.cluster import ending, exits
from mapducer.plan.identity import Identities, Identity, Key, digest
from mapducer.plan.interfaces import Sink
from mapducer.plan.nodes import Node, Plan, Stored
from mapducer.runtime import journal, observed
from mapducer.runtime.checkpoint import Checkpoint
from mapducer.runtime.executor import Result
from mapducer.runtime.report import Report
from mapducer.runtime.settings import Settings
from mapducer.runtime.stages import Stage
from mapducer.storage import scratch

if TYPE_CHECKING:
    from mapducer.runtime.migration import OldCheckpoint

T = TypeVar("T")


class Resume:
    """With no checkpoint, nothing is ever found and nothing is kept."""

    def __init__(self, settings: Settings, name: str, size: int, sink: Sink | None) -> None:
        """A call with a single plan gives its `sink`, whose result may carry a note that outlives the checkpoint."""
        self.ranks = size
        self.published_ranks: int | None = None
        self._settings, self._size, self._is_single = settings, size, sink is not None
        self._checkpoint: Checkpoint | None = None
        self._journaled: dict[str, Identity] = {}
        self._facts: set[Any] = set()
        self._saved_to: set[str] = set()
        self._result_key: str | None = None
        self._old: OldCheckpoint | None = None
        self._migrating: OldCheckpoint | None = None
        self._at_good_end: list[Callable[[], None]] = []
        if settings.checkpoint:
            attached = sink.published_note(None) if sink and not sink.overwrite else None
            ranks = attached.get("layout", size) if attached else size
            from mapducer.runtime import migration

            self._old = migration.OldCheckpoint.find(settings.checkpoint, name) if sink else None
            if self._old and settings.trust_checkpoint:
                self._migrating, ranks = self._old, self._old.ranks
            elif self._old:
                notice(
                    f"the checkpoint in {settings.checkpoint} is from version 0.1.0, which could miss a change, so the "
                    "job starts afresh. If nothing has changed, use trust_checkpoint=True (--trust-checkpoint)"
                )
            self._checkpoint = Checkpoint(
                settings.checkpoint, name, ranks, settings.trust_checkpoint, bool(self._migrating)
            )
            # At exit, handlers run last first. So this follows the one that stops a Context.
            exits.on_success(partial(_call_all, self._at_good_end))
            self.ranks = self._checkpoint.ranks
            depends = {f"the dependency {path}": digest(tree_state(path)) for path in settings.depends}
            self._identities = Identities(depends, _hash_seed(size))

    @property
    def is_on(self) -> bool:
        return self._checkpoint is not None

    def tell(self, change: str) -> None:
        if self._checkpoint:
            self._checkpoint.tell(change)

    def remember(self, name: str, make: Callable[[], T]) -> T:
        if self._migrating and name in self._migrating.choices:
            return self._migrating.choices[name]  # type: ignore[return-value]
        return self._checkpoint.remember("layout", Key(name, name), make) if self._checkpoint else make()

    # Stages

    def identify(self, stage: Stage, upstream: Callable[[Node], Key | None]) -> None:
        """Give the stage its identity and its journals, if it can have them."""
        checkpoint = self._checkpoint
        identity = self._identities.of(stage.kind, stage.node, stage.code, upstream) if checkpoint else None
        if checkpoint and identity and stage.find_keys():
            stage.identity = identity
            if stage.computes or (isinstance(stage.output, Stored) and stage.output.folder):
                stage.folder, stage.seals = checkpoint.begin(identity)
                self._journaled[identity.key.exact] = identity
                if self._migrating:
                    self._migrating.migrate(stage)
        elif isinstance(stage.output, Stored) and stage.output.folder:
            stage.folder = os.path.join(stage.output.folder, str(stage.output.id))
            os.makedirs(stage.folder, exist_ok=True)
            stage.keys = {some: [b"%d" % at for at in some] for some in stage.partitions}
            stage.seals = partial(journal.seals_in, stage.folder)

    def _whole_key(self, stage: Stage) -> Key:
        """The stage together with all its input."""
        assert stage.identity
        return stage.identity.key.then(stage.partitions, [digest(b"".join(keys)) for keys in stage.keys.values()])

    def saved(self, stage: Stage) -> Result | None:
        """What an earlier run's stage gave, if that still stands. Its data is brought back only if it is needed."""
        if self._checkpoint and stage.identity and (note := self._checkpoint.read("stage", self._whole_key(stage))):
            facts, failed, tallies, receipts = note
            if len(failed) <= self._settings.max_errors and self._checkpoint.holds(facts):
                stage.skipped = failed
                return Result(tallies, receipts)
        return None

    def finished(self, stage: Stage, result: Result) -> None:
        if self._checkpoint and stage.identity:
            self._identities.finished(stage.identity, ran_here=bool(result.ranks) and observed.has_watched())
            if isinstance(stage.output, Sink):
                self._identities.after_action(self._whole_key(stage))
            facts = _facts(result)
            self._facts |= facts
            if result.ranks:
                note = facts, stage.skipped, result.tallies, result.receipts
                self._checkpoint.write("stage", self._whole_key(stage), note)

    def key_of(self, stage: Stage, result: Result) -> Key | None:
        """Names a stage's output, for the stages that read it."""
        if not stage.identity:
            return None
        node = stage.output
        assert isinstance(node, Stored)
        key = self._whole_key(stage).then(sorted(map(ascii, _facts(result))), sorted(stage.skipped), node.options)
        routing = self._identities.of_code([getattr(node, "function", None)])
        return key._replace(exact=digest(key.exact, routing))

    def cuts(self, stage: Stage, chosen: Any) -> Any:
        """A sort's ranges come from a sample, and finished tasks count on them, so they are kept."""
        if not (self._checkpoint and stage.identity):
            return chosen
        assert isinstance(stage.output, Stored)
        key = self._whole_key(stage).then(stage.output.options)
        return self._checkpoint.remember("cuts", key, lambda: chosen) if chosen else self._checkpoint.read("cuts", key)

    def keep_only(self, stages: list[Stage]) -> None:
        """The journals of all other stages are no longer needed."""
        if self._checkpoint:
            needed = {stage.identity.key.exact for stage in stages if stage.identity}
            for name in [name for name in self._journaled if name not in needed]:
                self._checkpoint.retire(self._journaled.pop(name))

    # Published results

    def published(self, plan: Plan) -> Report | None:
        """For a call with a single plan: the report of an earlier run that published this very result."""
        if not (self._checkpoint and self._is_single):
            return None
        self._result_key = self._identities.of_result(plan.node, plan.sink.identity)
        note = self._note_on(plan.sink)
        if not note or note.get("result") != self._result_key or not self._result_key:
            return None
        if plan.sink.overwrite and note["report"]["ranks"] != self._size:  # the user wants another number of parts
            return None
        if len(note["report"]["failed"]) > self._settings.max_errors or not self._checkpoint.holds(note["facts"]):
            return None
        scratch.sweep(self._settings.scratch)
        if self._settings.progress:
            notice(f"{plan.sink.name} already holds this job's result")
        self.published_ranks = note["report"]["ranks"]
        return Report.from_dict(note["report"])

    def _note_on(self, sink: Sink) -> dict[str, Any] | None:
        assert self._checkpoint
        return sink.published_note(self._checkpoint.read("published", Key(sink.name, sink.name)))

    def has_published(self, sink: Sink) -> bool:
        """Does the sink hold, untouched, what some save of an unfinished run of this script put there?"""
        if not self._checkpoint or self._is_single:
            return False
        notes = (self._checkpoint.read(kind, Key(sink.name, sink.name)) for kind in ("published", "replaced"))
        return any(sink.published_note(note) for note in notes if note)

    def name_of_save(self, stage: Stage, upstream: Callable[[Node], Key | None]) -> Key | None:
        if not self._checkpoint or self._is_single:
            return None
        identity = self._identities.of(stage.phase, stage.node, [], upstream)
        if not identity:
            return None
        self._identities.finished(identity)
        assert isinstance(stage.output, Sink)
        return identity.key.then(stage.partitions, stage.output.name, stage.output.identity)

    def is_published(self, sink: Sink, key: Key | None) -> bool:
        """Does the sink hold what this save wrote in an earlier run?

        If it holds what another save of that run wrote, this one must replace that, as the script may read it.
        """
        assert self._checkpoint
        if note := self._checkpoint.read("save", key) if key else None:
            sink.overwrite = True
        return bool(note and sink.published_note(note))

    def saving(self, sink: Sink, sources: Callable[[], list[Stage]]) -> None:
        """A resumed script repeats the saves that overwrite each other, so the journals that they read are kept."""
        if self._checkpoint and sink.name in self._saved_to:
            for identity in filter(None, (stage.identity for stage in sources())):
                self._journaled.pop(identity.key.exact, None)
        self._saved_to.add(sink.name)

    def sign(self, sink: Sink, key: Key | None, report_now: Callable[[], Report]) -> None:
        """Just before the commit, so that a run which is killed after it finds the result to be its own."""
        if not self._checkpoint:
            return
        note: dict[str, Any] = {}
        if self._is_single:
            report = report_now()
            brief = replace(report, per_rank=[], stages=[], phases={}, heaviest_keys=[], tasks_resumed=report.tasks)
            note = {
                "result": self._result_key,
                "layout": self.ranks,
                "facts": list(self._facts),
                "report": brief.to_dict(),
            }
        name = Key(sink.name, sink.name)
        if before := self._checkpoint.read("published", name):
            self._checkpoint.write("replaced", name, before)
        note = sink.sign(note)
        if key:
            self._checkpoint.write("save", key, note)
        self._checkpoint.write("published", name, note, durable=True)

    def close(self, succeeded: bool) -> None:
        if checkpoint := self._checkpoint:
            checkpoint.close()
            if succeeded:
                # Notes stay until the script has ended well, so that a rerun passes quickly over this part of it.
                if self._is_single or not _is_failing():
                    checkpoint.remove(keep_notes=self._settings.supervised or not self._is_single)
                self._at_good_end.append(checkpoint.remove)
                if self._old:
                    self._old.remove()


def _call_all(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()


def _hash_seed(size: int) -> object:
    """Kids are given seed 0 unless the user has chosen one. A lone process has drawn its own."""
    chosen = environment.variable("PYTHONHASHSEED") or ""
    return int(chosen) if chosen.isdigit() else hash("mapducer") if size == 1 else 0


def _is_failing() -> bool:
    """A Context is also stopped by `finally`, and at exit, when the driver's own code has raised."""
    error = sys.exc_info()[1]
    return bool(error.code if isinstance(error, SystemExit) else error or ending.status())


def _facts(result: Result) -> frozenset[Any]:
    tallies: list[Tally] = list(map(pickle.loads, result.tallies))
    return frozenset().union(*(counted.facts for counted in tallies))
