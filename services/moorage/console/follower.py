"""Keeps the console's copy up to date, and knows what is wrong when it cannot."""

import asyncio
import gc
import logging
import time
from collections.abc import Sequence

from moorage.console.cache import ConsoleCache
from moorage.console.settings import ConsoleSettings
from moorage.store import health, keys, presence
from moorage.store.connection import Connection
from moorage.store.errors import LogGap, StoreError
from moorage.store.presence import Registration

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
UNWATCHED_SECONDS = 600.0
"""After this long without a request, a console that runs on demand drops its copy."""


class Follower:
    """Follows the store's log. It takes no lease and does not register, so no service knows it."""

    def __init__(
        self, store: Connection, settings: ConsoleSettings, files: Sequence[str] = ()
    ) -> None:
        """With `files`, the store holds what they describe, and never changes."""
        self.store, self.files = store, files
        self.cache: ConsoleCache | None = None
        """Once it has loaded. It stays while the store is away, and while a new one loads."""
        self.outage = ""
        """Why the copy may be stale."""
        self.services: list[Registration] = []
        self.leader: str | None = None
        self.has_bridge = False
        self._settings = settings
        self._loading: tuple[ConsoleCache, int] | None = None
        self._asked, self._asked_at = asyncio.Event(), 0.0

    @property
    def progress(self) -> float:
        """The share of the pods that the load under way has read."""
        if self._loading is None:
            return 0.0
        cache, pods = self._loading
        return min(len(cache.state.pod_keys) / max(pods, 1), 1.0)

    def note_request(self) -> None:
        self._asked_at = time.monotonic()
        self._asked.set()

    async def run(self) -> None:
        if self.files:
            await self._load()
            await asyncio.Future()
        is_current = False
        while True:
            if self._settings.on_demand and not self._is_watched():
                self.cache, is_current = None, False
                gc.collect()
                self._asked.clear()
                await self._asked.wait()
            try:
                await self._read_services()
                if self.cache and is_current:
                    await self.cache.refresh()
                else:
                    await self._load()
                self.outage, is_current = "", True
            except StoreError as error:
                if str(error) != self.outage:
                    log.warning("cannot follow the store: %s", error)
                self.outage, is_current = str(error), is_current and not isinstance(error, LogGap)
                await self.store.cut_links()
            except Exception as error:
                log.exception("reloading after an error in Moorage itself")
                self.outage, is_current = f"the console met an error: {error!r}", False
            await asyncio.sleep(POLL_SECONDS)

    def _is_watched(self) -> bool:
        return self._asked.is_set() and time.monotonic() - self._asked_at < UNWATCHED_SECONDS

    async def _load(self) -> None:
        cache = ConsoleCache(self.store, self._settings.seed)
        self._loading = cache, await self.store.size(keys.RECORDS)
        try:
            await cache.load()
            await cache.refresh()
        finally:
            self._loading = None
        cache.observe()
        if self.cache:
            cache.evictions |= self.cache.evictions
        self.cache = cache

    async def _read_services(self) -> None:
        if await asyncio.to_thread(self.store.master_has_moved):
            await self.store.cut_links()
        self.services = await health.services(self.store)
        self.leader = await presence.leader(self.store)
        self.has_bridge = bool(await presence.leader(self.store, presence.BRIDGES))
