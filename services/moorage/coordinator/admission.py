"""The stage ahead of the active queue: decides who gets quota, and stores that."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from moorage.coordinator.gangs.commit import MoveWriter, victims_of
from moorage.coordinator.gangs.stage import Gangs
from moorage.coordinator.view import View
from moorage.framework.stopwatch import clock
from moorage.objects import kueue
from moorage.objects.decode import encode
from moorage.objects.kinds import KINDS
from moorage.quota import manifests
from moorage.quota.state import FOLLOWED_KINDS, Quota
from moorage.quota.workload import Admit, Decision, Evict
from moorage.store import keys, writing
from moorage.store.intake import load_stored
from moorage.store.reading import Reading, read
from moorage.store.transaction import Transaction

_CHANGES_A_TURN = 2000
_DECISIONS_A_TURN = 500
_NANOSECONDS_A_TURN = 25_000_000
"""A round is never cut short, so a turn may pass the last two limits by one round."""


class Admissions:
    """All that it holds follows from the stored objects, so a new leader just makes a new one."""

    def __init__(self, view: View, lease: str, gangs: Gangs) -> None:
        self.quota = Quota(gangs.room)
        self.gangs = gangs
        self._view = view
        self._lease = lease
        self._changed = {
            (kind, key): None
            for kind in (*FOLLOWED_KINDS, "Workload")
            for key in view.cluster.objects(KINDS[kind].type)
        }
        view.on_object = self._note_object
        gangs.on_workload = partial(self._note_object, "Workload")

    async def step(self, pods_are_ready: bool = False) -> bool:
        """Does a bounded amount of work, and says whether there was any."""
        gangs = self.gangs
        if pods_are_ready and gangs.is_resting:
            return False
        if gangs.wake():
            self.quota.room_changed()
        is_behind, worked = gangs.is_behind, await gangs.follow()
        worked |= not is_behind and await gangs.place()
        if self.follow(_CHANGES_A_TURN) or is_behind:
            return True
        if not (self._view.admits and self.quota.has_work):
            return worked or await gangs.tell()
        await gangs.prepare()
        if decisions := self._decide():
            await self._commit(decisions)
            await self._view.catch_up()
        return True

    def follow(self, limit: int | None = None) -> bool:
        """Tells the quota of what has changed in the view. Says whether more is left."""
        view, quota = self._view, self.quota
        quota.fair_sharing = view.profiles.config.fair_sharing
        for kind, key in list(islice(self._changed, limit)):
            del self._changed[kind, key]
            obj = view.cluster.find(kind, key)
            if isinstance(obj, kueue.Workload) and not obj.finished:
                quota.put(self.gangs.with_pods(manifests.workload_of(obj, view.orders[kind, key])))
            elif kind == "Workload":
                quota.remove(key)
            elif obj:
                quota.put_object(obj)
            else:
                quota.delete_object(kind, key)
        return bool(self._changed)

    def _note_object(self, kind: str, key: str) -> None:
        if kind == "Workload" or kind in FOLLOWED_KINDS:
            self._changed[kind, key] = None

    def _decide(self) -> list[Decision]:
        decisions: list[Decision] = []
        now, deadline = _microseconds(), clock() + _NANOSECONDS_A_TURN
        while self.quota.has_work and len(decisions) < _DECISIONS_A_TURN and clock() < deadline:
            decisions += self.quota.decide(now)
        self.gangs.room.end_trial()
        return decisions

    async def _commit(self, decisions: list[Decision]) -> None:
        """Writes them in order, up to the first that the store has overtaken. Undoes the rest."""
        view = self._view
        self.gangs.finish_deciding()
        involved = {part.workload.key for decision in decisions for part in _parts(decision)}
        references = [("Workload", key) for key in involved if self._object(key)]
        reading = await read(view.store, references + victims_of(self.gangs.room.moves))
        while decisions:
            transaction = Transaction(self._lease, since=view.position.revision)
            pods = self.gangs.writer(transaction, reading)
            updated, conflicts = self._build(transaction, pods, decisions, reading)
            if not conflicts:
                revision, conflicts = await transaction.write(view.store)
                if not conflicts:
                    for obj in updated:
                        view.cluster.put_object(obj)
                    view.note_commit(transaction, revision)
                    self.gangs.note_commit(transaction, pods, revision, decisions)
                    return
            self.quota.undo(decisions[conflicts[0] :])
            del decisions[conflicts[0] :]

    def _build(
        self,
        transaction: Transaction,
        pods: MoveWriter,
        decisions: Sequence[Decision],
        reading: Reading,
    ) -> tuple[list[kueue.Workload], list[int]]:
        """The one place where decisions become writes.

        Returns the Workloads as they will be, or the first decision that is known to be overtaken.
        """
        updated: dict[str, kueue.Workload] = {}
        guarded_queues: set[str] = set()
        for turn, decision in enumerate(decisions):
            transaction.tag = turn
            if isinstance(decision, Admit) and decision.admission.queue not in guarded_queues:
                guarded_queues.add(decision.admission.queue)
                for node in self.quota.tree.queues[decision.admission.queue].path():
                    transaction.expect_untouched(node.kind, node.name)
            for part in _parts(decision):
                if not self._update_object(transaction, part, reading, updated):
                    return [], [turn]
            if (move := self.gangs.room.move_for(decision)) and not pods.add(move):
                return [], [turn]
        pods.finish()
        for key, obj in updated.items():
            order = self._view.orders["Workload", key]
            writing.put_object(transaction, "Workload", key, encode(obj), order)
        return list(updated.values()), []

    def _update_object(
        self,
        transaction: Transaction,
        decision: Decision,
        reading: Reading,
        updated: dict[str, kueue.Workload],
    ) -> bool:
        """Puts a decision into its Workload's status. False if the stored one has changed."""
        key = decision.workload.key
        obj = updated.get(key) or self._object(key)
        if obj is None:
            return True
        if key not in updated:
            stored = reading.objects.get(("Workload", key))
            if stored is None or load_stored("Workload", stored) != obj:
                return False
            transaction.expect(keys.objects("Workload"), key, stored)
            # Even a change that was reverted is yet to be replayed over this one.
            transaction.expect_untouched("Workload", key)
        if isinstance(decision, Evict):
            updated[key] = manifests.evicted(obj, decision, _microseconds())
        else:
            updated[key] = manifests.admitted(obj, decision.workload, decision.admission)
        return True

    def _object(self, key: str) -> kueue.Workload | None:
        return self._view.cluster.objects(kueue.Workload).get(key)


def _parts(decision: Decision) -> Iterator[Decision]:
    """An admission's evictions, and then the decision itself."""
    if isinstance(decision, Admit):
        yield from decision.victims
    yield decision


def _microseconds() -> int:
    return time.time_ns() // 1000
