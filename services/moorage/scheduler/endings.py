"""When a unit would fit, if all that runs now ran to its limit and nothing else started."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from moorage.cluster.arrays import Ints
from moorage.cluster.assigned_pods import GANG, NO_ROW, ROW
from moorage.framework.outcomes import Placement
from moorage.quota.amounts import Amounts
from moorage.quota.flavors import Assignment, Mode
from moorage.quota.tree import QueueNode
from moorage.quota.workload import WorkloadInfo
from moorage.scheduler.guesses import guess
from moorage.scheduler.limits import is_service, limit_of_pod
from moorage.scheduler.planner import Planner
from moorage.scheduler.room import NodeRoom
from moorage.scheduler.search import NoRoom
from moorage.scheduler.trial import Trial
from moorage.scheduler.unit import Unit

_UNKNOWN = 2**32
"""Work without a limit is taken to end after this many seconds, and later the older it is."""
_NEVER = 2**62
_GRACE = 600
"""Work that outlives its limit by more than this many seconds is taken to have none."""


class Moment(NamedTuple):
    """A time, with what will have ended by then."""

    time: int
    is_known: bool
    """False if it waits for work that has no limit."""
    slots: Ints
    usage: dict[QueueNode, Amounts]

    @contextmanager
    def quota_returned(self) -> Iterator[None]:
        for queue, amounts in self.usage.items():
            queue.use(amounts, -1)
        try:
            yield
        finally:
            for queue, amounts in self.usage.items():
                queue.use(amounts)


class Endings:
    """Valid until the next decision. With `guesses`, workloads end as their history suggests."""

    def __init__(self, planner: Planner, guesses: bool = False) -> None:
        self._planner, self._state, self._guesses = planner, planner.state, guesses
        self._now = int(planner.now)
        self._workloads: list[tuple[int, QueueNode, Amounts]] = []
        self._ends = self._find_ends()
        """By slot."""
        times = {self._now, *np.unique(self._ends).tolist(), *(each[0] for each in self._workloads)}
        self._times = sorted(times - {_NEVER})

    def for_workload(
        self, workload: WorkloadInfo, queue: QueueNode, room: NodeRoom
    ) -> Moment | None:
        """None if it could never fit. `room` is left with what it has learnt of the workload."""

        def has_quota(time: int) -> bool:
            with self._moment(time).quota_returned():
                assigner = self._state.quota.rounds.assigner(workload, queue, None)
                return assigner.by_quota().mode is Mode.FIT

        def fits(time: int) -> bool:
            return assignment_at(self._moment(time), workload, queue, room) is not None

        times = self._times[bisect_left(self._times, True, key=has_quota) :]
        return None if (time := _first(times, fits)) is None else self._moment(time)

    def for_unit(self, unit: Unit) -> tuple[Moment, list[Placement]] | None:
        """For a unit that needs no more quota, with the nodes that it would get."""
        trial = Trial(self._planner.placer, unit)

        def fits(time: int) -> bool:
            return trial.fits(self._moment(time).slots, preempts=True)

        if (time := _first(self._times, fits)) is None:
            return None
        moment = self._moment(time)
        placements = trial.place(moment.slots, preempts=True)
        return None if isinstance(placements, NoRoom) else (moment, placements)

    def _moment(self, time: int) -> Moment:
        usage: defaultdict[QueueNode, Amounts] = defaultdict(Amounts)
        for end, queue, amounts in self._workloads:
            if end <= time:
                total = usage[queue]
                for flavor_resource, amount in amounts.items():
                    total[flavor_resource] += amount
        self._planner.placer.work += len(self._ends) + 50 * len(self._workloads)
        is_known = time < self._now + _UNKNOWN
        return Moment(time, is_known, np.flatnonzero(self._ends <= time), usage)

    def _find_ends(self) -> Ints:
        state, cluster = self._state, self._state.cluster
        by_gang = np.full(len(cluster.gangs.minimum), _NEVER)
        for queue in state.quota.tree.queues.values() if state.admits else ():
            for workload in queue.admitted:
                gang = state.gang_of(workload) if workload.has_pods else None
                limit, since = state.limit_of(workload), workload.held.since
                if limit is None and gang and gang.demand.is_service:
                    continue
                if limit and self._guesses and since + guess(workload, limit, state) > self._now:
                    limit = guess(workload, limit, state)
                self._workloads.append((end := self._end(since, limit), queue, workload.held.usage))
                if gang:
                    by_gang[gang.number] = end
        table = cluster.assigned_pods.slots
        ends: Ints = np.where(table[:, ROW] == NO_ROW, _NEVER, by_gang[table[:, GANG]])
        for key, started in self._starts():
            if (pod := cluster.pods.get(key)) and pod.row != NO_ROW:
                limit = limit_of_pod(pod.pod.shape, cluster)
                end = self._now if started is None else self._end(started, limit)
                ends[pod.slot] = min(ends[pod.slot], end)
        self._planner.placer.work += 100 * (len(self._workloads) + len(state.started))
        return ends

    def _starts(self) -> Iterator[tuple[str, int | None]]:
        """Of the pods that end by themselves, with those that this step has placed."""
        yield from self._state.started.items()
        for decision in self._planner.plan.decisions:
            gang = decision.unit and decision.unit.gang
            for each in () if gang and gang.demand.queue else decision.placements:
                if not is_service(each.pod.shape):
                    yield each.pod.key, self._now

    def _end(self, start: int, limit: int | None) -> int:
        if limit is None or start + limit < self._now - _GRACE:
            return self._now + _UNKNOWN + max(self._now - start, 0)
        return max(start + limit, self._now)


def _first(times: list[int], fits: Callable[[int], bool]) -> int | None:
    """It looks at early times first, since a trial costs more the more pods have ended."""
    low, step = 0, 1
    while low < len(times):
        high = min(low + step, len(times)) - 1
        if fits(times[high]):
            return times[bisect_left(times, True, low, high, key=fits)]
        low, step = high + 1, 2 * step
    return None


def assignment_at(
    moment: Moment, workload: WorkloadInfo, queue: QueueNode, room: NodeRoom
) -> Assignment | None:
    """The flavors with which a workload has quota and room then, without evicting a workload."""
    room.ended, room.now = moment.slots, None
    with moment.quota_returned():
        assignment = room.state.quota.rounds.assigner(workload, queue, None).with_room(room)
    return assignment if assignment.mode is Mode.FIT else None
