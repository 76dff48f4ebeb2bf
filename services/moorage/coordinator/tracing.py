"""Which cycles are traced, and what their traces say."""

import asyncio
import random
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from moorage.config.model import Point
from moorage.coordinator.finished import FinishedCycle
from moorage.framework.outcomes import Placement, Rejection
from moorage.framework.stopwatch import EXAMINED, FEASIBLE, FIRST_SLOT
from moorage.quota.workload import Admit, Decision
from moorage.runtime.errors import StartupError
from moorage.runtime.host import Host
from moorage.store.records import PodRecord
from moorage.telemetry.destination import BadDestination, exporter_name, wants_traces
from moorage.telemetry.forcing import ALWAYS
from moorage.telemetry.framework_metrics import ERROR, SUCCESS, UNSCHEDULABLE, Verdict
from moorage.telemetry.laps import Laps
from moorage.telemetry.outbox import Outbox
from moorage.telemetry.pod_times import PodTimes
from moorage.telemetry.trace import (
    AdmissionTrace,
    CycleTrace,
    PluginTime,
    PodOutcome,
    PointTime,
    Reason,
    ShardWork,
    Stretch,
    Work,
)

_LONGEST_DETAIL = 300
_RETURNED = "returned", "the batch was cut before it"


class Draw(NamedTuple):
    sampled: bool
    reason: Reason | None = None
    trace_id: str = ""
    """Stored with the pods' outcomes. Empty if the cycle is not traced, so far."""


class _Held(NamedTuple):
    trace: CycleTrace
    laps: Laps
    is_special: bool


class Tracer:
    """A trace is held back until the wake-ups that follow its commit are part of it."""

    def __init__(self, host: Host) -> None:
        self._settings = host.settings
        self._held: _Held | None = None
        self._outbox: Outbox | None = None
        if wants_traces():
            try:
                self._outbox = Outbox(exporter_name(), host.metrics)
            except BadDestination as error:
                raise StartupError(str(error)) from None
            host.cleanup.push_async_callback(asyncio.to_thread, self._outbox.close)
            host.cleanup.callback(self.release)

    def draw(self, pods: Sequence[PodRecord], laps: Laps) -> Draw:
        """Just before the commit. Only chance decides on sampling, so the sample has no bias."""
        sampled = random.random() < self._settings.trace_rate
        if self._outbox is None:
            return Draw(sampled)
        reason: Reason | None = "sampled" if sampled else "forced" if _is_forced(pods) else None
        reason = reason or self._if_slow(laps)
        return Draw(sampled, reason, _new_id() if reason else "")

    def finish(self, cycle: FinishedCycle, draw: Draw) -> None:
        if self._outbox and (reason := draw.reason or self._if_slow(cycle.laps)):
            self.release()
            trace = _trace_of(cycle, draw.trace_id or _new_id(), reason)
            is_special = self._if_slow(cycle.laps) or _is_forced(cycle.batch.records)
            self._held = _Held(trace, cycle.laps, bool(is_special))

    def finish_admission(
        self,
        draw: Draw,
        laps: Laps,
        revision: int,
        decisions: Sequence[Decision],
        bound: Sequence[tuple[PodRecord, Placement]],
        now: float,
    ) -> None:
        if self._outbox and (reason := draw.reason or self._if_slow(laps)):
            records = [record for record, _ in bound]
            trace = AdmissionTrace(
                draw.trace_id or _new_id(),
                reason,
                revision,
                sorted({record.trace for record in records} - {"", ALWAYS}),
                laps.stages["decide"],
                laps.stages["commit"],
                [(each.workload.key, _decided(each)[:_LONGEST_DETAIL]) for each in decisions],
                [PodOutcome(r.key, *_describe(placed), now - r.created) for r, placed in bound],
            )
            self._outbox.put(trace, bool(self._if_slow(laps) or _is_forced(records)))

    def note_wake(self, nanoseconds: int, pods: int) -> None:
        if self._held:
            trace, laps, _ = self._held
            now = laps.now()
            trace.wake, trace.woken = (now - nanoseconds, now), pods
            self.release()

    def release(self) -> None:
        if self._held and self._outbox:
            self._outbox.put(self._held.trace, self._held.is_special)
            self._held = None

    def _if_slow(self, laps: Laps) -> Reason | None:
        return "slow" if laps.whole.seconds > self._settings.slow_cycle else None


