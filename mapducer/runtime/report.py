"""What a job did."""

import heapq
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

from mapducer.base import environment, supervision
from mapducer.base.tally import Tally
from mapducer.base.units import show_size
from mapducer.cluster.world import Traffic
from mapducer.runtime.profile import HotLine, Profile

_NOTABLE_SECONDS = 1.0
_NOTABLE_SHARE = 0.2
# These keep a report small however long the script runs.
_MOST_STAGES = _MOST_SPANS = 200
_MOST_PATHS = 100
_SLOWEST_KEPT = 10
_SHOWN_IN_SUMMARY = 3
_OTHERS = "other stages"


class Span(NamedTuple):
    """A stretch of work, in seconds since its report began."""

    phase: str
    start: float
    end: float


@dataclass
class RankReport:
    """One rank's share of a job."""

    rank: int
    host: str
    seconds: dict[str, float]  # at work in each phase, not waiting
    spans: list[Span]
    memory_budget: int
    peak_memory: int
    traffic: Traffic
    totals: dict[str, int]  # this rank's share of the report's counts


@dataclass
class Failure:
    """An input that was left out under `max_errors`."""

    path: str
    error: str


@dataclass
class Restart:
    """An attempt at the job that was cut short: when it began (Unix time), how long it ran, and why it ended."""

    began: float
    seconds: float
    ranks: int
    reason: str


