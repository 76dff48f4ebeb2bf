"""Leads while it holds the lease, and stands by otherwise."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from grpc import StatusCode
from prometheus_client import Counter

from moorage.coordinator import answers
from moorage.coordinator.cache import CoordinatorCache
from moorage.coordinator.cycles import Hold
from moorage.coordinator.inspection import CoordinatorInspection
from moorage.coordinator.leader import Leader
from moorage.coordinator.metrics import Telemetry
from moorage.coordinator.quarantine import Quarantine
from moorage.coordinator.quota_answers import QuotaAnswers
from moorage.coordinator.worker_pool import WorkerPool
from moorage.framework.outcomes import own_error
from moorage.runtime.host import Host
from moorage.runtime.inspection import INSPECTION
from moorage.runtime.questions import ask_about_stored
from moorage.runtime.rpc import Refused, handler
from moorage.scheduler.state import culprit
from moorage.store import presence
from moorage.store.errors import StoreError, UnusableStore
from moorage.store.reading import read
from moorage.v1 import internal_pb2 as pb
from moorage.v1 import scheduler_pb2 as public
from moorage.v1.internal_pb2_grpc import add_CoordinatorServicer_to_server
from moorage.v1.quota_pb2_grpc import add_QuotaServicer_to_server

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_POLL = 0.2
_AFTER_AN_ERROR = 1.0


class CoordinatorService:
    serves: tuple[str, ...] = ("moorage.v1.Coordinator", "moorage.v1.Quota", INSPECTION)

    def __init__(self, host: Host) -> None:
        self._host = host
        self._workers = WorkerPool(host.heartbeat, host.settings.seed)
        self._telemetry = Telemetry(host)
        self._quarantine = Quarantine()
        self._reloads = Counter(
            "moorage_coordinator_reloads",
            "Reloads of the store: `store` after a fault of Redis or the lease, `error` for a bug.",
            ["cause"],
            registry=host.metrics,
        )
        for cause in ("store", "error"):
            self._reloads.labels(cause)
        self._lease = ""
        self._next_lease = secrets.token_hex(16)
        """Kept until it has led, since it may have been granted in a reply that was lost."""
        self._cache: CoordinatorCache | None = None
        """Once it has loaded."""
        self.leader: Leader | None = None
        CoordinatorInspection(host, lambda: self._cache, lambda: self.leader)
        quota = QuotaAnswers(self._between_cycles)
        add_QuotaServicer_to_server(quota, host.server)  # type: ignore[arg-type]
        add_CoordinatorServicer_to_server(self, host.server)  # type: ignore[arg-type]

    async def run(self) -> None:
        problem = ""
        while True:
            try:
                await self._serve_a_term()
            except UnusableStore:
                raise
            except StoreError as error:
                if self._cache or str(error) != problem:
                    log.warning("reloading: %s", error)
                self._reloads.labels("store").inc()
                problem, pause = str(error), _POLL
            except Exception as error:
                if self._host.settings.stepped:
                    raise
                log.exception("reloading after an error in Moorage itself")
                self._reloads.labels("error").inc()
                if self._cache and (suspect := self._cache.state.in_hand):
                    self._quarantine.note(culprit(suspect), own_error(error))
                pause = _AFTER_AN_ERROR
            # Whatever was under way, a reload and a new lease make its outcome irrelevant. If the
            # reload outlasts the old lease, a standby takes over.
            self._cache, self._host.heartbeat.lease = None, ""
            if self._workers.is_cut_off:
                self._workers.is_cut_off, pause = False, 2 * presence.LIFETIME
            await asyncio.sleep(pause)

    async def _serve_a_term(self) -> None:
        host, heartbeat = self._host, self._host.heartbeat
        cache = CoordinatorCache(host.store, host.settings.seed)
        await cache.load()
        self._cache = cache
        lease, address, epoch = self._next_lease, heartbeat.service.address, cache.position.epoch
        while not await presence.acquire(host.store, lease, self._lease, address, epoch):
            await asyncio.sleep(_POLL)
            await cache.catch_up()
            await cache.forget_buried()
            cache.cluster.sweep()
        self._lease = heartbeat.lease = lease
        self._next_lease = secrets.token_hex(16)
        await cache.forget_buried()
        log.info(
            "leading, with %d nodes and %d pods on them",
            len(cache.cluster.nodes),
            len(cache.cluster.pods),
        )
        self.leader = Leader(host, cache, lease, self._workers, self._telemetry, self._quarantine)
        async with self._workers.gathered():
            try:
                await self.leader.run()
            finally:
                # At once, since nobody would answer a job that was submitted from now on.
                self.leader = None

    @handler
    async def Sync(self, request: public.SyncRequest) -> public.SyncResponse:
        async def sync(leader: Leader) -> public.SyncResponse:
            await leader.cycles.sync()
            response = public.SyncResponse()
            for each in leader.cache.state.controllers.stuck() if request.list_stuck else ():
                namespace, _, name = each.key.partition("/")
                controller = public.Reference(kind=each.kind, namespace=namespace, name=name)
                response.stuck.add(controller=controller, reason=each.reason, message=each.message)
            return response

        return await self._between_cycles(sync)

    @handler
    async def Explain(self, request: pb.JudgeRequest) -> public.ExplainResponse:
        if request.owner.kind:
            await self._prefer_waiting_pod(request)
        return await self._from_cache(
            lambda cache: answers.explanation(cache, request, time.time())
        )

    async def _prefer_waiting_pod(self, request: pb.JudgeRequest) -> None:
        """Turns to a controller's pod that waits, whose volumes and node no template has."""
        key = await self._from_cache(lambda cache: answers.waiting_pod_of(cache.state, request))
        if key and (pod := (await read(self._host.store, [("Pod", key)])).pods.get(key)):
            request.ClearField("owner")
            request.ClearField("membership")
            ask_about_stored(pod, request)

    @handler
    async def ListUsage(self, request: public.ListUsageRequest) -> public.ListUsageResponse:
        return await self._from_cache(
            lambda cache: answers.usage(cache.cluster, request.page_token)
        )

    @handler
    async def AwaitWorkers(self, request: pb.AwaitWorkersRequest) -> pb.AwaitWorkersResponse:
        while not (self.leader and self._workers.is_complete(request.count)):
            self._host.heartbeat.beat_now()
            await asyncio.sleep(0.01)
        return pb.AwaitWorkersResponse()

    @handler
    async def Pause(self, request: pb.PauseRequest) -> pb.PauseResponse:
        async def pause(leader: Leader) -> None:
            leader.cycles.hold = Hold.ALL_BUT_ARRIVALS if request.try_arrivals else Hold.ALL
            leader.cache.state.binds_claims = request.try_arrivals

        await self._between_cycles(pause, stepped_only=True)
        return pb.PauseResponse()

    @handler
    async def Settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        async def settle(leader: Leader) -> pb.SettleResponse:
            leader.cache.state.binds_claims = True
            if request.retry_all:
                leader.cache.state.waiting.wake_parked("ForceActivate")
            await leader.cycles.settle()
            return pb.SettleResponse(revision=leader.cache.position.revision)

        return await self._between_cycles(settle, stepped_only=True)

    @handler
    async def GetTimeline(self, request: pb.GetTimelineRequest) -> pb.GetTimelineResponse:
        return pb.GetTimelineResponse(slices=self._telemetry.timeline.since(request.since))

    async def _from_cache(self, answer: Callable[[CoordinatorCache], Answer]) -> Answer:
        async def job(leader: Leader) -> Answer:
            await leader.cache.catch_up()
            return answer(leader.cache)

        return await self._between_cycles(job)

    async def _between_cycles(
        self, job: Callable[[Leader], Awaitable[Answer]], stepped_only: bool = False
    ) -> Answer:
        if stepped_only and not self._host.settings.stepped:
            raise Refused(StatusCode.FAILED_PRECONDITION, "this coordinator is not stepped")
        if self.leader is None:
            raise Refused(StatusCode.UNAVAILABLE, "this coordinator does not lead")
        return await self.leader.submit(job)
