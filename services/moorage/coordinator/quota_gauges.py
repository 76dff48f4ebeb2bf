"""Lets a scrape, which has a thread of its own, read the leader's quota."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from prometheus_client import CollectorRegistry

from moorage.quota.state import Quota
from moorage.runtime.rpc import Refused
from moorage.telemetry.quota_metrics import QuotaGauges, Sample, samples_of

_REFRESH_SECONDS = 2
_SCRAPE_SECONDS = 10


@contextlib.contextmanager
def quota_gauges(
    registry: CollectorRegistry, quota: Quota, refresh: Callable[[], Awaitable[object]]
) -> Iterator[None]:
    """`refresh` brings the quota up to date, so that a scrape shows every earlier change."""
    loop = asyncio.get_running_loop()

    async def samples() -> list[Sample]:
        # A leader that is stuck in a cycle still has figures worth showing.
        with contextlib.suppress(TimeoutError, Refused):
            async with asyncio.timeout(_REFRESH_SECONDS):
                await refresh()
        return list(samples_of(quota.tree))

    gauges = QuotaGauges(
        lambda: asyncio.run_coroutine_threadsafe(samples(), loop).result(_SCRAPE_SECONDS)
    )
    registry.register(gauges)
    try:
        yield
    finally:
        registry.unregister(gauges)
