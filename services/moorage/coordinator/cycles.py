"""The leader's loop, which both drivers run: offer, take, shortlist, step, apply."""

import asyncio
import math
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Protocol

from moorage.coordinator.binding_cycles import BindingCycles
from moorage.coordinator.cache import CoordinatorCache
from moorage.coordinator.controller_manager import ControllerManager
from moorage.coordinator.observer import Dispatched, FinishedCycle, Observer
from moorage.quota.workload import FIRST, LAST
from moorage.scheduler.offers import NO_OFFERS, Forecast, forecast
from moorage.scheduler.passes import with_passes
from moorage.scheduler.plan import Plan
from moorage.scheduler.reasons import is_review_due
from moorage.scheduler.step import WORK, Batch, step
from moorage.scheduler.timekeeping import is_time_due
from moorage.scheduler.unit import encode_offers, line_up, rank_of
from moorage.store import queues, records
from moorage.store.applier import Applier
from moorage.store.errors import LogGap
from moorage.store.keys import PodQueue
from moorage.store.reading import PAGE, read
from moorage.store.transaction import Transaction
from moorage.telemetry.laps import Laps
from moorage.telemetry.pod_times import PodTimes

WORKER_LAG = 0.05
"""Seconds for which idle workers may be behind the log."""
_SMALLEST_BATCH, _SMALLEST_OFFER = 32, 16
_CYCLE_COST = 2_500_000
"""A cycle's fixed cost, as a number of nodes that the merge could look at in that time."""
_CONTROLLER_STEPS = 4
"""Before each cycle, so that a victim's replacement has its place in line by then."""


class DispatchOrder(NamedTuple):
    """What a cycle asks of a queue service and the workers."""

    lease: str
    take: int
    limit: int
    seen: int
    sequence: int
    offers: bytes
    cluster_size: int


class Workers(Protocol):
    makes_lists: bool
    """False where there are none, so that nothing is offered to them."""

    def is_complete(self) -> bool:
        """Whether every shard has its worker."""

    async def dispatch(self, order: DispatchOrder) -> Dispatched | None:
        """None if anyone failed to answer. The next take puts the batch back in the queue."""


class Hold(Enum):
    """What is held back while a client applies objects that are to count as one change."""

    NOTHING = auto()
    ALL_BUT_ARRIVALS = auto()
    """Pods are tried, or get their Workloads, as they arrive. Nothing behind them has a turn."""
    ALL = auto()


