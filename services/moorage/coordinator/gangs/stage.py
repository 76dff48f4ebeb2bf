"""The gangs' part in the stage ahead of the active queue."""

import time
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec.structs import replace

from moorage.coordinator.gangs import workloads
from moorage.coordinator.gangs.commit import MoveWriter, victims_of
from moorage.coordinator.gangs.demand import demand_of, why_not_ready
from moorage.coordinator.gangs.room import NodeRoom
from moorage.coordinator.gangs.roster import Gang
from moorage.coordinator.gangs.waking import Waking
from moorage.coordinator.metrics import Metrics
from moorage.coordinator.parking import Parking
from moorage.coordinator.reservations import Reservations
from moorage.coordinator.tracing import Draw, Tracer
from moorage.coordinator.upkeep import Upkeep
from moorage.coordinator.view import View
from moorage.framework.gang import Miss
from moorage.objects import kueue
from moorage.objects.decode import encode
from moorage.quota import manifests
from moorage.quota.workload import Decision, Workload
from moorage.store import keys, records, writing
from moorage.store.intake import load_stored
from moorage.store.keys import Queue
from moorage.store.reading import PAGE, Reading, read, read_pods
from moorage.store.records import GATED, UNSCHEDULABLE, History, PodChange
from moorage.store.transaction import Transaction
from moorage.telemetry.laps import Laps

_GANGS_A_TURN = 500
_NANOSECONDS_A_TURN = 25_000_000
"""A gang is never split, so a turn may pass this by one gang."""


