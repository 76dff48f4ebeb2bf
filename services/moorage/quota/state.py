"""The quota core from outside: objects and workloads go in, and decisions come out."""

from collections import defaultdict
from typing import Any

from moorage.objects.meta import Object
from moorage.quota.rounds import MayFollow, Rival, Rounds
from moorage.quota.snapshot import Snapshot
from moorage.quota.tree import Tree
from moorage.quota.workload import LAST, Admit, Evict, Room, WorkloadInfo

FOLLOWED_KINDS = frozenset(
    {
        "ResourceFlavor",
        "Topology",
        "Cohort",
        "ClusterQueue",
        "LocalQueue",
        "WorkloadPriorityClass",
        "Namespace",
    }
)


class Quota:
    """Tell it of objects and workloads, and call `decide` for as long as it has a `head`."""

    def __init__(self) -> None:
        self.workloads: dict[str, WorkloadInfo] = {}
        self._fair_sharing, self._reads_topologies = False, True
        self._objects: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._rounds: Rounds | None = None
        """None after an object has changed. It is built again, whole, when next needed."""

    @property
    def rounds(self) -> Rounds:
        if self._rounds is None:
            snapshot = Snapshot(self._objects, self.workloads.values(), self._reads_topologies)
            self._rounds = Rounds(snapshot, self._fair_sharing)
        return self._rounds

    @property
    def snapshot(self) -> Snapshot:
        return self.rounds.snapshot

    @property
    def tree(self) -> Tree:
        return self.snapshot.tree

    @property
    def fair_sharing(self) -> bool:
        return self._fair_sharing

    @fair_sharing.setter
    def fair_sharing(self, enabled: bool) -> None:
        if enabled != self._fair_sharing:
            self._fair_sharing, self._rounds = enabled, None

    @property
    def has_work(self) -> bool:
        if self._rounds is None:
            return bool(self.workloads)
        return bool(self.snapshot.unwanted or self.head())

    def read_topologies(self, can: bool) -> None:
        """A bridge that may not read them must not stop the queues whose flavors name one."""
        if can != self._reads_topologies:
            self._reads_topologies, self._rounds = can, None

    def put_object(self, obj: Object) -> None:
        """Ignores kinds that have no bearing on quota."""
        if obj.kind in FOLLOWED_KINDS and self._objects[obj.kind].get(obj.key) != obj:
            self._objects[obj.kind][obj.key], self._rounds = obj, None

    def delete_object(self, kind: str, key: str) -> None:
        if kind in FOLLOWED_KINDS and self._objects[kind].pop(key, None):
            self._rounds = None

    def put(self, workload: WorkloadInfo) -> None:
        """Adds or replaces a workload. One with an admission holds that, whatever the limits."""
        old = self._forget(workload.key)
        self.workloads[workload.key] = workload
        if self._rounds:
            self.snapshot.enter(workload)
            if old is None:
                self._allow_preemption_around(workload)

    def remove(self, key: str) -> None:
        """Forgets a workload that is finished or deleted, which returns its quota."""
        if (workload := self.workloads.get(key)) and self._rounds:
            self._allow_preemption_around(workload)
        self._forget(key)

    def begin_step(self) -> None:
        """Has every waiting workload tried again, and lets each preempt once more."""
        if self._rounds:
            self.snapshot.released.update(dict.fromkeys(self.tree.roots))
            self.snapshot.preemptors.clear()
            self.snapshot.postponed.clear()

    def head(self) -> WorkloadInfo | None:
        """The waiting workload whose turn comes first, of those that are worth trying."""
        if not self.workloads:
            return None
        if self.snapshot.crowded_out or self.snapshot.postponed:
            # This notices the trees whose last head has gone.
            self.snapshot.first_head()
        self.snapshot.wake_released()
        return self.snapshot.first_head()

    def unwanted(self) -> list[Evict]:
        """The admitted workloads that must go whatever waits. The caller evicts them."""
        found = self.snapshot.unwanted.items() if self.workloads else ()
        return [Evict(w, w.held.queue, message, reason) for w, (reason, message) in found]

    def decide(
        self,
        room: Room,
        now: int = 0,
        rival: Rival = lambda: LAST,
        may_follow: MayFollow = lambda _: True,
    ) -> list[Admit]:
        """Plays one round in the tree of `head`. Its admissions have taken effect here."""
        snapshot, head = self.snapshot, self.head()
        queue = head and snapshot.queue_of(head)
        snapshot.time = max(snapshot.time, now)
        return self.rounds.play(queue.root, room, rival, may_follow) if queue else []

    def is_within_limits(self, key: str) -> bool:
        """Whether an admitted workload's queue is open, and holds no more than it may."""
        workload = self.workloads[key]
        queue = self.snapshot.queue_of(workload)
        if queue is None or queue.stopped or self.snapshot.why_held(workload, queue):
            return False
        return all(queue.free(flavor_resource) >= 0 for flavor_resource in workload.held.usage)

    def allow_preemption(self, key: str) -> None:
        """Lets a workload preempt again, because its admission was not written."""
        for preemptors in self.snapshot.preemptors.values():
            preemptors.discard(key)

    def _forget(self, key: str) -> WorkloadInfo | None:
        workload = self.workloads.pop(key, None)
        if workload and self._rounds:
            queue = self.snapshot.leave(workload)
            if queue and queue.is_strict and not workload.admission:
                # It may have blocked its own queue, or withheld quota from others.
                self.snapshot.stir_withholding(queue.root)
                self.snapshot.stir(queue)
            # A round may still have it among a head's victims.
            workload.admission = None
        return workload

    def _allow_preemption_around(self, workload: WorkloadInfo) -> None:
        if queue := self.snapshot.queue_of(workload):
            self.snapshot.preemptors.pop(queue.root, None)