def _is_forced(pods: Sequence[PodRecord]) -> bool:
    return any(pod.trace for pod in pods)


def _new_id() -> str:
    return f"{random.randrange(1, 2**128):032x}"


def _trace_of(cycle: FinishedCycle, trace_id: str, reason: Reason) -> CycleTrace:
    response, stages, verdicts = cycle.response, cycle.laps.stages, cycle.pods_by_verdict()
    shards = []
    for member, reply, times in zip(cycle.members, response.shortlists, cycle.shards, strict=True):
        timings = reply.timings
        when = timings.caught_up_at, timings.answered_at
        work = _work(when, timings.shard_size, times, verdicts)
        shards.append(ShardWork(member.id, timings.received_at, len(reply.nodes), work))
    failures = [each.failure for each in cycle.plan.outcomes if isinstance(each, Rejection)]
    has_errors = any(failure.is_error for failure in failures)
    return CycleTrace(
        trace_id=trace_id,
        reason=reason,
        status=ERROR if has_errors else UNSCHEDULABLE if failures else SUCCESS,
        revision=cycle.batch.revision,
        profiles=sorted({verdict.profile for verdict in verdicts}),
        callers=sorted({pod.trace for pod in cycle.batch.records} - {"", ALWAYS}),
        dispatch=stages["dispatch"],
        queue_service=(response.received_at, response.answered_at),
        taken=response.taken_at,
        shards=shards,
        catch_up=stages["catch up"],
        merge=_work(stages["merge"], cycle.cluster_size, cycle.merge, verdicts),
        commit=stages["commit"],
        had_conflict=cycle.had_conflict,
        pods=_pods(cycle),
    )


def _work(when: Stretch, nodes: int, times: PodTimes, verdicts: Collection[Verdict]) -> Work:
    def status(point: str, plugin: str = "") -> str:
        refused = any(verdict.status(point, plugin) != SUCCESS for verdict in verdicts)
        return UNSCHEDULABLE if refused else SUCCESS

    ran = times.rows != 0
    sums, pods = times.rows.sum(axis=0).tolist(), ran.sum(axis=0).tolist()
    by_point: dict[str, dict[int, str]] = {point: {} for point in Point}
    for column, slot in enumerate(times.slots, FIRST_SLOT):
        if sums[column]:
            point, _, plugin = slot.partition("/")
            by_point[point][column] = plugin
    points = [
        PointTime(
            point,
            int(np.count_nonzero(ran[:, list(plugins)].any(axis=1))),
            status(point),
            [
                PluginTime(name, sums[c], pods[c], status(point, name))
                for c, name in plugins.items()
            ],
        )
        for point, plugins in by_point.items()
        if plugins
    ]
    return Work(when, nodes, sums[EXAMINED], sums[FEASIBLE], points)


def _pods(cycle: FinishedCycle) -> list[PodOutcome]:
    batch, outcomes, pods = cycle.batch, cycle.plan.outcomes, []
    for turn, (record, history) in enumerate(zip(batch.records, batch.histories, strict=True)):
        since = history.moves[-1].time if history and history.moves else record.created
        outcome, detail = _describe(outcomes[turn]) if turn < len(outcomes) else _RETURNED
        pods.append(PodOutcome(record.key, outcome, detail[:_LONGEST_DETAIL], batch.now - since))
    return pods


def _decided(decision: Decision) -> str:
    if not isinstance(decision, Admit):
        return f"evicted: {decision.message}"
    admission, victims = decision.admission, [victim.workload.key for victim in decision.victims]
    flavors = ",".join(sorted({flavor for flavor, _ in admission.usage}))
    preempting = f", preempting {', '.join(victims)}" if victims else ""
    return f"admitted: {admission.queue} on {flavors}{preempting}"


def _describe(outcome: Placement | Rejection) -> tuple[str, str]:
    if isinstance(outcome, Rejection):
        return "error" if outcome.failure.is_error else "unschedulable", outcome.failure.message
    where = outcome.node
    if outcome.victims:
        where += f", preempting {', '.join(victim.pod.key for victim in outcome.victims)}"
    return "reserved" if outcome.waits_for else "bound", where
