"""Submits each job at its time, and ends its pods once they have run for theirs."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from moorage.coordinator.observer import Observer
from moorage.local.in_process import InProcessCluster
from moorage.local.loading import load, store_all
from moorage.objects.gangs import QUEUE_LABEL
from moorage.objects.jobs import JOB_KINDS, gang_kind, parts_of
from moorage.objects.kueue import Workload
from moorage.objects.pod import Pod
from moorage.objects.shape import PodInfo
from moorage.replay.trace import DEVICES, JobResult, Outcome, RunResult, Stretch, TraceJob
from moorage.scheduler.limits import deadline_of_job, job_of, shortest
from moorage.scheduler.plan import Decision
from moorage.scheduler.state import SchedulerState
from moorage.store import intake
from moorage.store.applier import PlanOutcome
from moorage.store.configuration import StoredConfig
from moorage.store.intake import Item
from moorage.store.reading import PAGE, read_pods
from moorage.store.records import PodRecord

_NEVER = 1e12
_LAST_TIMERS = 60
"""Seconds for which backoffs are waited out once nothing runs and nothing is to come."""

_Name = tuple[str, str]


@dataclass(slots=True, eq=False)
class _Wave:
    """The pods of a job that got their nodes at one time."""

    live: "_LiveJob"
    start: int
    pods: dict[str, PodInfo]
    is_cut_short: bool
    """Whether `activeDeadlineSeconds` ends it."""


@dataclass(slots=True, eq=False)
class _LiveJob:
    result: JobResult
    pods_left: int
    waves: set[_Wave]


class Player(Observer):
    """One run. It hears of each plan that is written, and so sees every start and eviction."""

    def __init__(self, name: str, jobs: Sequence[TraceJob]) -> None:
        self._name, self._done = name, 0
        self._results = [
            JobResult(job, job.obj.metadata.labels.get(QUEUE_LABEL, "")) for job in jobs
        ]
        self._coming = deque(self._results)
        self._live: dict[_Name, _LiveJob] = {}
        self._waves: dict[str, _Wave] = {}
        """By pod."""
        self._ends: list[tuple[int, int, _Wave]] = []
        self._numbers = count()
        self._over: list[_Name] = []
        """The jobs that have ended, and have yet to be deleted."""

    def progress(self) -> tuple[str, int, int]:
        return self._name, self._done, len(self._results)

    async def play(self, items: Sequence[Item], seed: int) -> RunResult:
        """`items` describe the cluster. Raises InvalidInput if an object is refused."""
        start = self._coming[0].job.submitted
        cluster = await load(items, seed=seed, observer=self, now=start, timers=True)
        await _stop_flushing(cluster)
        idle_since = cluster.now
        while True:
            await self._end_what_is_due(cluster)
            await self._submit_what_is_due(cluster)
            # All that ends or arrives at one instant happens before anything is decided.
            await cluster.cycles.sync()
            await cluster.advance()
            while self._ends and not self._ends[0][2].pods:
                heapq.heappop(self._ends)
            times = [cluster.now] if self._over else []
            times += [self._coming[0].job.submitted] if self._coming else []
            times += [self._ends[0][0]] if self._ends else []
            idle_since = min(times, default=idle_since)
            if not times and cluster.next_timer > idle_since + _LAST_TIMERS:
                break
            cluster.now = math.ceil(min([*times, cluster.next_timer]))
        await self._note_reasons(cluster)
        cluster.cycles.close()
        return RunResult(self._name, self._results, _capacity(cluster.cycles.state))

    def count_admissions(self, outcome: PlanOutcome, state: SchedulerState, now: float) -> None:
        for decision in outcome.written:
            if decision.evicted or decision.preempts:
                self._note_victims(decision, int(now))
            if decision.placements:
                self._note_starts(decision, state, int(now))

    def _note_starts(self, decision: Decision, state: SchedulerState, now: int) -> None:
        assert decision.unit is not None
        waves: dict[_LiveJob, _Wave] = {}
        records = {pod.record.key: pod.record for pod in decision.unit.pods}
        for placement in decision.placements:
            pod = placement.pod
            if (live := self._live.get(_job_of(records[pod.key], state))) is None:
                continue
            if (wave := waves.get(live)) is None:
                wave = waves[live] = self._begin(live, pod, now)
            wave.pods[pod.key], self._waves[pod.key] = pod, wave
        workload = state.quota.workloads.get(decision.admitted)
        for live in waves if workload and workload.admission else ():
            live.result.queue = workload.held.queue if workload else ""

    def _begin(self, live: _LiveJob, pod: PodInfo, now: int) -> _Wave:
        result = live.result
        result.started = now if result.started is None else result.started
        result.outcome = "Unfinished"
        run = result.job.run
        seconds = shortest(run, deadline_of_job(result.job.obj), pod.shape.deadline) or 0
        live.waves.add(wave := _Wave(live, now, {}, seconds < run))
        heapq.heappush(self._ends, (now + seconds, next(self._numbers), wave))
        return wave

    def _note_victims(self, decision: Decision, now: int) -> None:
        updated = (update.new for update in decision.updates)
        is_timed_out = any(isinstance(new, Workload) and not new.spec.active for new in updated)
        by_wave: dict[_Wave, list[str]] = {}
        for victim in decision.victims():
            if wave := self._waves.get(victim.key):
                by_wave.setdefault(wave, []).append(victim.key)
        for wave, keys in by_wave.items():
            self._release(wave, keys, now, is_lost=not is_timed_out)
        for live in {wave.live: None for wave in by_wave}:
            live.result.preemptions += not is_timed_out
            if is_timed_out:
                self._finish(live, "TimedOut", now)
            elif isinstance(live.result.job.obj, Pod):
                self._finish(live, "Preempted", None)

    def _release(self, wave: _Wave, keys: list[str], now: int, is_lost: bool) -> None:
        amounts: Counter[str] = Counter()
        for key in keys:
            pod = wave.pods.pop(key)
            del self._waves[key]
            for resource, amount in pod.shape.requests.items():
                amounts[resource] += amount
            for claim in pod.devices:
                amounts[DEVICES] += len(claim.result.devices.results)
        wave.live.result.stretches.append(Stretch(wave.start, now, amounts, is_lost))
        if not wave.pods:
            wave.live.waves.discard(wave)

    def _finish(self, live: _LiveJob, outcome: Outcome, now: int | None) -> None:
        obj = live.result.job.obj
        live.result.outcome, live.result.finished = outcome, now
        del self._live[gang_kind(obj.kind), obj.key]
        self._over.append((obj.kind, obj.key))
        self._done += 1

    async def _end_what_is_due(self, cluster: InProcessCluster) -> None:
        now = int(cluster.now)
        while self._ends and self._ends[0][0] <= now:
            wave = heapq.heappop(self._ends)[2]
            if not (keys := list(wave.pods)):
                continue
            self._release(wave, keys, now, is_lost=False)
            wave.live.pods_left -= len(keys)
            if wave.live.pods_left <= 0 and not wave.live.waves:
                self._finish(wave.live, "TimedOut" if wave.is_cut_short else "Completed", now)
                continue
            for key in keys:
                await intake.change_pod(cluster.store, key, _succeeded)
        over, self._over = self._over, []
        for start in range(0, len(over), PAGE):
            await cluster.delete(over[start : start + PAGE])

    async def _submit_what_is_due(self, cluster: InProcessCluster) -> None:
        due = []
        while self._coming and self._coming[0].job.submitted <= cluster.now:
            result = self._coming.popleft()
            obj, find = result.job.obj, cluster.cycles.state.cluster.find
            pods = sum(part.pods for part in parts_of(obj, find)) if obj.kind in JOB_KINDS else 1
            self._live[gang_kind(obj.kind), obj.key] = _LiveJob(result, pods, set())
            due.append(obj)
        await store_all(cluster, due)

    async def _note_reasons(self, cluster: InProcessCluster) -> None:
        """Gives each job that still waits the message of its first pod."""
        state = cluster.cycles.state
        stuck = {
            (gang_kind(each.kind), each.key): each.message for each in state.controllers.stuck()
        }
        said: dict[_Name, str] = {}
        waiting = sorted(state.pod_keys - state.cluster.pods.keys())
        for start in range(0, len(waiting), PAGE):
            for pod in (
                await read_pods(cluster.store, waiting[start : start + PAGE])
            ).pods.values():
                if pod.history and pod.history.message:
                    said.setdefault(_job_of(pod.record, state), pod.history.message)
        for name, live in self._live.items():
            live.result.message = said.get(name) or stuck.get(name, "")


def _job_of(record: PodRecord, state: SchedulerState) -> _Name:
    gang = state.gangs.of_pod.get(record.key)
    if gang and gang.kind in JOB_KINDS:
        return gang.owner
    if job := job_of(shape := record.info().shape):
        return "Job", job
    place = record.ownership and record.ownership.place
    return (place.kind, f"{shape.namespace}/{place.name}") if place else ("Pod", record.key)


async def _stop_flushing(cluster: InProcessCluster) -> None:
    """Stops the periodic retry of parked units, which changes nothing and takes most of a run."""
    config = replace(cluster.cycles.state.profiles.config, max_unschedulable=_NEVER)
    await cluster.apply([StoredConfig({}, config)])


def _capacity(state: SchedulerState) -> Counter[str]:
    table, pools = state.cluster.resources, state.cluster.devices.local.values()
    totals = {name: sum(table.offered(name).tolist()) for name in table.all_lines()}
    devices = sum(len(pool.devices) for of_node in pools for pool in of_node.values())
    return +Counter(totals | {DEVICES: devices})


def _succeeded(pod: Pod) -> Pod:
    return replace(pod, status=replace(pod.status, phase="Succeeded"))
