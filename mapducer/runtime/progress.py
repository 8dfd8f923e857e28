"""How far a stage has come: a bar on a terminal, a line now and then in a log, and notes for a supervisor."""

import sys
import time
from typing import Any

from mapducer.base import supervision
from mapducer.base.errors import notice
from mapducer.base.units import show_size
from mapducer.cluster.world import World

LOG_SECONDS = 30.0
_BAR_SECONDS = 0.5
_STATUS_SECONDS = 2.0
_MESSAGES_PER_SECOND = 200  # that rank 0 receives, however many ranks there are
_TOPIC = "progress"


class Progress:
    """One stage's progress. Every rank has one, and rank 0 adds them up and speaks."""

    def __init__(self, world: World, name: str, total: int, in_bytes: bool, shown: bool = True) -> None:
        """`name` is the stage's. The bar and the log show only its phase, which comes before the colon."""
        self._world, self._name, self._phase = world, name, name.partition(":")[0]
        self._total, self._in_bytes, self._shown = total, in_bytes, shown
        self.done_here = 0
        self._told = 0
        self._done_elsewhere = 0
        self._wanted = shown or bool(supervision.attempt_folder())
        self._on_terminal = shown and world.rank == 0 and _is_terminal()
        self._started = self._last_said = self._last_noted = time.monotonic()
        self._bar: Any = None
        if world.rank:
            self._interval = max(_BAR_SECONDS, world.size / _MESSAGES_PER_SECOND)
        else:
            self._interval = _BAR_SECONDS if self._on_terminal else LOG_SECONDS
            world.messages(_TOPIC)  # late news of the stage before
            supervision.note_stage(name, 0, total, 0)

    def started(self, label: str) -> None:
        """This rank begins a task."""
        supervision.note_task(self._world.rank, label)

    def finished(self, sealed: bool) -> None:
        """This rank has ended its task. `sealed` says that new work went into a checkpoint."""
        supervision.note_task(self._world.rank, "")
        if sealed:
            supervision.note_sealed()

    def attend(self) -> None:
        """Pass on or show the news, if it is time to."""
        now = time.monotonic()
        due = now - self._last_said >= self._interval
        if due:
            self._last_said = now
        if self._world.rank:
            if due and self._wanted and (news := self.done_here - self._told):
                self._told += news
                self._world.post(0, _TOPIC, (self._name, news))
            return
        self._done_elsewhere += sum(news for _, (name, news) in self._world.messages(_TOPIC) if name == self._name)
        done = min(self._total, self.done_here + self._done_elsewhere)
        if now - self._last_noted >= _STATUS_SECONDS:
            self._last_noted = now
            supervision.note_stage(self._name, done, self._total, now - self._started)
        if due and self._shown:
            self._show(done, now - self._started)

    def _show(self, done: int, seconds: float) -> None:
        if not self._on_terminal:
            notice(f"{self._phase} {describe_progress(done, self._total, seconds, self._in_bytes)}")
            return
        if self._bar is None:
            from tqdm import tqdm

            unit = "B" if self._in_bytes else " tasks"
            self._bar = tqdm(
                desc=self._phase,
                total=self._total,
                initial=done,
                unit=unit,
                unit_scale=self._in_bytes,
                leave=False,
            )
        self._bar.n = done
        self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def describe_progress(done: int, total: int, seconds: float, in_bytes: bool = False) -> str:
    """The share that is done, and the time left at the rate so far."""
    line = f"{done / max(1, total):.0%} after {seconds:.0f} s"
    if done and in_bytes:
        line += f", {show_size(done / seconds)}/s"
    return line + (f", about {(total - done) * seconds / done:.0f} s left" if done else "")


def _is_terminal() -> bool:
    return sys.stderr is not None and not getattr(sys.stderr, "closed", False) and sys.stderr.isatty()
