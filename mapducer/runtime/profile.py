"""What the profiler's samples add up to."""

import heapq
import linecache
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mapducer.runtime import profiler

_MOST_LINES = 100
_SHOWN_IN_SUMMARY = 3


@dataclass
class HotLine:
    """A line of the user's code, with the time that all ranks spent in it and in the libraries it called."""

    file: str
    line: int
    function: str
    source: str
    seconds: float


@dataclass
class Profile:
    """Sampled seconds, summed over the ranks."""

    user: float
    engine: float
    waiting: float
    lines: list[HotLine]

    @staticmethod
    def of(samples: Mapping[Any, int]) -> "Profile":
        """The profile for `profiler.sampling`'s counts."""
        seconds = {place: count / 1e6 for place, count in samples.items()}
        engine, waiting = seconds.pop(profiler.ENGINE, 0), seconds.pop(profiler.WAITING, 0)
        lines = [
            HotLine(place[0], place[1], place[2], linecache.getline(place[0], place[1]).strip(), seconds[place])
            for place in heapq.nlargest(_MOST_LINES, seconds, key=seconds.__getitem__)
            if place != profiler.COMMANDS
        ]
        return Profile(sum(seconds.values()), engine, waiting, lines)

    def __add__(self, other: "Profile") -> "Profile":
        lines = {(hot.file, hot.line, hot.function): replace(hot) for hot in self.lines}
        for hot in other.lines:
            lines.setdefault((hot.file, hot.line, hot.function), replace(hot, seconds=0)).seconds += hot.seconds
        hottest = heapq.nlargest(_MOST_LINES, lines.values(), key=lambda hot: hot.seconds)
        return Profile(self.user + other.user, self.engine + other.engine, self.waiting + other.waiting, hottest)

    def share(self, seconds: float) -> float:
        """What part of all the sampled time this is."""
        return seconds / (self.user + self.engine + self.waiting or 1)

    def summary(self) -> list[str]:
        """The split of the time, and the hottest lines."""
        return [
            f"profile: {self.share(self.user):.0%} in your functions, {self.share(self.engine):.0%} in the engine, "
            f"{self.share(self.waiting):.0%} waiting for other ranks",
            *(
                f"{self.share(hot.seconds):5.0%} {hot.file}:{hot.line} in {hot.function}: {hot.source[:80]}"
                for hot in self.lines[:_SHOWN_IN_SUMMARY]
            ),
        ]
