"""Keeps each job's stand-ins in step with its real pods, and says what to write to the job.

A job in a queue waits suspended, and only its stand-ins are in its gang. Real pods that it has
meanwhile are held apart. Once the stand-ins are placed, the job is resumed, and each real pod
takes the place of one.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from moorage.bridge.cache import CachedObject, InformerCache, Reference
from moorage.bridge.stand_ins import JobPods, StandIns, by_part
from moorage.bridge.suspension import Goal
from moorage.bridge.trimming import SchedulingStatus
from moorage.controllers.jobs import pods_at_work
from moorage.objects.controllers import Job
from moorage.objects.default_queue import default_queue_for
from moorage.objects.errors import InvalidInput
from moorage.objects.jobs import JOB_KINDS, Part, job_at, parts_of, pod_set_of
from moorage.objects.kueue import Workload
from moorage.objects.meta import Object
from moorage.objects.suspension import (
    Additions,
    Stage,
    deadline_of,
    is_paused,
    is_suspended,
    progress_of,
    why_not_suspendable,
)

QUIET_SECONDS = 2.0
"""Pods that have not come this long after the last one are taken to wait for the others to run."""
LATE_SECONDS = 60.0
"""A gang that lacks room this long starts without its late pods, which no autoscaler sees."""
_EXCLUSIVE_FACTOR = 10
"""How many times longer it waits if the first pods would choose a domain for the rest."""
_IN_LINE: tuple[Stage, ...] = ("Waiting", "Provisioning")
_NOT_ADMITTED: tuple[Stage, ...] = ("", "Paused", *_IN_LINE)

_Name = tuple[str, str, str]
"""A job's kind and key, and a group."""


class Outputs(NamedTuple):
    write_job: Callable[[JobPods, CachedObject, Goal | None], None]
    """Has the job brought to a goal, or forgets the last one."""
    show_on_pod: Callable[[CachedObject, SchedulingStatus, Additions], None]
    """Gives a held pod its gang's status."""
    tell_job: Callable[[CachedObject, str], None]
    """Says on the job why it waits."""


