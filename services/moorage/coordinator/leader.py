"""The leading coordinator's loop. It is the only task that changes the coordinator's copy."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from grpc import StatusCode

from moorage.coordinator.admission import Admissions
from moorage.coordinator.commit import Committer
from moorage.coordinator.crew import Crew
from moorage.coordinator.cycles import Cycles
from moorage.coordinator.gangs.stage import Gangs
from moorage.coordinator.metrics import Metrics
from moorage.coordinator.parking import Parking
from moorage.coordinator.quota_gauges import quota_gauges
from moorage.coordinator.reservations import Reservations
from moorage.coordinator.suspects import Suspects
from moorage.coordinator.tracing import Tracer
from moorage.coordinator.upkeep import Upkeep
from moorage.coordinator.view import View
from moorage.framework.outcomes import Placement
from moorage.framework.stopwatch import clock
from moorage.runtime.host import Host
from moorage.runtime.rpc import Refused
from moorage.store import log
from moorage.store.errors import LostLease, StoreError
from moorage.store.keys import Queue
from moorage.store.log import Entry
from moorage.store.records import ERROR, PodChange

Answer = TypeVar("Answer")
_Job = tuple[Callable[["Leader"], Awaitable[Any]], asyncio.Future[Any]]

_WAKING_SHARE = 0.02
"""Of the time that cycles take, while pods are ready."""
_IDLE_WAKING_NANOSECONDS = 5_000_000
_WORKER_LAG = 0.05
"""Seconds for which idle workers may be behind the log."""


class Leader:
    def __init__(
        self,
        host: Host,
        view: View,
        lease: str,
        crew: Crew,
        metrics: Metrics,
        tracer: Tracer,
        suspects: Suspects,
    ) -> None:
        self.view = view
        self._host = host
        self._lease = lease
        self._crew = crew
        self._metrics = metrics
        self._tracer = tracer
        self._doorbell = asyncio.Event()
        self._jobs: deque[_Job] = deque()
        self._listening: asyncio.Task[list[Entry]] | None = None
        self._is_paused = False
        self._placed = 0
        self._waking_allowance = 0
        self._last_cycle = self._last_backoff_flush = self._last_parked_flush = time.monotonic()

        self.parking = Parking(view, lease, metrics)
        self._upkeep = Upkeep(view, lease)
        self._reservations = Reservations(view, lease, self.parking, metrics, self._doorbell.set)
        gangs = Gangs(view, lease, self.parking, self._upkeep, self._reservations, metrics, tracer)
        self.admissions = Admissions(view, lease, gangs)
        committer = Committer(view, lease, self.parking, self._upkeep)
        self._cycles = Cycles(
            view, lease, crew, committer, metrics, tracer, suspects, host.settings.max_batch
        )
        view.cluster.changes = []
        view.on_pod, view.on_configure = self._note_pod, self.parking.reconfigure
        crew.on_change = self._doorbell.set

    async def run(self) -> None:
        try:
            await self._reservations.recover()
            await self.parking.recover()
            await self.view.catch_up()
            gauges = quota_gauges(
                self._host.metrics, self.admissions.quota, lambda: self.submit(Leader.follow_quota)
            )
            with self._metrics.leading(self.view, self.parking), gauges:
                while True:
                    self._doorbell.clear()
                    await self._run_jobs()
                    if not await (
                        self._stepped_turn() if self._host.settings.stepped else self._turn()
                    ):
                        await self._idle()
        finally:
            self._reservations.close()
            if self._listening:
                self._listening.cancel()
            for _, answer in self._jobs:
                if not answer.done():
                    answer.set_exception(Refused(StatusCode.UNAVAILABLE, "the leader is changing"))

    async def submit(self, job: Callable[["Leader"], Awaitable[Answer]]) -> Answer:
        """Runs a job between two cycles."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._jobs.append((job, answer))
        self._doorbell.set()
        return await answer

    async def sync(self) -> None:
        await self.view.catch_up()
        while await self._keep_up():
            pass

    async def follow_quota(self) -> None:
        await self.view.catch_up()
        self.admissions.follow()

    async def pause(self) -> None:
        self._is_paused = True

    async def settle(self) -> int:
        """Pods that a placement wakes are tried once the active queue is empty, so runs repeat."""
        await self.sync()
        self.admissions.quota.begin_step()
        await self._admit_all()
        await self._traced(self.parking.wake_all())
        await self._drain(flush_backoff=True)
        while True:
            placed = self._placed
            await self.sync()
            await self._admit_all()
            await self._traced(self.parking.wake_all())
            if not self._has_ready_pods:
                break
            await self._drain()
            if self._placed == placed:
                break
        self._is_paused = False
        return self.view.position.revision

    @property
    def _has_ready_pods(self) -> bool:
        return self.view.has_new_pods or self._cycles.has_ready_pods

    async def _turn(self) -> bool:
        """Says whether there may be more to do at once."""
        config, now = self.view.profiles.config, time.monotonic()
        if not self.view.may_schedule:
            self.parking.park([])
            if self._workers_lag and self._crew.is_complete():
                await self._cycle(0)
            return False
        await self._reservations.step()
        is_busy = await self._keep_up()
        is_busy |= await self.admissions.step(self._has_ready_pods)
        if now - self._last_parked_flush >= config.unschedulable_flush:
            self._last_parked_flush = now
            self.parking.flush()
        await self._wake()
        if not self._crew.is_complete():
            return is_busy
        flush_backoff = now - self._last_backoff_flush >= config.backoff_flush
        is_lagging = self._workers_lag and now - self._last_cycle >= _WORKER_LAG
        if (
            self._has_ready_pods
            or is_lagging
            or (flush_backoff and self._cycles.has_backed_off_pods)
        ):
            if flush_backoff:
                self._last_backoff_flush = now
            started = clock()
            await self._cycle(self.parking.batch_limit, flush_backoff)
            self._waking_allowance += int((clock() - started) * _WAKING_SHARE)
        elif is_busy or self.parking.has_work:
            await self.view.catch_up()
        else:
            return False
        return True

    async def _stepped_turn(self) -> bool:
        self.parking.park([])
        if self._is_paused or not (self._has_ready_pods and self._crew.is_complete()):
            return False
        await self._cycle()
        return True

    async def _admit_all(self) -> None:
        while await self.admissions.step():
            # Evicted pods are made again before anything more is decided.
            await self.sync()

    async def _wake(self) -> None:
        allowance = self._waking_allowance if self._has_ready_pods else _IDLE_WAKING_NANOSECONDS
        started = clock()
        if allowance > 0 or not self.parking.has_work:
            await self._traced(self.parking.wake(allowance))
        self._waking_allowance = min(allowance - (clock() - started), _IDLE_WAKING_NANOSECONDS)

    async def _traced(self, waking: Awaitable[bool]) -> None:
        started, before = clock(), self.parking.pods_woken
        await waking
        self._tracer.note_wake(clock() - started, self.parking.pods_woken - before)

    async def _drain(self, flush_backoff: bool = False) -> None:
        """Runs at least one cycle, so that the workers are up to date when it returns."""
        is_first = True
        while is_first or self._has_ready_pods or self._reservations:
            self._doorbell.clear()
            if (is_first or self._has_ready_pods) and self._crew.is_complete():
                await self._cycle(flush_backoff=flush_backoff and is_first)
                is_first = False
                continue
            self._placed += await self._reservations.step()
            if self._reservations or not self._crew.is_complete():
                await self._doorbell.wait()

    async def _cycle(self, limit: int | None = None, flush_backoff: bool = False) -> None:
        done = await self._cycles.run(limit, flush_backoff)
        self._last_cycle = time.monotonic()
        if done is None:
            return
        batch, plan, transaction = done
        self.parking.set_clock(batch.now)
        if self.parking.awaits_attempts:
            attempts = [(o.pod.key, isinstance(o, Placement)) for o in plan.outcomes]
            self.parking.note_attempts(attempts)
        if self._reservations or self.view.mirror:
            for change in transaction.changes:
                if isinstance(change, PodChange):
                    self._reservations.note(change)
        for outcome in plan.outcomes:
            if isinstance(outcome, Placement):
                self._placed += not outcome.waits_for
                self._reservations.follow(outcome)
                # A victim's replacement must wait for the rest of the step to arrive.
                self._is_paused |= bool(outcome.victims)
            elif outcome.failure.is_error:
                self._cycles.has_backed_off_pods = True

    async def _keep_up(self) -> bool:
        worked = await self._upkeep.step()
        if self._upkeep.created:
            self._metrics.count_moves({(Queue.ACTIVE, "PodAdd"): self._upkeep.created})
            self._upkeep.created = 0
        return worked

    async def _run_jobs(self) -> None:
        # Only those that wait now, so that a stream of them cannot hold up the cycles.
        for _ in range(len(self._jobs)):
            job, answer = self._jobs[0]
            try:
                result = None if answer.done() else await job(self)
            except StoreError:
                raise
            except Exception as error:
                if not answer.done():
                    answer.set_exception(error)
            self._jobs.popleft()
            if not answer.done():
                answer.set_result(result)

    @property
    def _workers_lag(self) -> bool:
        return self._cycles.workers_revision < self.view.position.revision

    async def _idle(self) -> None:
        """Waits for the log to move, for the doorbell, or for the next period to end."""
        if self._host.heartbeat.lease != self._lease:
            raise LostLease("another coordinator leads")
        if self._listening is None:
            entries = log.entries_after(self.view.store, self.view.position, wait=True)
            self._listening = asyncio.create_task(entries)
            self._listening.add_done_callback(lambda _: self._doorbell.set())
        config = self.view.profiles.config
        period = min(config.backoff_flush, config.unschedulable_flush) / 2
        if not self._listening.done():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    min(period, _WORKER_LAG) if self._workers_lag else period
                ):
                    await self._doorbell.wait()
        if self._listening.done():
            listened, self._listening = self._listening, None
            self.view.replay(listened.result())

    def _note_pod(self, change: PodChange) -> None:
        if change.what != "failed":
            self.parking.forget(change.record.key)
        self._cycles.has_backed_off_pods |= change.reason == ERROR
        self._reservations.note(change)
