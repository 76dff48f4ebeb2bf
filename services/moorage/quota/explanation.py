"""Why a workload waits: its place in line, and the quota that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.quota.amounts import Amounts, Slot
from moorage.quota.eligibility import why_not
from moorage.quota.flavors import Assignment, Mode, requests_by_group
from moorage.quota.state import Quota
from moorage.quota.tree import Queue
from moorage.quota.workload import Workload


class Shortage(NamedTuple):
    pod_set: str
    flavor: str
    resource: str
    reason: str
    requested: int = 0
    free: int = 0
    capacity: int = 0


@dataclass
class Standing:
    position: int = 0
    waiting: int = 0
    blocked_by: str = ""
    held_back: str = ""
    assignment: Assignment | None = None
    """Only if it has quota. It may still lack room."""
    shortages: list[Shortage] = field(default_factory=list)


def standing_of(workload: Workload, quota: Quota) -> Standing:
    """For a workload that is active and not admitted."""
    ledger = quota.ledger
    queue = ledger.queue_of(workload)
    if queue is None:
        return Standing(held_back=_missing_queue(workload, quota))
    line = list(queue.line)
    ahead = line[: line.index(workload)]
    standing = Standing(len(ahead) + 1, len(line), held_back=ledger.why_held(workload, queue))
    if queue.stopped:
        standing.held_back = f"ClusterQueue {queue.name} admits nothing: {queue.stopped}"
    if standing.held_back:
        return standing
    if queue.is_strict:
        standing.blocked_by = next((w.key for w in ahead if not ledger.why_held(w, queue)), "")
    assignment = quota.rounds.assign(workload, queue)
    if assignment.mode in (Mode.NO_FIT, Mode.NO_VICTIMS):
        standing.shortages = list(_shortages(workload, queue))
    else:
        standing.assignment = assignment
    return standing


def _missing_queue(workload: Workload, quota: Quota) -> str:
    if local := quota.ledger.local_queue(workload):
        return f"there is no ClusterQueue {local.spec.cluster_queue}"
    if workload.queue_name:
        return f"there is no LocalQueue {workload.namespace}/{workload.queue_name}"
    return "it names no queue"


def _shortages(workload: Workload, queue: Queue) -> Iterator[Shortage]:
    """For each group in which no flavor fits. One that fits counts against later pod sets."""
    taken = Amounts()
    for pod_set in workload.pod_sets:
        for group, asked in requests_by_group(pod_set, queue):
            if group is None:
                reason = f"ClusterQueue {queue.name} does not cover it"
                for resource, request in asked.items():
                    yield Shortage(pod_set.name, "", resource, reason, request)
                continue
            found: list[Shortage] = []
            for flavor in (quotas.name for quotas in group.flavors):
                if reason := why_not(pod_set, flavor, queue):
                    found.append(Shortage(pod_set.name, flavor, "", reason))
                    continue
                total = taken + Amounts({(flavor, name): each for name, each in asked.items()})
                slots = [(flavor, name) for name, each in asked.items() if each]
                short = [slot for slot in slots if total[slot] > queue.free(slot)]
                if not short:
                    taken = total
                    break
                found += [_shortage(pod_set.name, queue, slot, total[slot]) for slot in short]
            else:
                yield from found


def _shortage(pod_set: str, queue: Queue, slot: Slot, request: int) -> Shortage:
    free, capacity = max(0, queue.free(slot)), queue.capacity(slot)
    _, node = queue.tightest(slot, empty=request > capacity)
    limit = f"the {'borrowingLimit' if node.parent else 'quota'} of {node.kind} {node.name}"
    if request > capacity:
        reason = f"more than {limit} allows even with nothing admitted"
    else:
        reason = f"too little is left under {limit}"
    return Shortage(pod_set, *slot, reason, request, free, capacity)