class Gangs:
    def __init__(
        self,
        view: View,
        lease: str,
        parking: Parking,
        upkeep: Upkeep,
        reservations: Reservations,
        metrics: Metrics,
        tracer: Tracer,
    ) -> None:
        self.room = NodeRoom(view, self._note_failure)
        self.on_workload: Callable[[str], None] = lambda _: None
        """Told of each waiting Workload whose pods have changed."""
        self._view = view
        self._lease = lease
        self._upkeep = upkeep
        self._reservations = reservations
        self._metrics = metrics
        self._tracer = tracer
        self._waking = Waking(view, parking)
        self._due: dict[Gang, None] = {}
        """Those whose waiting pods need no admission, and may fit."""
        self._untold: dict[Gang, None] = {}
        self._laps, self._draw = Laps(), Draw(sampled=False)

    @property
    def is_behind(self) -> bool:
        """Whether more has changed than one call to `follow` deals with."""
        return len(self._view.roster.changed) > _GANGS_A_TURN

    @property
    def is_resting(self) -> bool:
        """Whether failed tries have used up their share of the time while other pods are ready."""
        return self._waking.is_resting

    def with_pods(self, workload: Workload) -> Workload:
        """Completes the record of a Workload that stands for a gang."""
        if gang := self._view.roster.of_workload.get(workload.key):
            obj = self._view.cluster.objects(kueue.Workload)[workload.key]
            workload.has_pods = workloads.is_made_here(obj) or bool(
                gang.demand.queue or demand_of(gang, self._view).queue
            )
            if workload.has_pods and (reason := why_not_ready(gang)):
                workload.held_back = workload.held_back or f"{gang.subject}: {reason}"
        return workload

    def wake(self) -> bool:
        """Says whether the nodes have changed in a way that could help a gang."""
        woken = self._waking.wake()
        for gang in woken:
            self._consider(gang)
        return bool(woken)

    async def follow(self) -> bool:
        """Brings some gangs that have changed, and their Workloads, up to date."""
        view, roster = self._view, self._view.roster
        changed = list(islice(roster.changed, _GANGS_A_TURN))
        wanted: dict[str, tuple[Gang, kueue.Workload | None]] = {}
        for gang in changed:
            old, gang.demand = gang.demand, demand_of(gang, view)
            gang.was_queued |= bool(gang.demand.queue)
            if gang.was_refused:
                gang.was_refused, gang.refusals = False, gang.refusals + 1
                gang.next_try = time.monotonic() + view.profiles.config.backoff_after(gang.refusals)
            changes = workloads.changes_for(gang, view, time.time())
            wanted |= {key: (gang, workload) for key, workload in changes.items()}
            for key in gang.workloads:
                is_waiting = view.cluster.objects(kueue.Workload)[key].admission is None
                if is_waiting or old.queue != gang.demand.queue:
                    self.on_workload(key)
            if not changes:
                del roster.changed[gang]
                gang.was_preempted = False
                self._consider(gang)
        if wanted:
            await self._store(wanted)
            await view.catch_up()
            # Those just written are looked at again, before any that have changed since.
            roster.changed = {g: None for g in changed if g in roster.changed} | roster.changed
        return bool(changed)

    async def prepare(self) -> None:
        """Comes before any move, to get the numbers that order bindings."""
        view = self._view
        if view.roster.waiting:
            reading = await read(view.store, [], sequences=view.roster.waiting)
            self.room.next_order = reading.sequence
        self._laps = Laps()

    async def place(self) -> bool:
        """Binds pods that have quota or need none. Says whether any was tried."""
        now = time.monotonic()
        due = [gang for gang in self._due if gang.next_try <= now]
        if not due:
            return False
        await self.prepare()
        for gang in sorted(due, key=_rank):
            del self._due[gang]
            if gang not in self._view.roster.changed:
                self._place(gang)
            if self._laps.now() - self._laps.start > _NANOSECONDS_A_TURN:
                break
        await self._commit()
        await self._view.catch_up()
        return True

    def finish_deciding(self) -> None:
        self._laps.finish("decide")
        gangs = (move.gang for move in self.room.moves if move.gang)
        pods = [record for gang in gangs for record in gang.waiting.values()]
        self._draw = self._tracer.draw(pods, self._laps)

    def writer(self, transaction: Transaction, reading: Reading) -> MoveWriter:
        is_mirror = self._view.mirror is not None
        return MoveWriter(transaction, reading, self._upkeep, self._draw.trace_id, is_mirror)

    def note_commit(
        self,
        transaction: Transaction,
        writer: MoveWriter,
        revision: int,
        decisions: Sequence[Decision] = (),
    ) -> None:
        """After the view has heard of it."""
        for move in self.room.take_moves():
            if move.gang:
                self._view.roster.changed[move.gang] = None
        for change in transaction.changes:
            if isinstance(change, PodChange):
                self._reservations.note(change)
        bound = [(record, placement) for _, record, placement in writer.bound.values()]
        for _, placement in bound:
            self._reservations.follow(placement)
        laps = self._laps
        laps.finish("commit")
        self._metrics.count_gangs(bound, laps.whole.seconds, writer.now)
        self._tracer.finish_admission(self._draw, laps, revision, decisions, bound, writer.now)

    async def tell(self) -> bool:
        """Gives some waiting pods the latest word on their gang. Says whether there were any."""
        self._metrics.count_over_all_nodes(self.room.judged)
        self.room.judged = 0
        untold: dict[str, Gang] = {}
        while self._untold and len(untold) < PAGE:
            gang, _ = self._untold.popitem()
            behind = (key for key in gang.waiting if gang.told.get(key, "") != gang.message)
            untold |= dict.fromkeys(islice(behind, PAGE - len(untold)), gang)
            if len(untold) == PAGE:
                self._untold[gang] = None
        if not untold:
            return False
        reading, transaction = (
            await read_pods(self._view.store, [*untold]),
            Transaction(self._lease),
        )
        for key, stored in reading.pods.items():
            gang, record = untold[key], stored.record
            if record.gang and record == gang.waiting[key]:
                reason, message = UNSCHEDULABLE, f"{gang.subject}: {gang.message}"
                if not gang.message:
                    reason, message = GATED, record.gang.message(gang.namespace)
                history = replace(stored.history or History(), reason=reason, message=message)
                transaction.expect(keys.RECORDS, key, records.encode(record))
                transaction.expect_queued(Queue.ADMISSION, record.ticket)
                transaction.set(keys.HISTORIES, key, records.encode(history))
                transaction.changes.append(PodChange("failed", record, None, reason, message))
        if (await transaction.write(self._view.store)).conflicts:
            self._untold |= dict.fromkeys(untold.values())
        else:
            for key, gang in untold.items():
                gang.told[key] = gang.message
        await self._view.catch_up()
        return True

    def _consider(self, gang: Gang) -> None:
        if gang.waiting:
            gang.message = why_not_ready(gang)
            self._untold[gang] = self._due[gang] = None
            if gang.demand.queue and not self._admitted(gang):
                del self._due[gang]

    def _admitted(self, gang: Gang) -> kueue.Workload | None:
        obj = workloads.workload_of(gang, self._view)
        return obj if obj and obj.admission else None

    def _place(self, gang: Gang) -> None:
        if gang.demand.problem or not gang.waiting:
            return
        if not gang.demand.queue:
            if gang.is_complete:
                self.room.place_unqueued(gang)
        elif obj := self._admitted(gang):
            self.room.place_admitted(gang, manifests.workload_of(obj, 0))

    def _note_failure(self, gang: Gang, reason: str, misses: Sequence[Miss], wasted: int) -> None:
        gang.message, self._untold[gang] = reason, None
        self._waking.park(gang, misses, wasted)

    async def _commit(self) -> None:
        """Writes the moves in order, up to the first that the store has overtaken."""
        view, room = self._view, self.room
        if not room.moves:
            return
        self.finish_deciding()
        reading = await read(view.store, victims_of(room.moves))
        while room.moves:
            transaction = Transaction(self._lease, since=view.position.revision)
            writer, conflicts = self.writer(transaction, reading), []
            for transaction.tag, move in enumerate(room.moves):
                if not writer.add(move):
                    conflicts = [transaction.tag]
                    break
            else:
                writer.finish()
                revision, conflicts = await transaction.write(view.store)
                if not conflicts:
                    view.note_commit(transaction, revision)
                    self.note_commit(transaction, writer, revision)
                    return
            while len(room.moves) > conflicts[0]:
                if gang := room.undo_last().gang:
                    self._due[gang] = None

    async def _store(self, wanted: dict[str, tuple[Gang, kueue.Workload | None]]) -> None:
        """Leaves out any Workload that has changed meanwhile, since its gang is looked at again."""
        view, transaction = self._view, Transaction(self._lease)
        reading = await read(view.store, [("Workload", key) for key in wanted])
        for key, (gang, workload) in wanted.items():
            stored = reading.objects.get(("Workload", key))
            if (stored and load_stored("Workload", stored)) != view.cluster.find("Workload", key):
                continue
            if workload:
                order = view.orders.get(("Workload", key)) or workloads.place_in_line(gang, view)
                transaction.expect(keys.objects("Workload"), key, stored)
                writing.put_object(transaction, "Workload", key, encode(workload), order)
            elif stored:
                writing.delete_object(transaction, "Workload", key, stored)
        await transaction.write(view.store)


def _rank(gang: Gang) -> tuple[int, str]:
    """That of the pod that has waited longest."""
    first = next(iter(gang.waiting.values()), None)
    order, priority, _ = records.read_ticket(first.ticket) if first else ("", 0, "")
    return -priority, order