class QueuedJobs:
    """Follows every job whose pods are a gang, through waiting, admission and running.

    `writable` has the kinds that may be suspended, and so none if Kueue runs.
    """

    def __init__(
        self, cache: InformerCache, schedulers: Collection[str], writable: Collection[str]
    ) -> None:
        self._cache, self._schedulers, self._writable = cache, schedulers, writable
        self._stand_ins = StandIns(cache)
        self._gangs: dict[_Name, JobPods] = {}
        self._of_pod: dict[str, tuple[CachedObject, JobPods]] = {}
        self._changed: dict[_Name, None] = {}
        self._timers: dict[_Name, asyncio.TimerHandle] = {}
        self._outputs: Outputs | None = None
        self.replaced: dict[str, str] = {}
        """For each real pod, the stand-in that it has just replaced. The copier clears it."""

    def begin(self, outputs: Outputs) -> None:
        """Begins to write to jobs and pods. Call it once the copy is whole."""
        self._outputs = outputs
        for name in self._gangs:
            self._touch(name)

    def gang_of(self, pod: CachedObject) -> JobPods | None:
        owned = pod.owned
        return self._gangs.get((owned.kind, owned.key, owned.group)) if owned else None

    def is_managed(self, entry: CachedObject) -> bool:
        """Whether Moorage suspends and resumes this job."""
        if entry.kind not in self._writable or (entry.trimmed.place and entry.kind == "Job"):
            return False
        if not (entry.trimmed.queue_labels or self._cache.entries["LocalQueue"]):
            return False
        job = entry.load()
        queue = (name := default_queue_for(job)) and self._cache.find(*name)
        is_queued = entry.trimmed.queue_labels or (
            queue and queue.trimmed.created <= entry.trimmed.created
        )
        above = job_at(entry.kind, job.key, self._cache.load)
        is_top = above is None or above.kind == entry.kind
        parts = JOB_KINDS[entry.kind].parts(job, "", self._cache.load)
        is_ours = any(part.scheduler in self._schedulers for part in parts)
        return bool(is_queued and is_top and is_ours and not why_not_suspendable(job))

    def note_failure(self, pod: CachedObject, status: SchedulingStatus, added: Additions) -> None:
        if (gang := self.gang_of(pod)) is None or pod.owned is None or pod.owned.is_late:
            return
        if status.reason != gang.status.reason:
            gang.since, gang.additions = time.monotonic(), {}
        if is_new := status != gang.status:
            gang.last_news = time.monotonic()
        gang.status, name = status, pod_set_of(pod.owned.part)
        if is_new or gang.additions.get(name) != added:
            gang.additions[name] = added
            self._touch((gang.kind, gang.key, gang.group))

    def note_placed(self, pods: Iterable[CachedObject]) -> None:
        for gang in filter(None, map(self.gang_of, pods)):
            gang.status = SchedulingStatus()

    def note_bound(self, pods: Iterable[CachedObject]) -> None:
        """Notes that the gangs have run, since a watch may skip from a pod's wait to its end."""
        for gang in filter(None, (self.gang_of(pod) for pod in pods if not pod.is_stand_in)):
            gang.has_run = True

    def remove_stand_ins(self, gang: JobPods, stand_ins: Iterable[CachedObject]) -> None:
        self._stand_ins.remove(gang, stand_ins)
        gang.status = SchedulingStatus()
        self._touch((gang.kind, gang.key, gang.group))

    def update(self, changed: Iterable[Reference], pods: Iterable[str]) -> None:
        """Hears of the objects that have changed, and of the pods that `PodOwners` names."""
        for kind, key in changed:
            if kind in JOB_KINDS:
                self._changed[kind, key, ""] = None
            if kind == "JobSet":
                self._changed["TrainJob", key, ""] = None
            elif kind in ("PriorityClass", "RuntimeClass", "LocalQueue"):
                for gang in self._gangs.values():
                    gang.made_from = None
                self._changed |= dict.fromkeys(self._gangs)
        for key in pods:
            self._note_pod(key)
        while self._changed:
            name, _ = self._changed.popitem()
            gang = self._gangs.setdefault(name, JobPods(*name))
            if not (self._sync(gang) or gang.pods or gang.stand_ins):
                del self._gangs[name]

    def _note_pod(self, key: str) -> None:
        pod, (before, old) = self._cache.find("Pod", key), self._of_pod.pop(key, (None, None))
        owned = pod.owned if pod and not (pod.is_stand_in or pod.is_early) else None
        if before and old:
            del old.pods[before]
            self._changed[old.kind, old.key, old.group] = None
        if pod and owned and owned.kind in JOB_KINDS:
            name = owned.kind, owned.key, owned.group
            gang = self._gangs.setdefault(name, JobPods(*name))
            if pod is not before:
                gang.last_arrival = time.monotonic()
            gang.pods[pod], self._of_pod[key], self._changed[name] = None, (pod, gang), None
        elif pod and owned and owned.is_held:
            pod.owned = replace(owned, is_held=False)

    def _sync(self, gang: JobPods) -> bool:
        """Returns whether the gang is to be remembered even without pods."""
        entry = self._cache.find(gang.kind, gang.key)
        job = entry.load() if entry else None
        is_over = job is None or job.finished or job.metadata.deletion_timestamp
        if entry is None or is_over or (isinstance(job, Workload) and not job.admission):
            self._stand_ins.remove(gang, gang.all_stand_ins)
            self._hold(gang, ())
            return False
        assert job is not None
        is_managed, stage = self.is_managed(entry), progress_of(job).stage
        goal, is_waiting = None, False
        try:
            if is_managed and is_paused(job):
                self._stand_ins.remove(gang, gang.all_stand_ins)
                self._hold(gang, gang.pods)
                goal = Goal("Paused") if stage != "Paused" or progress_of(job).added else None
            elif is_waiting := is_managed and _waits(gang, stage):
                goal = self._wait(gang, job)
            else:
                self._run(gang, job, is_managed)
                if is_managed and stage != "Admitted":
                    goal = Goal("Admitted", {}, ("", "Paused"))
                elif is_managed and self._has_lost_quota(gang):
                    goal = Goal("Waiting", None, ("Admitted",))
                elif not is_managed and stage in _IN_LINE and gang.kind in self._writable:
                    goal = Goal("", None, _IN_LINE)
        except InvalidInput as error:
            gang.status = SchedulingStatus("SchedulingGated", str(error))
            self._later(gang, LATE_SECONDS / 6)
        if self._outputs:
            self._outputs.write_job(gang, entry, goal)
            if is_waiting:
                self._report(gang, entry, stage)
        return is_managed or goal is not None

    def _wait(self, gang: JobPods, job: Object) -> Goal | None:
        """Keeps a stand-in for each pod of a job that waits, and returns the job's next goal."""
        progress, is_unschedulable = progress_of(job), gang.status.reason == "Unschedulable"
        self._hold(gang, gang.pods)
        gang.has_run = False
        if gang.has_started:
            return Goal("Waiting", None, _NOT_ADMITTED)
        wanted, present = self._wanted(gang, job), by_part(gang.live)
        if progress.stage != "Provisioning":
            gang.let_in = None
        elif gang.let_in is None and self._has_waited_for_room(gang, wanted):
            gang.let_in = set(gang.live)
        is_split = gang.let_in is not None
        counts = [(p, n, max(n - present[p.name], 0) * is_split) for p, n in wanted]
        if gang.made_from != (made_from := (counts, progress, job.metadata.labels)):
            self._stand_ins.make(gang, job, counts, progress.evictions)
            gang.made_from = made_from
        if progress.stage == "Provisioning" and (deadline := deadline_of(job)):
            # Waiting for nodes must not use it up.
            left = progress.resumed + deadline / 2 - time.time()
            if self._has_passed(gang, time.monotonic() + left):
                return Goal("Waiting", {}, ("Provisioning",))
        if is_unschedulable:
            return Goal("Provisioning", dict(gang.additions), _NOT_ADMITTED)
        if is_suspended(job):
            return Goal("Waiting", None, _NOT_ADMITTED) if progress.added else None
        # Its first word is often not the last, and suspending it costs its pods.
        if gang.status.reason and self._has_passed(gang, gang.since + QUIET_SECONDS):
            return Goal("Waiting", None, _NOT_ADMITTED)
        return None

    def _run(self, gang: JobPods, job: Object, is_managed: bool) -> None:
        """Lets a running job's real pods into its gang, with stand-ins for those that it lacks."""
        if gang.made_from is not None and not is_managed:
            self._stand_ins.remove(gang, gang.all_stand_ins)
        gang.made_from = None
        lacks_pods = gang.status.reason == "SchedulingGated" and gang.kind != "Job"
        if not (gang.stand_ins or lacks_pods):
            gang.let_in = None
            self._hold(gang, ())
            return
        live, wanted = gang.live, self._wanted(gang, job)
        if gang.let_in is not None and self._has_passed(gang, gang.last_arrival + QUIET_SECONDS):
            gang.let_in = set(live)
        # Late pods join in waves, since no room is held for them and each wave is placed whole.
        joined = live if gang.let_in is None else [pod for pod in live if pod in gang.let_in]
        self._hold(gang, set(live).difference(joined))
        present = by_part(joined)
        spare = sum(count for _, count in wanted) - len(joined)
        missing = [(part, max(min(n - present[part.name], spare), 0)) for part, n in wanted]
        is_short = live and not gang.has_started and any(count for _, count in missing)
        if not (live or is_managed):
            self._stand_ins.remove(gang, gang.all_stand_ins)
        elif gang.stand_ins:
            larger = [] if gang.has_started else _larger_than_stand_ins(gang, joined)
            self._replace_stand_ins(gang, {part.name: count for part, count in missing}, joined)
            is_split = gang.let_in is None and self._has_waited_for_room(gang, wanted)
            gang.let_in = set(live) if is_split else gang.let_in
            if larger or is_split:
                left = [(part, len(gang.stand_ins.get(part.name, ()))) for part, _ in missing]
                self._renew(gang, job, left, joined)
        elif is_short and self._has_passed(gang, gang.last_arrival + QUIET_SECONDS):
            self._renew(gang, job, missing, joined)

    def _renew(
        self, gang: JobPods, job: Object, counts: list[tuple[Part, int]], pods: list[CachedObject]
    ) -> None:
        """Makes the stand-ins again with new UIDs, so that the whole gang is placed anew."""
        samples = {pod.owned.part: pod for pod in pods if pod.owned}
        wanted = [(part, count, count * (gang.let_in is not None)) for part, count in counts]
        self._stand_ins.make(gang, job, wanted, secrets.token_hex(8), samples)

    def _replace_stand_ins(
        self, gang: JobPods, missing: dict[str, int], pods: list[CachedObject]
    ) -> None:
        newcomers = [pod for pod in pods if ("Pod", pod.trimmed.key) in self._cache.unsent]
        gone = [
            each
            for part, known in gang.stand_ins.items()
            for each in known[: max(len(known) - missing.get(part, 0), 0)]
        ]
        for pod, stand_in in zip(newcomers, gone, strict=False):
            self.replaced[pod.trimmed.key] = stand_in.trimmed.key
        self._stand_ins.remove(gang, gone)

    def _has_lost_quota(self, gang: JobPods) -> bool:
        """Whether an admitted job waits for quota again, as when it was scaled to 0 and back.

        One that has not run since its admission is left with its pods, which may need more than
        its stand-ins did. Suspending it would only get it admitted again.
        """
        gang.has_run |= (has_started := gang.has_started)
        if has_started or not (gang.has_run and gang.live) or gang.stand_ins:
            return False
        moment = max(gang.since, gang.last_arrival) + QUIET_SECONDS
        return gang.status.reason == "SchedulingGated" and self._has_passed(gang, moment)

    def _has_waited_for_room(self, gang: JobPods, wanted: list[tuple[Part, int]]) -> bool:
        """Whether it lacks both room and some of its pods, and has for long."""
        live = gang.live
        if gang.status.reason != "Unschedulable" or gang.has_started:
            return False
        factor = _EXCLUSIVE_FACTOR if any(part.exclusive for part, _ in wanted) else 1
        since = max(gang.since, gang.last_arrival)
        is_partial = 0 < len(live) < sum(count for _, count in wanted)
        return is_partial and self._has_passed(gang, since + factor * LATE_SECONDS)

    def _report(self, gang: JobPods, entry: CachedObject, stage: str) -> None:
        assert self._outputs is not None
        if not (status := gang.status).reason:
            return
        # A message that is soon overtaken is not worth an event.
        if self._has_passed(gang, gang.last_news + QUIET_SECONDS / 2):
            self._outputs.tell_job(entry, status.message)
        if status.reason == "Unschedulable" and stage != "Provisioning":
            status = status._replace(reason="SchedulingGated")
        for pod in gang.live:
            if pod.owned and not pod.node and pod.trimmed.scheduling_status != status:
                added = gang.additions.get(pod_set_of(pod.owned.part), Additions())
                self._outputs.show_on_pod(pod, status, added)

    def _wanted(self, gang: JobPods, job: Object) -> list[tuple[Part, int]]:
        """Returns how many pods each part should have now, as `demand_of` counts them."""
        done = by_part(pod for pod in gang.pods if pod.trimmed.has_succeeded)
        parts = self._parts(job, gang.group)
        if isinstance(job, Job):
            count = pods_at_work(job, max(job.status.succeeded, done[""]), len(gang.live))
            return [(part, count) for part in parts]
        return [(part, part.wanted(done[part.name])) for part in parts]

    def _parts(self, job: Object, group: str) -> list[Part]:
        parts = parts_of(job, self._cache.load, group)
        return [part for part in parts if part.scheduler in self._schedulers]

    def _hold(self, gang: JobPods, pods: Collection[CachedObject]) -> None:
        if not (pods or gang.holds_pods):
            return
        gang.holds_pods = bool(pods)
        for pod in gang.pods:
            is_held = pod in pods and not (pod.node or pod.trimmed.is_finished)
            if pod.owned and pod.owned.is_held != is_held:
                pod.owned = replace(pod.owned, is_held=is_held)
                self._cache.resend("Pod", pod.trimmed.key)

    def _has_passed(self, gang: JobPods, moment: float) -> bool:
        """Whether the moment has passed. If not, it sets a timer to look at the gang again then."""
        if (left := moment - time.monotonic()) > 0:
            self._later(gang, left)
        return left <= 0

    def _later(self, gang: JobPods, seconds: float) -> None:
        name, loop = (gang.kind, gang.key, gang.group), asyncio.get_running_loop()
        if (timer := self._timers.get(name)) and timer.when() <= loop.time() + seconds:
            return
        if timer:
            timer.cancel()
        self._timers[name] = loop.call_later(seconds, self._on_timer, name)

    def _on_timer(self, name: _Name) -> None:
        del self._timers[name]
        self._touch(name)

    def _touch(self, name: _Name) -> None:
        self._changed[name] = None
        self._cache.has_unsent.set()


def _waits(gang: JobPods, stage: str) -> bool:
    """Whether a job is in line. One that runs without the annotation is left running."""
    return stage in _IN_LINE or (stage != "Admitted" and not gang.has_started)


def _larger_than_stand_ins(gang: JobPods, pods: list[CachedObject]) -> list[CachedObject]:
    """Finds pods that ask for more than their stand-ins, as when a webhook adds a sidecar."""
    models = {part: known[0].requests for part, known in gang.stand_ins.items() if known}
    return [
        pod
        for pod in pods
        if pod.owned
        and (model := models.get(pod.owned.part))
        and any(amount > model.get(resource, 0) for resource, amount in pod.requests.items())
    ]
