"""Which services run, how the store is, and what is missing for pods to be placed."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence

import grpc

from moorage.runtime.rpc import Channels
from moorage.store import health, log, presence
from moorage.store.connection import Connection
from moorage.store.errors import StoreError
from moorage.store.log import Position
from moorage.store.mirror import read_mirror
from moorage.store.presence import Registration
from moorage.v1 import maintenance_pb2 as pb
from moorage.v1.inspection_pb2 import DescribeRequest, DescribeResponse
from moorage.v1.inspection_pb2_grpc import InspectionStub

_PATIENCE = 3.0
_FULL = 0.99
"""Redis refuses a write once it is past its limit, and then frees a little of its buffers."""


async def status(
    store: Connection, services: Sequence[Registration], channels: Channels
) -> pb.GetStatusResponse:
    response = pb.GetStatusResponse()
    # Before the store is read, so that no copy can be ahead of it.
    copies = await asyncio.gather(*(_describe(service, channels) for service in services))
    try:
        async with asyncio.timeout(_PATIENCE):
            head, leader = await _read_store(store, response)
    except (StoreError, TimeoutError) as error:
        cause = str(error).removeprefix("Redis: ") or f"nothing for {_PATIENCE:g} s"
        problem = f"Redis does not answer, so nothing is stored or placed ({cause})"
        response, head, leader = pb.GetStatusResponse(problems=[problem]), None, None
    for service, copy in zip(services, copies, strict=True):
        shown = response.services.add(role=service.role, id=service.id, address=service.address)
        shown.state = _state(service, copy, head, leader)
        if copy and copy.loaded:
            shown.nodes = copy.nodes
            if head and head.epoch == copy.epoch:
                shown.lag = head.revision - copy.revision
    if head:
        response.problems.extend(_problems(response))
    return response


async def _describe(service: Registration, channels: Channels) -> DescribeResponse | None:
    if service.role == "queue":
        return DescribeResponse()
    try:
        stub = channels.stub(service.address, InspectionStub)
        copy: DescribeResponse = await stub.Describe(DescribeRequest(), timeout=_PATIENCE)
    except grpc.aio.AioRpcError:
        return None
    return copy


async def _read_store(
    store: Connection, response: pb.GetStatusResponse
) -> tuple[Position, str | None]:
    head, contents = await log.head(store), await health.contents(store)
    sizes: Counter[str] = Counter()
    for queue, size in contents.queues.items():
        sizes[queue.shown_as] += size
    shown = response.store
    shown.revision, shown.nodes, shown.pods = head.revision, contents.nodes, contents.pods
    shown.queues.update(sizes)
    if redis := await health.health(store):
        shown.redis.CopyFrom(pb.RedisStatus(**redis._asdict()))
    if mirror := await read_mirror(store):
        is_renewed = await presence.leader(store, presence.BRIDGES) == mirror.term
        response.bridge.leads = is_renewed and mirror.epoch == head.epoch
        # A copy that no bridge follows falls behind the cluster.
        response.bridge.synced = response.bridge.leads and mirror.is_open
    return head, await presence.leader(store)


def _state(
    service: Registration, copy: DescribeResponse | None, head: Position | None, leader: str | None
) -> str:
    if copy is None:
        return "unreachable"
    if head is None:
        return "waiting"
    if service.role == "queue":
        return "serving"
    if service.role == "worker":
        # Only a leader gives out shards.
        return "serving" if copy.loaded else "loading" if leader else "waiting"
    if not copy.loaded:
        return "loading"
    return "leading" if service.address == leader else "standby"


def _problems(status: pb.GetStatusResponse) -> Iterator[str]:
    states = {
        role: {service.state for service in status.services if service.role == role}
        for role in ("coordinator", "worker")
    }
    if not states["coordinator"]:
        yield "No coordinator is running, so pods wait. Start one with `moorage coordinator`"
    elif "leading" not in states["coordinator"]:
        yield "No coordinator leads yet, so pods wait"
    if not states["worker"]:
        yield "No worker is running, so pods wait. Start one with `moorage worker`"
    elif "loading" in states["worker"] and "serving" not in states["worker"]:
        yield "No worker has loaded its shard yet, so pods wait"
    for service in status.services:
        if service.role == "worker" and service.state == "unreachable":
            yield f"Worker {service.id} does not answer at {service.address}, so it gets no shard"
    redis = status.store.redis
    if redis.max_bytes and redis.used_bytes >= _FULL * redis.max_bytes:
        yield (
            "Redis is full, so new objects are refused and controllers make no pods. "
            "Delete objects or raise its maxmemory"
        )
    if status.HasField("bridge") and not status.bridge.leads:
        yield (
            "No bridge leads, so no pod is bound in the cluster. Either none runs, or none can "
            "read from the API server. See their logs, or start one with `moorage bridge`"
        )
    elif status.HasField("bridge") and not status.bridge.synced:
        yield "The bridge is still copying the cluster, so pods wait"
