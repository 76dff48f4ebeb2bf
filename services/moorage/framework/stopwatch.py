"""The time that each pod of a batch spends in each plugin at each extension point."""

from array import array
from collections import defaultdict
from time import CLOCK_MONOTONIC as MONOTONIC
from time import perf_counter_ns as clock
from time import thread_time_ns as cpu_clock
from typing import TypeAlias

from moorage.config.model import Point

__all__ = [
    "CPU",
    "EXAMINED",
    "FEASIBLE",
    "FIRST_SLOT",
    "MONOTONIC",
    "TURN",
    "Stopwatch",
    "Times",
    "clock",
    "cpu_clock",
    "untimed",
]

Times: TypeAlias = "array[int] | defaultdict[int, int]"
"""One pod's nanoseconds, by slot. Callers add to it in line, since a call would cost as much."""

# Before the slots come the pod's whole turn in nanoseconds, and two counts of nodes.
TURN, EXAMINED, FEASIBLE, FIRST_SLOT = range(4)
CPU = "cpu:"
"""Starts the name of a slot that has CPU time."""


def untimed() -> Times:
    """For work that is no part of a cycle, or that is timed as a whole."""
    return defaultdict(int)


class Stopwatch:
    def __init__(self) -> None:
        self.slots: list[str] = []
        """`Point/Plugin` for each slot."""
        self._blank = array("q", [0] * FIRST_SLOT)
        self._laps: list[array[int]] = []
        self._running = untimed()
        self._since = 0

    def slot(self, point: Point, plugin: str, prefix: str = "") -> int:
        name = f"{prefix}{point}/{plugin}"
        if name not in self.slots:
            self.slots.append(name)
            self._blank.append(0)
        return FIRST_SLOT + self.slots.index(name)

    def next_pod(self) -> Times:
        """A pod's turn lasts until the next one's, or until `stop`."""
        self._laps.append(times := self._blank[:])
        self.resume(times)
        return times

    def resume(self, times: Times) -> None:
        """Goes on with a pod's turn."""
        now = clock()
        self._running[TURN] += now - self._since
        self._running, self._since = times, now

    def stop(self) -> None:
        self.resume(untimed())

    def take(self) -> bytes:
        """The times since the last call, as int64 with a row for each pod."""
        self.stop()
        laps, self._laps = self._laps, []
        return b"".join(laps)
