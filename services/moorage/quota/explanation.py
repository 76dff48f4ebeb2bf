"""Why a workload waits: its place in line, and the quota that it lacks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.objects.quantity import format_amount
from moorage.quota.amounts import Amounts, FlavorResource
from moorage.quota.eligibility import why_not
from moorage.quota.flavors import Assignment, Mode, requests_by_group
from moorage.quota.state import Quota
from moorage.quota.tree import QueueNode
from moorage.quota.workload import Room, WorkloadInfo


class QuotaShortage(NamedTuple):
    pod_set: str
    flavor: str
    resource: str
    reason: str
    requested: int = 0
    free: int = 0
    capacity: int = 0


@dataclass
class QueueStanding:
    position: int = 0
    waiting: int = 0
    blocked_by: str = ""
    held_back: str = ""
    assignment: Assignment | None = None
    """Only if it has quota. It may still lack room."""
    shortages: list[QuotaShortage] = field(default_factory=list)


def standing_of(workload: WorkloadInfo, quota: Quota, room: Room) -> QueueStanding:
    """For a workload that is active and not admitted."""
    queue, held_back = quota.snapshot.queue_of(workload), why_held_back(workload, quota)
    if queue is None:
        return QueueStanding(held_back=held_back)
    position, blocked_by = places_in_line([workload], quota)[workload]
    standing = QueueStanding(position, len(queue.line), held_back=held_back)
    if standing.held_back:
        return standing
    standing.blocked_by = blocked_by
    assignment = quota.rounds.assign(workload, queue, room)
    if assignment.mode in (Mode.NO_FIT, Mode.NO_VICTIMS):
        standing.shortages = list(_shortages(workload, queue))
    else:
        standing.assignment = assignment
    return standing


def places_in_line(
    workloads: Iterable[WorkloadInfo], quota: Quota
) -> dict[WorkloadInfo, tuple[int, str]]:
    """For all in these workloads' lines: its place, and who blocks it in a StrictFIFO queue."""
    snapshot, places = quota.snapshot, {}
    for queue in filter(None, set(map(snapshot.queue_of, workloads))):
        blocker = ""
        for position, workload in enumerate(queue.line, 1):
            places[workload] = position, blocker
            # Backfill sets aside a head that could never fit.
            blocks = workload is queue.line.first if queue.backfill else queue.is_strict
            if blocks and not (blocker or snapshot.why_held(workload, queue)):
                blocker = workload.key
    return places


def why_without_quota(workload: WorkloadInfo, quota: Quota) -> str:
    """The same reasons for a pod's status, without the figures that change while it waits.

    It is empty if the workload only waits for its turn.
    """
    queue = quota.snapshot.queue_of(workload)
    if (held_back := why_held_back(workload, quota)) or queue is None:
        return held_back
    shortages = "; ".join(map(_in_words, _shortages(workload, queue)))
    return shortages and f"no quota in ClusterQueue {queue.name}: {shortages}"


def _in_words(shortage: QuotaShortage) -> str:
    pod_set, flavor, resource, reason, requested, *_ = shortage
    if not resource:
        return f"pod set {pod_set} cannot use {flavor}: {reason}"
    needs = f"pod set {pod_set} needs {format_amount(resource, requested)} {resource}"
    return f"{needs} of {flavor}: {reason}" if flavor else f"{needs}: {reason}"


def why_held_back(workload: WorkloadInfo, quota: Quota) -> str:
    """Why it cannot be admitted however much quota is free. Empty if it can."""
    if not workload.active:
        return f"Workload {workload.key} is deactivated. {workload.why_inactive}".rstrip(". ")
    if queue := quota.snapshot.queue_of(workload):
        stopped = queue.stopped and f"ClusterQueue {queue.name} admits nothing: {queue.stopped}"
        return stopped or quota.snapshot.why_held(workload, queue)
    if local := quota.snapshot.local_queue(workload):
        return f"there is no ClusterQueue {local.spec.cluster_queue}"
    if workload.queue_name:
        return f"there is no LocalQueue {workload.namespace}/{workload.queue_name}"
    return "it names no queue"


def _shortages(workload: WorkloadInfo, queue: QueueNode) -> Iterator[QuotaShortage]:
    """For each group in which no flavor fits. One that fits counts against later pod sets."""
    taken = Amounts()
    for pod_set in workload.pod_sets:
        for group, asked in requests_by_group(pod_set, queue):
            if group is None:
                reason = f"ClusterQueue {queue.name} does not cover it"
                for resource, request in asked.items():
                    yield QuotaShortage(pod_set.name, "", resource, reason, request)
                continue
            found: list[QuotaShortage] = []
            for flavor in (quotas.name for quotas in group.flavors):
                if reason := why_not(pod_set, flavor, queue):
                    found.append(QuotaShortage(pod_set.name, flavor, "", reason))
                    continue
                total = taken + Amounts({(flavor, name): each for name, each in asked.items()})
                flavor_resources = [(flavor, name) for name, each in asked.items() if each]
                short = [
                    flavor_resource
                    for flavor_resource in flavor_resources
                    if total[flavor_resource] > queue.free(flavor_resource)
                ]
                if not short:
                    taken = total
                    break
                found += [
                    _shortage(pod_set.name, queue, flavor_resource, total[flavor_resource])
                    for flavor_resource in short
                ]
            else:
                yield from found


def _shortage(
    pod_set: str, queue: QueueNode, flavor_resource: FlavorResource, request: int
) -> QuotaShortage:
    free, capacity = max(0, queue.free(flavor_resource)), queue.capacity(flavor_resource)
    _, node = queue.tightest(flavor_resource, empty=request > capacity)
    limit = f"the {'borrowingLimit' if node.parent else 'quota'} of {node.kind} {node.name}"
    if request > capacity:
        reason = f"more than {limit} allows even with nothing admitted"
    else:
        reason = f"too little is left under {limit}"
    return QuotaShortage(pod_set, *flavor_resource, reason, request, free, capacity)
