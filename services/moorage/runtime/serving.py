"""Starts one service on an event loop: its gRPC server, its metrics and its heartbeat."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from moorage.access.addresses import split_address
from moorage.access.credentials import Credentials
from moorage.access.interceptor import PUBLIC, AuthInterceptor
from moorage.access.settings import Access, AccessError
from moorage.backoff import Backoff
from moorage.runtime.errors import StartupError
from moorage.runtime.heartbeat import Heartbeat
from moorage.runtime.host import Host, MakeService, Runnable
from moorage.runtime.metrics_port import serve_metrics
from moorage.runtime.rpc import MAX_MESSAGE_BYTES, service_credentials
from moorage.runtime.settings import Role, Settings
from moorage.store.connection import Connection
from moorage.store.errors import StoreError, UnusableStore
from moorage.store.presence import PROTOCOL, Registration

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 2**20

_STORE_PATIENCE = 5.0
_GRACE = 1.0
_SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),
    # Callers ping to see that this service still runs.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
    # By default a watcher that froze or vanished is kept for two hours.
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
)
_EVERY_ADDRESS = ("0.0.0.0", "[::]")


class Running(NamedTuple):
    service: Runnable
    host: Host
    address: str
    metrics_url: str
    task: asyncio.Task[None]
    """Ends only if the service fails."""


@asynccontextmanager
async def serving(role: Role, make: MakeService, settings: Settings) -> AsyncIterator[Running]:
    credentials = read_credentials(settings.access, settings.listen)
    async with AsyncExitStack() as stack:
        service_credentials.set(credentials)
        store = await open_store(settings, stack)
        # A worker's requests hold whole batches.
        limit = MAX_MESSAGE_BYTES if role == "worker" else MAX_REQUEST_BYTES
        options = *_SERVER_OPTIONS, ("grpc.max_receive_message_length", limit)
        public = PUBLIC if role == "queue" else {}
        gates = [AuthInterceptor(credentials.tokens, public)] if credentials.tokens else []
        server = grpc.aio.server(options=options, interceptors=gates)
        host_name, port = _listen(server, settings.listen, credentials)
        reachable = settings.advertise or await _reachable(host_name, store)

        metrics = prometheus_client.CollectorRegistry(auto_describe=False)
        metrics_host, metrics_port = serve_metrics(metrics, settings.metrics_listen, stack)
        metrics_host = reachable if metrics_host in _EVERY_ADDRESS else metrics_host
        metrics_url = f"http://{metrics_host}:{metrics_port}/metrics"
        address = f"{reachable}:{port}"
        identity = Registration(role, secrets.token_hex(6), address, metrics_url, PROTOCOL)
        host = Host(settings, store, server, Heartbeat(store, identity), metrics, stack)
        service = make(host)

        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        for name in service.serves:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        described = *service.serves, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(described, server)
        await server.start()
        stack.push_async_callback(server.stop, _GRACE)
        host.heartbeat.start()
        stack.push_async_callback(host.heartbeat.stop)
        task = asyncio.create_task(host.heartbeat.while_usable(service.run()))
        stack.push_async_callback(cancel, task)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        log.info(
            "%s %s serves at %s:%d, metrics at %s", role, identity.id, host_name, port, metrics_url
        )
        yield Running(service, host, f"{host_name}:{port}", metrics_url, task)


async def cancel(task: asyncio.Task[None]) -> None:
    # A library that is waiting with a time limit can swallow one cancellation.
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=_GRACE)


def read_credentials(access: Access, listen: str) -> Credentials:
    try:
        credentials = Credentials(access, listens=True)
        credentials.check_listening(listen)
    except AccessError as error:
        raise StartupError(str(error)) from None
    return credentials


async def open_store(settings: Settings, stack: AsyncExitStack) -> Connection:
    deadline = time.monotonic() + _STORE_PATIENCE

    def is_final(error: StoreError) -> bool:
        return isinstance(error, UnusableStore) or time.monotonic() > deadline

    try:
        store = Connection(settings.redis, settings.prefix)
        stack.push_async_callback(store.close)
        await Backoff(longest=0.2).retry(store.open, StoreError, is_final)
    except StoreError as error:
        raise StartupError(f"cannot use the store: {error}") from None
    return store


def _listen(server: grpc.aio.Server, address: str, credentials: Credentials) -> tuple[str, int]:
    host, _ = split_address(address)
    tls = credentials.for_server()
    try:
        port = server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        problem = "the port is in use, or the host is not this machine"
        raise StartupError(f"cannot listen on {address}: {problem}") from None
    return host, port


async def _reachable(host: str, store: Connection) -> str:
    """For a service that listens on every address, the one from which it reaches Redis."""
    if host not in _EVERY_ADDRESS:
        return host
    try:
        own = await store.local_host() or "127.0.0.1"
    except StoreError as error:
        raise StartupError(f"cannot use the store: {error}") from None
    return f"[{own}]" if ":" in own else own
