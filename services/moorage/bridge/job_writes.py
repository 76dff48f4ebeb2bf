"""Carries out what a placement, an eviction or a wait means for a job."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable
from functools import partial

from moorage.backoff import Backoff
from moorage.bridge.binding_cycle import BindingCycle, CachedVictim
from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import BindingAborted, Declined, Unanswered
from moorage.bridge.gathering import gather_all
from moorage.bridge.jobs import QueuedJobs
from moorage.bridge.stand_ins import JobPods
from moorage.bridge.status_updater import StatusUpdater
from moorage.bridge.suspension import Goal, Suspender
from moorage.bridge.work_queue import WorkQueue
from moorage.objects.jobs import SUSPENDABLE_KINDS, pod_set_of
from moorage.objects.suspension import deadline_of, progress_of, why_not_suspendable

_MOST_SECONDS = 60
_POLL_SECONDS = 0.2


class JobWriter:
    """Suspends and resumes jobs. `writable` is None if Kueue runs, which then does that itself."""

    def __init__(
        self,
        cache: InformerCache,
        jobs: QueuedJobs,
        suspender: Suspender,
        status_updater: StatusUpdater,
        writable: Collection[str] | None,
    ) -> None:
        self._cache, self._jobs, self._suspender = cache, jobs, suspender
        self._status_updater, self._writable = status_updater, writable
        self._placing: set[JobPods] = set()
        self.queue = WorkQueue("suspend or resume a job")

    def write(self, gang: JobPods, job: CachedObject, goal: Goal | None) -> None:
        """Brings a job to a goal in the background. Call it whenever the job or its pods change."""
        state = goal, job.trimmed.manifest, bool(gang.live)
        if goal is None or gang in self._placing:
            gang.last_goal = None
            self.queue.discard(job)
        elif gang.last_goal != state:
            gang.last_goal = state
            self.queue.add(job, partial(self._write, gang, job, goal))

    async def resume(self, cycle: BindingCycle) -> None:
        """Resumes the jobs whose stand-ins the cycle places. Raises BindingAborted."""
        by_gang: dict[JobPods, list[CachedObject]] = {}
        for pod in cycle.unbound:
            if pod.is_stand_in and (gang := self._jobs.gang_of(pod)):
                by_gang.setdefault(gang, []).append(pod)
        if by_gang:
            cycle.require_viable()
        await gather_all(self._resume(cycle, *each) for each in by_gang.items())

    async def evict(self, victims: Iterable[CachedVictim]) -> set[CachedVictim]:
        """Returns the victims that need not be deleted. Raises BindingAborted.

        A deleted pod would count against its job's backoffLimit, and a suspended job's does not.
        """
        by_gang: dict[JobPods, list[CachedVictim]] = {}
        for victim in victims:
            if victim.is_in_gang and (gang := self._jobs.gang_of(victim.pod)):
                by_gang.setdefault(gang, []).append(victim)
        spared: set[CachedVictim] = set()

        async def evict(gang: JobPods, own: list[CachedVictim]) -> None:
            stand_ins = [victim for victim in own if victim.pod.is_stand_in]
            if is_suspended := await self._suspend(gang, own):
                spared.update(own)
            spared.update(stand_ins)
            gone = gang.all_stand_ins if is_suspended else [victim.pod for victim in stand_ins]
            self._jobs.remove_stand_ins(gang, (each for each in gone if each.node))

        await gather_all(evict(*each) for each in by_gang.items())
        return spared

    async def _write(self, gang: JobPods, job: CachedObject, goal: Goal) -> None:
        try:
            with contextlib.suppress(BindingAborted):
                await self._suspender.advance(job, goal, bool(gang.live))
        except Declined as error:
            self._status_updater.waits(job, f"cannot update {job.kind} {job.trimmed.key}: {error}")
            raise

    async def _resume(self, cycle: BindingCycle, gang: JobPods, pods: list[CachedObject]) -> None:
        job = self._cache.find(gang.kind, gang.key)
        if job and gang.made_from is not None:
            additions = {pod_set_of(p.owned.part): cycle.additions[p] for p in pods if p.owned}
            found = job.load()
            has_waited = progress_of(found).stage == "Provisioning" and gang.let_in is None
            restarts = has_waited and deadline_of(found) is not None
            self._placing.add(gang)
            self.queue.discard(job)
            try:
                await self._reach(gang, job, Goal("Admitted", additions, restarts=restarts), cycle)
            finally:
                self._placing.discard(gang)
                gang.last_goal = None
            self._status_updater.admitted(job)
        for pod in pods:
            cycle.bound.add(pod)
            self._cache.assume(pod, cycle.pods[pod])

    async def _suspend(self, gang: JobPods, victims: list[CachedVictim]) -> bool:
        job = self._cache.find(gang.kind, gang.key)
        if job is None or self._writable is None or gang.kind not in SUSPENDABLE_KINDS:
            return False
        is_whole = {pod for pod in gang.live if pod.node} <= {victim.pod for victim in victims}
        if not (is_whole or self._jobs.is_managed(job)):
            return False
        problem = "" if gang.kind in self._writable else "the bridge may not update it"
        if problem := problem or why_not_suspendable(job.load()):
            raise BindingAborted(f"cannot suspend {gang.kind} {gang.key}: {problem}")
        await self._reach(gang, job, Goal("Waiting", {}, is_eviction=True), None)
        preemptor = self._cache.find("Pod", victims[0].preemptor)
        self._status_updater.suspended(job, preemptor)
        return True

    async def _reach(
        self, gang: JobPods, job: CachedObject, goal: Goal, cycle: BindingCycle | None
    ) -> None:
        subject = f"{gang.kind} {gang.key}"
        backoff, problem = Backoff(f"update {subject}"), "its last pods have not been deleted"
        deadline = asyncio.get_running_loop().time() + _MOST_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            if cycle:
                cycle.require_not_aborted()
            try:
                if await self._suspender.advance(job, goal, bool(gang.live)):
                    return
                await asyncio.sleep(_POLL_SECONDS)
            except Unanswered as error:
                problem = str(error)
                await backoff.wait(error)
            except Declined as error:
                problem = str(error)
                break
        raise BindingAborted(f"cannot update {subject}: {problem}")
