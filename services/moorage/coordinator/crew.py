"""The workers and queue services that the leader works with."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from moorage.runtime.heartbeat import Heartbeat
from moorage.runtime.rpc import Channels
from moorage.store.errors import LostLease
from moorage.v1 import internal_pb2 as pb
from moorage.v1.internal_pb2_grpc import DispatcherStub, WorkerStub

log = logging.getLogger(__name__)

_PAUSE = 0.1
# Long enough for a worker to reload. A service that dies is noticed by its heartbeat instead.
_DISPATCH_SECONDS = 120


class Crew:
    """A new membership takes effect once all of its workers have loaded their shards."""

    def __init__(self, heartbeat: Heartbeat, seed: int) -> None:
        self.membership = pb.Membership()
        self.on_change: Callable[[], None] = lambda: None
        self._heartbeat = heartbeat
        self._seed = seed
        self._channels = Channels()
        self._call: Any = None
        self._failures = 0

    def is_complete(self, workers: int = 1) -> bool:
        """Whether a queue service and every member are alive, and there are that many members."""
        alive, members = self._wanted().members, self.membership.members
        enough = len(members) >= max(workers, 1) and bool(self._addresses("queue"))
        return enough and all(member in alive for member in members)

    @contextlib.asynccontextmanager
    async def gathered(self) -> AsyncIterator[None]:
        following = asyncio.create_task(self._follow())
        try:
            yield
        finally:
            following.cancel()
            await asyncio.wait([following])
            self.membership = pb.Membership()
            await self._channels.keep_only(set())

    async def dispatch(self, request: pb.DispatchRequest) -> pb.DispatchResponse | None:
        """None if anyone failed to answer. The next take puts the batch back in the queue."""
        queues = self._addresses("queue")
        address = queues[self._failures % len(queues)]
        request.membership.CopyFrom(self.membership)
        stub = self._channels.stub(address, DispatcherStub)
        self._call = stub.Dispatch(request, timeout=_DISPATCH_SECONDS)
        try:
            response: pb.DispatchResponse = await self._call
            return response
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.FAILED_PRECONDITION:
                raise LostLease("another coordinator leads") from None
            if error.code() is not grpc.StatusCode.ABORTED:
                log.warning("a batch got no shortlists and is taken again: %s", error.details())
                self._failures += 1
                self._heartbeat.beat_now()
                await asyncio.sleep(_PAUSE)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
        finally:
            self._call = None
        return None

    async def _follow(self) -> None:
        loading: asyncio.Task[None] | None = None
        wanted = None
        try:
            while True:
                self._heartbeat.changed.clear()
                if self._call and not self.is_complete():
                    self._call.cancel()
                if wanted != self._wanted():
                    wanted = self._wanted()
                    if loading:
                        loading.cancel()
                    loading = asyncio.create_task(self._admit(wanted))
                await self._channels.keep_only(
                    {service.address for service in self._heartbeat.alive}
                )
                self.on_change()
                await self._heartbeat.changed.wait()
        finally:
            if loading:
                loading.cancel()

    async def _admit(self, membership: pb.Membership) -> None:
        while True:
            stubs = [
                self._channels.stub(member.address, WorkerStub) for member in membership.members
            ]
            try:
                await asyncio.gather(*(stub.Load(membership) for stub in stubs))
                break
            except grpc.aio.AioRpcError as error:
                log.warning("a worker could not load its shard: %s", error.details())
                await asyncio.sleep(5 * _PAUSE)
        if membership.members:
            log.info("the nodes are divided among %d workers", len(membership.members))
        elif self.membership.members:
            log.warning("no worker is alive, so pods wait")
        self.membership = membership
        self.on_change()

    def _wanted(self) -> pb.Membership:
        workers = [service for service in self._heartbeat.alive if service.role == "worker"]
        members = [pb.Member(id=worker.id, address=worker.address) for worker in workers]
        return pb.Membership(members=members, seed=self._seed)

    def _addresses(self, role: str) -> list[str]:
        return [service.address for service in self._heartbeat.alive if service.role == role]
