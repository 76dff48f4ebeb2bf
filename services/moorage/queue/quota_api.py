"""The public API for quota, which the leading coordinator answers, but for estimates."""

from functools import partial
from typing import Any

from moorage.objects.errors import InvalidInput
from moorage.queue.decoding import key_for
from moorage.queue.leader_link import LeaderLink
from moorage.runtime.estimator import Estimator, Source
from moorage.runtime.host import Host
from moorage.runtime.rpc import handler
from moorage.v1 import quota_pb2 as pb
from moorage.v1.quota_pb2_grpc import QuotaStub

_MOST_ESTIMATES = 1000


class QuotaApi:
    def __init__(self, host: Host, leader: LeaderLink) -> None:
        self._coordinator, settings = partial(leader.stub, QuotaStub), host.settings
        self.estimator = Estimator(Source(settings.redis, settings.prefix, settings.seed))

    @handler
    async def GetTree(self, request: pb.GetTreeRequest) -> Any:
        return await (await self._coordinator()).GetTree(request)

    @handler
    async def ExplainWorkload(self, request: pb.ExplainWorkloadRequest) -> Any:
        reference = request.workload
        reference.kind = reference.kind or "Workload"
        reference.kind, key = key_for(reference)
        reference.namespace = key.rpartition("/")[0]
        return await (await self._coordinator()).ExplainWorkload(request)

    @handler
    async def ListWaiting(self, request: pb.ListWaitingRequest) -> Any:
        return await (await self._coordinator()).ListWaiting(request)

    @handler
    async def EstimateStarts(self, request: pb.EstimateStartsRequest) -> Any:
        if len(request.workloads) > _MOST_ESTIMATES:
            raise InvalidInput(f"workloads: one call takes {_MOST_ESTIMATES:,} at most")
        for reference in request.workloads:
            reference.kind = reference.kind or "Workload"
        return await self.estimator.estimate(list(map(key_for, request.workloads)))
