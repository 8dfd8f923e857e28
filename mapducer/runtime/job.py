"""The life of a job, whichever door it came through: plan, prepare, work, publish, report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from mapducer.base import environment, machine
from mapducer.base.errors import KidDied, notice
from mapducer.cluster import signals
from mapducer.cluster.teams import Team, team_for_call
from mapducer.cluster.world import World
from mapducer.runtime.checkpoint import Checkpoint
from mapducer.runtime.report import Report
from mapducer.runtime.settings import Settings
from mapducer.runtime.sink import Sink
from mapducer.storage import scratch

if TYPE_CHECKING:
    from mapducer.runtime.journal import Journal
    from mapducer.runtime.worker import Worker

Plan = TypeVar("Plan")


@dataclass
class Job(Generic[Plan]):
    """What the leader decided. Every rank gets a copy."""

    plan: Plan  # the door's own data. It is part of the fingerprint
    sink: Sink
    settings: Settings
    size: int
    depends: Sequence[str] = ()
    totals: dict[str, int] = field(default_factory=dict)  # report fields that the leader knows
    checkpoint: Checkpoint | None = None

    @property
    def layout_ranks(self) -> int:
        """The number of ranks that tasks are cut for, which a resumed job takes from its first run."""
        return self.checkpoint.ranks if self.checkpoint else self.size


Body = Callable[["Worker", "Journal", Job[Plan]], None]


def run_job(plan: Callable[[Team], Job[Plan]], body: Body[Plan], code: object = None, comm: Any = None) -> Report:
    """Collective. `plan` runs on the leader, `body` on every working rank. `code` is the user's functions."""
    started = time.monotonic()
    with team_for_call(comm) as team, ExitStack() as cleanup:
        led: list[Job[Plan]] = []  # on the leader, the job itself and not a copy

        def prepare() -> Job[Plan] | Report:
            with signals.interruptible():
                job = plan(team)
                if earlier := _resume(job, code):
                    return earlier
            cleanup.callback(job.sink.discard)
            job.sink.prepare()
            led.append(job)
            return job

        job = team.lead(prepare)
        if isinstance(job, Report):
            return job
        report = _work_until_done(team, job, body)
        return team.lead(lambda: _publish(led[0], report, started))


def _resume(job: Job[Any], code: object) -> Report | None:
    """Open the job's checkpoint. Gives the report of an earlier run, if that published this very result."""
    if not job.settings.checkpoint:
        return None
    from mapducer.plan.old_fingerprint import fingerprint

    digest = fingerprint((job.plan, code), [*job.settings.depends, *job.depends])
    job.checkpoint = Checkpoint.open(job.settings.checkpoint, job.sink.name, digest, job.size)
    receipt = job.sink.published_receipt(job.checkpoint.read("receipt"))
    if not receipt or receipt["fingerprint"] != digest:
        return None
    if job.sink.overwrite and receipt["report"]["ranks"] != job.size:  # the user wants another number of parts
        return None
    job.checkpoint.remove()
    scratch.sweep(job.settings.scratch)
    if job.settings.progress:
        notice(f"{job.sink.name} already holds this job's result")
    return _save(Report(**receipt["report"]), job.settings)


def _work_until_done(team: Team, job: Job[Plan], body: Body[Plan]) -> Report:
    restarts = 0
    while True:
        try:
            return team.run(partial(_work, job, body), job.size)  # type: ignore[return-value]
        except BaseException as error:
            scratch.sweep(job.settings.scratch)  # ranks that were killed could not clean up
            if not isinstance(error, KidDied) or restarts == job.settings.retries:
                raise
            restarts += 1
            notice(f"{error}; restarting the job ({restarts} of {job.settings.retries})")
            job.sink.discard()
            job.sink.prepare()


def _work(job: Job[Plan], body: Body[Plan], world: World) -> Report | None:
    with ExitStack() as cleanup:
        cleanup.enter_context(environment.extended(machine.thread_share(len(world.ranks_on_node()))))
        # Imported only now: numpy sizes its thread pool as it loads, and a supervisor of kids never needs it.
        from mapducer.runtime.journal import Journal
        from mapducer.runtime.worker import Worker

        worker = Worker(world, job.settings)
        cleanup.callback(worker.close)
        journal = Journal(worker, job.checkpoint.folder if job.checkpoint else None)
        cleanup.callback(journal.close)
        body(worker, journal, job)
        return worker.report()


def _publish(job: Job[Any], report: Report, started: float) -> Report:
    totals: dict[str, Any] = job.totals
    report = replace(report, **totals)
    if job.checkpoint:
        kept = replace(report, per_rank=[], phases={}, heaviest_keys=[], tasks_resumed=report.tasks).to_dict()
        job.checkpoint.write("receipt", job.sink.sign({"fingerprint": job.checkpoint.fingerprint, "report": kept}))
    publishing = time.monotonic()
    job.sink.publish()
    if job.checkpoint:
        job.checkpoint.remove()
    report.phases["publish"] = time.monotonic() - publishing
    report.seconds = time.monotonic() - started
    if job.settings.progress:
        notice(report.summary())
    return _save(report, job.settings)


def _save(report: Report, settings: Settings) -> Report:
    if settings.report:
        from mapducer.runtime import report_file

        try:
            report_file.save(report, settings.report)
        except OSError as error:  # the result is published, so the job has not failed
            notice(f"could not save the report: {error}")
    return report
