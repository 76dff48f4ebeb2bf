"""Which pods and Workloads belong to which gang. All of it follows from what is stored."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.cluster.gangs import GangTable
from moorage.objects.gangs import GANG_ANNOTATION, KUEUE_GROUP, NATIVE_WORKLOAD
from moorage.objects.jobs import JOB_KINDS, SUSPENDABLE_KINDS, gang_kind
from moorage.objects.kueue import Workload
from moorage.quota.workload import Flavors
from moorage.store.records import ERROR, GATED, UNSCHEDULABLE, PodChange, PodRecord

_GROUP_ANNOTATION = "kueue.x-k8s.io/is-group-workload"
_READ_BY_ALL = (
    "ResourceFlavor",
    "Topology",
    "WorkloadPriorityClass",
    "PriorityClass",
    NATIVE_WORKLOAD,
    "DeviceClass",
    "ResourceClaimTemplate",
)
"""The kinds whose change may concern any gang that waits."""

GangName = tuple[str, str]
"""A kind and a key."""


class Demand(NamedTuple):
    """What a gang asks for, as its pods and its Job or PodGroup now stand."""

    queue: str = ""
    priority_class: str = ""
    together: int = 0
    """How many pods must be on nodes for any to be."""
    size: int = 0
    """How many pods it needs quota for before it starts."""
    most: int = 0
    """How many pods it can use quota for."""
    problem: str = ""
    is_over: bool = False
    evicted_together: int | None = None
    """Preemption takes pods singly down to this many, and then all. By default it is `together`."""
    is_protected: bool = False
    """Whether it is never evicted, since that would fail it."""
    limit: int | None = None
    """Its maximum execution time, in seconds."""
    deadline: int | None = None
    is_service: bool = False
    """Whether it runs until somebody removes it."""


_NO_DEMAND = Demand()


@dataclass(slots=True, eq=False)
class Gang:
    """Pods that run together, or one pod in a queue.

    The pods of a job outside any queue are listed too, since a dump's say nothing of queues.
    """

    kind: str
    key: str
    number: int = 0
    subject: str = field(init=False)
    """How messages name it."""
    owner: GangName = field(init=False)
    """The object that declares it, which may have several gangs."""
    members: dict[str, PodRecord] = field(default_factory=dict)
    waiting: dict[str, PodRecord] = field(default_factory=dict)
    """The members in the admission queue."""
    running: dict[str, PodRecord] = field(default_factory=dict)
    """The members on nodes, or on their way there through the active queue."""
    workloads: set[str] = field(default_factory=set)
    demand: Demand = _NO_DEMAND
    was_queued: bool = False
    retry_at: float | None = None
    """When its backoff ends, while it serves one."""
    message: str = ""
    """Why its pods wait, if there is more to say than their membership does."""
    unschedulable: Collection[str] = ()
    """The waiting pods that another node could help. The others are SchedulingGated."""
    flavors: Flavors | None = None
    """Those that it would get, while it is not admitted and has such pods."""
    told: dict[str, tuple[bool, str]] = field(default_factory=dict)
    """For each waiting pod, whether it is stored as unschedulable, and with what message."""
    inherits_room: bool = False
    """Whether stand-ins have just left their room to its waiting pods."""
    broken_since: float | None = None
    """Since when this leader has seen it without room for a member that it lost."""

    def __post_init__(self) -> None:
        self.subject = f"{self.kind} {self.key}"
        self.owner = self.kind, "/".join(self.key.split("/")[:2])

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def status_message(self) -> str:
        return self.message and f"{self.subject}: {self.message}"

    @property
    def is_complete(self) -> bool:
        return len(self.waiting) + len(self.running) >= self.demand.size

    @property
    def lost(self) -> int:
        """How many more pods must be on nodes for those that run to be a whole gang again."""
        lacking = max(self.demand.together - len(self.running), 0) if self.running else 0
        # A Job that has got on to its later pods only waits for room.
        has_moved_on = lacking and any(pod.finished == "Succeeded" for pod in self.members.values())
        return 0 if has_moved_on else lacking

    @property
    def has_started(self) -> bool:
        return bool(self.running) or any(pod.finished for pod in self.members.values())


class GangIndex:
    """Sorts pods and Workloads into gangs, and notes which gangs have changed."""

    def __init__(self, table: GangTable) -> None:
        self.by_name: dict[GangName, Gang] = {}
        self.of_pod: dict[str, Gang] = {}
        self.of_workload: dict[str, Gang] = {}
        self.changed: dict[Gang, None] = {}
        """Those that the next step must reconcile, which may have been dissolved since."""
        self.dissolved: list[Gang] = []
        """For the caller to clear."""
        self._table = table

    def put_pod(self, change: PodChange) -> Gang | None:
        """Returns the gang that the pod now belongs to. A victim belongs to none."""
        record, key, old = change.record, change.record.key, self.of_pod.get(change.record.key)
        if not (old or record.gang or record.ownership):
            return None
        is_member = not (change.is_gone or (change.binding and change.binding.is_victim))
        name = _gang_of_pod(record) if is_member else None
        if name and change.binding and record.is_gated and name[0] in JOB_KINDS:
            # It is being deleted, and its job may make another before it is gone.
            name = name if record.finished == "Succeeded" else None
        gang = name and self._gang(name)
        was_waiting = False
        if old:
            was_waiting = old.waiting.pop(key, None) is not None
            if old.running.pop(key, None) and change.is_gone and record.gang:
                old.inherits_room |= record.gang.is_stand_in
            old.told.pop(key, None)
            if old is not gang:
                del old.members[key], self.of_pod[key]
                self._note_loss(old)
        if not gang:
            return None
        gang.members[key], self.of_pod[key] = record, gang
        if not record.finished and (change.binding or not record.gang):
            gang.running[key] = record
        elif not (record.finished or record.is_gated):
            gang.waiting[key] = record
            if change.reason not in ("", GATED) or change.message.startswith(gang.subject):
                gang.told[key] = change.reason == UNSCHEDULABLE, change.message
        is_alone = len(gang.members) == 1
        if record.gang and (change.retry_at or change.reason == ERROR):
            gang.retry_at = change.retry_at
        elif was_waiting and (change.what == "failed" or (change.what == "placed" and is_alone)):
            # The outcome of an attempt changes nothing that a gang asks for.
            return gang
        if record.gang or gang.was_queued or is_alone:
            self.changed[gang] = None
        return gang

    def named(self, subject: str) -> Gang | None:
        kind, _, key = subject.rpartition(" ")
        return self.by_name.get((kind, key))

    def put_workload(self, key: str, workload: Workload | None) -> Gang | None:
        name = workload and _gang_of_workload(workload)
        old, gang = self.of_workload.pop(key, None), name and self._gang(name)
        if old and old is not gang:
            old.workloads.remove(key)
            self._note_loss(old)
        if gang:
            self.of_workload[key] = gang
            gang.workloads.add(key)
            self.changed[gang] = None
        return gang or None

    def note_object(self, kind: str, key: str) -> None:
        """Hears that an object of another kind was put or deleted."""
        if kind in _READ_BY_ALL:
            self.changed |= {
                g: None for g in self.by_name.values() if g.waiting or g.demand.problem
            }
        elif kind == "LeaderWorkerSet":
            self.changed |= {g: None for g in self.by_name.values() if g.owner == (kind, key)}
        elif gang := self.by_name.get((gang_kind(kind), key)):
            self.changed[gang] = None

    def _gang(self, name: GangName) -> Gang:
        if name not in self.by_name:
            self.by_name[name] = Gang(*name, self._table.add())
        return self.by_name[name]

    def _note_loss(self, gang: Gang) -> None:
        if gang.members or gang.workloads:
            if gang.kind not in JOB_KINDS or gang.was_queued or gang.demand.together:
                self.changed[gang] = None
        else:
            del self.by_name[gang.kind, gang.key]
            self._table.remove(gang.number)
            self.changed.pop(gang, None)
            self.dissolved.append(gang)


def _gang_of_pod(record: PodRecord) -> GangName | None:
    if record.gang:
        kind, name = record.gang.kind, record.gang.name
    elif record.ownership and (place := record.ownership.place):
        kind, name = place.kind, place.gang_name
    elif record.ownership and record.ownership.owner.startswith("Job/"):
        kind, _, name = record.ownership.owner.partition("/")
    else:
        return None
    return kind, f"{record.key.partition('/')[0]}/{name}" if name else record.key


def _gang_of_workload(workload: Workload) -> GangName | None:
    """A dump's Workloads are tied to their pods as Kueue ties them."""
    meta = workload.metadata
    if GANG_ANNOTATION in meta.annotations:
        kind, _, name = meta.annotations[GANG_ANNOTATION].partition("/")
    elif meta.annotations.get(_GROUP_ANNOTATION) == "true":
        kind, name = KUEUE_GROUP, meta.name
    elif meta.owner_references and meta.owner_references[0].kind in ("Pod", *SUSPENDABLE_KINDS):
        kind, name = gang_kind(meta.owner_references[0].kind), meta.owner_references[0].name
    else:
        return None
    return kind, f"{meta.namespace}/{name}"
