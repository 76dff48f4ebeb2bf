"""Runs one service as the whole of a process."""

import asyncio
import ctypes
import gc
import importlib
import logging
import platform
import signal
from collections.abc import Callable
from typing import get_args

import uvloop

from moorage.cluster.kernel import load_kernels
from moorage.framework.meter import meter_every_plugin
from moorage.runtime.errors import StartupError
from moorage.runtime.garbage import collect_garbage
from moorage.runtime.host import MakeService
from moorage.runtime.serving import serving
from moorage.runtime.settings import Role, Settings
from moorage.store.errors import UnusableStore

log = logging.getLogger(__name__)

# Scheduling makes millions of short-lived objects and next to no cycles. Only young objects are
# collected by count, in pauses of a few milliseconds; `collect_garbage` sees to the others.
_GC_THRESHOLDS = (20_000, 2**30, 2**30)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _KEPT_BYTES = -1, -3, 16 * 2**20


def service_of(role: Role) -> MakeService:
    module = importlib.import_module(f"moorage.{role}.service")
    make: MakeService = getattr(module, f"{role.title()}Service")
    return make


def preload() -> None:
    """Loads what any service needs. It opens no channel and starts no thread, so a fork is safe."""
    for role in get_args(Role):
        service_of(role)
    load_kernels()


def run(role: Role, settings: Settings, ready: Callable[[str, str], None] | None = None) -> None:
    """Returns after SIGTERM or SIGINT. `ready` gets the gRPC address and the metrics' URL."""
    make = service_of(role)
    if settings.plugin_cpu:
        meter_every_plugin()
    set_up_process(role, settings.log_level)
    uvloop.run(_run(role, make, settings, ready))


def set_up_process(name: str, log_level: str) -> None:
    """Sets up logging, kernels and memory. Call it once the process has imported what it needs."""
    logging.basicConfig(
        level=log_level.upper(),
        format=f"%(asctime)s %(levelname)s {name}: %(message)s",
        force=True,
    )
    gc.set_threshold(*_GC_THRESHOLDS)
    if name != "queue":
        load_kernels()
    _keep_freed_memory()
    gc.freeze()


def _keep_freed_memory() -> None:
    """Each pod makes and frees arrays as long as a shard. By default glibc gives their memory back
    to the system each time, and the page faults then cost more than the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, _KEPT_BYTES)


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
        collecting = asyncio.create_task(collect_garbage())
        await stopped.wait()
        collecting.cancel()
        if running.task.done():
            try:
                running.task.result()
            except UnusableStore as error:
                raise StartupError(f"cannot use the store: {error}") from None
    log.info("stopped")
