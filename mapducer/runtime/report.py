"""What a job did."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from mapducer.base.tally import Tally
from mapducer.base.units import show_size
from mapducer.cluster.world import Traffic

_NOTABLE_SECONDS = 1.0
_NOTABLE_SHARE = 0.2


class Span(NamedTuple):
    phase: str
    start: float
    end: float


@dataclass
class RankReport:
    rank: int
    host: str
    seconds: dict[str, float]  # at work in each phase, not waiting
    spans: list[Span]
    memory_budget: int
    peak_memory: int
    traffic: Traffic
    totals: dict[str, int]  # this rank's share of the report's counts


@dataclass
class Report:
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

    @staticmethod
    def of(ranks: list[tuple[RankReport, Tally]], phases: dict[str, float]) -> "Report":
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
            **counts,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        source = f"{self.files_in:,} files ({show_size(self.bytes_in)}), " if self.files_in else ""
        lines = [
            f"done in {self.seconds:.1f} s on {self.ranks} rank{'s' * (self.ranks != 1)}: "
            f"{source}{self.records_in:,} records in, {self.records_out:,} out"
        ]
        counts = {
            "hidden or marker files skipped": self.files_skipped,
            "records skipped": self.records_skipped,
            "tasks resumed from the checkpoint": self.tasks_resumed,
            "tasks retried": self.tasks_retried,
        }
        lines += [f"{name}: {count:,}" for name, count in (counts | self.counters).items() if count]
        return "\n  ".join(lines + self.advice())

    def advice(self) -> list[str]:
        """Skew and spill, where they cost time."""
        notable = max(_NOTABLE_SECONDS, _NOTABLE_SHARE * self.seconds)
        lines = []
        for phase in self.phases:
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
