"""The quota core from outside: objects and workloads go in, and decisions come out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from moorage.objects.meta import Object
from moorage.quota.ledger import Ledger
from moorage.quota.rounds import Rounds, concerns_pods
from moorage.quota.tree import Tree
from moorage.quota.workload import Admit, Boundless, Decision, Evict, Room, Workload

FOLLOWED_KINDS = frozenset(
    {"ResourceFlavor", "Cohort", "ClusterQueue", "LocalQueue", "WorkloadPriorityClass", "Namespace"}
)


class Quota:
    """Tell it of objects and workloads, and call `decide` for as long as it `has_work`."""

    def __init__(self, room: Room | None = None) -> None:
        self.workloads: dict[str, Workload] = {}
        self._room = room or Boundless()
        self._fair_sharing = False
        self._objects: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._rounds: Rounds | None = None
        """None after an object has changed. It is built again, whole, when next needed."""

    @property
    def rounds(self) -> Rounds:
        if self._rounds is None:
            ledger = Ledger(self._objects, self.workloads.values())
            self._rounds = Rounds(ledger, self._room, self._fair_sharing)
        return self._rounds

    @property
    def ledger(self) -> Ledger:
        return self.rounds.ledger

    @property
    def tree(self) -> Tree:
        return self.ledger.tree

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
        return bool(self.ledger.awake or self.ledger.released or self.ledger.unwanted)

    def put_object(self, obj: Object) -> None:
        """Ignores kinds that have no bearing on quota."""
        if obj.kind in FOLLOWED_KINDS and self._objects[obj.kind].get(obj.key) != obj:
            self._objects[obj.kind][obj.key], self._rounds = obj, None

    def delete_object(self, kind: str, key: str) -> None:
        if kind in FOLLOWED_KINDS and self._objects[kind].pop(key, None):
            self._rounds = None

    def put(self, workload: Workload) -> None:
        """Adds or replaces a workload. One with an admission holds that, whatever the limits."""
        old = self._forget(workload.key)
        self.workloads[workload.key] = workload
        if self._rounds:
            self.ledger.enter(workload)
            if old is None:
                self._allow_preemption_around(workload)

    def remove(self, key: str) -> None:
        """Forgets a workload that is finished or deleted, which returns its quota."""
        if (workload := self._forget(key)) and self._rounds:
            self._allow_preemption_around(workload)

    def room_changed(self) -> None:
        """Has the workloads that lacked only room tried again."""
        if self._rounds:
            for queue in self.ledger.lacking_room:
                if queue.line.wake(only_for_room=True):
                    self.ledger.stir(queue)
            self.ledger.lacking_room.clear()

    def begin_step(self) -> None:
        """Has every waiting workload tried again, and lets each preempt once more."""
        if self._rounds:
            self.ledger.released.update(dict.fromkeys(self.tree.roots))
            self.ledger.preemptors.clear()

    def decide(self, now: int = 0) -> list[Decision]:
        """Plays one round in one tree. Its decisions have taken effect here; see `undo`."""
        ledger = self.ledger
        ledger.time = max(ledger.time, now)
        if ledger.unwanted:
            workload, why = next(iter(ledger.unwanted.items()))
            eviction = Evict(workload, workload.held, *why)
            if workload.has_pods:
                self._room.take(eviction)
            ledger.move(workload, None)
            return [eviction]
        ledger.wake_released()
        return self.rounds.play(next(iter(ledger.awake))) if ledger.awake else []

    def undo(self, decisions: Sequence[Decision]) -> None:
        """Takes back the latest decisions, before anything else has changed."""
        ledger = self.ledger
        for decision in reversed(decisions):
            if concerns_pods(decision):
                self._room.undo(decision)
            evictions = (decision,) if isinstance(decision, Evict) else decision.victims
            if isinstance(decision, Admit):
                ledger.move(decision.workload, None)
                if evictions:
                    root = ledger.tree.queues[decision.admission.queue].root
                    ledger.preemptors[root].discard(decision.workload.key)
            for eviction in evictions:
                ledger.move(eviction.workload, eviction.admission)

    def _forget(self, key: str) -> Workload | None:
        workload = self.workloads.pop(key, None)
        if workload and self._rounds:
            queue = self.ledger.leave(workload)
            if queue and queue.is_strict and not workload.admission:
                # It may have blocked its own queue, or withheld quota from others.
                self.ledger.awake.setdefault(queue.root, {})
                self.ledger.stir(queue)
        return workload

    def _allow_preemption_around(self, workload: Workload) -> None:
        if queue := self.ledger.queue_of(workload):
            self.ledger.preemptors.pop(queue.root, None)