@dataclass
class Report:
    """What a call, a script or one of their stages did. docs/reports.md describes each field."""

    ranks: int = 0
    seconds: float = 0.0
    files_in: int = 0
    files_skipped: int = 0
    bytes_in: int = 0
    records_in: int = 0
    records_skipped: int = 0
    keys: int = 0
    files_out: int = 0
    bytes_out: int = 0
    records_out: int = 0
    bytes_shuffled: int = 0
    bytes_spilled: int = 0
    tasks: int = 0
    tasks_moved: int = 0
    tasks_retried: int = 0
    tasks_resumed: int = 0
    phases: dict[str, float] = field(default_factory=dict)
    counters: dict[str, Any] = field(default_factory=dict)
    heaviest_keys: list[tuple[str, int]] = field(default_factory=list)
    per_rank: list[RankReport] = field(default_factory=list, repr=False)
    name: str = ""
    script: str = ""
    job: str | None = None  # the scheduler's id
    inputs: list[str] = field(default_factory=list)
    output: str | None = None
    started: float = 0.0  # seconds since the job began
    sample: float | None = None
    failed: list[Failure] = field(default_factory=list)
    slowest: list[tuple[float, str]] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    profile: Profile | None = field(default=None, repr=False)
    stages: list["Report"] = field(default_factory=list, repr=False)
    runs: int = 1  # how many stages this one stands for

    @staticmethod
    def of(ranks: list[tuple[RankReport, Tally]], phases: dict[str, float]) -> "Report":
        """One stage's report, from what each rank did in it."""
        total = Tally()
        for _, counted in ranks:
            total.absorb(counted)
        counts: dict[str, Any] = dict(total.stats)
        return Report(
            ranks=len(ranks),
            phases=phases,
            counters=dict(sorted(total.counters.items())),
            heaviest_keys=total.heaviest,
            per_rank=[rank for rank, _ in ranks],
            failed=[Failure(path, error) for path, error in sorted(total.failed.items())],
            slowest=total.slowest,
            profile=Profile.of(total.samples) if total.samples else None,
            **counts,
        )

    @staticmethod
    def whole(name: str, stages: list["Report"]) -> "Report":
        """The report of a call or a script. An item of `stages` may itself be a whole, which this one goes on from."""
        whole = _summed(name, stages)
        whole.started, whole.script, whole.job = 0.0, _script(), _scheduler_job()
        whole.seconds = max((stage.started + stage.seconds for stage in stages), default=0.0)
        parts = (part for stage in stages for part in stage.stages or [replace(stage, per_rank=[])])
        whole.stages = _fewer([part for part in parts if part.runs])
        whole.per_rank = _ranks_of(stages)
        whole.restarts = [
            Restart(attempt["began"], attempt["ended"] - attempt["began"], attempt["ranks"], attempt["reason"])
            for attempt in supervision.restarts()
        ]
        whole.restarts += [restart for stage in stages for restart in stage.restarts if restart not in whole.restarts]
        return whole

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data, as it is saved in JSON."""
        return asdict(self)

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "Report":
        """The report that `to_dict` was called on, also after a trip through JSON."""
        report = Report(**saved)
        report.heaviest_keys = [(key, count) for key, count in report.heaviest_keys]
        report.slowest = [(seconds, label) for seconds, label in report.slowest]
        report.failed = [Failure(**failure) for failure in saved.get("failed", ())]
        report.restarts = [Restart(**restart) for restart in saved.get("restarts", ())]
        report.stages = [Report.from_dict(stage) for stage in saved.get("stages", ())]
        report.per_rank = [
            RankReport(
                **rank | {"spans": [Span(*span) for span in rank["spans"]], "traffic": Traffic(**rank["traffic"])}
            )
            for rank in saved.get("per_rank", ())
        ]
        if profile := saved.get("profile"):
            report.profile = Profile(**profile | {"lines": [HotLine(**hot) for hot in profile["lines"]]})
        return report

    def summary(self) -> str:
        """The lines that end a job's log."""
        source = f"{self.files_in:,} files ({show_size(self.bytes_in)}), " if self.files_in else ""
        counted = self.records_in or not self.bytes_in or not self.records_out  # a dataset counts no records in
        lines = [
            f"done in {self.seconds:.1f} s on {self.ranks} rank{'s' * (self.ranks != 1)}: "
            + source
            + (
                f"{self.records_in:,} records in, {self.records_out:,} out"
                if counted
                else f"{self.records_out:,} records out"
            )
        ]
        if self.sample is not None:
            lines.append(f"this is the result for a {self.sample * 100:g}% sample of the input")
        counts = {
            "hidden or marker files skipped": self.files_skipped,
            "records skipped": self.records_skipped,
            "tasks resumed from the checkpoint": self.tasks_resumed,
            "tasks retried": self.tasks_retried,
            "restarts": len(self.restarts),
        }
        lines += [f"{name}: {count:,}" for name, count in (counts | self.counters).items() if count]
        if self.failed:
            lines.append(f"inputs that failed and were left out: {len(self.failed):,}")
            for failure in self.failed[:_SHOWN_IN_SUMMARY]:
                lines.append(f"  {failure.path}: {failure.error.strip().rpartition(chr(10))[2]}")
        return "\n  ".join(lines + self.advice() + (self.profile.summary() if self.profile else []))

    def advice(self) -> list[str]:
        """Skew and spill, where they cost time."""
        notable = max(_NOTABLE_SECONDS, _NOTABLE_SHARE * self.seconds)
        lines = []
        for phase in self.phases if self.per_rank else ():
            busy = [rank.seconds.get(phase, 0) for rank in self.per_rank]
            lost = max(busy) - sum(busy) / len(busy)
            if lost > notable:
                line = f"skew cost {lost:.1f} s: in {phase}, rank {busy.index(max(busy))} kept the others waiting"
                if phase == "map":
                    line += "; more and smaller files, or split, would share the work"
                elif self.heaviest_keys:
                    line += "; the heaviest key is {} with {:,} values".format(*self.heaviest_keys[0])
                lines.append(line)
        if self.bytes_spilled and self.seconds > _NOTABLE_SECONDS:
            lines.append(f"spilled {show_size(self.bytes_spilled)} to disk; more memory or a combiner spills less")
        return lines


_COUNTS = [item.name for item in fields(Report) if item.type is int and item.name != "ranks"]


def _script() -> str:
    """Without its arguments, which may hold a password."""
    script, *arguments = sys.argv or [""]
    folder, name = os.path.split(script)
    name = os.path.basename(folder) if name == "__main__.py" else name
    return " ".join([name, *arguments[:1]]) if name == "mapducer" else name


