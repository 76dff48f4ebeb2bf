"""The time that each pod of a batch spends in each plugin at each extension point."""

from array import array
from collections import defaultdict
from time import perf_counter_ns as clock
from typing import TypeAlias

from moorage.config.model import Point

__all__ = ["Stopwatch", "Times", "clock", "untimed"]

Times: TypeAlias = "array[int] | defaultdict[int, int]"
"""One pod's nanoseconds, by slot. Callers add to it in line, since a call would cost as much."""


def untimed() -> Times:
    """For work that is no part of a cycle, or that is timed as a whole."""
    return defaultdict(int)


class Stopwatch:
    def __init__(self) -> None:
        self.slots: list[str] = []
        """`Point/Plugin` for each slot."""
        self._laps: list[array[int]] = []

    def slot(self, point: Point, plugin: str) -> int:
        name = f"{point}/{plugin}"
        if name not in self.slots:
            self.slots.append(name)
        return self.slots.index(name)

    def next_pod(self) -> Times:
        times = array("q", bytes(8 * len(self.slots)))
        self._laps.append(times)
        return times

    def take(self) -> bytes:
        """The times since the last call, as int64 with a row for each pod."""
        laps, self._laps = self._laps, []
        return b"".join(laps)
