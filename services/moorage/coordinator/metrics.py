"""What the coordinator counts, and when."""

import asyncio
import collections
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

from prometheus_client import Gauge

from moorage.config.model import Point
from moorage.coordinator.observer import Attempt, Draw, FinishedCycle, Observer, attempts_in
from moorage.coordinator.tracing import Tracer, shard_times, verdicts_of
from moorage.framework.outcomes import Failure, Placement
from moorage.framework.plugin import Unschedulable
from moorage.framework.profiles import Stage
from moorage.framework.stopwatch import TURN, clock
from moorage.objects.kueue import ClusterQueue, Workload
from moorage.runtime.host import Host
from moorage.scheduler.state import SchedulerState
from moorage.scheduler.unit import queue_after
from moorage.scheduler.waiting import TIMED_OUT, WaitingUnits
from moorage.store import queues
from moorage.store.applier import PlanOutcome
from moorage.store.errors import StoreError
from moorage.store.keys import PodQueue
from moorage.store.records import History, PodRecord
from moorage.telemetry.admission_metrics import AdmissionMetrics
from moorage.telemetry.attempt_metrics import AttemptMetrics
from moorage.telemetry.cycle_metrics import CycleMetrics
from moorage.telemetry.framework_metrics import (
    ERROR,
    SUCCESS,
    UNSCHEDULABLE,
    FrameworkMetrics,
)
from moorage.telemetry.histogram import NANOSECOND
from moorage.telemetry.laps import Laps
from moorage.telemetry.pod_times import PodTimes, add_up
from moorage.telemetry.queue_metrics import CacheCounts, LeaderGauges, incoming_pods
from moorage.telemetry.timeline import SLICE_SECONDS, Timeline

_SCRAPE_SECONDS = 5
_INTO_A_SLICE = 0.05