class Cycles:
    """Without `timers` nothing happens because time has passed, so that runs repeat."""

    def __init__(
        self,
        cache: CoordinatorCache,
        lease: str,
        workers: Workers,
        observer: Observer,
        clock: Callable[[], float],
        max_batch: int,
        timers: bool = True,
    ) -> None:
        self.cache, self.state = cache, cache.state
        self.hold = Hold.NOTHING
        self.doorbell = asyncio.Event()
        """Rung when something besides the log may have given the loop work."""
        self.workers_revision = 0
        self.work = WORK
        self._lease, self._workers, self._observer = lease, workers, observer
        self._clock, self._clock_offset, self._timers = clock, 0.0, timers
        self._applier = Applier(cache, lease)
        self._bindings = BindingCycles(cache, self._applier, observer, self.doorbell.set)
        self._controllers = ControllerManager(cache, lease, self._applier, observer, self.now)
        self._max_batch = self._batch_size = max_batch
        self._offer_size, self._waits_for_lists = _SMALLEST_OFFER, True
        self._takes = self._placed = 0
        self._last_cycle, self._has_ready_pods = -math.inf, True

    def now(self) -> float:
        """The time by the store's clock."""
        return self._clock() + self._clock_offset

    @property
    def workers_lag(self) -> bool:
        return self._workers.makes_lists and self.workers_revision < self.cache.position.revision

    async def start(self) -> None:
        """Takes over from an earlier leader, of whose plugins and waking nothing is known."""
        store = self.cache.store
        self._clock_offset = (await read(store, [])).now - self._clock()
        self.cache.on_pod = self._bindings.note
        for queue in (PodQueue.UNSCHEDULABLE, PodQueue.HELD, PodQueue.BACKOFF, PodQueue.ERRORED):
            while tickets := await queues.first_tickets(store, queue, PAGE):
                transaction = Transaction(self._lease)
                for ticket in tickets:
                    transaction.take_from(queue, ticket)
                    transaction.activate(ticket)
                if not (await transaction.write(store)).conflicts:
                    self._observer.count_moves({(PodQueue.ACTIVE, "LeaderChange"): len(tickets)})
        await self.cache.catch_up()
        self.state.lead()
        await self._bindings.recover(self.now())

    def close(self) -> None:
        self._bindings.close()
        self._observer.report()

    async def turn(self) -> bool:
        """Does a bounded amount of work, and says whether there may be more to do at once."""
        state = self.state
        worked = has_work = False
        if self.hold is not Hold.ALL and self.cache.may_schedule:
            worked = await self._bindings.step(self.now())
            for _ in range(_CONTROLLER_STEPS):
                if not await self._controllers.step():
                    break
                worked = True
            if self._timers:
                state.tick(self.now())
            has_work = self._has_work(is_idle=not worked)
        state.waiting.show_changes()
        may_dispatch = self._workers.is_complete()
        if may_dispatch and has_work:
            await self._cycle()
        elif may_dispatch and self.workers_lag and self._clock() - self._last_cycle >= WORKER_LAG:
            await self._update_workers()
        else:
            self._observer.report()
            return worked
        return True

    async def sync(self) -> None:
        """Reads the log to its end, and has the controllers make and remove all their pods."""
        await self.cache.catch_up()
        while await self._controllers.step():
            pass

    async def settle(self) -> None:
        """Runs until nothing more can be placed. Backoffs are skipped while that leads anywhere."""
        await self.sync()
        self.hold, placed = Hold.NOTHING, -1
        self.state.quota.begin_step()
        self.state.waiting.wake_all_with_a_chance(
            partial(with_passes, state=self.state, now=self.now())
        )
        while placed != self._placed + self._bindings.bound:
            placed = self._placed + self._bindings.bound
            self.state.end_backoffs()
            await self.run_until_idle()
            while self._bindings or not self._workers.is_complete():
                await self.doorbell.wait()
                await self.run_until_idle()
        if self.workers_lag:
            await self._update_workers()

    async def run_until_idle(self) -> None:
        self.doorbell.clear()
        while await self.turn():
            pass

    def _has_work(self, is_idle: bool) -> bool:
        state = self.state
        if self._has_ready_pods or self.cache.has_new_pods or state.gangs.changed:
            return True
        if self.hold is not Hold.NOTHING:
            return False
        if (state.admits and state.quota.has_work) or state.waiting.first():
            return True
        if is_review_due(state) or is_time_due(state) or state.has_backfill():
            return True
        if is_idle:
            state.waiting.look_again()
        return state.waiting.first() is not None

    async def _update_workers(self) -> None:
        """A take of no pods has the workers read the log, so that the next pod need not wait."""
        had_ready_pods = self._has_ready_pods
        if dispatched := await self._dispatch(0, NO_OFFERS):
            await self.cache.catch_up(dispatched.taken.position.revision)
            self._has_ready_pods = had_ready_pods
        self.state.cluster.sweep()

    async def _dispatch(self, limit: int, offered: Forecast) -> Dispatched | None:
        cache, state = self.cache, self.state
        self._takes += 1
        offers, nodes = encode_offers(offered.offers), len(state.cluster.nodes)
        order = DispatchOrder(
            self._lease,
            self._takes,
            limit,
            cache.position.revision,
            state.next_order,
            offers,
            nodes,
        )
        reporting = asyncio.create_task(self._report())
        dispatched = await self._workers.dispatch(order)
        await reporting
        self._last_cycle, self._has_ready_pods = self._clock(), True
        if dispatched is None:
            self._observer.count_failed_dispatch()
            await cache.catch_up()
            return None
        taken = dispatched.taken
        epoch, revision = taken.position
        if epoch != cache.position.epoch or revision < cache.position.revision:
            raise LogGap("the store was emptied or went back in time")
        self._clock_offset, self.workers_revision = taken.now - self._clock(), revision
        return dispatched

    async def _report(self) -> None:
        """Makes the last cycle's metrics and trace, once the next one's request has been sent."""
        await asyncio.sleep(0)
        self._observer.report()

    async def _cycle(self) -> None:
        cache, state, laps = self.cache, self.state, Laps()
        makes_lists, most = self._workers.makes_lists, min(self._offer_size, self._batch_size)
        offered = forecast(state, most) if makes_lists else NO_OFFERS
        laps.finish("wake")
        cluster_size = len(state.cluster.nodes)
        if (dispatched := await self._dispatch(self._batch_size, offered)) is None:
            return
        laps.finish("dispatch")
        taken = dispatched.taken
        await cache.catch_up(taken.position.revision)
        if not cache.may_schedule:
            return
        cache.has_new_pods = False
        pods = records.decode_records(taken.pods)
        beyond = rank_of(taken.beyond) if taken.beyond else LAST
        if self.hold is Hold.ALL_BUT_ARRIVALS:
            beyond = rank_of(pods[-1].ticket + "~") if pods else FIRST
        batch = Batch(
            pods,
            records.decode_histories(taken.histories),
            line_up(pods, offered.offers),
            dispatched.shortlists,
            taken.now,
            beyond,
            offered.units,
            self._waits_for_lists and makes_lists,
            cluster_size,
        )
        state.next_order = max(state.next_order, taken.sequence)
        laps.finish("catch up")

        plan, stopwatch = step(state, batch, self.work), state.profiles.stopwatch
        merge = PodTimes.read(stopwatch.slots, stopwatch.take())
        laps.finish("merge")
        others = (
            d.unit for d in plan.decisions if d.unit and d.unit.queue is not PodQueue.INFLIGHT
        )
        tried = [pod.record for unit in others for pod in unit.pods]
        draw = self._observer.draw([*pods, *tried], laps)
        profiles = frozenset(state.profiles.config.profiles)
        outcome = await self._applier.apply(plan.decisions, taken.now, draw.trace_id)
        laps.finish("commit")

        self._bindings.follow(outcome)
        self._placed += sum(bool(each.placements) and not each.waits for each in outcome.written)
        is_whole = len(outcome.written) == len(plan.decisions)
        self._has_ready_pods = bool(taken.beyond or plan.untried) or not is_whole
        self._plan_next_cycle(plan, batch, len(tried))
        self._observer.count_waking(state.waiting)
        self._observer.count_admissions(outcome, state, taken.now)
        if pods or tried or any(decision.notes for decision in outcome.written):
            cycle = FinishedCycle(draw, laps, dispatched, batch, plan, outcome, merge, profiles)
            self._observer.finish(cycle)

    def _plan_next_cycle(self, plan: Plan, batch: Batch, offered_and_tried: int) -> None:
        """A pod is merged over all that was listed before it, so long lists want short batches."""
        self._offer_size = max(2 * offered_and_tried, _SMALLEST_OFFER)
        # Under churn there may always be a unit that was not offered. That must starve nobody.
        is_stuck = plan.untried or not offered_and_tried
        self._waits_for_lists = not (plan.lacked_lists and is_stuck)
        if batch.listed:
            best = int(math.sqrt(_CYCLE_COST / max(plan.listed / len(batch.listed), 1)))
            tried = len(batch.taken) - plan.untried + offered_and_tried
            after_cut = tried + tried // 4 if plan.untried else 2 * self._batch_size
            self._batch_size = min(max(min(best, after_cut), _SMALLEST_BATCH), self._max_batch)
