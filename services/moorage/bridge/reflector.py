"""Lists and watches one kind, to keep the cache up to date."""

import asyncio
import logging
import time
from http import HTTPStatus

from moorage.backoff import Backoff
from moorage.bridge.cache import InformerCache
from moorage.bridge.errors import ClusterError, OutOfTouch
from moorage.bridge.metrics import BridgeMetrics
from moorage.bridge.reader import WATCH_SECONDS, Manifest, Reader, WatchEvent
from moorage.bridge.resources import Resource
from moorage.bridge.trimming import TrimmedObject, key_in, trim

log = logging.getLogger(__name__)

# The second is the answer of a server that is behind the version asked for, as after a restore.
_CANNOT_RESUME = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)
GIVE_WAY_SECONDS = 15.0
"""A bridge gives up the lead when it has failed to follow the cluster for this long."""
# A watch that breaks after this long was good, even if its kind had nothing to report.
_SETTLED_SECONDS = 2.0


class Reflector:
    def __init__(
        self, resource: Resource, reader: Reader, cache: InformerCache, metrics: BridgeMetrics
    ) -> None:
        self._resource, self._reader, self._cache = resource, reader, cache
        self._lists = metrics.lists.labels(resource.kind)
        self._version = ""
        self._backoff = Backoff(f"follow kind {resource.kind}")
        self._deadline: float | None = None
        """When to give way, unless the API server delivers something first."""
        self.listed = asyncio.Event()
        self.last_good = time.monotonic()
        """When the API server last delivered objects or a bookmark, or ended a watch in order."""

    async def run(self) -> None:
        """Follows the kind until it is cancelled. Raises OutOfTouch if it keeps failing."""
        problem, loop = "", asyncio.get_running_loop()
        try:
            async with asyncio.timeout(None) as self._limit:
                while True:
                    error = await self._follow()
                    problem = str(error)
                    self._deadline = self._deadline or loop.time() + GIVE_WAY_SECONDS
                    if self._version and error.status in _CANNOT_RESUME:
                        log.info("listing kind %s again: %s", self._resource.kind, error)
                        # The first page of a large kind may take long, and the server is there.
                        self._version, self._deadline = "", None
                    self._limit.reschedule(self._deadline)
                    await self._backoff.wait(error)
        except TimeoutError:
            raise OutOfTouch(f"cannot follow kind {self._resource.kind}: {problem}") from None

    async def _follow(self) -> ClusterError:
        """Lists if need be, and then watches. Returns the error that ends it."""
        try:
            if not self._version:
                await self._list()
            while True:
                await self._watch()
        except ClusterError as error:
            return error

    def _note_good(self) -> None:
        self.last_good = time.monotonic()
        if self._deadline:
            self._deadline = None
            self._suspend_limit()

    def _suspend_limit(self) -> None:
        if not self._limit.expired():
            self._limit.reschedule(None)

    async def _list(self) -> None:
        listed, self._version = await self._reader.list_all(self._resource, self._trim)
        self._cache.replace(self._resource.kind, [trimmed for trimmed in listed if trimmed])
        self._note_good()
        self._lists.inc()
        self.listed.set()

    def _trim(self, manifest: Manifest) -> TrimmedObject | None:
        """Trims a listed object unless that version is cached, which saves most of a relist."""
        self._note_good()
        meta = manifest["metadata"]
        known = self._cache.find(self._resource.kind, key_in(manifest), meta["uid"])
        is_same = known and known.trimmed.version == meta["resourceVersion"]
        return known.trimmed if known and is_same else trim(manifest)

    async def _watch(self) -> None:
        accepted = None
        try:
            async for events in self._reader.watch(self._resource, self._version):
                if events:
                    self._apply(events)
                    self._note_good()
                    self._backoff.reset()
                elif accepted is None:
                    # A quiet kind shows only at the end of the watch whether it was good.
                    accepted = time.monotonic()
                    self._suspend_limit()
        except ClusterError:
            if accepted and _SETTLED_SECONDS < time.monotonic() - accepted < WATCH_SECONDS:
                self._note_good()
            raise
        self._note_good()
        self._backoff.reset()
        # A server that is shutting down ends every watch at once.
        await asyncio.sleep(0.05)

    def _apply(self, events: list[WatchEvent]) -> None:
        kind, cache = self._resource.kind, self._cache
        for event in events:
            self._version = event.object["metadata"]["resourceVersion"]
            if event.type == "BOOKMARK":
                continue
            if event.type != "DELETED" and (trimmed := trim(event.object)):
                cache.put(kind, trimmed)
            else:
                cache.delete(kind, key_in(event.object))
