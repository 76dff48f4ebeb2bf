"""What the coordinator counts, and when."""

import asyncio
import collections
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING

from prometheus_client import Gauge

from moorage.config.model import Point
from moorage.coordinator.finished import FinishedCycle
from moorage.framework.outcomes import Placement
from moorage.framework.parked import ParkedPods
from moorage.framework.plugin import Unschedulable
from moorage.framework.profiles import Stage
from moorage.framework.stopwatch import TURN, clock
from moorage.runtime.host import Host
from moorage.store import queues
from moorage.store.errors import StoreError
from moorage.store.keys import Queue
from moorage.store.records import History, PodRecord
from moorage.telemetry.attempt_metrics import AttemptMetrics
from moorage.telemetry.cycle_metrics import CycleMetrics
from moorage.telemetry.framework_metrics import (
    ERROR,
    SUCCESS,
    UNSCHEDULABLE,
    FrameworkMetrics,
)
from moorage.telemetry.histogram import NANOSECOND
from moorage.telemetry.pod_times import add_up
from moorage.telemetry.queue_metrics import Holdings, LeaderGauges, incoming_pods

if TYPE_CHECKING:
    from moorage.coordinator.parking import Parking
    from moorage.coordinator.view import View

_SCRAPE_SECONDS = 5


