"""Finds the gang that a question is about, and the units as which the scheduler would try it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Raw

from moorage.objects import kueue
from moorage.objects.gangs import Membership
from moorage.objects.jobs import gang_kind
from moorage.objects.meta import ObjectMeta
from moorage.objects.run_times import NEVER
from moorage.objects.shape import PodInfo, encode_shape
from moorage.quota.explanation import places_in_line, why_without_quota
from moorage.quota.flavors import Mode
from moorage.quota.workload import Flavors, WorkloadInfo
from moorage.scheduler.gangs import Demand, Gang
from moorage.scheduler.place import Placer
from moorage.scheduler.planner import Planner
from moorage.scheduler.pod_sets import pod_sets_for
from moorage.scheduler.room import NodeRoom
from moorage.scheduler.state import GROWTH, SchedulerState, why_not_ready
from moorage.scheduler.unit import Unit
from moorage.scheduler.units import Unplaceable, admitted_unit, unit_outside_queues, unit_to_admit
from moorage.scheduler.workloads import workload_of
from moorage.store.records import PodRecord, order_of, ticket_of

_MOST_VARIANTS = 4
_LAST_IN_LINE = 10**16 - 1


class HeldBack(Exception):
    """Something other than the nodes keeps the pods waiting, such as quota."""


class Variant(NamedTuple):
    """A unit, with one choice of the flavors that have quota for it."""

    unit: Unit
    flavors: Sequence[str] = ()
    evicted: Sequence[WorkloadInfo] = ()
    """The workloads that it preempts for that quota."""


def waiting_gang(state: SchedulerState, kind: str, key: str) -> Gang | None:
    """The gang that a pod waits in, or the first waiting gang of a job or a controller."""
    gangs = state.gangs
    if kind == "Pod":
        gang = gangs.of_pod.get(key)
        return gang if gang and key in gang.waiting else None
    if kind == "Workload":
        found = [gangs.by_name.get((kind, key)), gangs.of_workload.get(key)]
        return next((gang for gang in found if gang and gang.waiting), None)
    name, namespace = (gang_kind(kind), key), key.partition("/")[0]

    def is_its_own(gang: Gang) -> bool:
        if gang.kind != "Pod":
            return gang.owner == name
        owned = next(iter(gang.waiting.values())).ownership
        above = owned and state.controllers.in_charge_of(namespace, owned.owner)
        return bool(above and (above.kind, above.key) == (kind, key))

    near = (g for g in gangs.by_name.values() if g.waiting and g.namespace == namespace)
    return min(
        filter(is_its_own, near),
        key=lambda gang: min(pod.ticket for pod in gang.waiting.values()),
        default=None,
    )


def imagined_gang(
    state: SchedulerState, pod: PodInfo, membership: Membership
) -> tuple[Gang, WorkloadInfo]:
    """A gang of such pods, last in its queue, which exists until the journal is rolled back.

    Quota is not told of its workload, which is therefore in no line.
    """
    namespace, _, name = pod.key.partition("/")
    # No stored object has a name with a space.
    key, size, table = f"{pod.key} (new)", max(membership.size, 1), state.cluster.gangs
    gang = Gang(membership.kind, pod.key, table.add())
    state.journal.on_rollback(table.remove, gang.number)
    table.is_queued[gang.number] = True
    gang.demand = Demand(membership.queue, membership.priority_class, size, size, size)
    shape, priority = Raw(encode_shape(pod.shape)), pod.shape.priority
    for number in range(size):
        own = f"{key} {number}"
        ticket = ticket_of(order_of(_LAST_IN_LINE, number), priority, own)
        gang.members[own] = gang.waiting[own] = PodRecord(own, "", ticket, 0.0, shape)
    if class_name := membership.priority_class:
        if (given := state.cluster.objects(kueue.WorkloadPriorityClass).get(class_name)) is None:
            raise HeldBack(f"WorkloadPriorityClass {class_name} does not exist")
        priority = given.value
    spec = kueue.WorkloadSpec(
        pod_sets=pod_sets_for(gang.waiting.values()), queue_name=membership.queue, priority=priority
    )
    metadata = ObjectMeta(
        name=f"{name} (new)", namespace=namespace, creation_timestamp="9999-01-01T00:00:00Z"
    )
    state.orders["Workload", key] = _LAST_IN_LINE
    state.journal.on_rollback(state.orders.pop, ("Workload", key))
    workload = state.workload_of(kueue.Workload(metadata=metadata, spec=spec))
    workload.has_pods, workload.pod_priority = True, pod.shape.priority
    state.gangs.of_workload[key] = gang
    state.journal.on_rollback(state.gangs.of_workload.pop, key)
    return gang, workload


def workload_in_queue(gang: Gang, state: SchedulerState) -> WorkloadInfo | None:
    stored = workload_of(gang, state) if gang.demand.queue else None
    return state.quota.workloads.get(stored.key) if stored else None


def variants_of(
    gang: Gang, workload: WorkloadInfo | None, placer: Placer, now: float | None
) -> list[Variant]:
    """At least one. Raises HeldBack."""
    state = placer.state
    if reason := why_not_ready(gang):
        raise HeldBack(reason)
    found: list[Variant] = []
    try:
        if not gang.demand.queue:
            found = [Variant(unit_outside_queues(gang, state))]
        elif workload and not workload.admission:
            found = _with_quota(gang, workload, placer, now)
        elif workload and (unit := admitted_unit(gang, workload, state)):
            found = [Variant(unit, _names(workload.held.flavors))]
        elif workload and (more := state.quota.workloads.get(workload.key + GROWTH)):
            found = _with_quota(gang, more, placer, now)
    except Unplaceable as problem:
        raise HeldBack(str(problem)) from None
    if not (found := [variant for variant in found if variant.unit.pods]):
        raise HeldBack(gang.message or "not all of its pods exist yet")
    return found


class _RecordingRoom(NodeRoom):
    """Notes the flavors that quota asks about, each with the victims that its quota needs."""

    def __init__(self, placer: Placer, now: float | None) -> None:
        super().__init__(Planner(placer, 0))
        self.now, self.held_for_another = now, ""
        self.asked: list[tuple[Flavors, Sequence[WorkloadInfo]]] = []

    def fits(
        self,
        workload: WorkloadInfo,
        flavors: Flavors,
        victims: Sequence[WorkloadInfo],
        preempts: bool,
    ) -> bool:
        if (choice := self._choice(workload, flavors)).is_quota_held:
            self.held_for_another = choice.problem
        elif all(flavors != earlier for earlier, _ in self.asked):
            self.asked.append((flavors, list(victims)))
        return super().fits(workload, flavors, victims, preempts)


def _with_quota(
    gang: Gang, workload: WorkloadInfo, placer: Placer, now: float | None
) -> list[Variant]:
    state, room = placer.state, _RecordingRoom(placer, now)
    quota, queue = state.quota, state.quota.snapshot.queue_of(workload)
    is_held = queue is None or queue.stopped or quota.snapshot.why_held(workload, queue)
    if gang.retry_at is not None and gang.message and workload.active:
        raise HeldBack(f"it is in backoff after its last attempt: {gang.message}")
    if queue is None or is_held or not workload.active:
        raise HeldBack(why_without_quota(workload, quota))
    assignment = quota.rounds.assign(workload, queue, room)
    if not room.asked:
        reason = room.held_for_another or why_without_quota(workload, quota)
        raise HeldBack(reason or "it waits for quota")
    if blocker := _blocker(workload, state):
        backfills = queue.backfill not in ("", NEVER)
        rule = ", and starts first only if that delays nothing" if backfills else ""
        raise HeldBack(f"it is behind {blocker}{rule or ' in a StrictFIFO queue'}")
    asked = room.asked[:_MOST_VARIANTS]
    if assignment.mode <= Mode.PREEMPT:
        asked = [(assignment.flavors, assignment.evicted)]
    variants, problem = [], None
    for flavors, evicted in asked:
        try:
            if unit := unit_to_admit(gang, workload, flavors, state):
                variants.append(Variant(unit, _names(flavors), evicted))
        except Unplaceable as error:
            problem = error
    if problem and not variants:
        raise problem
    return variants


def _blocker(workload: WorkloadInfo, state: SchedulerState) -> str:
    """The workload that must be admitted first. One that is only imagined is in no line yet."""
    places, queue = places_in_line([workload], state.quota), state.quota.snapshot.queue_of(workload)
    if workload in places or not (queue and queue.is_strict):
        return places.get(workload, (0, ""))[1]
    ahead = (each for each in places if each.priority >= workload.priority)
    return next((w.key for w in ahead if not state.quota.snapshot.why_held(w, queue)), "")


def _names(flavors: Flavors) -> list[str]:
    return sorted({name for chosen in flavors.values() for name in chosen.values()})
