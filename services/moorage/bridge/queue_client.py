"""The bridge's calls to the queue service, and the term under which it makes them."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any

import grpc
from google.protobuf.message import Message
from grpc import StatusCode

from moorage.backoff import Backoff
from moorage.bridge.errors import LeadershipLost, StoreOutOfMemory
from moorage.client.errors import Unavailable, translate
from moorage.runtime.rpc import Channels
from moorage.v1 import mirror_pb2 as pb
from moorage.v1.mirror_pb2_grpc import MirrorStub
from moorage.v1.scheduler_pb2 import ApplyRequest
from moorage.v1.scheduler_pb2_grpc import SchedulerStub

log = logging.getLogger(__name__)

STARTUP_SECONDS = 30.0
_CALL_SECONDS = 60.0
_LEAD_SECONDS = 5.0
_RENEWAL_SECONDS = 1.0
_PERMANENT_CODES = (
    StatusCode.FAILED_PRECONDITION,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.PERMISSION_DENIED,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNIMPLEMENTED,
)


class QueueClient:
    """Calls the queue service under one term.

    A call is repeated until it succeeds, or raises LeadershipLost or ClientError.
    """

    def __init__(self, channels: Channels, server: str) -> None:
        self._channels, self._server = channels, server
        self.term = pb.Term(id=secrets.token_hex(12))
        self._renewal = pb.LeadRequest(term=self.term, renew=True)
        self._expiry = 0.0
        self._renewed = asyncio.Event()

    async def check(self) -> None:
        """Raises ClientError unless the queue service answers soon and accepts the credentials."""
        deadline = time.monotonic() + STARTUP_SECONDS
        with contextlib.suppress(LeadershipLost):
            await self.call("Lead", self._renewal, _LEAD_SECONDS, deadline=deadline)

    async def try_to_lead(self, request: pb.LeadRequest) -> pb.LeadResponse:
        request.term.CopyFrom(self.term)
        asked = time.monotonic()
        response: pb.LeadResponse = await self.call("Lead", request, _LEAD_SECONDS)
        if response.leads:
            self._expiry = asked + response.seconds
            self._renewed.set()
        return response

    async def keep_leading(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_SECONDS)
            await self.try_to_lead(self._renewal)

    @property
    def leads(self) -> bool:
        """Whether the term still lasts.

        It goes by this process's own clock, so it is also right after a freeze or a partition.
        """
        return time.monotonic() < self._expiry

    async def renewal(self) -> None:
        self._renewed.clear()
        await self._renewed.wait()

    async def resign(self) -> None:
        with contextlib.suppress(grpc.aio.AioRpcError):
            await self._stub().Resign(self.term, timeout=_RENEWAL_SECONDS)

    async def configure(self, configuration: str) -> None:
        request = ApplyRequest(manifests=[configuration])
        for warning in (await self.call("Apply", request, service=SchedulerStub)).warnings:
            log.warning("%s", warning)

    async def inventory(self, kind: str) -> AsyncGenerator[str]:
        request = pb.InventoryRequest(term=self.term, kind=kind)
        while True:
            page: pb.InventoryResponse = await self.call("Inventory", request)
            for key in page.keys:
                yield key
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def stores_any(self, kinds: Iterable[str]) -> bool:
        for kind in kinds:
            async with contextlib.aclosing(self.inventory(kind)) as keys:
                if await anext(keys, None):
                    return True
        return False

    async def follow(self) -> AsyncIterator[pb.FollowResponse]:
        backoff = Backoff("follow the queue service")
        while True:
            call = self._stub().Follow(self.term)
            try:
                async for response in call:
                    yield response
                    backoff.reset()
                await backoff.wait("it ended the stream")
            except grpc.aio.AioRpcError as error:
                await backoff.wait(self._transient_error(error))
            finally:
                call.cancel()

    async def call(
        self,
        method: str,
        request: Message,
        seconds: float = _CALL_SECONDS,
        service: Callable[[Any], Any] = MirrorStub,
        deadline: float = float("inf"),
    ) -> Any:
        async def attempt() -> Any:
            try:
                return await getattr(self._stub(service), method)(request, timeout=seconds)
            except grpc.aio.AioRpcError as error:
                if method == "Put" and error.code() is StatusCode.RESOURCE_EXHAUSTED:
                    raise StoreOutOfMemory(error.details()) from None
                raise self._transient_error(error) from None

        backoff = Backoff(f"call {method}")
        return await backoff.retry(attempt, Unavailable, lambda _: time.monotonic() > deadline)

    def _stub(self, service: Callable[[Any], Any] = MirrorStub) -> Any:
        return self._channels.stub(self._server, service)

    def _transient_error(self, error: grpc.aio.AioRpcError) -> Unavailable:
        """Translates an error that is worth a retry. Raises any other."""
        if error.code() is StatusCode.ABORTED:
            self._expiry = 0.0
            raise LeadershipLost(error.details()) from None
        problem = translate(error, self._server)
        if error.code() in _PERMANENT_CODES:
            raise problem from None
        return Unavailable(str(problem))
