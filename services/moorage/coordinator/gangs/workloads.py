"""The Workload that stands for a gang in a queue, and in which its admission is stored."""

from collections import Counter

from msgspec.structs import replace

from moorage.controllers.names import free_key, name_in
from moorage.coordinator.gangs.roster import Gang
from moorage.coordinator.gangs.seats import free_seats, in_line, pod_sets_for, seats_of
from moorage.coordinator.view import View
from moorage.objects import kueue
from moorage.objects.gangs import GANG_ANNOTATION, KUEUE_GROUP
from moorage.objects.meta import ObjectMeta
from moorage.quota import manifests
from moorage.quota.workload import Evict
from moorage.store import intake, records

_LONGEST_NAME = 240


def is_made_here(workload: kueue.Workload) -> bool:
    return GANG_ANNOTATION in workload.metadata.annotations


def workload_of(gang: Gang, view: View) -> kueue.Workload | None:
    """One that came with a dump counts rather than one that was made before it arrived."""
    stored = view.cluster.objects(kueue.Workload)
    return min((stored[key] for key in sorted(gang.workloads)), key=is_made_here, default=None)


def place_in_line(gang: Gang, view: View) -> int:
    if order := view.orders.get((gang.kind, gang.key)):
        return order
    ticket = min(record.ticket for record in gang.members.values())
    return int(records.read_ticket(ticket)[0].partition(".")[0])


def changes_for(gang: Gang, view: View, now: float) -> dict[str, kueue.Workload | None]:
    """The Workloads to store, or with None to delete, so that they match the gang."""
    stored, demand = view.cluster.objects(kueue.Workload), gang.demand
    if not demand.queue:
        is_gone = gang.was_queued and not gang.members
        return {key: None for key in gang.workloads if is_gone or is_made_here(stored[key])}
    old = workload_of(gang, view)
    if old is None:
        if demand.is_over or not (demand.size and gang.is_complete):
            return {}
        new = _new(gang, view, now)
        return {new.key: new}
    if spares := [key for key in gang.workloads - {old.key} if is_made_here(stored[key])]:
        return dict.fromkeys(spares)
    wanted = _updated(gang, old, view, now)
    return {} if wanted == old else {old.key: wanted}


def _updated(gang: Gang, old: kueue.Workload, view: View, now: float) -> kueue.Workload | None:
    demand = gang.demand
    if old.finished:
        return None if gang.waiting and not demand.is_over else old
    if demand.is_over:
        return _finished(old, now)
    if old.admission is None:
        if not (demand.size and gang.is_complete) or (not is_made_here(old) and _suits(old, gang)):
            return old
        spec = replace(_spec(gang, view), active=old.spec.active)
        return replace(old, spec=spec, status=replace(old.status, reclaimable_pods=()))
    if gang.was_preempted and not gang.running:
        return _evicted(old, "Preempted", "Its pods were preempted for a pod", now)
    new = _reclaimed(old, gang)
    if gang.is_complete and not gang.running and not _suits(new, gang):
        return _evicted(old, "PodsChanged", "Its pods are not those that were admitted", now)
    return new


def _new(gang: Gang, view: View, now: float) -> kueue.Workload:
    own_name = name_in(gang.key)
    name = own_name if gang.kind == KUEUE_GROUP else f"{gang.kind}-{own_name}"
    # A label's value may have characters that a name may not.
    name = name.lower().replace("_", "-")[:_LONGEST_NAME].rstrip("-.")
    key = free_key(f"{gang.namespace}/{name}", view.cluster.objects(kueue.Workload))
    owner = view.cluster.find(gang.kind, gang.key)
    first = min(record.created for record in gang.members.values())
    created = owner.metadata.creation_timestamp if owner else intake.timestamp(int(first))
    metadata = ObjectMeta(
        name=name_in(key),
        namespace=gang.namespace,
        creation_timestamp=created,
        annotations={GANG_ANNOTATION: f"{gang.kind}/{own_name}"},
    )
    return intake.stamped(kueue.Workload(metadata=metadata, spec=_spec(gang, view)), now)


def _spec(gang: Gang, view: View) -> kueue.WorkloadSpec:
    demand = gang.demand
    pods = [*in_line(gang.running.values()), *in_line(gang.waiting.values())][: demand.size]
    priority, reference = max(records.read_ticket(pod.ticket)[1] for pod in pods), None
    if given := view.cluster.objects(kueue.WorkloadPriorityClass).get(demand.priority_class):
        priority = given.value
        reference = kueue.PriorityClassRef(group=kueue.GROUP, kind=given.kind, name=given.key)
    return kueue.WorkloadSpec(
        pod_sets=pod_sets_for(pods),
        queue_name=demand.queue,
        priority=priority,
        priority_class_ref=reference,
    )


def _suits(workload: kueue.Workload, gang: Gang) -> bool:
    """Whether it asks quota for as many pods as the gang has, and for such pods."""
    pod_sets = manifests.workload_of(workload, 0).pod_sets
    _, empty = free_seats(pod_sets, gang.running.values(), gang.waiting.values())
    return not empty and sum(pod_set.count for pod_set in pod_sets) == gang.demand.size


def _reclaimed(workload: kueue.Workload, gang: Gang) -> kueue.Workload:
    """Gives back the quota of pods that are done and that no other pod will follow."""
    given, pod_sets = workload.spec.pod_sets, manifests.workload_of(workload, 0).pod_sets
    if len(given) == 1:
        spare = Counter({given[0].name: given[0].count - gang.demand.size})
    else:
        seats = seats_of(gang.members.values(), pod_sets)
        spare = Counter({pod_set.name: pod_set.count for pod_set in given})
        spare.subtract(name for pod, name in seats if not pod.finished)
        spare &= Counter(name for pod, name in seats if pod.finished == "Succeeded")
    # What has been given back may be in use elsewhere, so it is never taken again.
    known = Counter({each.name: each.count for each in workload.status.reclaimable_pods})
    if spare <= known:
        return workload
    pods = (kueue.ReclaimablePods(name=name, count=n) for name, n in (spare | known).items())
    return replace(workload, status=replace(workload.status, reclaimable_pods=tuple(pods)))


def _finished(workload: kueue.Workload, now: float) -> kueue.Workload:
    ending = kueue.Condition(
        type="Finished",
        status="True",
        reason="PodsFinished",
        last_transition_time=intake.timestamp(int(now)),
    )
    others = (each for each in workload.status.conditions if each.type != ending.type)
    return replace(workload, status=replace(workload.status, conditions=(*others, ending)))


def _evicted(obj: kueue.Workload, reason: str, message: str, now: float) -> kueue.Workload:
    workload = manifests.workload_of(obj, 0)
    return manifests.evicted(obj, Evict(workload, workload.held, reason, message), int(now * 1e6))
