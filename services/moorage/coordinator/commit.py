"""Writes a cycle's outcomes, in order, up to the first that the store has overtaken."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.coordinator.handing import Handing, is_still_there
from moorage.coordinator.parking import Parked, Parking
from moorage.coordinator.upkeep import Upkeep
from moorage.coordinator.view import View
from moorage.framework.outcomes import Placement, Plan, Rejection
from moorage.objects.decode import encode
from moorage.store import keys, records, writing
from moorage.store.keys import Queue
from moorage.store.reading import StoredPod, read_pods
from moorage.store.records import Binding, History, PodChange, PodRecord
from moorage.store.transaction import Transaction


class Batch(NamedTuple):
    revision: int
    now: float
    """By Redis's clock, at the take."""
    records: Sequence[PodRecord]
    histories: Sequence[History | None]
    trace_id: str = ""


class Committer:
    def __init__(self, view: View, lease: str, parking: Parking, upkeep: Upkeep) -> None:
        self._view = view
        self._lease = lease
        self._parking = parking
        self._upkeep = upkeep

    async def commit(self, batch: Batch, plan: Plan) -> Transaction:
        """Cuts the plan to what was written. The other pods stay in flight until the next take."""
        view = self._view
        while True:
            victims = await self._read_victims(plan)
            transaction, failed = self._build(batch, plan, victims)
            revision, conflicts = await transaction.write(view.store)
            if not conflicts:
                view.note_commit(transaction, revision)
                self._parking.park(failed)
                return transaction
            plan.cut(conflicts[0], view.cluster)

    async def _read_victims(self, plan: Plan) -> dict[str, StoredPod]:
        wanted = [
            (turn, victim)
            for turn, outcome in enumerate(plan.outcomes)
            if type(outcome) is Placement and outcome.victims
            for victim in outcome.victims
        ]
        if not wanted:
            return {}
        found = (await read_pods(self._view.store, [v.pod.key for _, v in wanted])).pods
        for turn, victim in wanted:
            stored = found.get(victim.pod.key)
            if not (stored and is_still_there(stored, victim)):
                plan.cut(turn, self._view.cluster)
        return found

    def _build(
        self, batch: Batch, plan: Plan, victims: dict[str, StoredPod]
    ) -> tuple[Transaction, list[tuple[Rejection, Parked]]]:
        transaction, failed = Transaction(self._lease, since=batch.revision), []
        handing = Handing(transaction, batch.now, batch.trace_id) if self._view.mirror else None
        for turn, outcome in enumerate(plan.outcomes):
            record, transaction.tag = batch.records[turn], turn
            transaction.take_from(Queue.INFLIGHT, record.ticket)
            if isinstance(outcome, Rejection):
                history = batch.histories[turn]
                parked = self._parking.fail(
                    transaction, record, history, outcome, batch.now, batch.trace_id
                )
                failed.append((outcome, parked))
            elif handing:
                for victim in outcome.victims:
                    handing.evict(victim, victims[victim.pod.key])
                outcome.in_the_way = handing.in_the_way_of(outcome)
                if outcome.waits_for:
                    write_placement(transaction, record, outcome, batch)
                else:
                    write_objects(transaction, outcome)
                    awaited = [(victim, record.key) for victim in outcome.in_the_way]
                    handing.hand_over([(record, outcome)], awaited, victims)
            else:
                for victim in outcome.victims:
                    self._preempt(transaction, victims[victim.pod.key], record.key, batch.now)
                write_placement(transaction, record, outcome, batch)
        return transaction, failed

    def _preempt(self, transaction: Transaction, victim: StoredPod, by: str, now: float) -> None:
        if victim.node:
            change = PodChange("preempted", victim.record, victim.binding, preemptor=by)
            self._upkeep.evict(transaction, victim, change, now)
        else:
            writing.release(transaction, victim, now)


def write_objects(transaction: Transaction, placement: Placement) -> None:
    """Stores those that it changes. They and its node must be as it saw them."""
    transaction.expect_untouched("Node", placement.node)
    for _, obj in placement.objects:
        transaction.expect_untouched(obj.kind, obj.key)
        writing.put_object(transaction, obj.kind, obj.key, encode(obj), 0)


def write_placement(
    transaction: Transaction, record: PodRecord, placement: Placement, batch: Batch
) -> None:
    write_objects(transaction, placement)
    binding = Binding(
        placement.node, placement.order, batch.now, bool(placement.waits_for), batch.trace_id
    )
    transaction.set(keys.BINDINGS, record.key, records.encode(binding))
    if binding.reserved:
        transaction.enqueue(Queue.RESERVED, record.ticket, batch.now)
    transaction.changes.append(PodChange("placed", record, binding))
