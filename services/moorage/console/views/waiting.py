"""The Waiting view: the pods and jobs that have no nodes, grouped by reason."""

import re
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache
from heapq import nsmallest
from typing import NamedTuple
from zlib import crc32

from moorage.console.cache import ConsoleCache
from moorage.console.views.values import Data, amounts, seconds_or_zero
from moorage.coordinator.quota_answers import waiting_workloads
from moorage.objects.kueue import Workload
from moorage.quota.explanation import why_held_back, why_without_quota
from moorage.quota.workload import WorkloadInfo
from moorage.scheduler.gangs import Gang
from moorage.scheduler.state import SchedulerState
from moorage.store.records import GATED, UNSCHEDULABLE, PodChange, PodRecord, read_ticket
from moorage.v1.quota_pb2 import WaitingWorkload
from moorage.wording import NOT_TRIED, reasons_in

_SHOWN, _SHOWN_ON_REQUEST, _MOST_GROUPS = 4, 500, 100
_FIGURES = re.compile(r"(?<![\w./-])\d[\w./]*")
_WHATEVER_IS_FREE = frozenset(
    [
        "NodeAffinity",
        "NodeDeclaredFeatures",
        "NodeName",
        "NodeUnschedulable",
        "TaintToleration",
        "VolumeZone",
    ]
)
"""The plugins that refuse a node however empty it is."""


class Cause(StrEnum):
    """The page has a tile for each."""

    NO_ROOM = "No room"
    NO_MATCH = "No matching node"
    NO_QUOTA = "No quota"
    IN_LINE = "In line"
    HELD_BACK = "Held back"
    GATED = "Gated"
    ERROR = "Error"


class Waiter(NamedTuple):
    """A job, or a pod that belongs to none."""

    kind: str
    key: str
    cause: Cause
    message: str
    pods: int
    first: PodChange | None
    """One of its pods. A Workload may have none."""
    workload: WorkloadInfo | None = None
    position: int = 0

    @property
    def rank(self) -> tuple[int, int, str]:
        if self.workload or self.first is None:
            return 0, self.position or 2**31, self.key
        return 1, *_turn_of(self.first.record)


def groups(cache: ConsoleCache, search: str, only_cause: str, unfolded: str) -> Data:
    """`unfolded` is the ID of the group of which more is shown."""
    found: defaultdict[tuple[Cause, frozenset[str]], list[Waiter]] = defaultdict(list)
    everyone, search = list(waiters(cache)), search.strip().lower()
    for each in everyone:
        is_found = not search or search in each.key or search in each.message.lower()
        if is_found and only_cause in ("", each.cause):
            found[each.cause, _alike(each.message)].append(each)
    ranked = sorted(found.items(), key=lambda item: (-_pods(item[1]), item[1][0].key))
    shown = []
    for (cause, reasons), members in ranked[:_MOST_GROUPS]:
        name = f"{crc32(repr((cause.value, sorted(reasons))).encode()):08x}"
        limit = _SHOWN_ON_REQUEST if name == unfolded else _SHOWN
        first = nsmallest(limit, members, key=lambda each: each.rank)
        shown.append(
            {
                "id": name,
                "cause": cause,
                "message": first[0].message,
                "alike": all(each.message == first[0].message for each in members),
                "count": len(members),
                "pods": _pods(members),
                "jobs": _jobs(members),
                "members": [describe(each, cache.state) for each in first],
            }
        )
    causes: defaultdict[str, int] = defaultdict(int)
    for each in everyone:
        causes[each.cause] += each.pods
    return {
        "pods": len(cache.unplaced),
        "jobs": _jobs(everyone),
        "causes": causes,
        "reasons": len(ranked),
        "groups": shown,
    }


def waiters(cache: ConsoleCache) -> Iterator[Waiter]:
    gangs, lines = cache.state.gangs, _lines(cache.state)
    by_gang: defaultdict[Gang, list[PodChange]] = defaultdict(list)
    for key, change in cache.unplaced.items():
        if change.record.gang and (gang := gangs.of_pod.get(key)):
            by_gang[gang].append(change)
        else:
            yield Waiter("Pod", key, _cause(change, cache), change.message or NOT_TRIED, 1, change)
    for gang, pods in by_gang.items():
        first = next((each for each in pods if each.reason == UNSCHEDULABLE), pods[0])
        message = first.message.removeprefix(f"{gang.subject}: ") or NOT_TRIED
        waiter = Waiter(gang.kind, gang.key, _cause(first, cache), message, len(pods), first)
        queued = [lines.pop(key) for key in sorted(gang.workloads) if key in lines]
        yield _in_line(waiter, *queued[0], cache.state) if queued else waiter
    for key, (workload, listed) in lines.items():
        bare = Waiter("Workload", key, Cause.HELD_BACK, "", 0, None)
        yield _in_line(bare, workload, listed, cache.state)


