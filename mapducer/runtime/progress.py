"""How far a phase has come: a bar on a terminal, a line now and then in a log. All from rank 0."""

import sys
import time
from typing import Any

from mapducer.base.errors import notice
from mapducer.base.units import show_size
from mapducer.cluster.world import World

LOG_SECONDS = 30.0
_BAR_SECONDS = 0.5
_MESSAGES_PER_SECOND = 200  # that rank 0 receives, however many ranks there are


class Progress:
    def __init__(self, world: World, topic: str, phase: str, total: int, in_bytes: bool) -> None:
        self._world, self._topic, self._phase = world, f"{topic} progress", phase
        self._total, self._in_bytes = total, in_bytes
        self.done_here = 0
        self._told = 0
        self._done_elsewhere = 0
        self._on_terminal = world.rank == 0 and sys.stderr.isatty()
        self._started = self._last = time.monotonic()
        self._bar: Any = None
        if world.rank:
            self._interval = max(_BAR_SECONDS, world.size / _MESSAGES_PER_SECOND)
        else:
            self._interval = _BAR_SECONDS if self._on_terminal else LOG_SECONDS

    def attend(self) -> None:
        self._done_elsewhere += sum(amount for _, amount in self._world.messages(self._topic))
        now = time.monotonic()
        if now - self._last < self._interval:
            return
        self._last = now
        if not self._world.rank:
            self._show(min(self._total, self.done_here + self._done_elsewhere), now - self._started)
        elif news := self.done_here - self._told:
            self._told += news
            self._world.post(0, self._topic, news)

    def _show(self, done: int, seconds: float) -> None:
        if not self._on_terminal:
            line = f"{self._phase} {done / max(1, self._total):.0%} after {seconds:.0f} s"
            if done and self._in_bytes:
                line += f", {show_size(done / seconds)}/s"
            notice(line + (f", about {(self._total - done) * seconds / done:.0f} s left" if done else ""))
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
