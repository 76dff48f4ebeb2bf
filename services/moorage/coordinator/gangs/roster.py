"""Which pods and Workloads belong to which gang. All of it follows from what is stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from moorage.objects.gangs import GANG_ANNOTATION, KUEUE_GROUP
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.store.records import ERROR, PodChange, PodRecord

_GROUP_ANNOTATION = "kueue.x-k8s.io/is-group-workload"

GangName = tuple[str, str]
"""A kind and a key."""


class Demand(NamedTuple):
    """What a gang asks for, as its pods and its Job or PodGroup now stand."""

    queue: str = ""
    priority_class: str = ""
    together: int = 0
    """How many pods must be on nodes for any to be."""
    size: int = 0
    """How many pods it needs quota for."""
    problem: str = ""
    is_over: bool = False


@dataclass(slots=True, eq=False)
class Gang:
    """The pods of a Job outside any queue are listed too, since a dump's say nothing of queues."""

    kind: str
    key: str
    members: dict[str, PodRecord] = field(default_factory=dict)
    waiting: dict[str, PodRecord] = field(default_factory=dict)
    """In the admission queue."""
    running: dict[str, PodRecord] = field(default_factory=dict)
    """On nodes, or on their way there through the active queue."""
    workloads: set[str] = field(default_factory=set)
    demand: Demand = field(default_factory=Demand)
    was_queued: bool = False
    was_preempted: bool = False
    was_refused: bool = False
    """A real cluster has just refused to bind some of its pods."""
    refusals: int = 0
    next_try: float = 0.0
    """By the monotonic clock."""
    message: str = ""
    """Why its pods wait, if there is more to say than their membership does."""
    told: dict[str, str] = field(default_factory=dict)
    """The message that each waiting pod has been given."""

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.key}"

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def is_complete(self) -> bool:
        return len(self.waiting) + len(self.running) >= self.demand.size


class Roster:
    def __init__(self) -> None:
        self.gangs: dict[GangName, Gang] = {}
        self.of_workload: dict[str, Gang] = {}
        self.changed: dict[Gang, None] = {}
        """For the leader to clear."""
        self.waiting = 0
        """How many pods are in the admission queue."""
        self._of_pod: dict[str, Gang] = {}

    def fellows(self, pod: str) -> Iterable[str]:
        """The pods that must go if this one is evicted."""
        gang = self._of_pod.get(pod)
        if gang is None or not (gang.members[pod].gang or gang.demand.queue):
            return ()
        return gang.members

    def note_pod(self, change: PodChange) -> None:
        record, key = change.record, change.record.key
        if change.what == "failed":
            return
        old = self._of_pod.pop(key, None)
        is_victim = bool(change.binding and change.binding.is_victim)
        if old:
            del old.members[key]
            self.waiting -= old.waiting.pop(key, None) is not None
            old.running.pop(key, None)
            old.told.pop(key, None)
            old.was_preempted |= change.what == "preempted" or is_victim
            self._note(old)
        if not (change.is_gone or is_victim) and (name := _gang_of_pod(record)):
            gang = self._of_pod[key] = self._gang(name)
            gang.was_refused |= change.reason == ERROR
            gang.members[key] = record
            if not record.finished and (change.binding or not record.gang):
                gang.running[key] = record
            elif not (record.finished or record.is_gated):
                gang.waiting[key] = record
                self.waiting += 1
            if record.gang or gang.was_queued or len(gang.members) == 1:
                self.changed[gang] = None

    def put_object(self, obj: Object) -> None:
        self.delete_object(obj.kind, obj.key)
        if isinstance(obj, Workload) and (name := _gang_of_workload(obj)):
            gang = self.of_workload[obj.key] = self._gang(name)
            gang.workloads.add(obj.key)
            self.changed[gang] = None

    def delete_object(self, kind: str, key: str) -> None:
        if kind == "Workload" and (gang := self.of_workload.pop(key, None)):
            gang.workloads.remove(key)
            self._note(gang)
        elif kind in ("ResourceFlavor", "WorkloadPriorityClass"):
            self.changed |= {gang: None for gang in self.gangs.values() if gang.waiting}
        elif gang := self.gangs.get((kind, key)):
            self.changed[gang] = None

    def _gang(self, name: GangName) -> Gang:
        if name not in self.gangs:
            self.gangs[name] = Gang(*name)
        return self.gangs[name]

    def _note(self, gang: Gang) -> None:
        """After it has lost a pod or a Workload."""
        if gang.members or gang.workloads:
            if gang.kind != "Job" or gang.was_queued:
                self.changed[gang] = None
        else:
            del self.gangs[gang.kind, gang.key]
            self.changed.pop(gang, None)


def _gang_of_pod(record: PodRecord) -> GangName | None:
    if record.gang:
        kind, name = record.gang.kind, record.gang.name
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
    elif meta.owner_references and meta.owner_references[0].kind in ("Job", "Pod"):
        kind, name = meta.owner_references[0].kind, meta.owner_references[0].name
    else:
        return None
    return kind, f"{meta.namespace}/{name}"
