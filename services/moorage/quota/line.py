"""The workloads that wait in one queue."""

from bisect import bisect_left, insort
from collections import deque
from collections.abc import Container, Iterator
from operator import attrgetter

from moorage.quota.workload import WorkloadInfo

_place = attrgetter("place")


class Line:
    def __init__(self) -> None:
        self._ready: list[WorkloadInfo] = []
        self._aside: dict[WorkloadInfo, bool] = {}
        """Each with whether it lacked only room."""
        self._blocker: WorkloadInfo | None = None
        self._blocker_lacks_room = False
        self.untried: deque[WorkloadInfo] | None = None
        """What is left of a backfill pass. It is void once a workload comes, goes or is woken."""
        self.promised: WorkloadInfo | None = None
        """The head, once backfill has found that it will fit at some time."""

    def __len__(self) -> int:
        return len(self._ready) + len(self._aside)

    def __iter__(self) -> Iterator[WorkloadInfo]:
        return iter(sorted([*self._ready, *self._aside], key=_place))

    @property
    def head(self) -> WorkloadInfo | None:
        """The next to try, if trying it could be of use."""
        return self._ready[0] if self._ready and self._ready[0] is not self._blocker else None

    @property
    def first(self) -> WorkloadInfo | None:
        """The head, even while it blocks the line."""
        return self._ready[0] if self._ready else None

    def behind_first(self) -> list[WorkloadInfo]:
        return self._ready[1:]

    def upcoming(self) -> Iterator[WorkloadInfo]:
        """The head, and those that would follow it."""
        return iter(self._ready if self.head else ())

    @property
    def set_aside_count(self) -> int:
        return len(self._aside)

    def add(self, workload: WorkloadInfo) -> None:
        self.untried = None
        if self._ready and workload.place < self._ready[-1].place:
            insort(self._ready, workload, key=_place)
        else:
            self._ready.append(workload)

    def remove(self, workload: WorkloadInfo) -> None:
        self.untried = None
        if workload is self.promised:
            self.promised = None
        if workload is self._blocker:
            self._blocker = None
        if workload in self._aside:
            del self._aside[workload]
        elif self._ready[0] is workload:
            del self._ready[0]
        else:
            del self._ready[bisect_left(self._ready, workload.place, key=_place)]

    def set_aside(self, workload: WorkloadInfo, lacks_room: bool) -> None:
        self.remove(workload)
        self._aside[workload] = lacks_room

    def block(self, workload: WorkloadInfo, lacks_room: bool) -> None:
        self._blocker, self._blocker_lacks_room = workload, lacks_room

    def wake(self, for_quota: bool, for_room: bool, but: Container[str] = ()) -> None:
        """Has those tried again that lacked quota, those that lacked only room, or both.

        `but` has the keys of those that stay aside.
        """
        self.untried = None
        wanted = {False: for_quota, True: for_room}
        if woken := [w for w, lacks in self._aside.items() if wanted[lacks] and w.key not in but]:
            for workload in woken:
                del self._aside[workload]
            self._ready = sorted(woken + self._ready, key=_place)
        if wanted[self._blocker_lacks_room]:
            self._blocker = None
