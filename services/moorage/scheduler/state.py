"""All that the scheduler knows. It follows from the log; a plan's changes are only assumed."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.changes import Event
from moorage.cluster.journal import Journal
from moorage.controllers import Controllers, ExternalControllers
from moorage.controllers.claims import ClaimController
from moorage.framework.profiles import Profiles
from moorage.objects import kueue
from moorage.objects.controllers import Controller
from moorage.objects.errors import InvalidInput
from moorage.objects.gangs import GANG_ANNOTATION, PRIORITY_CLASS_LABEL
from moorage.objects.held_room import HeldRoom
from moorage.objects.kueue_configuration import ONLY_NAME, KueueConfiguration, Resources
from moorage.objects.meta import Object
from moorage.objects.operators import Operator
from moorage.objects.resource_claims import ResourceClaim
from moorage.objects.run_times import RunHistory
from moorage.quota import manifests
from moorage.quota.devices import with_devices
from moorage.quota.provisioning import Prospect
from moorage.quota.state import Quota
from moorage.quota.workload import WorkloadInfo
from moorage.scheduler.alarms import Alarms, Cause
from moorage.scheduler.gangs import Gang, GangIndex
from moorage.scheduler.limits import is_service, shortest
from moorage.scheduler.starving import StarvingUnits
from moorage.scheduler.unit import Unit, lone_pod
from moorage.scheduler.waiting import WaitingUnits
from moorage.store.keys import PodQueue
from moorage.store.records import ERROR, Binding, PodChange, PodRecord, read_ticket

GROWTH = "+"
"""Follows a Workload's key in the key of its request for more pods. No name has one."""
HELD_ROOM_FIT = "HeldRoomFit"
_ROOM = frozenset(["NodeResourcesFit", "DynamicResources", HELD_ROOM_FIT])
_MADE_HERE = ("Workload", HeldRoom.__name__, RunHistory.__name__)


class Update(NamedTuple):
    """A change to an object. `old` is None for a new one, and `new` for one that is deleted."""

    kind: str
    key: str
    old: Object | None
    new: Object | None
    order: int = 0


