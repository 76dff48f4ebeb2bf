"""Placements that hold their room while Permit and PreBind plugins take their time."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from moorage.coordinator.handing import Handing
from moorage.coordinator.metrics import Metrics
from moorage.coordinator.parking import Parked, Parking
from moorage.coordinator.view import View
from moorage.framework.outcomes import Failure, Placement, Rejection
from moorage.framework.plugin import Unschedulable
from moorage.objects.decode import encode
from moorage.objects.shape import encode_shape
from moorage.store import queues, records, writing
from moorage.store.keys import Queue
from moorage.store.reading import PAGE, Reading, StoredPod, read_pods
from moorage.store.records import PodChange
from moorage.store.transaction import Transaction

log = logging.getLogger(__name__)


@dataclass
class _Reservation:
    placement: Placement
    task: asyncio.Task[Failure | None]
    mark: int
    """The plugins may not have seen changes that came after it."""

    @property
    def failure(self) -> Failure | None:
        if self.task.cancelled():
            return Failure("a Permit or PreBind plugin was cancelled", is_error=True)
        return self.task.result()


class Reservations:
    def __init__(
        self, view: View, lease: str, parking: Parking, metrics: Metrics, ring: Callable[[], None]
    ) -> None:
        self._view = view
        self._lease = lease
        self._parking = parking
        self._metrics = metrics
        self._ring = ring
        self._open: dict[str, _Reservation] = {}
        self._decided: dict[str, None] = {}
        self._handed: dict[str, Placement] = {}
        """Those that a bridge is to bind, if any plugin wants to hear how that ends."""
        self._post_binds: set[asyncio.Task[None]] = set()

    def __bool__(self) -> bool:
        return bool(self._open or self._post_binds)

    async def recover(self) -> None:
        """Releases an earlier leader's reservations, whose plugins died with it."""
        store = self._view.store
        while tickets := await queues.first_tickets(store, Queue.RESERVED, PAGE):
            reading = await read_pods(store, [records.read_ticket(ticket)[2] for ticket in tickets])
            transaction = Transaction(self._lease)
            for pod in reading.pods.values():
                if pod.binding and pod.binding.reserved:
                    writing.release(transaction, pod, reading.now)
            await transaction.write(store)

    def follow(self, placement: Placement) -> None:
        """Takes a placement that has been committed."""
        key, pipeline = placement.pod.key, placement.pipeline
        if placement.waits_for:
            waiting = asyncio.create_task(self._wait(placement))
            self._open[key] = _Reservation(placement, waiting, self._parking.mark)
            waiting.add_done_callback(lambda task: self._note_decided(key, task))
        elif self._view.mirror:
            if pipeline.post_binders or pipeline.unreservers:
                self._handed[key] = placement
        elif pipeline.post_binders:
            self._start_post_bind(placement)

    def note(self, change: PodChange) -> None:
        """Gives up a reservation that the store no longer has."""
        key, binding = change.record.key, change.binding
        if binding and binding.reserved and not change.is_gone:
            return
        if reservation := self._open.pop(key, None):
            self._decided.pop(key, None)
            reservation.task.cancel()
            reservation.placement.unreserve()
        elif placement := self._handed.pop(key, None):
            if binding and binding.node == placement.node and not change.is_gone:
                self._start_post_bind(placement)
            else:
                placement.unreserve()

    def close(self) -> None:
        for reservation in self._open.values():
            reservation.task.cancel()
            reservation.placement.unreserve()
        for task in self._post_binds:
            task.cancel()

    async def step(self) -> int:
        """Binds or releases the pods whose plugins have answered. Returns how many it bound."""
        view = self._view
        if not self._decided:
            return 0
        decided = list(islice(self._decided, PAGE))
        victims = {v.pod.key for key in decided for v in self._open[key].placement.in_the_way}
        reading = await read_pods(view.store, [*decided, *victims])
        await view.catch_up(reading.revision)
        transaction, bound, failed = Transaction(self._lease, view.position.revision), [], []
        for key in decided:
            if key not in self._decided:
                continue
            stored = reading.pods[key]
            reservation = self._open[key]
            placement, failure = reservation.placement, reservation.failure
            if failure is None:
                self._let_go(transaction, stored, placement, reading)
                bound.append(placement)
            else:
                writing.unreserve(transaction, stored)
                if view.mirror:
                    _restore_objects(transaction, placement, view)
                rejection = Rejection(stored.record.info(), failure)
                parked = self._parking.fail(
                    transaction,
                    stored.record,
                    stored.history,
                    rejection,
                    reading.now,
                    stored.binding.trace_id if stored.binding else "",
                )
                failed.append((reservation, rejection, parked))
        revision, conflicts = await transaction.write(view.store)
        if conflicts:
            self._ring()
            return 0
        for placement in bound:
            del self._open[placement.pod.key], self._decided[placement.pod.key]
            stored = reading.pods[placement.pod.key]
            self._metrics.count_confirmed(stored.record, stored.history, reading.now)
            placement.waits_for = ()
            self.follow(placement)
        await self._park(failed, revision)
        self._ring()
        return len(bound)

    def _let_go(
        self, transaction: Transaction, pod: StoredPod, placement: Placement, reading: Reading
    ) -> None:
        if not (self._view.mirror and pod.binding):
            writing.confirm(transaction, pod, reading.now)
            return
        writing.end_reservation(transaction, pod)
        victims = [(victim, pod.record.key) for victim in placement.in_the_way]
        handing = Handing(transaction, reading.now, pod.binding.trace_id)
        handing.hand_over([(pod.record, placement)], victims, reading.pods)

    async def _park(
        self, failed: list[tuple[_Reservation, Rejection, Parked]], revision: int
    ) -> None:
        """A pod is woken by what happened while it was reserved, but not by its own release."""
        view, parking = self._view, self._parking
        await view.catch_up(revision - 1)
        parking.park([])
        causes = {
            rejection.pod.key: parking.missed(reservation.mark, parked)
            if encode_shape(rejection.pod.shape) == encode_shape(reservation.placement.pod.shape)
            else "UnscheduledPodUpdate"
            for reservation, rejection, parked in failed
        }
        # The log's echo of the releases unreserves them.
        await view.catch_up(revision)
        for _, rejection, _ in failed:
            rejection.changes_seen = len(view.cluster.changes or ())
        parking.park([(rejection, parked) for _, rejection, parked in failed])
        for key, cause in causes.items():
            if cause:
                parking.wake_soon(key, cause)

    async def _wait(self, placement: Placement) -> Failure | None:
        limit = self._view.profiles.config.max_reserved
        deadline = asyncio.get_running_loop().time() + limit
        for stage in placement.waits_for:
            timeout = asyncio.timeout_at(deadline)
            try:
                async with timeout:
                    await self._metrics.run_timed(stage, placement)
            except Unschedulable as refusal:
                return Failure.by(stage, str(refusal))
            except Exception as error:
                if timeout.expired():
                    return Failure.by(stage, f"no answer within {limit:g}s")
                return Failure(str(stage.failed(error)), is_error=True)
        return None

    def _note_decided(self, key: str, task: asyncio.Task[Failure | None]) -> None:
        if key in self._open and self._open[key].task is task:
            self._decided[key] = None
            self._ring()

    def _start_post_bind(self, placement: Placement) -> None:
        task = asyncio.create_task(self._post_bind(placement))
        self._post_binds.add(task)
        task.add_done_callback(self._finish_post_bind)

    async def _post_bind(self, placement: Placement) -> None:
        for stage in placement.pipeline.post_binders:
            try:
                async with asyncio.timeout(self._view.profiles.config.max_reserved):
                    await self._metrics.run_timed(stage, placement)
            except Exception as error:
                log.error("%s: %s", placement.pod.key, stage.failed(error))

    def _finish_post_bind(self, task: asyncio.Task[None]) -> None:
        self._post_binds.discard(task)
        self._ring()


def _restore_objects(transaction: Transaction, placement: Placement, view: View) -> None:
    """A real cluster never heard of what the placement changed."""
    for before, after in placement.objects:
        if before and view.cluster.find(after.kind, after.key) == after:
            transaction.expect_untouched(before.kind, before.key)
            writing.put_object(transaction, before.kind, before.key, encode(before), 0)
