"""Runs one service as the whole of a process."""

import asyncio
import gc
import importlib
import logging
import signal
from collections.abc import Callable
from typing import get_args

import uvloop

from moorage.cluster.kernel import load_kernels
from moorage.runtime.errors import StartupError
from moorage.runtime.host import MakeService
from moorage.runtime.serving import serving
from moorage.runtime.settings import Role, Settings
from moorage.store.errors import UnusableStore

log = logging.getLogger(__name__)

# Scheduling makes millions of short-lived objects and next to no cycles.
_GC_THRESHOLDS = (100_000, 20, 100)


def service_of(role: Role) -> MakeService:
    make: MakeService = importlib.import_module(f"moorage.{role}.service").Service
    return make


def preload() -> None:
    """Loads what any service needs. It opens no channel and starts no thread, so a fork is safe."""
    for role in get_args(Role):
        service_of(role)
    load_kernels()


def run(role: Role, settings: Settings, ready: Callable[[str, str], None] | None = None) -> None:
    """Returns after SIGTERM or SIGINT. `ready` gets the gRPC address and the metrics' URL."""
    logging.basicConfig(
        level=settings.log_level.upper(),
        format=f"%(asctime)s %(levelname)s {role}: %(message)s",
        force=True,
    )
    make = service_of(role)
    if role != "queue":
        load_kernels()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    uvloop.run(_run(role, make, settings, ready))


async def _run(
    role: Role, make: MakeService, settings: Settings, ready: Callable[[str, str], None] | None
) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopped.set)
    async with serving(role, make, settings) as running:
        running.task.add_done_callback(lambda _: stopped.set())
        if ready:
            ready(running.address, running.metrics_url)
        await stopped.wait()
        if running.task.done():
            try:
                running.task.result()
            except UnusableStore as error:
                raise StartupError(f"cannot use the store: {error}") from None
    log.info("stopped")
