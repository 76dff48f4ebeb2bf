"""Plays a fork forward, ending all work at its limit, and notes when each waiting job starts."""

import heapq
import time
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from moorage.coordinator.observer import Observer
from moorage.estimates.fork import StoreCopy
from moorage.local.in_process import InProcessCluster
from moorage.objects.jobs import job_at
from moorage.objects.kueue import Workload
from moorage.quota.explanation import why_held_back
from moorage.scheduler.alarms import Cause
from moorage.scheduler.limits import job_of, limit_of_pod
from moorage.scheduler.state import SchedulerState
from moorage.store.applier import PlanOutcome
from moorage.store.reading import PAGE

MOST_SECONDS = 10
"""Of CPU time for playing. What has not started by then is unknown."""
_SECONDS_WITHOUT_LIMITS = 0.5
_MOST_NAMES = 10

Name = tuple[str, str]
"""A kind and a key."""


class Estimate(Struct):
    start: float | None = None
    """In seconds since 1970."""
    waits_for: list[str] = []
    """The work that ends just before, or with an unknown start, some that has no limit."""
    why_unknown: str = ""


class Estimates(Struct):
    made_at: float
    by_name: dict[Name, Estimate]
    """For each waiting Workload, and for each job or PodGroup that has waiting pods."""


async def estimate(copy: StoreCopy, seed: int) -> Estimates:
    player = _Player(copy.unstarted_jobs())
    cluster = await copy.fork(player, seed)
    made_at = cluster.now
    try:
        return Estimates(
            made_at, await player.play(cluster, copy.mirror is None or copy.mirror.admits)
        )
    finally:
        cluster.cycles.close()


class _Player(Observer):
    def __init__(self, lone_jobs: Iterable[str]) -> None:
        self._ends: list[tuple[int, Name]] = []
        """A heap of Workloads and pods. Entries go stale when these are evicted."""
        self._ended: list[str] = []
        self._found: dict[Name, Estimate] = {}
        self._waiting: dict[Name, Collection[str]] = {("Job", key): () for key in lone_jobs}
        """With the keys of their Workloads."""
        self._started: list[Name] = []
        """The Workloads and pods whose ends are not in the heap yet."""

    async def play(self, cluster: InProcessCluster, admits: bool) -> dict[Name, Estimate]:
        state, deadline = cluster.cycles.state, time.process_time() + MOST_SECONDS
        self._waiting.update(_waiting(state))
        if not admits:
            return {name: Estimate(why_unknown="Kueue admits here") for name in self._waiting}
        self._started = [("Workload", key) for key in state.quota.workloads]
        self._started += [("Pod", key) for key in state.started]
        await cluster.advance()
        await self._play_to_the_limits(cluster, deadline)
        known, is_cut_short = dict(self._found), time.process_time() >= deadline
        unknown, endless = dict(self._waiting), [] if is_cut_short else _without_limits(state)
        named = list(dict.fromkeys(_whole(name, state)[0] for name in endless[:PAGE]))
        # Playing on tells those that wait for work without a limit from those that never fit.
        deadline = time.process_time() + _SECONDS_WITHOUT_LIMITS
        while self._waiting and 0 < len(endless) <= PAGE and time.process_time() < deadline:
            self._started.clear()
            await self._end(endless, cluster)
            endless = _without_limits(state) if self._started else []
        for name, workloads in unknown.items():
            if name in self._waiting and (reason := _why_held_back(workloads, state)):
                known[name] = Estimate(why_unknown=reason)
            elif is_cut_short:
                known[name] = Estimate(
                    why_unknown="it is further away than the estimate has played"
                )
            elif endless or name not in self._waiting:
                reason = "it waits for work that has no time limit"
                known[name] = Estimate(None, named[:_MOST_NAMES], reason)
            else:
                known[name] = Estimate(
                    why_unknown="it would not start even once all jobs have ended"
                )
        return known

    async def _play_to_the_limits(self, cluster: InProcessCluster, deadline: float) -> None:
        state, last_change = cluster.cycles.state, cluster.now
        while self._waiting and time.process_time() < deadline:
            last_change = cluster.now if self._started else last_change
            for name in self._started:
                if (end := _end_of(name, state)) is not None:
                    heapq.heappush(self._ends, (end, name))
            self._started.clear()
            if not self._ends:
                return
            # A leader reviews its holds at a steady pace. Here nothing changes between two ends.
            end = self._ends[0][0]
            state.alarms.put_off((Cause.HOLDS, ""), min(2 * cluster.now - last_change, end - 1))
            cluster.now = max(cluster.now, min(end, cluster.next_timer))
            last_change = cluster.now if cluster.now >= end else last_change
            await self._end_what_is_due(cluster)

    def count_admissions(self, outcome: PlanOutcome, state: SchedulerState, now: float) -> None:
        for decision in outcome.written:
            names = [("Workload", decision.admitted)] if decision.admitted else []
            self._started += names or [("Pod", each.pod.key) for each in decision.placements]
            if decision.placements and decision.unit and (gang := decision.unit.gang):
                names += [gang.owner, *(("Workload", key) for key in gang.workloads)]
            else:
                names += [("Job", job_of(each.pod.shape)) for each in decision.placements]
            for name in names:
                if self._waiting.pop(name, None) is not None:
                    self._found[name] = Estimate(now, self._ended[:_MOST_NAMES])

    async def _end_what_is_due(self, cluster: InProcessCluster) -> None:
        state, due = cluster.cycles.state, []
        while self._ends and self._ends[0][0] <= cluster.now:
            end, name = heapq.heappop(self._ends)
            if _end_of(name, state) == end:
                due.append(name)
        await self._end(due, cluster)

    async def _end(self, names: Iterable[Name], cluster: InProcessCluster) -> None:
        ended = [_whole(name, cluster.cycles.state) for name in names]
        self._ended = list(dict(ended)) or self._ended
        doomed = list(dict.fromkeys(each for _, objects in ended for each in objects))
        for start in range(0, len(doomed), PAGE):
            await cluster.delete(doomed[start : start + PAGE])
        await cluster.cycles.sync()
        await cluster.advance()