def _scheduler_job() -> str | None:
    return next(filter(None, map(environment.variable, ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))), None)


def _added(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for table in tables:
        total.update(table)
    return dict(total)


def _capped(seconds: dict[str, float]) -> dict[str, float]:
    """Seconds by phase, with the last phases of very many in one entry."""
    for phase in [phase for phase in seconds if phase != _OTHERS][_MOST_STAGES:]:
        seconds[_OTHERS] = seconds.get(_OTHERS, 0) + seconds.pop(phase)
    return seconds


def _summed(name: str, stages: list[Report]) -> Report:
    """Several stages as one, without their ranks."""
    heaviest = Tally()
    heaviest.weigh(list({key for stage in stages for key in stage.heaviest_keys}))
    counts: dict[str, Any] = {count: sum(getattr(stage, count) for stage in stages) for count in _COUNTS}
    profiles = [stage.profile for stage in stages if stage.profile]
    return Report(
        name=name,
        ranks=max((stage.ranks for stage in stages), default=0),
        started=min((stage.started for stage in stages), default=0.0),
        seconds=sum(stage.seconds for stage in stages),
        phases=_capped(_added(stage.phases for stage in stages)),
        counters=dict(sorted(_added(stage.counters for stage in stages).items())),
        heaviest_keys=heaviest.heaviest,
        inputs=list(dict.fromkeys(path for stage in stages for path in stage.inputs))[:_MOST_PATHS],
        output=next((stage.output for stage in reversed(stages) if stage.output), None),
        sample=next((stage.sample for stage in stages if stage.sample is not None), None),
        failed=list({failure.path: failure for stage in stages for failure in stage.failed}.values()),
        slowest=heapq.nlargest(_SLOWEST_KEPT, (task for stage in stages for task in stage.slowest)),
        profile=sum(profiles[1:], profiles[0]) if profiles else None,
        **counts,
    )


def _fewer(stages: list[Report]) -> list[Report]:
    """Past the limit, stages of one name become one entry, and so do the last names of very many."""
    if len(stages) <= _MOST_STAGES:
        return stages
    named: dict[str, list[Report]] = {}
    for stage in stages:
        fits = stage.name in named or len(named) < _MOST_STAGES // 2
        named.setdefault(stage.name if fits else _OTHERS, []).append(stage)
    return [_summed(name, alike) for name, alike in named.items()]


def _ranks_of(stages: list[Report]) -> list[RankReport]:
    """Each rank's work over all the stages."""
    shares: dict[int, list[RankReport]] = {}
    spans: dict[int, list[Span]] = {}
    for stage in stages:
        for share in stage.per_rank:
            shares.setdefault(share.rank, []).append(share)
            moved = share.spans
            if stage.started:
                moved = [Span(phase, start + stage.started, end + stage.started) for phase, start, end in moved]
            spans.setdefault(share.rank, []).extend(moved)
    return [
        RankReport(
            rank=rank,
            host=mine[-1].host,
            seconds=_capped(_added(share.seconds for share in mine)),
            spans=_coarser(spans[rank]),
            memory_budget=mine[-1].memory_budget,
            peak_memory=max(share.peak_memory for share in mine),
            traffic=Traffic(**_added(vars(share.traffic) for share in mine)),
            totals=_added(share.totals for share in mine),
        )
        for rank, mine in sorted(shares.items())
    ]


def _coarser(spans: list[Span]) -> list[Span]:
    """Past the limit, spans that start close together become one, named after the longest."""
    if len(spans) <= _MOST_SPANS:
        return spans
    step = max(span.end for span in spans) / (_MOST_SPANS // 2) or 1
    close: dict[int, list[Span]] = {}
    for span in spans:
        close.setdefault(int(span.start / step), []).append(span)
    return [
        Span(max(group, key=lambda span: span.end - span.start).phase, group[0].start, group[-1].end)
        for group in close.values()
    ]
