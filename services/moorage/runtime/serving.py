"""Starts one service on an event loop: its gRPC server, its metrics and its heartbeat."""

import asyncio
import logging
import secrets
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from moorage.runtime.errors import StartupError
from moorage.runtime.heartbeat import Heartbeat
from moorage.runtime.host import Host, MakeService, Runnable
from moorage.runtime.settings import Role, Settings
from moorage.store.connection import Connection
from moorage.store.errors import StoreError, UnusableStore
from moorage.store.presence import Service

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 2**20

_STORE_PATIENCE = 5.0
_GRACE = 1.0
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
    async with AsyncExitStack() as stack:
        store = await _open_store(settings, stack)
        # A worker's requests hold whole batches, whose size the public limits already bound.
        limit = MAX_REQUEST_BYTES if role == "queue" else -1
        options = ("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limit)
        server = grpc.aio.server(options=options)
        host_name, port = _listen(server, settings.listen)
        reachable = settings.advertise or _reachable(host_name, settings.redis)

        metrics = prometheus_client.CollectorRegistry(auto_describe=False)
        metrics_url = _serve_metrics(metrics, settings.metrics_listen, reachable, stack)
        identity = Service(role, secrets.token_hex(6), f"{reachable}:{port}", metrics_url)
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
        task = asyncio.create_task(service.run())
        stack.push_async_callback(_cancel, task)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        log.info(
            "%s %s serves at %s:%d, metrics at %s", role, identity.id, host_name, port, metrics_url
        )
        yield Running(service, host, f"{host_name}:{port}", metrics_url, task)


async def _cancel(task: asyncio.Task[None]) -> None:
    # A library that is waiting with a time limit can swallow one cancellation.
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=_GRACE)


async def _open_store(settings: Settings, stack: AsyncExitStack) -> Connection:
    deadline = asyncio.get_running_loop().time() + _STORE_PATIENCE
    try:
        store = Connection(settings.redis, settings.prefix)
        stack.push_async_callback(store.close)
        while True:
            try:
                await store.open()
                return store
            except StoreError as error:
                if isinstance(error, UnusableStore) or asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(0.1)
    except StoreError as error:
        raise StartupError(f"cannot use the store: {error}") from None


def _split(address: str, flag: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise StartupError(f"{flag} {address!r} is not HOST:PORT")
    return host, int(port)


def _listen(server: grpc.aio.Server, address: str) -> tuple[str, int]:
    host, _ = _split(address, "--listen")
    try:
        return host, server.add_insecure_port(address)
    except RuntimeError:
        problem = "the port is in use, or the host is not this machine"
        raise StartupError(f"cannot listen on {address}: {problem}") from None


def _reachable(host: str, redis_url: str) -> str:
    """For a service that listens on every address, the one from which it reaches Redis."""
    if host not in _EVERY_ADDRESS:
        return host
    store = urlsplit(redis_url)
    if not store.hostname:
        return "127.0.0.1"
    with socket.create_connection((store.hostname, store.port or 6379), _STORE_PATIENCE) as link:
        own = link.getsockname()[0]
    return f"[{own}]" if ":" in own else str(own)


def _serve_metrics(
    registry: prometheus_client.CollectorRegistry,
    address: str,
    reachable: str,
    stack: AsyncExitStack,
) -> str:
    host, port = _split(address, "--metrics-listen")
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.ProcessCollector(registry=registry)
    try:
        server, _ = prometheus_client.start_http_server(port, host.strip("[]"), registry)
    except OSError as error:
        raise StartupError(f"cannot serve metrics on {address}: {error.strerror}") from None

    def stop() -> None:
        server.shutdown()
        server.server_close()

    # Shutting down waits for the server's next poll, which need not hold up the service's stop.
    stack.callback(threading.Thread(target=stop, daemon=True).start)
    return f"http://{reachable if host in _EVERY_ADDRESS else host}:{server.server_port}/metrics"
