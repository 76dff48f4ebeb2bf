"""Turns moves into writes, which one transaction makes all or none of."""

from collections.abc import Iterable, Iterator

from moorage.cluster.residents import Resident
from moorage.coordinator.commit import Batch, write_objects, write_placement
from moorage.coordinator.gangs.room import Move
from moorage.coordinator.handing import Handing, is_still_there
from moorage.coordinator.upkeep import Upkeep
from moorage.framework.outcomes import Placement
from moorage.objects.decode import encode
from moorage.store import keys, records, writing
from moorage.store.keys import Queue
from moorage.store.reading import Reading
from moorage.store.records import PodChange, PodRecord
from moorage.store.transaction import Transaction


def victims_of(moves: Iterable[Move]) -> list[tuple[str, str]]:
    """What a `MoveWriter` needs to have been read."""
    return [("Pod", victim.pod.key) for move in moves for victim, _ in _evictions(move)]


class MoveWriter:
    def __init__(
        self,
        transaction: Transaction,
        reading: Reading,
        upkeep: Upkeep,
        trace_id: str,
        is_mirror: bool,
    ) -> None:
        self.bound: dict[str, tuple[int, PodRecord, Placement]] = {}
        self.now = reading.now
        self._transaction = transaction
        self._reading = reading
        self._upkeep = upkeep
        self._trace_id = trace_id
        self._handing = Handing(transaction, reading.now, trace_id) if is_mirror else None
        self._moves: list[tuple[int, Move]] = []

    def add(self, move: Move) -> bool:
        """Under the transaction's present tag. False if the store has overtaken the move."""
        transaction, now = self._transaction, self._reading.now
        for victim, preemptor in _evictions(move):
            if unbound := self.bound.pop(victim.pod.key, None):
                # It was placed by an earlier move, so it just goes on waiting.
                for _, obj in unbound[2].objects:
                    transaction.expect_untouched(obj.kind, obj.key)
                    writing.put_object(transaction, obj.kind, obj.key, encode(obj), 0)
                continue
            stored = self._reading.pods.get(victim.pod.key)
            if stored is None or not is_still_there(stored, victim):
                return False
            if self._handing:
                self._handing.evict(victim, stored)
                continue
            if not stored.node:
                writing.release(transaction, stored, now)
                continue
            change = PodChange("deleted", stored.record, stored.binding)
            if preemptor:
                change.what, change.preemptor = "preempted", preemptor
            self._upkeep.evict(transaction, stored, change, now)
        if gang := move.gang:
            transaction.expect_untouched(gang.kind, gang.key)
            for key in gang.workloads:
                transaction.expect_untouched("Workload", key)
            for placement in move.plan.placements:
                key = placement.pod.key
                self.bound[key] = transaction.tag, gang.waiting[key], placement
                if self._handing:
                    placement.in_the_way = self._handing.in_the_way_of(placement)
        self._moves.append((transaction.tag, move))
        return True

    def finish(self) -> None:
        transaction = self._transaction
        batch = Batch(self._reading.revision, self._reading.now, (), (), self._trace_id)
        for transaction.tag, record, placement in self.bound.values():
            # A pod that is changed stays in this queue, so being there does not say enough.
            transaction.expect(keys.RECORDS, record.key, records.encode(record))
            transaction.take_from(Queue.ADMISSION, record.ticket)
            if self._handing:
                write_objects(transaction, placement)
            else:
                write_placement(transaction, record, placement, batch)
        if self._handing:
            for transaction.tag, move in self._moves:
                self._hand_over(self._handing, move)

    def _hand_over(self, handing: Handing, move: Move) -> None:
        placed = [
            self.bound[p.pod.key][1:] for p in move.plan.placements if p.pod.key in self.bound
        ]
        awaited = ((victim, record.key) for record, p in placed for victim in p.in_the_way)
        handing.hand_over(placed, [*_evictions(move), *awaited], self._reading.pods)


def _evictions(move: Move) -> Iterator[tuple[Resident, str]]:
    for victim in move.evicted:
        yield victim, move.preemptor
    for placement in move.plan.placements:
        for victim in placement.victims:
            yield victim, placement.pod.key
