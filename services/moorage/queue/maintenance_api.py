"""The public API for operators. protos/moorage/v1/maintenance.proto says what it promises."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
import msgspec

from moorage.queue.export import export
from moorage.queue.overuse import audit_devices, audit_nodes, audit_quota
from moorage.queue.status import status
from moorage.runtime.host import Host
from moorage.runtime.rpc import Channels, answering, handler
from moorage.store import health
from moorage.store.audit import audit_objects, audit_pods
from moorage.store.presence import Registration
from moorage.v1 import maintenance_pb2 as pb
from moorage.v1.inspection_pb2_grpc import InspectionStub

_STORE = "store"
_SECONDS_A_STEP = 30.0


class MaintenanceApi:
    def __init__(self, host: Host) -> None:
        self.services = Channels()
        self._store = host.store
        self._heartbeat = host.heartbeat

    @handler
    async def GetStatus(self, _: pb.GetStatusRequest) -> pb.GetStatusResponse:
        # The heartbeat's list is there even if Redis is not.
        alive = self._heartbeat.alive
        await self._close_others(alive)
        return await status(self._store, alive, self.services)

    async def Check(self, _: pb.CheckRequest, context: Any) -> AsyncIterator[pb.CheckResponse]:
        async with answering(context):
            async for response in self._check_store():
                yield response
            alive = await health.services(self._store)
            await self._close_others(alive)
            for service in alive:
                if service.role != "queue":
                    async for response in self._check_service(service):
                        response.part = f"{service.role} {service.id}"
                        yield response

    async def Export(self, _: pb.ExportRequest, context: Any) -> AsyncIterator[pb.ExportResponse]:
        async with answering(context):
            async for response in export(self._store):
                yield response

    async def _check_store(self) -> AsyncIterator[pb.CheckResponse]:
        try:
            for audit in (audit_pods, audit_objects, audit_nodes, audit_devices, audit_quota):
                async for step in audit(self._store):
                    yield pb.CheckResponse(part=_STORE, **step._asdict())
        except msgspec.DecodeError:
            yield pb.CheckResponse(part=_STORE, incomplete="an object cannot be read")

    async def _check_service(self, service: Registration) -> AsyncIterator[pb.CheckResponse]:
        stub = self.services.stub(service.address, InspectionStub)
        call = stub.Check(pb.CheckRequest())
        try:
            while True:
                async with asyncio.timeout(_SECONDS_A_STEP):
                    response = await call.read()
                if not response:
                    return
                yield response
        except TimeoutError:
            yield pb.CheckResponse(incomplete=f"it said nothing for {_SECONDS_A_STEP:g} s")
        except grpc.aio.AioRpcError as error:
            yield pb.CheckResponse(incomplete=error.details() or error.code().name)
        finally:
            call.cancel()

    async def _close_others(self, alive: list[Registration]) -> None:
        known = {*alive, *self._heartbeat.alive}
        await self.services.keep_only({service.address for service in known})