def _waiting(state: SchedulerState) -> Iterator[tuple[Name, Collection[str]]]:
    for workload in state.quota.workloads.values():
        if not workload.admission:
            yield ("Workload", workload.key), [workload.key]
    for gang in state.gangs.by_name.values():
        if gang.waiting and not gang.running:
            yield gang.owner, list(gang.workloads)


def _end_of(name: Name, state: SchedulerState) -> int | None:
    kind, key = name
    if kind == "Workload":
        workload = state.quota.workloads.get(key)
        limit = state.limit_of(workload) if workload and workload.admission else None
        return workload.held.since + limit if workload and limit else None
    pod, started = state.cluster.pods.get(key), state.started.get(key)
    limit = limit_of_pod(pod.pod.shape, state.cluster) if pod else None
    return started + limit if started is not None and limit else None


def _whole(name: Name, state: SchedulerState) -> tuple[str, list[Name]]:
    """What ends with a Workload or a pod, and how messages name that."""
    kind, key = name
    gang = (state.gangs.of_workload if kind == "Workload" else state.gangs.of_pod).get(key)
    job = job_at(*gang.owner, state.cluster.find) if gang else None
    # A Job would make its pod again.
    if gang is None and kind == "Pod" and (owner := job_of(state.cluster.pods[key].pod.shape)):
        return f"Job {owner}", [("Job", owner), name]
    if gang is None or (kind == "Pod" and job is None):
        return f"{kind} {key}", [name]
    objects = [("Pod", each) for each in gang.members]
    objects += [(Workload.__name__, each) for each in gang.workloads]
    return gang.subject, [*objects, (job.kind, job.key)] if job else objects


def _without_limits(state: SchedulerState) -> list[Name]:
    """The work that still runs once all limits have passed, but for services."""
    names = []
    for workload in state.quota.workloads.values():
        gang = state.gangs.of_workload.get(workload.key)
        if workload.admission and not (gang and gang.demand.is_service):
            names.append(("Workload", workload.key))
    return names + [("Pod", key) for key in state.started]


def _why_held_back(keys: Collection[str], state: SchedulerState) -> str:
    workload = next(filter(None, map(state.quota.workloads.get, keys)), None)
    return why_held_back(workload, state.quota) if workload else ""
