"""Takes bind requests from the store, carries each out, and reports its result."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Collection

from moorage.bridge.binding import PodBinder
from moorage.bridge.binding_cycle import BindingCycle, find_pod
from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.claim_writes import ClaimWriter
from moorage.bridge.devices import DeviceBinder
from moorage.bridge.errors import BindingAborted
from moorage.bridge.eviction import Evictor
from moorage.bridge.gathering import gather_all
from moorage.bridge.job_writes import JobWriter
from moorage.bridge.jobs import Outputs, QueuedJobs
from moorage.bridge.metrics import BridgeMetrics
from moorage.bridge.pod_flavors import PodFlavors
from moorage.bridge.queue_client import QueueClient
from moorage.bridge.reader import Reader
from moorage.bridge.status_updater import StatusUpdater
from moorage.bridge.suspension import Suspender
from moorage.bridge.trimming import SchedulingStatus
from moorage.bridge.volumes import VolumeBinder
from moorage.bridge.writer import WRITE_SECONDS, Writer
from moorage.client.operations import MAX_CALL_OBJECTS
from moorage.objects.suspension import additions_in
from moorage.v1 import mirror_pb2 as pb

log = logging.getLogger(__name__)

_GATHERING_SECONDS = 0.05
# A bind request may come again while its report is on the way, and must not be carried out twice.
_MEMORY_SECONDS = 120
_LONGEST_MESSAGE = 2000


async def decline_all(queue: QueueClient) -> None:
    """Reports every bind request as not bound, even those that an earlier bridge left.

    A dry run uses this, because it must hold no room.
    """
    async for response in queue.follow():
        await _send(
            queue,
            [
                pb.BindResult(request_id=each.id, message="dry run")
                for each in response.bind_requests
            ],
        )


async def _send(queue: QueueClient, results: list[pb.BindResult]) -> None:
    for start in range(0, len(results), MAX_CALL_OBJECTS):
        some = results[start : start + MAX_CALL_OBJECTS]
        await queue.call("Report", pb.ReportRequest(term=queue.term, results=some))


class BindRequestRunner:
    """Runs one binding cycle for each bind request: evict, bind volumes and devices, bind pods."""

    def __init__(
        self,
        cache: InformerCache,
        queue: QueueClient,
        reader: Reader,
        writer: Writer,
        status_updater: StatusUpdater,
        metrics: BridgeMetrics,
        jobs: QueuedJobs,
        writable: Collection[str] | None,
        schedulers: Collection[str],
    ) -> None:
        """`writable` has the kinds that the bridge may update, or is None if Kueue runs."""
        self._cache, self._queue, self._metrics = cache, queue, metrics
        self._status_updater = status_updater
        self._binder = PodBinder(cache, reader, writer, status_updater)
        self._flavors = PodFlavors(reader, writer, status_updater, "Pod" in (writable or ()))
        suspender, self._jobs = Suspender(cache, reader, writer), jobs
        self._job_writer = JobWriter(cache, jobs, suspender, status_updater, writable)
        self._evictor = Evictor(cache, writer, status_updater, self._job_writer)
        self._volumes = VolumeBinder(cache, writer)
        self._devices = DeviceBinder(cache, ClaimWriter(cache, reader, writer), schedulers)
        self._tasks = asyncio.TaskGroup()
        self._unreported: dict[str, asyncio.Task[None]] = {}
        self._reported: OrderedDict[str, float] = OrderedDict()
        self._cycles: dict[CachedObject, BindingCycle] = {}
        """By pod."""
        self._results: list[pb.BindResult] = []
        self._has_results = asyncio.Event()
        self._inherited_doubt = 0.0
        """Until then, an earlier term's Bindings may still take effect."""
        metrics.bind_requests.set_function(lambda: len(self._unreported))

    async def run(self, earlier_term_ended: float | None) -> None:
        """Carries out bind requests until it is cancelled.

        It needs `earlier_term_ended` because that term's last Bindings may still take effect.
        """
        if earlier_term_ended is not None:
            self._inherited_doubt = earlier_term_ended + WRITE_SECONDS
        async with self._tasks:
            for work in (self._report(), self._flavors.queue.run(), self._job_writer.queue.run()):
                self._tasks.create_task(work)
            waits = self._status_updater.waits
            self._jobs.begin(Outputs(self._job_writer.write, self._flavors.show, waits))
            async for response in self._queue.follow():
                self._take(response)

    def _take(self, response: pb.FollowResponse) -> None:
        for request in response.bind_requests:
            if request.id not in self._unreported and request.id not in self._reported:
                cycle = BindingCycle(request, self._cache)
                if time.monotonic() < self._inherited_doubt:
                    cycle.in_doubt_until = self._inherited_doubt
                self._jobs.note_placed(cycle.pods)
                self._cycles.update(dict.fromkeys(cycle.pods, cycle))
                self._unreported[cycle.id] = self._tasks.create_task(self._run_cycle(cycle))
        for failure in response.failures:
            pod = find_pod(self._cache, failure.pod)
            if pod and not pod.node and pod not in self._cycles:
                status = SchedulingStatus(failure.reason, failure.message)
                self._jobs.note_failure(pod, status, additions := additions_in(failure.additions))
                if not pod.is_stand_in:
                    self._flavors.show(pod, status, additions)

    async def _run_cycle(self, cycle: BindingCycle) -> None:
        problem = ""
        with self._volumes.assuming(cycle) as assumed:
            try:
                await self._devices.deallocate_stranded(cycle, self._cycles)
                await self._abort_unbound_victims(cycle)
                await self._evictor.evict_victims(cycle)
                await self._volumes.bind(cycle, assumed)
                await self._prepare_pods(cycle)
                await self._devices.allocate(cycle)
                await self._binder.bind(cycle)
                await self._job_writer.resume(cycle)
            except BindingAborted as error:
                problem = str(error)[:_LONGEST_MESSAGE]
                log.info("a placement was not carried out: %s", problem)
                await self._binder.resolve(cycle)
                await self._devices.undo(cycle)
        unbound = cycle.unbound
        for pod in cycle.pods:
            if self._cycles.get(pod) is cycle:
                del self._cycles[pod]
        for pod in unbound:
            self._cache.assume(pod, "")
        self._jobs.note_bound(pod for pod in cycle.pods if pod not in unbound)
        bound = [pod.trimmed.uid for pod in cycle.pods if pod not in unbound]
        are_bound = [pod not in unbound for pod in cycle.pods if not pod.is_stand_in]
        self._metrics.bound.inc(are_bound.count(True))
        self._metrics.not_bound.inc(are_bound.count(False))
        self._results.append(pb.BindResult(request_id=cycle.id, bound=bound, message=problem))
        self._has_results.set()

    async def _prepare_pods(self, cycle: BindingCycle) -> None:
        pods = [pod for pod in cycle.unbound if not pod.is_stand_in]
        if pods := [p for p in pods if cycle.additions[p] or p.trimmed.has_admission_gate]:
            cycle.require_viable()
            await gather_all(self._flavors.prepare(pod, cycle.additions[pod]) for pod in pods)

    async def _abort_unbound_victims(self, cycle: BindingCycle) -> None:
        """Aborts the cycles that are still binding this one's victims, and waits for them.

        A victim that is kept from being bound need not be deleted.
        """
        earlier = []
        for pod, node, preemptor, _ in cycle.victims:
            if (other := self._cycles.get(pod)) and other.pods[pod] == node:
                other.abort(f"preempted by {preemptor}" if preemptor else "it lost its quota")
                earlier.append(self._unreported[other.id])
        if earlier:
            await asyncio.wait(earlier)

    async def _report(self) -> None:
        while True:
            await self._has_results.wait()
            results, self._results = self._results, []
            self._has_results.clear()
            await _send(self._queue, results)
            now = time.monotonic()
            for result in results:
                del self._unreported[result.request_id]
                self._reported[result.request_id] = now
            while next(iter(self._reported.values())) < now - _MEMORY_SECONDS:
                self._reported.popitem(last=False)
            await asyncio.sleep(_GATHERING_SECONDS)