class SchedulerState:
    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.cluster = profiles.cluster
        self.journal = Journal(self.cluster)
        self.controllers = Controllers()
        self.claims = ClaimController(self.cluster)
        self.gangs = GangIndex(self.cluster.gangs)
        self.quota = Quota()
        self.waiting = WaitingUnits(profiles)
        self.starving = StarvingUnits()
        self.alarms = Alarms()
        self.started: dict[str, int | None] = {}
        """When each pod outside the queues got its node, but for services. None if it leaves."""
        self.is_copy = False
        """Whether a real cluster makes and removes the pods, so that victims take time to go."""
        self.binds_claims = True
        """False while pods are kept from getting nodes, so that claims get no volumes either."""
        self.admits = True
        """Whether quota is given out here, and not by a real cluster's Kueue."""
        self._schedulers: tuple[str, ...] = ()
        self.writable_kinds: tuple[str, ...] = ()
        """The kinds of job that a real cluster's bridge may suspend."""
        self.prospects: dict[str, Prospect] = {}
        """By Workload, those for which a real cluster's autoscaler is to make room."""
        self.charging: Resources | None = None
        """How requests are charged to quota, if Kueue's Configuration says so."""
        self.orders: dict[tuple[str, str], int] = {}
        """Where each Workload, and each controller's pods, stand in line."""
        self.tombstones: dict[tuple[str, str], None] = {}
        """Deleted nodes and controllers whose pods may still exist."""
        self._stored_claims = self.cluster.objects(ResourceClaim)
        self.pod_keys: set[str] = set()
        self.reserved = self.cluster.reserved
        self.next_order = 0
        """The next placement's number. Among equal victims, the later one goes first."""
        self.quarantined: Mapping[object, str] = {}
        """The message for each `culprit` that always meets a bug."""
        self.in_hand: Unit | Gang | str | None = None
        """The unit, gang or Workload that is being worked on, and so is to blame for an error."""

    def lead(self) -> None:
        """Starts to record changes, which only a leader needs for waking."""
        self.cluster.changes, self.waiting = [], WaitingUnits(self.profiles)
        self.gangs.changed |= dict.fromkeys(self.gangs.by_name.values())
        for hold in self.cluster.objects(HeldRoom).values():
            name, gang = hold.spec.unit, self.gangs.named(hold.spec.unit)
            if gang or (name in self.pod_keys and name not in self.cluster.pods):
                self.starving.take_over(hold, gang)
                self.alarms.set((Cause.HOLDS, ""), 0.0)

    @property
    def schedulers(self) -> Collection[str]:
        """The names of those whose pods are placed here."""
        return self._schedulers if self.is_copy else self.profiles.config.profiles

    def follow_cluster(
        self, schedulers: tuple[str, ...], admits: bool, writable_kinds: tuple[str, ...]
    ) -> None:
        self._schedulers = schedulers
        if not self.is_copy:
            self.is_copy, self.controllers = True, ExternalControllers()
        if (admits, writable_kinds) != (self.admits, self.writable_kinds):
            self.admits, self.writable_kinds = admits, writable_kinds
            self.gangs.changed |= dict.fromkeys(self.gangs.by_name.values())

    def configure(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self._configure_quota()
        self.waiting.configure(profiles)

    def put_pod(self, change: PodChange) -> None:
        record, binding, key = change.record, change.binding, change.record.key
        is_gone = change.is_gone
        gang, on_node = self.gangs.put_pod(change), self.cluster.pods.get(key)
        if binding is None or is_gone or record.finished:
            binding = None
            if on_node:
                self.cluster.remove_pod(key)
            self.started.pop(key, None)
        elif not (on_node and change.what == "placed" and on_node.order == binding.order):
            info = record.info(0, binding.devices)
            if gang and not info.shape.terminating:
                info = record.info(gang.number, binding.devices)
            self.cluster.put_pod(info, binding.node, binding.order)
            self.next_order = max(self.next_order, binding.order + 1)
        if binding:
            self._note_start(record, binding)
        if self.starving.units and (binding or is_gone or record.finished or record.is_gated):
            is_placed = gang and record.gang and change.what == "placed"
            self.starving.forget(gang.subject if gang and is_placed else key)
        if not self.is_copy and (record.has_claims or self._stored_claims):
            is_live = record.has_claims and not (is_gone or record.finished)
            self.claims.put_pod(key, record.uid, is_live, binding.devices if binding else ())
        if binding and binding.reserved:
            self.reserved.add(key)
        else:
            self.reserved.discard(key)
        if change.what != "failed":
            self.waiting.forget(key)
        if not record.gang and (change.retry_at or change.reason == ERROR):
            self.waiting.back_off(lone_pod(record, PodQueue.BACKOFF), change.retry_at)
        if self.gangs.dissolved:
            self._forget_dissolved()
        if is_gone:
            self.pod_keys.discard(key)
            self.controllers.delete_pod(key)
            return
        self.pod_keys.add(key)
        if record.ownership or change.what == "stored":
            self._tell_controllers(change)

    def put_object(self, kind: str, key: str, obj: Object | None, order: int = 0) -> None:
        """None deletes it."""
        old = self.cluster.find(kind, key)
        if obj is None:
            self.orders.pop((kind, key), None)
        elif kind == "Workload" or isinstance(obj, Controller | Operator):
            self.orders[kind, key] = order
        if kind == "Workload":
            expiry = manifests.expiry_of(obj) if isinstance(obj, kueue.Workload) else None
            self.alarms.set((Cause.LIMIT, key), expiry)
            # The leader's own write brings back the very object that it has assumed.
            if obj is not old:
                self._put_in_cluster(kind, key, obj)
                assert obj is None or isinstance(obj, kueue.Workload)
                self.gangs.put_workload(key, obj)
                if not self.admits:
                    self.gangs.note_object(kind, key)
                self.refresh_workload(key)
                self._forget_dissolved()
            return
        extended = self.cluster.devices.extended
        self._put_in_cluster(kind, key, obj)
        self.gangs.note_object(kind, key)
        if kind == ResourceClaim.__name__ and not self.is_copy:
            self.claims.changed[key] = None
        elif kind in ("DeviceClass", "ResourceClaimTemplate"):
            self._recharge_waiting()
            if extended != self.cluster.devices.extended:
                # Parked pods are sorted by what a node must have free, which has just changed.
                self.waiting.wake_parked(Event.DEVICE_CLASS_CHANGED)
        if kind == KueueConfiguration.__name__:
            self._configure_quota()
        if obj is None:
            self.controllers.delete_object(kind, key)
            self.quota.delete_object(kind, key)
            return
        self.controllers.put_object(obj)
        self.quota.put_object(obj)
        if isinstance(old, Controller) and _priority_class(old) != _priority_class(obj):
            lone = (gang for gang in self.gangs.by_name.values() if gang.kind == "Pod")
            self.gangs.changed |= {g: None for g in lone if g.namespace == obj.metadata.namespace}

    def assume(self, update: Update, is_counted: bool = False) -> None:
        """Makes a change until the journal is rolled back. `is_counted` if quota has it already."""
        if update.kind not in _MADE_HERE:
            # A deletion is left to the log, since no later decision can rely on it.
            if update.new is not None and self.cluster.find(update.kind, update.key):
                self.journal.put_object(update.new)
            elif update.new is not None:
                self.journal.add_object(update.new)
            return
        self.journal.on_rollback(self._restore, update)
        if is_counted and update.new:
            self.cluster.put_object(update.new)
        else:
            self.put_object(update.kind, update.key, update.new, update.order)

    def refresh_workload(self, key: str) -> None:
        """Tells quota how a Workload and its gang stand. One that waits is then tried again."""
        obj = self.cluster.objects(kueue.Workload).get(key)
        self.quota.remove(key + GROWTH)
        if obj is None or obj.finished:
            self.quota.remove(key)
            return
        workload = self.workload_of(obj)
        gang = self.gangs.of_workload.get(key)
        if gang and (GANG_ANNOTATION in obj.metadata.annotations or gang.demand.queue):
            workload.has_pods, workload.is_protected = True, gang.demand.is_protected
            workload.is_running = bool(gang.running) and not workload.admission
            # A backoff does not call off the nodes that have been asked for.
            workload.lacks_room = gang.retry_at is not None and key in self.prospects
            if tickets := [pod.ticket for pod in (gang.waiting or gang.running).values()]:
                workload.order = min(tickets)
                workload.pod_priority = max(read_ticket(ticket)[1] for ticket in tickets)
            reason = why_not_ready(gang) or ("" if gang.retry_at is None else "it is in backoff")
            if reason and not workload.held_back:
                workload.held_back = f"{gang.subject}: {reason}"
        if not workload.has_pods and any(each.topology.levels for each in workload.pod_sets):
            workload.held_back = workload.held_back or "it asks for a topology, but has no pods"
        workload.held_back = workload.held_back or self.quarantined.get(key, "")
        self.quota.put(workload)

    def workload_of(self, obj: kueue.Workload) -> WorkloadInfo:
        """With its devices among its charges."""
        workload = manifests.workload_of(obj, self.orders["Workload", obj.key], self.charging)
        maps_classes = self.charging and self.charging.device_class_mappings
        try:
            if maps_classes or any(each.claims for each in workload.pod_sets):
                workload.pod_sets = tuple(
                    replace(
                        s,
                        transformed=with_devices(
                            s, workload.namespace, self.charging, self.cluster
                        ),
                    )
                    for s in workload.pod_sets
                )
        except InvalidInput as error:
            workload.held_back = workload.held_back or str(error)
        return workload

    def gang_of(self, workload: WorkloadInfo) -> Gang:
        """For a workload that has pods, or for its request for more."""
        return self.gangs.of_workload[workload.key.removesuffix(GROWTH)]

    def has_backfill(self) -> bool:
        """Whether a workload behind the head of its queue may be able to start."""
        if not (self.admits and self.quota.workloads):
            return False
        if self.waiting.may_have_freed_room:
            self.waiting.may_have_freed_room = False
            self.quota.snapshot.note_room()
        return bool(self.quota.snapshot.to_backfill)

    def limit_of(self, workload: WorkloadInfo) -> int | None:
        """For how many seconds from its admission it holds its quota at most."""
        gang = self.gangs.of_workload.get(workload.key)
        return shortest(workload.limit, gang.demand.deadline) if gang else workload.limit

    def note_starving(self, unit: Unit, rejected_by: frozenset[str], now: float) -> None:
        """For a unit that has failed. It may come to hold room, if room is among its reasons."""
        pipeline = unit.pods and self.profiles.usable(unit.pods[0].shape.profile)
        if pipeline and HELD_ROOM_FIT in pipeline.plugins and not _ROOM.isdisjoint(rejected_by):
            if unit.name not in self.starving.units:
                time = now + self.profiles.config.hold_room_after
                self.alarms.set_at_latest((Cause.HOLDS, ""), time)
            self.starving.note(unit, now)

    def quarantine(self, messages: Mapping[object, str]) -> None:
        if messages != self.quarantined:
            before, self.quarantined = self.quarantined, messages
            self.gangs.changed |= dict.fromkeys(self.gangs.by_name.values())
            for key in {*before, *messages} & self.quota.workloads.keys():
                self.refresh_workload(str(key))

    def tick(self, now: float) -> None:
        """Ends the backoffs that are over, and does the periodic waking that is due."""
        self.alarms.ring(now)
        self.end_backoffs(now)
        self.waiting.tick(now)

    def end_backoffs(self, now: float = math.inf) -> None:
        for gang in self.waiting.end_backoffs(now):
            gang.retry_at, self.gangs.changed[gang] = None, None

    def _configure_quota(self) -> None:
        given = self.cluster.objects(KueueConfiguration).get(ONLY_NAME) or KueueConfiguration()
        is_fair = bool(given.fair_sharing and given.fair_sharing.enable)
        self.quota.fair_sharing = self.profiles.config.fair_sharing or is_fair
        charging = given.resources if given.resources != Resources() else None
        if charging != self.charging:
            self.charging = charging
            for key in self.cluster.objects(kueue.Workload):
                self.refresh_workload(key)
            self.gangs.changed |= {g: None for g in self.gangs.by_name.values() if g.waiting}

    def _recharge_waiting(self) -> None:
        """Those with pods follow when their gangs are reconciled."""
        bare = [w.key for w in self.quota.workloads.values() if not (w.has_pods or w.admission)]
        for key in bare:
            self.refresh_workload(key)

    def _restore(self, update: Update) -> None:
        self.put_object(update.kind, update.key, update.old, update.order)

    def _put_in_cluster(self, kind: str, key: str, obj: Object | None) -> None:
        if obj is None:
            self.cluster.delete_object(kind, key)
        else:
            self.cluster.put_object(obj)

    def _forget_dissolved(self) -> None:
        while self.gangs.dissolved:
            self.waiting.forget(name := self.gangs.dissolved.pop().subject)
            self.starving.forget(name)

    def _note_start(self, record: PodRecord, binding: Binding) -> None:
        shape = self.cluster.pods[record.key].pod.shape
        if shape.terminating or binding.is_victim:
            self.started[record.key] = None
        elif (record.gang and record.gang.queue) or (shape.owner and is_service(shape)):
            self.started.pop(record.key, None)
        else:
            self.started[record.key] = record.started or int(binding.time)

    def _tell_controllers(self, change: PodChange) -> None:
        record, owned = change.record, change.record.ownership
        node = change.binding.node if change.binding else ""
        if owned:
            self.controllers.put_pod(
                record.key,
                record.uid,
                owned.owner,
                node,
                record.finished,
                revision=owned.revision,
                pinned=owned.pinned,
                terminating=owned.terminating,
                place=owned.place,
            )
        else:
            self.controllers.put_pod(record.key, record.uid, "", node, record.finished)


def why_not_ready(gang: Gang) -> str:
    """What keeps a gang from being tried at all, if there is something to say about it."""
    demand = gang.demand
    if demand.problem or gang.is_complete:
        return demand.problem
    # A Job's missing pods are about to be made.
    if gang.kind == "Job" and not any(record.is_gated for record in gang.members.values()):
        return ""
    return f"fewer than the {demand.size} pods that it needs exist and are free of gates"


def culprit(suspect: Unit | Gang | str) -> object:
    """What is put in quarantine for a bug. Replicas go together, as each would meet it in turn."""
    if isinstance(suspect, Unit):
        return culprit(suspect.gang) if suspect.gang else bytes(suspect.pods[0].record.shape)
    if isinstance(suspect, str):
        return suspect
    if suspect.kind == "Pod" and suspect.members:
        return bytes(next(iter(suspect.members.values())).shape)
    return suspect.subject


def _priority_class(obj: Object) -> str | None:
    return obj.metadata.labels.get(PRIORITY_CLASS_LABEL)