class Metrics:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._incoming = incoming_pods(host.metrics)
        self._attempts = AttemptMetrics(host.metrics)
        self._framework = FrameworkMetrics(host.metrics)
        self._cycles = CycleMetrics(host.metrics)
        self._leads = Gauge("moorage_leader", "1 while this one leads.", registry=host.metrics)
        self._last_cycle_sampled = False
        self._profiles: set[str] = set()
        """Those that may have series."""

    @contextmanager
    def leading(self, view: "View", parking: "Parking") -> Iterator[None]:
        """Only the leader has the gauges, so that a sum over all coordinators is right."""
        loop = asyncio.get_running_loop()

        async def holdings() -> Holdings:
            cluster, parked = view.cluster, parking.index.by_plugin()
            profiles = view.profiles.config.profiles
            return Holdings(len(cluster.nodes), len(cluster.pods), parked, profiles)

        gauges = LeaderGauges(
            self._sizes,
            lambda: asyncio.run_coroutine_threadsafe(holdings(), loop).result(_SCRAPE_SECONDS),
        )
        self._host.metrics.register(gauges)
        self._leads.set(1)
        try:
            yield
        finally:
            self._leads.set(0)
            self._host.metrics.unregister(gauges)

    def count_moves(self, moves: Mapping[tuple[Queue, str], int]) -> None:
        for labels, count in moves.items():
            if count:
                self._incoming.labels(*labels).inc(count)

    def count_take(self, flushed: int, early: int) -> None:
        if flushed or early:
            self.count_moves(
                {
                    (Queue.ACTIVE, "BackoffComplete"): flushed,
                    (Queue.ACTIVE, "PopFromBackoffQ"): early,
                }
            )

    def count_failed_dispatch(self) -> None:
        self._cycles.failed_dispatches.inc()

    def count_cycle(self, cycle: FinishedCycle) -> None:
        self._last_cycle_sampled = cycle.sampled
        for gone in self._profiles - cycle.profiles:
            self._attempts.forget_profile(gone)
            self._framework.forget_profile(gone)
        self._profiles = set(cycle.profiles)
        self._count_shape(cycle)
        self._count_outcomes(cycle)
        self._count_times(cycle)

    def count_gangs(
        self, bound: Sequence[tuple[PodRecord, Placement]], seconds: float, now: float
    ) -> None:
        for profile, pods in collections.Counter(p.pod.shape.profile for _, p in bound).items():
            self._attempts.observe_attempts("scheduled", profile, pods, seconds)
            self._profiles.add(profile)
        for _, placement in bound:
            if placement.victims:
                self._attempts.victims.observe(len(placement.victims))
        if bound:
            self._attempts.observe_bound(1, [record.created for record, _ in bound], now)

    def count_over_all_nodes(self, pods: int) -> None:
        self._cycles.over_all_nodes.inc(pods)

    def count_waking(self, parked: ParkedPods) -> None:
        self._framework.observe_waking(*parked.take_times())

    def count_confirmed(self, record: PodRecord, history: History | None, now: float) -> None:
        """For a reserved pod, once it is bound."""
        attempts = history.attempts + 1 if history else 1
        self._attempts.observe_bound(attempts, [_first_queued(record, history)], now)

    async def run_timed(self, stage: Stage, placement: Placement) -> None:
        """Runs a plugin that comes after the commit, and so is timed pod by pod."""
        sampled, status, started = self._last_cycle_sampled, UNSCHEDULABLE, clock()
        try:
            await stage.call(placement.pod, placement.node)
            status = SUCCESS
        except Exception as error:
            status = UNSCHEDULABLE if isinstance(error, Unschedulable) else ERROR
            raise
        finally:
            seconds, profile = (clock() - started) * NANOSECOND, placement.pod.shape.profile
            self._framework.observe_plugin(
                stage.point, stage.name, status, profile, seconds, sampled
            )
            self._framework.observe_point(stage.point, status, profile, seconds)
            if stage.point is Point.PERMIT:
                self._attempts.permit_wait.observe(seconds, (status,))

    def _count_shape(self, cycle: FinishedCycle) -> None:
        own, tried = self._cycles, len(cycle.plan.outcomes)
        own.cycles[cycle.sampled].inc()
        own.batch_pods.observe(len(cycle.pods))
        own.duration.observe(cycle.laps.whole.seconds)
        for stage, lap in cycle.laps.stages.items():
            own.stages.observe(lap.seconds, (stage,))
        own.conflicts.inc(cycle.had_conflict)
        own.returned.inc(len(cycle.pods) - tried)
        own.over_all_nodes.inc(cycle.plan.over_all_nodes)
        self._attempts.preemptions.inc(cycle.plan.preemption_attempts)

    def _count_outcomes(self, cycle: FinishedCycle) -> None:
        batch, attempts, seconds = cycle.batch, self._attempts, cycle.laps.whole.seconds
        results: collections.defaultdict[tuple[str, str], int] = collections.defaultdict(int)
        bound: collections.defaultdict[int, list[float]] = collections.defaultdict(list)
        for outcome, record, history in zip(
            cycle.plan.outcomes, batch.records, batch.histories, strict=False
        ):
            if not isinstance(outcome, Placement):
                result = "error" if outcome.failure.is_error else "unschedulable"
                results[result, outcome.pod.shape.profile] += 1
                continue
            results["scheduled", outcome.pod.shape.profile] += 1
            if outcome.victims:
                attempts.victims.observe(len(outcome.victims))
            if history and history.moves and history.moves[-1].cause == "UnschedulableTimeout":
                attempts.after_flush.inc()
            if not outcome.waits_for:
                bound[history.attempts + 1 if history else 1].append(_first_queued(record, history))
        for (result, profile), pods in results.items():
            attempts.observe_attempts(result, cycle.label_for(profile), pods, seconds)
        for tries, queued in bound.items():
            attempts.observe_bound(tries, queued, batch.now + cycle.seconds_since_take)

    def _count_times(self, cycle: FinishedCycle) -> None:
        times = add_up([cycle.merge, *cycle.shards], len(cycle.pods))
        self._attempts.algorithm.observe_all(
            times.rows[: len(cycle.plan.outcomes), TURN] * NANOSECOND
        )
        self._framework.observe_batch(times, cycle.pods_by_verdict(), cycle.sampled)

    def _sizes(self) -> Mapping[str, int]:
        sizes: collections.Counter[str] = collections.Counter()
        try:
            for queue, size in queues.sizes(self._host.store).items():
                sizes[queue.shown_as] += size
        except StoreError:
            return {}
        return sizes


def _first_queued(record: PodRecord, history: History | None) -> float:
    """Time behind a gate is not the scheduler's."""
    if history:
        for move, before in pairwise(reversed(history.moves)):
            if before.to == Queue.GATED:
                return move.time
    return record.created
