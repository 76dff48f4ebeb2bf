"""Foresees which units outside the active queue the next step will try, for the workers to list.

It is only a guess. A wrong one costs time, and never changes a result.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, zip_longest
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from moorage.quota.flavors import Assignment, Mode
from moorage.quota.tree import CohortNode, QueueNode
from moorage.quota.workload import Flavors, Rank, WorkloadInfo
from moorage.scheduler.state import SchedulerState
from moorage.scheduler.unit import Offer, Unit, UnitPod
from moorage.scheduler.units import Unplaceable, unit_to_admit

_SCANNED = 4
"""For each pod that may be offered, how many workloads of one queue are looked at."""
_MOST_BYTES = 4 * 2**20
"""Of shapes and keys, so that the request stays within what a queue service takes."""


class Offered(Struct, gc=False):
    """A unit whose pods the workers list nodes for."""

    rank: Rank
    unit: Unit
    workload: WorkloadInfo | None = None
    """If it waits for quota. Any change to its gang replaces that object."""
    flavors: Flavors | None = None


class Forecast(NamedTuple):
    offers: list[Offer]
    units: Mapping[str, Offered]
    """By name."""


NO_OFFERS = Forecast([], {})
_rank = attrgetter("rank")


def forecast(state: SchedulerState, limit: int) -> Forecast:
    """Offers about that many pods, but whole units, and the first of every queue."""
    woken = state.waiting.upcoming(limit)
    lines: list[Iterator[Offered]] = [(Offered(u.rank, u) for u in woken if not u.needs_admission)]
    if not state.gangs.changed and state.admits and state.quota.head():
        awake = state.quota.snapshot.awake
        limit = max(limit, sum(map(len, awake.values())))
        lines += [_rounds(state, root, limit) for root in awake]
    if not state.gangs.changed and state.has_backfill():
        lines += [_behind_the_head(state, queue) for queue in state.quota.snapshot.to_backfill]
    offers: list[Offer] = []
    units, size = {}, 0
    for each in heapq.merge(*lines, key=_rank):
        if len(offers) >= limit:
            break
        units[each.unit.name] = each
        for pod in _to_list(each.unit):
            if (size := size + len(pod.encoded_shape) + len(pod.record.key)) > _MOST_BYTES:
                limit = 0
                break
            offers.append(Offer(each.rank, pod.record.key, pod.encoded_shape))
    state.in_hand = None
    return Forecast(offers, units)


def _to_list(unit: Unit) -> list[UnitPod]:
    """For a pod set with a topology, one pod's turn lists all the nodes that pass."""
    parts = [part for group in unit.topology for part in group]
    listed = (pod for part in parts for pod in (part.pods[:1] if part.levels else part.pods))
    return list(listed) if parts else unit.largest_first()


def fits_quota(
    state: SchedulerState, workload: WorkloadInfo, queue: QueueNode
) -> Assignment | None:
    """What a workload would get without victims, if it could get anything."""
    if state.quota.snapshot.why_held(workload, queue):
        return None
    assignment = state.quota.rounds.assigner(workload, queue, None).by_quota()
    return assignment if assignment.mode is Mode.FIT else None


def _rounds(state: SchedulerState, root: CohortNode, limit: int) -> Iterator[Offered]:
    queues = [_line(state, queue, limit) for queue in state.quota.snapshot.awake[root]]
    for heads in zip_longest(*queues):
        yield from sorted(filter(None, heads), key=_rank)


def _behind_the_head(state: SchedulerState, queue: QueueNode) -> Iterator[Offered]:
    """While the head has quota, it is the one that is likely to start."""
    head = queue.line.head
    if head is None or not fits_quota(state, head, queue):
        yield from _offered(state, queue, state.quota.rounds.behind_the_head(queue))


def _line(state: SchedulerState, queue: QueueNode, limit: int) -> Iterator[Offered]:
    return _offered(state, queue, islice(queue.line.upcoming(), _SCANNED * limit))


def _offered(
    state: SchedulerState, queue: QueueNode, workloads: Iterable[WorkloadInfo]
) -> Iterator[Offered]:
    last: WorkloadInfo | None = None
    assignment = None
    for workload in workloads:
        if not workload.has_pods or workload.held_back:
            continue
        gang = state.in_hand = state.gang_of(workload)
        if last is None or (last.pod_sets, last.grows) != (workload.pod_sets, workload.grows):
            last, assignment = workload, fits_quota(state, workload, queue)
        try:
            if assignment and (unit := unit_to_admit(gang, workload, assignment.flavors, state)):
                yield Offered(workload.turn, unit, workload, assignment.flavors)
        except Unplaceable:
            continue
