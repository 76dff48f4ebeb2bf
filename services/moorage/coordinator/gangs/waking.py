"""When a gang that lacked room is worth another try."""

import time
from collections import defaultdict
from collections.abc import Sequence

from moorage.cluster.changes import Event
from moorage.coordinator.gangs.roster import Gang
from moorage.coordinator.parking import RECONFIGURED, Parking
from moorage.coordinator.view import View
from moorage.framework.gang import Miss
from moorage.framework.stopwatch import clock

_REST = 19
"""How many times as long as failed tries took, the next must wait while other pods are ready."""
_MORE_ROOM = frozenset(
    {Event.NODE_ADDED, Event.NODE_ALLOCATABLE_CHANGED, Event.POD_DELETED, Event.POD_SCALED_DOWN}
)


class Waking:
    def __init__(self, view: View, parking: Parking) -> None:
        self._view = view
        self._parking = parking
        self._awaited: defaultdict[str, dict[Gang, None]] = defaultdict(dict)
        self._mark = parking.mark
        self._rested_at = 0
        self._last_flush = time.monotonic()

    def park(self, gang: Gang, misses: Sequence[Miss], wasted: int) -> None:
        events: set[str] = {RECONFIGURED}
        events |= {Event.NODE_ADDED} if misses else {Event.NODE_RELABELLED, *_MORE_ROOM}
        for shape, failure, _ in misses:
            events |= (
                set(Event) if failure.is_error else self._parking.index.wakes_on(shape, failure)
            )
        for event in events:
            self._awaited[event][gang] = None
        self._rested_at = max(self._rested_at, clock()) + _REST * wasted

    @property
    def is_resting(self) -> bool:
        return clock() < self._rested_at

    def wake(self) -> list[Gang]:
        if not self._view.roster.waiting and not self._awaited:
            return []
        parking, now = self._parking, time.monotonic()
        parking.park([])
        happened, self._mark, self._rested_at = parking.shown_since(self._mark), parking.mark, 0
        if now - self._last_flush > self._view.profiles.config.max_unschedulable:
            # The safety net, as for parked pods. Every gang awaits this event.
            happened, self._last_flush = [RECONFIGURED], now
        woken = {gang: None for event in happened for gang in self._awaited.pop(event, ())}
        for event, gangs in list(self._awaited.items()) if woken else ():
            for gang in woken:
                gangs.pop(gang, None)
            if not gangs:
                del self._awaited[event]
        return list(woken)