def place_among_pods(cache: ConsoleCache, record: PodRecord) -> tuple[int, int]:
    """A lone pod's place in the order in which room is offered, and how many such pods wait."""
    own, records = _turn_of(record), (change.record for change in cache.unplaced.values())
    turns = [_turn_of(each) for each in records if not (each.gang or each.is_gated)]
    return 1 + sum(turn < own for turn in turns), len(turns)


def describe(waiter: Waiter, state: SchedulerState) -> Data:
    workload, first = waiter.workload, waiter.first
    queue = workload and state.quota.snapshot.queue_of(workload)
    asks: defaultdict[str, int] = defaultdict(int)
    priority, since, eviction = 0, 0.0, None
    if first:
        shape = first.record.info().shape
        priority, since = shape.priority, first.record.created
        asks.update({name: each * waiter.pods for name, each in shape.requests.items()})
    if workload:
        asks.clear()
        for pod_set in workload.pod_sets:
            for name, each in (pod_set.requests | pod_set.charges).items():
                asks[name] += each * pod_set.count
        priority = workload.priority
        stored = state.cluster.objects(Workload)[workload.key]
        since = seconds_or_zero(stored.metadata.creation_timestamp)
        eviction = stored.status.holds("Evicted")
    return {
        "kind": waiter.kind,
        "name": waiter.key,
        "pods": waiter.pods,
        "asks": amounts(asks),
        "priority": priority,
        "since": since,
        "queue": queue.name if queue else "",
        "position": waiter.position,
        "eviction": eviction and (eviction.message or eviction.reason),
    }


def _lines(state: SchedulerState) -> dict[str, tuple[WorkloadInfo, WaitingWorkload]]:
    """The Workloads that wait for quota. Beneath Kueue, only Kueue knows their places."""
    found, token = {}, ""
    while state.admits:
        page = waiting_workloads(state, token)
        for each in page.workloads:
            key = f"{each.namespace}/{each.name}"
            found[key] = state.quota.workloads[key], each
        if not (token := page.next_page_token):
            break
    return found


def _cause(change: PodChange, cache: ConsoleCache) -> Cause:
    if change.reason == UNSCHEDULABLE:
        plugins = cache.rejected_by.get(change.record.key)
        is_mismatch = plugins and _WHATEVER_IS_FREE.issuperset(plugins)
        return Cause.NO_MATCH if is_mismatch else Cause.NO_ROOM
    if change.reason == GATED:
        return Cause.HELD_BACK if change.record.gang else Cause.GATED
    return Cause.ERROR if change.reason else Cause.IN_LINE


def _in_line(
    waiter: Waiter, workload: WorkloadInfo, listed: WaitingWorkload, state: SchedulerState
) -> Waiter:
    """Adds a job's place in its queue, whose reason goes before what its pods were told."""
    waiter = waiter._replace(workload=workload, position=listed.position)
    gang = state.gangs.of_workload.get(workload.key)
    if why_held_back(workload, state.quota):
        cause = Cause.HELD_BACK
    elif listed.reason == why_without_quota(workload, state.quota):
        cause = Cause.NO_QUOTA
    elif waiter.cause in (Cause.NO_ROOM, Cause.NO_MATCH):
        return waiter
    else:
        cause = Cause.HELD_BACK if gang and listed.reason == gang.message else Cause.IN_LINE
    return waiter._replace(cause=cause, message=listed.reason)


@lru_cache(maxsize=4096)
def _alike(message: str) -> frozenset[str]:
    """What messages have in common if they differ only in their figures."""
    return frozenset(_FIGURES.sub("", part) for part in reasons_in(message))


def _turn_of(record: PodRecord) -> tuple[int, str]:
    order, priority, _ = read_ticket(record.ticket)
    return -priority, order


def _pods(members: list[Waiter]) -> int:
    return sum(each.pods for each in members)


def _jobs(members: list[Waiter]) -> int:
    return sum(each.kind != "Pod" for each in members)
