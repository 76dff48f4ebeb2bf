"""What a bridge does from winning the lead to losing it."""

import asyncio
import logging
import time

from moorage.bridge.cache import Cache, Entry
from moorage.bridge.connection import Connection
from moorage.bridge.copying import Copier
from moorage.bridge.events import Events
from moorage.bridge.handovers import Handovers, decline_all
from moorage.bridge.link import Link
from moorage.bridge.metrics import Metrics
from moorage.bridge.notices import Notices
from moorage.bridge.reader import Reader
from moorage.bridge.resources import Resource
from moorage.bridge.settings import BridgeSettings
from moorage.bridge.trimming import Standing
from moorage.bridge.watching import Watcher
from moorage.bridge.writer import Writer

log = logging.getLogger(__name__)


class Term:
    def __init__(
        self, settings: BridgeSettings, connection: Connection, link: Link, metrics: Metrics
    ) -> None:
        self._settings, self._link, self._metrics = settings, link, metrics
        self._reader, self._cache = Reader(connection), Cache()
        self.writer: Writer | None = None
        self._notices: Notices | None = None
        if settings.schedulers:
            self.writer = Writer(connection, link, settings.qps, metrics)
            self._notices = Notices(self.writer, Events(self.writer, metrics))
        metrics.unsent.set_function(lambda: len(self._cache.unsent))

    async def run(self, resources: tuple[Resource, ...]) -> None:
        """Never returns. Its errors come in exception groups."""
        cache, link, metrics, began = self._cache, self._link, self._metrics, time.monotonic()
        copier = Copier(cache, link, self._note_unreadable)
        async with asyncio.TaskGroup() as tasks:
            if self._settings.configuration:
                await link.configure(self._settings.configuration)
            watchers = [Watcher(resource, self._reader, cache, metrics) for resource in resources]
            for watcher in watchers:
                tasks.create_task(watcher.run())
            for watcher in watchers:
                await watcher.listed.wait()
            was_copied = await copier.take_inventory(resource.kind for resource in resources)
            await copier.send_all()
            await link.call("Open", link.term)
            tasks.create_task(copier.run())
            metrics.active.set_function(lambda: link.leads)
            log.info(
                "copied %d nodes and %d pods in %.1f s; %s",
                len(cache.entries["Node"]),
                len(cache.entries["Pod"]),
                time.monotonic() - began,
                f"scheduling for {', '.join(self._settings.schedulers)}"
                if self.writer
                else "this is a dry run",
            )
            if self.writer and self._notices:
                tasks.create_task(self._notices.run())
                handovers = Handovers(
                    cache, link, self._reader, self.writer, self._notices, metrics
                )
                await handovers.run(began if was_copied else None)
            else:
                await decline_all(link)

    def _note_unreadable(self, entry: Entry, problem: str) -> None:
        log.warning("the store refused an object: %s", problem)
        self._metrics.unreadable.inc()
        if self._notices and entry.seen.scheduler in self._settings.schedulers and not entry.node:
            self._notices.failed(entry, Standing("SchedulerError", problem))
