"""Runs a bridge: checks its access, then serves one leadership term after another."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from functools import partial

from moorage.access.credentials import Credentials
from moorage.backoff import Backoff
from moorage.bridge import rbac, reflector
from moorage.bridge.discovery import Discoverer
from moorage.bridge.errors import ClusterError, LeadershipLost, OutOfTouch
from moorage.bridge.metrics import BridgeMetrics
from moorage.bridge.queue_client import QueueClient
from moorage.bridge.reader import Reader, connect
from moorage.bridge.resources import BUILT_IN
from moorage.bridge.settings import BridgeSettings
from moorage.bridge.term import LeaderTerm
from moorage.runtime.metrics_port import serve_metrics
from moorage.runtime.rpc import Channels
from moorage.v1 import mirror_pb2 as pb

log = logging.getLogger(__name__)

DISCOVERY_SECONDS = 5.0
_STANDBY_SECONDS = 0.5


class Bridge:
    def __init__(self, settings: BridgeSettings) -> None:
        self._settings = settings
        self.metrics = BridgeMetrics()

    async def run(self) -> None:
        """Runs until it is cancelled, or meets an error that a retry would not cure."""
        settings, credentials = self._settings, Credentials(self._settings.access)
        credentials.check_calling(settings.server)
        async with AsyncExitStack() as stack:
            channels = Channels(credentials)
            stack.push_async_callback(channels.keep_only, set())
            connection = await stack.enter_async_context(
                connect(settings.kubeconfig, settings.context, partial(log.info, "using %s"))
            )
            self._reader = Reader(connection)
            self._discoverer = Discoverer(
                self._reader, settings.kueue, connection if settings.schedulers else None
            )
            self._discovery = await self._discoverer.discover_anew()
            if settings.schedulers:
                await rbac.require_scheduling(connection)
            await QueueClient(channels, settings.server).check()
            # Only now, so that a probe of /healthz keeps a bridge that cannot work from replacing
            # one that does.
            host, port = serve_metrics(self.metrics.registry, settings.metrics_listen, stack)
            log.info("following %s, metrics at http://%s:%d/metrics", connection.server, host, port)
            while True:
                queue = QueueClient(channels, settings.server)
                term = LeaderTerm(settings, connection, queue, self.metrics)
                self.metrics.watch_age.set_function(term.watch_age)
                try:
                    await self._serve_term(queue, term)
                except OutOfTouch as reason:
                    log.warning("giving way until the cluster can be read again: %s", reason)
                    await self._regain_touch(max(term.watch_age(), reflector.GIVE_WAY_SECONDS))
                except LeadershipLost as reason:
                    log.warning("starting again: %s", reason)
                if term.writer:
                    await asyncio.sleep(term.writer.in_doubt_until - time.monotonic())

    async def _serve_term(self, queue: QueueClient, term: LeaderTerm) -> None:
        leading: asyncio.Future[pb.LeadResponse] = asyncio.Future()
        work = (
            self._lead(queue, leading),
            self._act(term, leading),
            self._notice_changes(),
            self._notice_applied_objects_go(queue, leading),
            self._keep_in_touch(),
        )
        tasks = [asyncio.create_task(each) for each in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            error = done.pop().exception()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if error:
                raise error
        finally:
            self.metrics.end_term()
            try:
                if term.writer:
                    await term.writer.close()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
            await queue.resign()

    async def _act(self, term: LeaderTerm, leading: asyncio.Future[pb.LeadResponse]) -> None:
        resources, withheld = self._discovery.resources, (await leading).withheld_kinds
        writable = None if self._discovery.kueue_runs else self._discovery.writable
        await term.run(tuple(each for each in resources if each.kind not in withheld), writable)

    async def _lead(self, queue: QueueClient, leading: asyncio.Future[pb.LeadResponse]) -> None:
        discovery = self._discovery
        request = pb.LeadRequest(
            cluster=discovery.cluster,
            kinds=[resource.kind for resource in discovery.resources],
            optional_kinds=[each.kind for each in discovery.resources if each not in BUILT_IN],
            schedulers=self._settings.schedulers,
            kueue_runs=discovery.kueue_runs,
            writable_kinds=discovery.writable,
        )
        if not (response := await queue.try_to_lead(request)).leads:
            log.info("standing by while another bridge leads")
            while not (response := await queue.try_to_lead(request)).leads:
                await asyncio.sleep(_STANDBY_SECONDS)
        log.info("leading; Kueue %s", "runs" if discovery.kueue_runs else "does not run")
        leading.set_result(response)
        await queue.keep_leading()

    async def _notice_applied_objects_go(
        self, queue: QueueClient, leading: asyncio.Future[pb.LeadResponse]
    ) -> None:
        """Ends the term once nothing that clients applied stands in the way of the cluster's."""
        response = await leading
        if not response.applied_kinds:
            await asyncio.Event().wait()
        log.warning(
            "not copying the cluster's objects of kind %s, since they would replace those of kind "
            "%s that clients applied; to use the cluster's, remove those with `moorage delete`",
            ", ".join(response.withheld_kinds),
            ", ".join(response.applied_kinds),
        )
        while await queue.stores_any(response.applied_kinds):
            await asyncio.sleep(DISCOVERY_SECONDS)
        raise LeadershipLost("the objects that clients applied are gone")

    async def _notice_changes(self) -> None:
        backoff = Backoff("ask what the cluster has installed")
        latest = self._discovery
        while True:
            await asyncio.sleep(DISCOVERY_SECONDS)
            try:
                before, latest = latest, await self._discoverer.discover()
            except ClusterError as error:
                await backoff.wait(error)
                continue
            backoff.reset()
            # Twice, since an API server that is starting may not know its custom kinds yet.
            if before == latest != self._discovery:
                self._discovery = latest
                raise LeadershipLost("what is installed in the cluster has changed")

    async def _keep_in_touch(self) -> None:
        """Raises OutOfTouch once the API server stops answering.

        Watches would not show that if the server hangs or has lost etcd, and a standby has none.
        """
        seconds = reflector.GIVE_WAY_SECONDS
        while True:
            backoff = Backoff("reach the API server")
            try:
                async with asyncio.timeout(seconds):
                    await backoff.retry(self._reader.cluster_id, ClusterError)
            except TimeoutError:
                silence = f"no answer from the API server for {seconds:g} s"
                raise OutOfTouch(backoff.last_problem or silence) from None
            await asyncio.sleep(DISCOVERY_SECONDS)

    async def _regain_touch(self, age: float) -> None:
        """Waits until the cluster can be listed and watched again, without asking for the lead."""
        last_good = time.monotonic() - age
        self.metrics.watch_age.set_function(lambda: time.monotonic() - last_good)
        backoff, latest = Backoff("read the cluster"), self._discovery
        while True:
            # This also gives a standby the time to take over.
            await asyncio.sleep(DISCOVERY_SECONDS)
            try:
                before, latest = latest, await self._discoverer.discover_anew()
            except ClusterError as error:
                await backoff.wait(error)
                continue
            # As in `_notice_changes`, a change must be seen twice.
            if latest in (before, self._discovery):
                self._discovery = latest
                return
