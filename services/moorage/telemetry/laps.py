"""The stages of one piece of work, timed one after another."""

import time
from typing import NamedTuple

from moorage.framework.stopwatch import clock


class Interval(NamedTuple):
    """Nanoseconds since 1970."""

    start: int
    end: int

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9


class Laps:
    """Times stages. It reads the wall clock once, so that a jump in it changes no duration."""

    def __init__(self) -> None:
        self.stages: dict[str, Interval] = {}
        self.start = self._last = time.time_ns()
        self._offset = self.start - clock()

    @property
    def whole(self) -> Interval:
        return Interval(self.start, self._last)

    def now(self) -> int:
        return self._offset + clock()

    def finish(self, stage: str) -> Interval:
        """Ends a stage, which began where the one before it ended."""
        lap = self.stages[stage] = Interval(self._last, self.now())
        self._last = lap.end
        return lap
