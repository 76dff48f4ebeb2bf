"""Keeps one kind in the cache as the cluster has it."""

import asyncio
import logging
from http import HTTPStatus

from moorage.bridge.cache import Cache
from moorage.bridge.errors import ClusterError
from moorage.bridge.metrics import Metrics
from moorage.bridge.patience import Patience
from moorage.bridge.reader import Manifest, Reader
from moorage.bridge.resources import Resource
from moorage.bridge.trimming import Seen, key_in, seen_in

log = logging.getLogger(__name__)

# The second is the answer of a server that is behind the version asked for, as after a restore.
_CANNOT_RESUME = (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)


class Watcher:
    def __init__(self, resource: Resource, reader: Reader, cache: Cache, metrics: Metrics) -> None:
        self._resource, self._reader, self._cache = resource, reader, cache
        self._lists = metrics.lists.labels(resource.kind)
        self._version = ""
        self._patience = Patience(f"follow kind {resource.kind}")
        self.listed = asyncio.Event()

    async def run(self) -> None:
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except ClusterError as error:
                if error.status in _CANNOT_RESUME:
                    log.info("listing kind %s again: %s", self._resource.kind, error)
                    self._version = ""
                await self._patience.after(error, at_least=error.retry_after)

    async def _list(self) -> None:
        listed, self._version = await self._reader.list_all(self._resource, self._seen_in)
        self._cache.replace(self._resource.kind, [seen for seen in listed if seen])
        self._lists.inc()
        self.listed.set()

    def _seen_in(self, manifest: Manifest) -> Seen | None:
        """Most of a second list is known already, and trimming is most of its cost."""
        meta = manifest["metadata"]
        known = self._cache.find(self._resource.kind, key_in(manifest), meta["uid"])
        is_same = known and known.seen.version == meta["resourceVersion"]
        return known.seen if known and is_same else seen_in(manifest)

    async def _watch(self) -> None:
        kind, cache = self._resource.kind, self._cache
        async for events in self._reader.watch(self._resource, self._version):
            for event in events:
                self._version = event.object["metadata"]["resourceVersion"]
                if event.type == "BOOKMARK":
                    continue
                if event.type != "DELETED" and (seen := seen_in(event.object)):
                    cache.put(kind, seen)
                else:
                    cache.delete(kind, key_in(event.object))
            if events:
                self._patience.succeeded()
        self._patience.succeeded()
        # A server that is shutting down ends every watch at once.
        await asyncio.sleep(0.05)