class Telemetry(Observer):
    """Makes metrics and traces of what the loop tells."""

    def __init__(self, host: Host) -> None:
        self._host, self._tracer = host, Tracer(host)
        self._incoming = incoming_pods(host.metrics)
        self._attempts = AttemptMetrics(host.metrics)
        self._framework = FrameworkMetrics(host.metrics)
        self._cycles = CycleMetrics(host.metrics)
        self._admissions = AdmissionMetrics(host.metrics)
        self._leads = Gauge("moorage_leader", "1 while this one leads.", registry=host.metrics)
        self.timeline = Timeline()
        self._last_cycle_sampled = False
        self._unreported: FinishedCycle | None = None
        self._profiles: set[str] = set()
        """Those that may have series."""

    @contextmanager
    def leading(self, state: SchedulerState) -> Iterator[None]:
        """Only the leader has the gauges, so that a sum over all coordinators is right."""
        loop = asyncio.get_running_loop()

        async def counts() -> CacheCounts:
            cluster, parked = state.cluster, state.waiting.by_plugin()
            profiles = state.profiles.config.profiles
            return CacheCounts(len(cluster.nodes), len(cluster.pods), parked, profiles)

        gauges = LeaderGauges(
            self._sizes,
            lambda: asyncio.run_coroutine_threadsafe(counts(), loop).result(_SCRAPE_SECONDS),
        )
        self._host.metrics.register(gauges)
        self._leads.set(1)
        sampling = asyncio.create_task(self._sample_queues())
        try:
            yield
        finally:
            sampling.cancel()
            self._leads.set(0)
            self._host.metrics.unregister(gauges)

    def count_moves(self, moves: Mapping[tuple[PodQueue, str], int]) -> None:
        for labels, count in moves.items():
            if count:
                self._incoming.labels(*labels).inc(count)

    def count_failed_dispatch(self) -> None:
        self._cycles.failed_dispatches.inc()

    def draw(self, pods: Sequence[PodRecord], laps: Laps) -> Draw:
        return self._tracer.draw(pods, laps)

    def finish(self, cycle: FinishedCycle) -> None:
        self._last_cycle_sampled, self._unreported = cycle.draw.sampled, cycle

    def report(self) -> None:
        cycle, self._unreported = self._unreported, None
        if cycle is None:
            return
        for gone in self._profiles - cycle.profiles:
            self._attempts.forget_profile(gone)
            self._framework.forget_profile(gone)
        self._profiles = set(cycle.profiles)
        self._count_shape(cycle)
        self._count_outcomes(cycle)
        times = self._count_times(cycle)
        trace_id = self._tracer.finish(cycle)
        self.timeline.note_cycle(cycle.laps, times, _worker_times(cycle), trace_id)

    def count_admissions(self, outcome: PlanOutcome, state: SchedulerState, now: float) -> None:
        for decision in outcome.written:
            for update in decision.updates:
                if isinstance(update.old, Workload) and isinstance(update.new, Workload):
                    self._admissions.count(update.old, update.new, now)
        self._admissions.keep_only(state.cluster.objects(ClusterQueue))

    def count_waking(self, waiting: WaitingUnits) -> None:
        self._framework.observe_waking(waiting.event_times, waiting.hint_times)
        super().count_waking(waiting)

    def count_binding_cycles(self, outcome: PlanOutcome, now: float) -> None:
        attempts = attempts_in(outcome)
        self._count_moves_in(attempts)
        self._count_bound([each for each in attempts if each.decision.placements], now)

    async def run(self, stage: Stage, placement: Placement) -> None:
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
        own, pods = self._cycles, len(cycle.profile_by_pod)
        own.cycles[cycle.draw.sampled].inc()
        own.batch_pods.observe(pods)
        own.duration.observe(cycle.laps.whole.seconds)
        for stage, lap in cycle.laps.stages.items():
            own.stages.observe(lap.seconds, (stage,))
        own.conflicts.inc(cycle.outcome.had_conflict)
        own.returned.inc(max(pods - len(cycle.attempts), 0))
        own.over_all_nodes.inc(cycle.plan.over_all_nodes)
        self._attempts.preemptions.inc(cycle.plan.preemption_attempts)

    def _count_outcomes(self, cycle: FinishedCycle) -> None:
        metrics, profiles = self._attempts, cycle.profile_by_pod
        results: collections.Counter[tuple[str, str]] = collections.Counter()
        bound, others = [], []
        for attempt in cycle.attempts:
            record, result, decision = attempt.record, attempt.result, attempt.decision
            if isinstance(result, Failure):
                results["error" if result.is_error else "unschedulable", profiles[record.key]] += 1
            else:
                results["scheduled", profiles[record.key]] += 1
                if not decision.waits:
                    bound.append(attempt)
            if decision.failure or (decision.unit and decision.unit.woken_by):
                others.append(attempt)
        for decision in cycle.outcome.written:
            if decision.preempts or (decision.evicted and decision.placements):
                metrics.victims.observe(sum(1 for _ in decision.victims()))
        for (outcome, profile), pods in results.items():
            metrics.observe_attempts(outcome, profile, pods, cycle.laps.whole.seconds)
            self.timeline.note_attempts(outcome, pods)
        self._count_moves_in(others)
        # From Redis's reading of its clock to the end of the commit, but for network time.
        response, laps = cycle.dispatched.response, cycle.laps
        waited = response.answered_at - response.taken_at if response else 0
        since_take = (waited + laps.whole.end - laps.stages["dispatch"].end) * NANOSECOND
        self._count_bound(bound, cycle.batch.now + since_take)

    def _count_moves_in(self, attempts: Sequence[Attempt]) -> None:
        moves: collections.Counter[tuple[PodQueue, str]] = collections.Counter()
        for attempt in attempts:
            result, decision = attempt.result, attempt.decision
            assert decision.unit is not None
            if cause := decision.unit.woken_by:
                moves[PodQueue.ACTIVE, cause] += 1
            if isinstance(result, Failure):
                moves[queue_after(result, decision.unit).shown_as, "ScheduleAttemptFailure"] += 1
            elif cause == TIMED_OUT:
                self._attempts.after_flush.inc()
        self.count_moves(moves)

    def _count_bound(self, attempts: Sequence[Attempt], now: float) -> None:
        bound: collections.defaultdict[int, list[float]] = collections.defaultdict(list)
        for attempt in attempts:
            record, history = attempt.record, attempt.history
            bound[history.attempts + 1 if history else 1].append(_first_queued(record, history))
        for tries, queued in bound.items():
            self._attempts.observe_bound(tries, queued, now)
            self.timeline.note_bound(queued, now)

    def _count_times(self, cycle: FinishedCycle) -> PodTimes:
        row_of = {key: row for row, key in enumerate(cycle.profile_by_pod)}
        listed = [row_of[pod.key] for pod in cycle.batch.listed]
        merged = [row_of[key] for key in cycle.plan.timed]
        parts = [(cycle.merge, merged), *((times, listed) for times in shard_times(cycle))]
        times = add_up(parts, len(row_of))
        tried = [row_of[attempt.pod.key] for attempt in cycle.attempts]
        self._attempts.algorithm.observe_all(times.rows[tried, TURN] * NANOSECOND)
        self._framework.observe_batch(times, verdicts_of(cycle), cycle.draw.sampled)
        return times

    async def _sample_queues(self) -> None:
        while not self._host.settings.stepped:
            self.timeline.note_queues(await asyncio.to_thread(self._sizes))
            await asyncio.sleep(SLICE_SECONDS - time.time() % SLICE_SECONDS + _INTO_A_SLICE)

    def _sizes(self) -> Mapping[str, int]:
        sizes: collections.Counter[str] = collections.Counter()
        try:
            for queue, size in queues.sizes(self._host.store).items():
                sizes[queue.shown_as] += size
        except StoreError:
            return {}
        return sizes


def _worker_times(cycle: FinishedCycle) -> Iterator[tuple[str, int]]:
    replies = cycle.dispatched.response.shortlists if cycle.dispatched.response else ()
    for worker, reply in zip(cycle.dispatched.workers, replies, strict=True):
        yield worker, reply.timings.answered_at - reply.timings.received_at


def _first_queued(record: PodRecord, history: History | None) -> float:
    """Time behind a gate is not the scheduler's. A gang's wait for its pods or for quota is."""
    if history and not record.gang:
        for move, before in pairwise(reversed(history.moves)):
            if before.to == PodQueue.GATED:
                return move.time
    return record.created
