"""Who may use the room and the quota that are held for another unit."""

import dataclasses
from collections.abc import Container
from functools import lru_cache

from msgspec import Raw
from msgspec.structs import replace

from moorage.objects.held_room import HeldRoom
from moorage.objects.quantity import amount
from moorage.objects.scalars import seconds_of
from moorage.objects.shape import decode_shape, encode_shape
from moorage.quota.amounts import Amounts
from moorage.quota.tree import QueueNode
from moorage.scheduler.limits import limit_of_pod, longest
from moorage.scheduler.state import SchedulerState
from moorage.scheduler.unit import Unit, UnitPod


def with_passes(
    unit: Unit,
    state: SchedulerState,
    now: float | None,
    also: Container[str] = (),
) -> Unit:
    """Notes in its pods' shapes the holds that do not bind them, if priority alone does not say.

    `also` has the names of more units whose room it may use.
    Without `now`, it is to start at a later time, and so never ends before a holder starts.
    """
    holds = state.cluster.objects(HeldRoom)
    if not holds:
        return unit
    own = next((each for each in holds.values() if each.spec.unit == unit.name), None)
    end, pods = None if now is None else _end_of(unit, state, int(now)), []
    passed = [
        hold
        for hold in holds.values()
        if unit.rank[:2] < hold.rank[:2]
        or (own and own.rank <= hold.rank)
        or hold.spec.unit in also
        or (end and hold.spec.expected_start and end <= seconds_of(hold.spec.expected_start))
    ]
    # The pods that make a running gang whole only take back its room, so no hold binds them.
    lost = unit.gang.lost if unit.gang and not unit.needs_admission else 0
    for at, pod in enumerate(unit.pods):
        usable = holds.values() if at < lost else passed
        keys = tuple(sorted(h.key for h in usable if pod.shape.priority <= h.spec.priority))
        if keys != pod.shape.passes:
            encoded = _passing(bytes(pod.encoded_shape), keys)
            pod = replace(pod, shape=decode_shape(encoded), encoded_shape=Raw(encoded))
        pods.append(pod)
    return _with_pods(unit, pods)


def holder_of_quota(unit: Unit, usage: Amounts, queue: QueueNode, state: SchedulerState) -> str:
    """The unit that would lack its quota, if this one were admitted. An owner always gets its own.

    Room would be held in vain if others could take the quota meanwhile.
    """
    shape = max((pod.shape for pod in unit.pods), key=lambda shape: shape.priority)
    queue.use(usage)
    try:
        for key, hold in state.cluster.objects(HeldRoom).items():
            other = state.quota.tree.queues.get(hold.spec.cluster_queue)
            if key in shape.passes or shape.priority > hold.spec.priority or other is None:
                continue
            is_rival = other is queue or (other.root is queue.root and queue.borrows(usage))
            for each in hold.spec.quota if is_rival else ():
                held = each.flavor, each.resource
                if held in usage and amount(each.resource, each.amount) > other.free(held):
                    return hold.holder
    finally:
        queue.use(usage, -1)
    return ""


def _end_of(unit: Unit, state: SchedulerState, now: int) -> int | None:
    """When it would be gone again at the latest, if that is known."""
    if unit.gang and unit.gang.demand.queue:
        known = (state.quota.workloads.get(key) for key in sorted(unit.gang.workloads))
        workload = next(filter(None, known), None)
        if workload is None or (limit := state.limit_of(workload)) is None:
            return None
        return (workload.held.since if workload.admission else now) + limit
    limit = longest([limit_of_pod(pod.shape, state.cluster) for pod in unit.pods])
    return now + limit if limit else None


def _with_pods(unit: Unit, pods: list[UnitPod]) -> Unit:
    if all(new is old for new, old in zip(pods, unit.pods, strict=True)):
        return unit
    by_key = {pod.record.key: pod for pod in pods}
    topology = [
        [
            dataclasses.replace(part, pods=[by_key[p.record.key] for p in part.pods])
            for part in group
        ]
        for group in unit.topology
    ]
    return replace(unit, pods=pods, topology=topology)


@lru_cache(maxsize=1024)
def _passing(encoded: bytes, keys: tuple[str, ...]) -> bytes:
    return encode_shape(replace(decode_shape(encoded), passes=keys))
